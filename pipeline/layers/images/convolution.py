"""Convolution."""

import math
from dataclasses import replace

from pipeline.ir.layer import Weights
from pipeline.ir.ops import Ops
from pipeline.ir.options import Ref, Size
from pipeline.ir.parameters import Bias, Weight, fan_in
from pipeline.ir.scope import Scope
from pipeline.ir.traits import PURE
from pipeline.ir.types import Type, dense
from pipeline.ir.values import Tensor, Value
from pipeline.ir.windows import Window, WindowAxis, extent, output_table, pixel_table
from pipeline.layers.axes import Sizes, per_axis
from pipeline.layers.images.sliding import WindowLayer, gather_pixels, pixels_of


class Convolution(WindowLayer, op="conv", traits=PURE):
    """Learned filters slid over a signal, an image or a volume: the input's shape decides which."""

    input: Ref
    channels: Size
    """The number of filters, and so of the result's channels."""
    kernel: Sizes
    """The size of a filter: one for all axes, or `[height, width]`."""
    stride: Sizes = 1
    """How far a filter moves."""
    dilation: Sizes = 1
    """The distance between the pixels that a filter reads."""
    groups: Size = 1
    """Split the channels into groups that do not mix. As many groups as channels is a depthwise convolution."""
    transposed: bool = False
    """Go the other way: `stride` enlarges the image, and `padding` is cut from the result."""
    weight: Weight | None = None
    """Stored `[out, in / groups, *kernel]`; if transposed, `[in, out / groups, *kernel]`."""
    weight_from: Ref | None = None
    """In place of `weight`, a layer that gives each row filters of its own, laid out the same way."""
    bias: Bias = True
    """One for each channel."""

    def axes(self, sizes: tuple[int, ...]) -> list[WindowAxis]:
        dilations = per_axis(self.dilation, len(sizes))
        return [replace(axis, dilation=each) for axis, each in zip(super().axes(sizes), dilations, strict=True)]

    def same_padding(self, axis: WindowAxis, size: int) -> int:
        return axis.span - axis.stride if self.transposed else super().same_padding(axis, size)

    def infer(self, scope: Scope, input: Type, weight_from: Type | None = None) -> Type:
        sizes = self._enlarged(scope, input) if self.transposed else self.checked_output_shape(scope, input)
        given, window = input.shape[0], self.window(input)
        if window.cells == 1:
            scope.unused("dilation", "the kernel is one pixel")
        if given % self.groups or self.channels % self.groups:
            common = math.gcd(given, self.channels)
            fits = ", ".join([str(n) for n in range(1, min(common, 10_000) + 1) if common % n == 0][:12])
            message = f"cannot split {given} channels in and {self.channels} out into {self.groups} groups"
            raise scope.problem(message, input, option="groups", fix=f"Counts that fit: {fits}.", code="groups")
        outer, inner = (given, self.channels) if self.transposed else (self.channels, given)
        shape = (outer, inner // self.groups, *window.each("kernel"))
        if weight_from is None:
            scope.parameter("weight", shape, self.weight, fan_in(math.prod(shape[1:])))
        elif self.weight:
            raise scope.problem("takes its filters from a layer, so it has no `weight`", option="weight")
        else:
            scope.require_dense(weight_from)
            scope.require_size(weight_from, math.prod(shape), f"The filters are {extent(shape)}.")
            scope.same_steps(input, weight_from)
        scope.bias([self.channels], self.bias)
        return dense(self.channels, *sizes, levels=input.levels)

    def _enlarged(self, scope: Scope, input: Type) -> tuple[int, ...]:
        window = self.checked_window(scope, input)
        if min(window.each("before")) < 0:
            message = "cannot have `padding: same`, because its stride is longer than its kernel"
            raise scope.problem(message, option="padding", fix="Make `kernel` at least as large as `stride`.")
        sizes = window.input_shape(input.shape[1:])
        if min(sizes) < 1:
            fix = "A transposed convolution cuts its padding off, so use less."
            raise scope.problem("leaves no pixels", input, option="padding", fix=fix, code="window")
        return sizes

    def forward(self, ops: Ops, weights: Weights, input: Value, weight_from: Value | None = None) -> Value:
        window, bias = self.window(input.type), weights.get("bias")
        if weight_from is not None:
            return input.with_data(self._with_own_filters(ops, input, weight_from.data, bias, window))
        convolve = ops.conv_transposed if self.transposed else ops.conv
        return input.with_data(convolve(input.data, weights["weight"], bias, window, self.groups))

    def _with_own_filters(self, ops: Ops, input: Value, filters: Tensor, bias: Tensor | None, window: Window) -> Tensor:
        """For each row and group, a product of the filters with the pixels that they read."""
        given, made, sizes = input.type.shape[0] // self.groups, self.channels // self.groups, input.type.shape[1:]
        if self.transposed:
            result = window.input_shape(sizes)
            table = output_table(window, result)
            filters = ops.transpose(ops.reshape(filters, [-1, given, made, window.cells]), [0, 2, 1, 3])
        else:
            result, table = window.output_shape(sizes), pixel_table(window, sizes)
        read = ops.reshape(gather_pixels(ops, pixels_of(ops, input), table.T), [-1, given * window.cells, len(table)])
        product = ops.reshape(filters, [-1, made, given * window.cells]) @ read
        product = ops.reshape(product, [-1, self.channels, *result])
        return product if bias is None else product + ops.reshape(bias, [-1, *[1] * len(sizes)])
