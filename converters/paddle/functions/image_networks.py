"""Legacy's ready-made image networks. They call the same functions in the same order, for the same generated names."""

from collections.abc import Sequence
from typing import Any

from converters.paddle import notes
from converters.paddle.functions.batch_norm import batch_norm_layer
from converters.paddle.functions.convolution import Numbers, img_conv_layer
from converters.paddle.functions.dense import dropout_layer, fc_layer
from converters.paddle.functions.image_pooling import img_pool_layer
from converters.paddle.network.attributes import (
    BaseActivation,
    BasePoolingType,
    BiasAttr,
    ExtraAttr,
    Linear,
    ParamAttr,
    Relu,
    Softmax,
)
from converters.paddle.network.layer import Layer
from converters.paddle.network.registry import legacy


@legacy("conv, image_pool", prefix="conv_pool", module="networks")
def simple_img_conv_pool(
    input: Layer,
    filter_size: Numbers,
    num_filters: int,
    pool_size: int,
    name: str = "",
    pool_type: BasePoolingType | None = None,
    act: BaseActivation | None = None,
    groups: int = 1,
    conv_stride: Numbers = 1,
    conv_padding: Numbers = 0,
    bias_attr: BiasAttr = None,
    num_channel: int | None = None,
    param_attr: ParamAttr | None = None,
    shared_bias: bool = True,
    conv_layer_attr: ExtraAttr | None = None,
    pool_stride: int = 1,
    pool_padding: int = 0,
    pool_layer_attr: ExtraAttr | None = None,
) -> Layer:
    window = filter_size, num_filters, f"{name}_conv", num_channel, act, groups, conv_stride, conv_padding, 1
    conv = img_conv_layer(input, *window, bias_attr, param_attr, shared_bias, conv_layer_attr)
    return img_pool_layer(conv, pool_size, f"{name}_pool", None, pool_type, pool_stride, pool_padding, pool_layer_attr)


@legacy("conv, batch_norm, image_pool", prefix="conv_bn_pool", module="networks")
def img_conv_bn_pool(
    input: Layer,
    filter_size: Numbers,
    num_filters: int,
    pool_size: int,
    name: str = "",
    pool_type: BasePoolingType | None = None,
    act: BaseActivation | None = None,
    groups: int = 1,
    conv_stride: Numbers = 1,
    conv_padding: Numbers = 0,
    conv_bias_attr: BiasAttr = None,
    num_channel: int | None = None,
    conv_param_attr: ParamAttr | None = None,
    shared_bias: bool = True,
    conv_layer_attr: ExtraAttr | None = None,
    bn_param_attr: ParamAttr | None = None,
    bn_bias_attr: BiasAttr = None,
    bn_layer_attr: ExtraAttr | None = None,
    pool_stride: int = 1,
    pool_padding: int = 0,
    pool_layer_attr: ExtraAttr | None = None,
) -> Layer:
    window = filter_size, num_filters, f"{name}_conv", num_channel, Linear(), groups, conv_stride, conv_padding, 1
    conv = img_conv_layer(input, *window, conv_bias_attr, conv_param_attr, shared_bias, conv_layer_attr)
    attrs: dict[str, Any] = {"bias_attr": bn_bias_attr, "param_attr": bn_param_attr, "layer_attr": bn_layer_attr}
    norm = batch_norm_layer(conv, act, f"{name}_bn", **attrs)
    return img_pool_layer(norm, pool_size, f"{name}_pool", None, pool_type, pool_stride, pool_padding, pool_layer_attr)


@legacy("conv, batch_norm, image_pool", module="networks")
def img_conv_group(
    input: Layer,
    conv_num_filter: Sequence[int],
    pool_size: int,
    num_channels: int | None = None,
    conv_padding: Numbers = 1,
    conv_filter_size: Numbers = 3,
    conv_act: BaseActivation | Sequence[BaseActivation] | None = None,
    conv_with_batchnorm: bool | Sequence[bool] = False,
    conv_batchnorm_drop_rate: float | Sequence[float] = 0,
    pool_stride: int = 1,
    pool_type: BasePoolingType | None = None,
    param_attr: ParamAttr | None = None,
) -> Layer:
    for index, filters in enumerate(conv_num_filter):
        size, padding = _nth(conv_filter_size, index), _nth(conv_padding, index)
        act, normed = _nth(conv_act, index), _nth(conv_with_batchnorm, index)
        channels = None if index else num_channels
        first_act = Linear() if normed else act
        input = img_conv_layer(input, size, filters, "", channels, first_act, padding=padding, param_attr=param_attr)
        if normed:
            rate = _nth(conv_batchnorm_drop_rate, index)
            input = batch_norm_layer(input, act, layer_attr=ExtraAttr(drop_rate=rate if abs(rate) >= 1e-5 else None))
    return img_pool_layer(input, pool_size, pool_type=pool_type, stride=pool_stride)


def _nth(given: Any, index: int) -> Any:
    """One convolution's value of an argument, which is either a list or one value for all."""
    if not isinstance(given, Sequence):
        return given
    if index >= len(given):
        raise notes.ConfigError(f"img_conv_group has more convolutions than the {len(given)} of {given!r}")
    return given[index]


@legacy("conv", prefix="separable_conv", module="networks")
def img_separable_conv(
    input: Layer,
    num_channels: int,
    num_out_channels: int,
    filter_size: Numbers,
    stride: Numbers = 1,
    padding: Numbers = 0,
    depth_multiplier: int = 1,
    act: BaseActivation | None = None,
    bias_attr: BiasAttr = None,
    param_attr: ParamAttr | None = None,
    shared_bias: bool = True,
    layer_type: str | None = "exconv",
    name: str = "",
) -> Layer:
    stored: dict[str, Any] = {"bias_attr": bias_attr, "param_attr": param_attr, "shared_biases": shared_bias}
    depthwise = img_conv_layer(
        input,
        filter_size,
        num_channels * depth_multiplier,
        f"{name}_depthwise_conv",
        num_channels,
        Linear(),
        groups=num_channels,
        stride=stride,
        padding=padding,
        **stored,
    )
    return img_conv_layer(depthwise, 1, num_out_channels, f"{name}_pointwise_conv", act=act, **stored)


@legacy("conv, batch_norm, image_pool, fc", module="networks")
def small_vgg(input_image: Layer, num_channels: int | None, num_classes: int) -> Layer:
    image = input_image
    for filters, rates in [(64, [0.3, 0]), (128, [0.4, 0]), (256, [0.4, 0.4, 0]), (512, [0.4, 0.4, 0])]:
        normed: dict[str, Any] = {"conv_with_batchnorm": True, "conv_batchnorm_drop_rate": rates}
        image = img_conv_group(image, [filters] * len(rates), 2, num_channels, pool_stride=2, **normed)
        num_channels = None
    features = dropout_layer(img_pool_layer(image, 2, stride=2), 0.5)
    hidden = batch_norm_layer(fc_layer(features, 512, Linear(), layer_attr=ExtraAttr(drop_rate=0.5)))
    return fc_layer(hidden, num_classes, Softmax())


@legacy("conv, image_pool, fc", module="networks")
def vgg_16_network(input_image: Layer, num_channels: int | None, num_classes: int = 1000) -> Layer:
    features = input_image
    for filters, count in [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)]:
        features = img_conv_group(features, [filters] * count, 2, num_channels, pool_stride=2)
        num_channels = None
    for _ in range(2):
        features = fc_layer(features, 4096, Relu(), layer_attr=ExtraAttr(drop_rate=0.5))
    return fc_layer(features, num_classes, Softmax())
