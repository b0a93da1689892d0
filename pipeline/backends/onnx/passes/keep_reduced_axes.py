"""Sums with `keepdims`, and squeezes the result. Without it, CUDA's `ReduceSum` refuses an empty axis."""

from pipeline.backends.onnx.builder import Symbol
from pipeline.backends.onnx.ops import OnnxOps
from pipeline.backends.onnx.passes.rewriting import rule


@rule("ReduceSum")
def keep_reduced_axes(ops: OnnxOps, x: Symbol, axes: Symbol, keepdims: int) -> Symbol | None:
    return None if keepdims else ops.node("Squeeze", ops.node("ReduceSum", x, axes, keepdims=1), axes)
