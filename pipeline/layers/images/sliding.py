"""What the image layers share: the check for an image, and the options of a window that slides over one."""

import math
from dataclasses import replace
from typing import Literal

from pipeline.ir.layer import Activated
from pipeline.ir.ops import Ops
from pipeline.ir.scope import Scope
from pipeline.ir.sizes import as_option, is_known
from pipeline.ir.types import Type
from pipeline.ir.values import Tensor, Value
from pipeline.ir.windows import Window, WindowAxis, extent
from pipeline.layers.axes import Margins, Sizes, margin_pairs, per_axis

LAYOUTS = {1: "[channels, width]", 2: "[channels, height, width]", 3: "[channels, depth, height, width]"}


def require_image(scope: Scope, input: Type, axes: int | None = None) -> None:
    """Require an image. `axes` is the number of sizes after the channels, if only one will do."""
    scope.require_dense(input)
    if len(input.shape) - 1 in ([axes] if axes else LAYOUTS):
        return
    shape = f"[{', '.join(map(as_option, _likely_shape(input.size)))}]"
    if input.name in scope.context.declared_at:
        fix = f"Declare `{input.name}` with its shape, channels first, such as `shape: {shape}`."
    else:
        fix = f"To give it a shape, add:  image: {{op: reshape, input: {input.name}, shape: {shape}}}"
    if input.levels and len(input.shape) == 1:
        fix = f"To convolve over the steps of a sequence, use `context_window` and then `fc`.\n  {fix}"
    message = f"needs an image, {LAYOUTS[axes or 2]}, but `{input.name}` is {list(input.shape)}"
    raise scope.problem(message, input, fix=fix, code="needs-image")


def _likely_shape(size: int) -> list[int]:
    for channels in (1, 3) if is_known(size) else ():
        side = math.isqrt(size // channels)
        if channels * side * side == size:
            return [channels, side, side]
    return [1, 1, size]


def require_one_per_axis(scope: Scope, input: Type, *options: str) -> None:
    axes = len(input.shape) - 1
    for option in options:
        given = getattr(scope.layer, option, None)
        if isinstance(given, list) and len(given) != axes:
            message = f"has {len(given)} in `{option}`, but `{input.name}` is {LAYOUTS[axes]}"
            fix = f"Give one number, or a list of {axes}: one for each axis after the channels."
            raise scope.problem(message, input, option=option, fix=fix, code="axes")


def pixels_of(ops: Ops, image: Value) -> Tensor:
    """An image as [rows, channels, pixels]."""
    channels, *sizes = image.type.shape
    return ops.reshape(image.data, [-1, channels, math.prod(sizes)])


def gather_pixels(ops: Ops, pixels: Tensor, table: Tensor, fill: float = 0.0) -> Tensor:
    """Pixels by position, as [rows, channels, *table.shape], for a table from `ir/windows.py`."""
    return ops.gather(ops.pad(pixels, 0, 1, 2, fill), ops.constant(table, "int"), 2)


class WindowLayer(Activated):
    """A layer that slides a window over an image."""

    kernel: Sizes | None
    """The window: one size for all axes, or `[height, width]`."""
    stride: Sizes | None = None
    """How far it moves. By default, its own size."""
    padding: Margins | Literal["same", "valid"] = 0
    """Pixels added at the edges: one number, or for each axis a number or `[before, after]`. `same` adds what
    makes the result the input's size divided by the stride, and `valid` is 0."""

    def axes(self, sizes: tuple[int, ...]) -> list[WindowAxis]:
        """How the window moves along each axis, before padding is added."""
        kernels = per_axis(self.kernel or list(sizes), len(sizes))
        return list(map(WindowAxis, kernels, per_axis(self.stride or kernels, len(sizes))))

    def same_padding(self, axis: WindowAxis, size: int) -> int:
        """The padding of `padding: same`, for both ends together."""
        return max(axis.input_size(math.ceil(size / axis.stride)) - size, 0)

    def window(self, input: Type) -> Window:
        sizes = input.shape[1:]
        axes = self.axes(sizes)
        if self.padding == "same":
            margins = [(total // 2, total - total // 2) for total in map(self.same_padding, axes, sizes)]
        else:
            margins = margin_pairs(0 if self.padding == "valid" else self.padding, len(sizes))
        return Window(tuple(replace(each, before=a, after=b) for each, (a, b) in zip(axes, margins, strict=True)))

    def checked_window(self, scope: Scope, input: Type) -> Window:
        require_image(scope, input)
        require_one_per_axis(scope, input, "kernel", "stride", "padding", "dilation")
        return self.window(input)

    def checked_output_shape(self, scope: Scope, input: Type) -> tuple[int, ...]:
        window = self.checked_window(scope, input)
        shape = window.output_shape(input.shape[1:])
        if min(shape) < 1:
            span, pixels = extent(window.each("span")), extent(input.shape[1:])
            message = f"has a window of {span}, but `{input.name}` is only {pixels} pixels"
            fix = "Use a smaller `kernel` or `padding: same`, or shrink the image less in the layers before."
            if input.name in scope.context.declared_at and input.shape[-1] in (1, 3, 4):
                fix += f"\n  A shape has its channels first: `{input.name}` has {input.shape[0]}."
            raise scope.problem(message, input, option="kernel", fix=fix, code="window")
        return shape


class PoolingWindowLayer(WindowLayer):
    """A sliding window that may hang over the far edge."""

    round: Literal["down", "up"] = "down"
    """Where the stride does not fit the image: drop the last pixels, or add a window that hangs over the edge."""

    def window(self, input: Type) -> Window:
        window = super().window(input)
        if self.round == "down":
            return window
        axes = []
        for axis, size in window.along(input.shape[1:]):
            overhang = (axis.span - axis.before - size - axis.after) % axis.stride
            axes.append(replace(axis, after=axis.after + overhang))
        return Window(tuple(axes))
