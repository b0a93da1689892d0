"""Reads a size with one `Shape` node in place of three, where it is wanted as a vector."""

from typing import Any

from pipeline.backends.onnx.builder import Call, Symbol
from pipeline.backends.onnx.ops import OnnxOps
from pipeline.backends.onnx.passes.rewriting import rule


@rule("Unsqueeze")
def read_sizes_from_shape(ops: OnnxOps, size: Symbol, _axes: Any) -> Symbol | None:
    match size.source:
        case Call("Gather", [Symbol(source=Call("Shape", [x], options)), index]) if not options:
            if index.array is not None and index.array.ndim == 0 and (axis := index.array.item()) >= 0:
                return ops.shape(x, start=axis, end=axis + 1)
    return None
