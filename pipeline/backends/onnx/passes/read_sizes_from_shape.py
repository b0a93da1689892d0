"""Reads a size with one `Shape` node in place of three, where it is wanted as a vector."""

from typing import Any

import numpy as np

from pipeline.backends.onnx.builder import Call, Symbol
from pipeline.backends.onnx.ops import OnnxOps
from pipeline.backends.onnx.passes.rewriting import rule


@rule("Unsqueeze")
def read_sizes_from_shape(ops: OnnxOps, size: Symbol, _axes: Any) -> Symbol | None:
    match size.source:
        case Call("Gather", [Symbol(source=Call("Shape", [x], options)), Symbol(array=np.ndarray(ndim=0) as index)]):
            axis = index.item()
            if options or axis < 0:
                return None
            if x.fill is not None and x.source.arguments[0].array.ndim == 0:  # it need not be made just to be measured
                return ops.gather(x.source.arguments[1], ops.literal([axis]))
            return ops.shape(x, start=axis, end=axis + 1)
    return None
