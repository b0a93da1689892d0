"""Gives a reduction over a negative axis its shape. Before 1.32, onnxruntime ignores that axis if there are no rows."""

from typing import Any

from pipeline.backends.onnx.builder import Symbol
from pipeline.backends.onnx.ops import OnnxOps
from pipeline.backends.onnx.passes.rewriting import rule


@rule("ArgMax", "ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceLogSumExp")
def guard_negative_axes(ops: OnnxOps, x: Symbol, axes: Any = None, axis: int = 0, keepdims: int = 1) -> Symbol | None:
    axis = axis if axes is None else axes.array.item()
    if axis >= 0:
        return None
    return ops.node("Reshape", ops.copy(ops.before), ops.shape_with(x, axis, [1] * keepdims), allowzero=1)
