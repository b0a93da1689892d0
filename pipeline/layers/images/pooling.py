"""Layers that cut an image into windows, and pool or list them."""

import math
from functools import lru_cache, reduce

import numpy as np

from pipeline.ir.layer import Activated, Weights
from pipeline.ir.ops import Ops
from pipeline.ir.ops.images import POOLING_FILL, ImagePooling
from pipeline.ir.options import Positive, Ref
from pipeline.ir.scope import Scope
from pipeline.ir.segments import flat, row_count, spread
from pipeline.ir.traits import PURE
from pipeline.ir.types import Type, dense
from pipeline.ir.values import Tensor, Value
from pipeline.ir.windows import Window, output_table, pixel_table
from pipeline.layers.axes import Sizes, per_axis
from pipeline.layers.images.sliding import (
    PoolingWindowLayer,
    gather_pixels,
    pixels_of,
    require_image,
    require_one_per_axis,
)


class ImagePool(PoolingWindowLayer, op="image_pool", traits=PURE):
    """The maximum or the mean of each window, channel by channel."""

    input: Ref
    how: ImagePooling
    kernel: Sizes | None = None
    """The window: one size for all axes, or `[height, width]`. By default, the whole image."""
    count_padding: bool = False
    """A mean divides by the whole window, and not only by its pixels inside the image."""

    def infer(self, scope: Scope, input: Type) -> Type:
        sizes = self.checked_output_shape(scope, input)
        for (axis, size), count in zip(self.window(input).along(input.shape[1:]), sizes, strict=True):
            if axis.before >= axis.kernel or (count - 1) * axis.stride >= axis.before + size:
                message = f"has windows wholly outside the image, which give {POOLING_FILL[self.how]:.2g}"
                scope.warn(message, input, option="padding", fix="Use less padding, or `round: down`.")
                break
        if self.how == "max" or (self.padding in (0, "valid") and self.round == "down"):
            scope.unused("count_padding", "it applies only to a mean with padding")
        for option in ("stride", "round") if self.kernel is None and self.padding in (0, "valid") else ():
            scope.unused(option, "without a `kernel`, the one window is the whole image")
        return dense(input.shape[0], *sizes, levels=input.levels)

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        window = self.window(input.type)
        pooled = ops.pool(self.how, input.data, window)
        if self.how == "mean" and not self.count_padding and any(window.each("before") + window.each("after")):
            pooled = pooled * ops.constant(_padding_correction(window, input.type.shape[1:]))
        return input.with_data(pooled)


@lru_cache(maxsize=64)
def _padding_correction(window: Window, sizes: tuple[int, ...]) -> Tensor:
    """[*output shape]: the cells of a window, over those that are inside the image."""
    inside = reduce(np.multiply.outer, [(axis.pixels(size) >= 0).sum(1) for axis, size in window.along(sizes)])
    return window.cells / np.maximum(inside, 1)


class Unpool(PoolingWindowLayer, op="unpool", traits=PURE):
    """Undoes a max pooling: each value goes to where its window's maximum was, and the other pixels are zero."""

    input: Ref
    like: Ref
    """The image that was pooled. The window options repeat those of the pooling."""
    kernel: Sizes
    """The window: one size for all axes, or `[height, width]`."""

    def infer(self, scope: Scope, input: Type, like: Type) -> Type:
        scope.require_dense(input)
        sizes = self.checked_output_shape(scope, like)
        if input.shape != (pooled := (like.shape[0], *sizes)):
            message = f"needs `{input.name}` to be {list(pooled)}, the shape of `{like.name}` once pooled"
            raise scope.problem(message, input, like, code="size")
        return dense(*like.shape, levels=scope.same_steps(input, like))

    def forward(self, ops: Ops, weights: Weights, input: Value, like: Value) -> Value:
        window, sizes = self.window(like.type), like.type.shape[1:]
        windows = gather_pixels(ops, pixels_of(ops, like), pixel_table(window, sizes), -math.inf)
        best = ops.argmax(windows, 3)
        over = output_table(window, sizes)
        hit = ops.equal(gather_pixels(ops, best, over, -1), ops.arange(window.cells))  # [rows, channels, pixels, cells]
        # Where several windows have their maximum at one pixel, the last wins: it has that pixel in its first cell.
        winner = ops.unsqueeze(ops.argmax(ops.cast(hit, "float"), 3), 3)
        placed = ops.gather_along(ops.where(hit, gather_pixels(ops, pixels_of(ops, input), over), 0.0), winner, 3)
        return input.with_data(ops.reshape(placed, [-1, *like.type.shape]))


class Patches(PoolingWindowLayer, op="patches", traits=PURE):
    """An image as a sequence of its windows, row by row. Each step is one window's values, channels first."""

    input: Ref
    kernel: Sizes
    """The window: one size for all axes, or `[height, width]`."""

    def infer(self, scope: Scope, input: Type) -> Type:
        steps = scope.new_level(input.depth, math.prod(self.checked_output_shape(scope, input)))
        scope.require_depth(input, 0, 1)
        return dense(input.shape[0] * self.window(input).cells, levels=(*input.levels, steps))

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        window = self.window(input.type)
        table = pixel_table(window, input.type.shape[1:])
        patches = ops.transpose(gather_pixels(ops, pixels_of(ops, input), table), [0, 2, 1, 3])
        steps = input.with_data(ops.reshape(patches, [-1, input.type.shape[0] * window.cells]))
        return steps.with_lengths(*input.lengths, ops.full([row_count(ops, input)], len(table), "int"))


class RoiPool(Activated, op="roi_pool", traits=PURE):
    """Each region of an image, max pooled to one size, as in Fast R-CNN. A bin outside the image is zero."""

    input: Ref
    regions: Ref
    """One `(x1, y1, x2, y2)` for each image, or a sequence of them; in pixels, ends included."""
    size: Sizes
    """The result's `[height, width]`."""
    scale: Positive = 1.0
    """A factor on the regions, where the input is smaller than the picture that they refer to."""
    indexed: bool = False
    """A region starts with a fifth value: the position in the batch of the image that it is cut from."""

    @property
    def mixes_rows(self) -> bool:
        return self.indexed

    def infer(self, scope: Scope, input: Type, regions: Type) -> Type:
        require_image(scope, input, 2)
        require_one_per_axis(scope, input, "size")
        scope.require_dense(regions)
        fix = "A region is (x1, y1, x2, y2), after an index if `indexed: true`."
        scope.require_size(regions, 4 + self.indexed, fix)
        if self.indexed:
            scope.require_depth(input, 0)
        else:
            scope.pair(input, regions)
        return dense(input.shape[0], *per_axis(self.size, 2), levels=regions.levels)

    def forward(self, ops: Ops, weights: Weights, input: Value, regions: Value) -> Value:
        boxes, count = flat(ops, regions), row_count(ops, input)
        if self.indexed:
            rows = ops.minimum(ops.maximum(ops.slice(boxes, 0, 1, 1), 0.0), ops.cast(count - 1, "float"))
            boxes = ops.slice(boxes, 1, None, 1)
        else:
            rows = ops.cast(ops.unsqueeze(spread(ops, input.with_data(ops.arange(count)), regions), 1), "float")
        height, width = per_axis(self.size, 2)
        pooled = ops.pool_regions(input.data, ops.concat([rows, boxes], 1), (height, width), self.scale)
        return regions.with_data(pooled)
