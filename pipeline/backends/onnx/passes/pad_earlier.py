"""Moves the padding of a cell's input back through the nodes that made that input.

Steps that a cell has just packed need no padding at all. Ids are less work to pad than their embeddings, and towers
share the padding of one source. A product is not worth taking of padding, so it is passed only at a fixed length.
"""

from pipeline.backends.onnx.builder import OpCall, Symbol
from pipeline.backends.onnx.ops import OnnxOps
from pipeline.backends.onnx.passes.rewriting import rule


@rule("PadSteps")
def pad_earlier(ops: OnnxOps, x: Symbol, lengths: Symbol, reverse: bool) -> Symbol:
    def padded(steps: Symbol) -> Symbol:
        match steps.source:
            case OpCall("PackSteps", [states, *layout, _]) if layout == [lengths, reverse]:
                return states
            case OpCall("Lookup", [table, ids]):
                return ops.lookup(table, padded(ids))
            case OpCall("Linear", [rows, *weights]) if lengths.fill:
                return ops.linear(padded(rows), *weights)
        return ops.pad_steps(steps, lengths, reverse)

    return padded(x)
