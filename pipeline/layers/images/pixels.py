"""Layers that resample or rescale the pixels of an image."""

from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from pipeline.ir.layer import Activated, Weights
from pipeline.ir.ops import Ops
from pipeline.ir.options import NonNegative, Positive, Ref, Size
from pipeline.ir.scope import Scope
from pipeline.ir.segments import flat
from pipeline.ir.traits import PURE
from pipeline.ir.types import Type, dense
from pipeline.ir.values import Tensor, Value
from pipeline.ir.windows import Window, WindowAxis
from pipeline.layers.axes import Sizes, per_axis
from pipeline.layers.images.sliding import pixels_of, require_image, require_one_per_axis


class Resize(Activated, op="resize", traits=PURE):
    """An image at another size."""

    input: Ref
    size: Sizes | None = None
    """The result's `[height, width]`."""
    scale: Positive | None = None
    """In place of `size`, a factor on each axis. The result is rounded down."""
    how: Literal["linear", "nearest"] = "linear"
    """Blend the pixels on either side, or take the one that the result's pixel starts in."""
    align_corners: bool = False
    """For `linear`: the centres of the corner pixels stay in place, in place of the image's edges."""

    @model_validator(mode="after")
    def _has_one_size(self) -> Self:
        if (self.size is None) == (self.scale is None):
            raise ValueError("needs either `size` or `scale`")
        return self

    def sizes_for(self, input: Type) -> list[int]:
        scaled = [max(1, int(size * (self.scale or 1))) for size in input.shape[1:]]
        return per_axis(self.size or scaled, len(scaled))

    def infer(self, scope: Scope, input: Type) -> Type:
        require_image(scope, input)
        require_one_per_axis(scope, input, "size")
        if self.how == "nearest":
            scope.unused("align_corners", "it applies only to `how: linear`")
        return dense(input.shape[0], *self.sizes_for(input), levels=input.levels)

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        x, sizes = input.data, input.type.shape[1:]
        # The last axis is the slowest to gather along, so it goes first, before an enlarged image has grown.
        axes = list(enumerate(zip(sizes, self.sizes_for(input.type), strict=True), 2))
        for axis, (old, new) in reversed(axes):
            if old != new:
                x = self._along(ops, x, axis, old, new, trailing=len(sizes) + 1 - axis)
        return input.with_data(x)

    def _along(self, ops: Ops, x: Tensor, axis: int, old: int, new: int, trailing: int) -> Tensor:
        if self.how == "nearest":
            return ops.gather(x, ops.constant(np.arange(new) * old // new, "int"), axis)
        if self.align_corners:
            places = np.linspace(0, old - 1, new)
        else:
            places = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
        low, high = (ops.gather(x, ops.constant(each(places).astype(int), "int"), axis) for each in (np.floor, np.ceil))
        return low + (high - low) * ops.constant((places % 1).reshape(new, *[1] * trailing))


class ResponseNorm(Activated, op="response_norm", traits=PURE):
    """Local response normalisation: `x / (1 + alpha * mean(x²)) ** beta`, the mean taken over nearby channels."""

    input: Ref
    size: Size = 5
    """How many channels. An even count has one more after the channel than before it. Beyond the ends are zeros."""
    alpha: NonNegative = 1e-4
    beta: float = 0.75

    def infer(self, scope: Scope, input: Type) -> Type:
        require_image(scope, input)
        return input

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        x = pixels_of(ops, input)
        across = Window((WindowAxis(self.size, 1, (self.size - 1) // 2, self.size // 2), WindowAxis(1)))
        means = ops.squeeze(ops.pool("mean", ops.unsqueeze(x * x, 1), across), 1)
        normed = x * ops.power(means * self.alpha + 1, -self.beta)
        return input.with_data(ops.reshape(normed, [-1, *input.type.shape]))


class ScaleRegion(Activated, op="scale_region", traits=PURE):
    """Multiplies one box of each image by a number."""

    input: Ref
    region: Ref
    """The first and last channel, the first and last row, and the first and last column, counted from 1."""
    by: float

    def infer(self, scope: Scope, input: Type, region: Type) -> Type:
        require_image(scope, input)
        scope.require_dense(region)
        scope.require_size(region, 2 * len(input.shape), "A region has a first and a last position on each axis.")
        return dense(*input.shape, levels=scope.same_steps(input, region))

    def forward(self, ops: Ops, weights: Weights, input: Value, region: Value) -> Value:
        shape, bounds, inside = input.type.shape, ops.apply("floor", flat(ops, region)), None
        for axis, size in enumerate(shape):
            first, last = (ops.slice(bounds, 2 * axis + end, 2 * axis + end + 1, 1) for end in (0, 1))
            places = ops.cast(ops.arange(size) + 1, "float")
            lined_up = [-1, *(size if each == axis else 1 for each in range(len(shape)))]
            within = ops.reshape((places >= first) & (places <= last), lined_up)
            inside = within if inside is None else inside & within
        return input.with_data(ops.where(inside, input.data * self.by, input.data))
