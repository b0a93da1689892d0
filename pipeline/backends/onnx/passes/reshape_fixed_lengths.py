"""Gives a cell its steps by reshaping them, if all sequences are known to have one length."""

from pipeline.backends.onnx.builder import Symbol
from pipeline.backends.onnx.ops import OnnxOps
from pipeline.backends.onnx.passes.rewriting import rule


@rule("PadSteps")
def reshape_fixed_lengths(ops: OnnxOps, x: Symbol, lengths: Symbol, reverse: bool) -> Symbol | None:
    if not lengths.fill or reverse or x.dtype.kind != "f":
        return None
    by_sequence = ops.reshape(x, [ops.size(lengths), lengths.fill, ops.size(x, 1)])
    return ops.transpose(ops.at_least_one_row(by_sequence), [1, 0, 2])
