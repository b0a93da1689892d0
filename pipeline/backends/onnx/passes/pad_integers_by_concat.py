"""Pads integers with `Concat`. CUDA has no `Pad` for them, so they would cross to the host and back."""

from typing import Any

from pipeline.backends.onnx.builder import Symbol
from pipeline.backends.onnx.ops import OnnxOps
from pipeline.backends.onnx.passes.rewriting import rule


@rule("Pad")
def pad_integers_by_concat(ops: OnnxOps, x: Symbol, pads: Any, value: Symbol | None, axes: Any) -> Symbol | None:
    if x.dtype.kind != "i":
        return None
    axis = axes.array.item()

    def filling(side: int) -> list[Symbol]:
        if pads.array is not None and not pads.array[side]:
            return []
        shape = ops.shape_with(x, axis, [ops.gather(pads, ops.literal(side))])
        return [ops.node("Expand", ops.like(0 if value is None else value, x), shape)]

    return ops.concat([*filling(0), x, *filling(1)], axis)
