"""Reads a size with one `Shape` node in place of three, where it is wanted as a vector."""

from typing import Any

from pipeline.backends.onnx.builder import OpCall, Symbol
from pipeline.backends.onnx.ops import OnnxOps
from pipeline.backends.onnx.passes.rewriting import rule


@rule("Unsqueeze")
def read_sizes_from_shape(ops: OnnxOps, size: Symbol, _axes: Any) -> Symbol | None:
    match size.source:
        case OpCall("Gather", [Symbol(source=OpCall("Shape", [x], options)), index]) if not options:
            if index.array is None or index.array.ndim or (axis := index.array.item()) < 0:
                return None
            if x.fill is not None and x.source.arguments[0].array.ndim == 0:  # it need not be made just to be measured
                return ops.gather(x.source.arguments[1], ops.literal([axis]))
            return ops.shape(x, start=axis, end=axis + 1)
    return None
