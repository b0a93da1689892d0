"""Convolution: layers, the projection and the operator."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from converters.core.recording import InitialValues, WeightView
from converters.paddle import notes
from converters.paddle.functions.geometry import Shape, as_image, height_first, image_shape, record_image, shaped
from converters.paddle.functions.mixed import MixedInput, Projection
from converters.paddle.functions.windows import LegacyWindow
from converters.paddle.network.attributes import BaseActivation, BiasAttr, ExtraAttr, ParamAttr, Relu
from converters.paddle.network.layer import Layer
from converters.paddle.network.parameters import bias, weight
from converters.paddle.network.registry import legacy

Numbers = int | Sequence[int]


@dataclass(frozen=True)
class LegacyConv:
    input: Layer
    shape: Shape  # of the input
    filters: int
    window: LegacyWindow
    groups: int
    transposed: bool

    def __post_init__(self) -> None:
        if min(self.groups, self.filters) < 1 or self.shape[0] % self.groups or self.filters % self.groups:
            raise notes.ConfigError(
                f"the {self.shape[0]} channels of {self.input.label} and {self.filters} filters "
                f"cannot be split into {self.groups} groups",
                "Choose groups= to divide both.",
            )

    @cached_property
    def result(self) -> Shape:
        if not self.transposed:
            return self.filters, *self.window.output_shape(self.input, self.shape)
        sizes = self.window.native.input_shape(self.shape[1:])
        if min(sizes) < 1:
            raise notes.ConfigError("the transposed convolution leaves no pixels", "It cuts its padding off; use less.")
        return self.filters, *sizes

    def kernel(self, name: str, attr: ParamAttr | None, index: int = 0) -> WeightView:
        count = self.filters * self.shape[0] // self.groups * math.prod(self.window.kernel)
        start = InitialValues(0.0, math.sqrt(2 / (self.window.kernel[-1] ** 2 * self.shape[0])))
        return weight(name, attr, count, index=index, start=start)

    def options(self, name: str) -> dict[str, Any]:
        """The options of the native `conv` for the layer `name`."""
        settings = {"groups": self.groups, "transposed": bool(self.transposed)}
        image = as_image(self.input, self.shape, name)
        return {"input": image, "channels": self.filters, **self.window.options(), **settings}

    def layer(
        self, name: str, kernel: WeightView, act: BaseActivation | None, bias_attr: BiasAttr, shared: bool
    ) -> Layer:
        count = self.filters if shared else math.prod(self.result)
        offset, options = bias(name, bias_attr, count, rows=count), self.options(name)
        if shared or not offset:
            return record_image("conv", name, self.result, **options, act=act or Relu(), weight=kernel, bias=offset)
        plain = shaped("conv", name, self.result, part="conv", **options, weight=kernel, bias=False)
        return record_image("add", name, self.result, input=[plain], act=act or Relu(), bias=offset)

    def project(self, at: MixedInput, **source: Any) -> Layer:
        return record_image("conv", at.name, self.result, part="conv", **self.options(at.name), **source, bias=False)


@legacy("conv", prefix="conv")
def img_conv_layer(
    input: Layer,
    filter_size: Numbers,
    num_filters: int,
    name: str = "",
    num_channels: int | None = None,
    act: BaseActivation | None = None,
    groups: int = 1,
    stride: Numbers = 1,
    padding: Numbers = 0,
    dilation: Numbers = 1,
    bias_attr: BiasAttr = None,
    param_attr: ParamAttr | None = None,
    shared_biases: bool = True,
    layer_attr: ExtraAttr | None = None,
    filter_size_y: int | None = None,
    stride_y: int | None = None,
    padding_y: int | None = None,
    dilation_y: int | None = None,
    trans: bool = False,
    layer_type: str | None = None,
) -> Layer:
    along_x, along_y = (filter_size, stride, padding, dilation), (filter_size_y, stride_y, padding_y, dilation_y)
    window = LegacyWindow(*map(height_first, along_x, along_y))
    conv = LegacyConv(input, image_shape(input, num_channels), num_filters, window, groups, trans)
    return conv.layer(name, conv.kernel(name, param_attr), act, bias_attr, shared_biases).set(layer_attr)


@legacy("conv", prefix="conv3d")
def img_conv3d_layer(
    input: Layer,
    filter_size: Numbers,
    num_filters: int,
    name: str = "",
    num_channels: int | None = None,
    act: BaseActivation | None = None,
    groups: int = 1,
    stride: Numbers = 1,
    padding: Numbers = 0,
    bias_attr: BiasAttr = None,
    param_attr: ParamAttr | None = None,
    shared_biases: bool = True,
    layer_attr: ExtraAttr | None = None,
    trans: bool = False,
    layer_type: str | None = None,
) -> Layer:
    kernel, strides, margins = (height_first(each, axes=3) for each in (filter_size, stride, padding))
    if margins[-1] and not all(margins):
        notes.warn(f"legacy replaced a y or z padding of 0 by the x padding, {margins[-1]}, and so does the spec")
    window = LegacyWindow(kernel, strides, [each or margins[-1] for each in margins])
    shape, trans = image_shape(input, num_channels, volume=True), trans or layer_type == "deconv3d"
    if trans and shape[0] > num_filters:
        notes.warn(f"legacy read only the first {num_filters} of the {shape[0]} channels here, and so does the spec")
        whole, shape = as_image(input, shape, name), (num_filters, *shape[1:])
        input = shaped("slice", name, shape, part="read", input=whole, size=num_filters)
    conv = LegacyConv(input, shape, num_filters, window, groups, trans)
    stored = conv.kernel(name, param_attr)
    if trans:
        stored = stored.reshape(groups, -1, shape[0] // groups).transpose(0, 2, 1)
    return conv.layer(name, stored, act, bias_attr, shared_biases).set(layer_attr)


@legacy("conv")
def conv_projection(
    input: Layer,
    filter_size: Numbers,
    num_filters: int,
    num_channels: int | None = None,
    stride: Numbers = 1,
    padding: Numbers = 0,
    filter_size_y: int | None = None,
    stride_y: int | None = None,
    padding_y: int | None = None,
    groups: int = 1,
    param_attr: ParamAttr | None = None,
    trans: bool = False,
) -> Projection:
    window = LegacyWindow(*map(height_first, (filter_size, stride, padding), (filter_size_y, stride_y, padding_y)))
    conv = LegacyConv(input, image_shape(input, num_channels), num_filters, window, groups, trans)

    def lower(at: MixedInput) -> Layer:
        return conv.project(at, weight=conv.kernel(at.name, param_attr, at.index))

    return Projection("conv_projection", [input], math.prod(conv.result), lower, filters=0 if trans else num_filters)


@legacy("conv")
def conv_operator(
    img: Layer,
    filter: Layer,
    filter_size: Numbers,
    num_filters: int,
    num_channels: int | None = None,
    stride: Numbers = 1,
    padding: Numbers = 0,
    filter_size_y: int | None = None,
    stride_y: int | None = None,
    padding_y: int | None = None,
    trans: bool = False,
) -> Projection:
    window = LegacyWindow(*map(height_first, (filter_size, stride, padding), (filter_size_y, stride_y, padding_y)))
    conv = LegacyConv(img, image_shape(img, num_channels), num_filters, window, 1, trans)
    lower = partial(conv.project, weight_from=filter)
    return Projection("conv_operator", [img, filter], math.prod(conv.result), lower)
