"""Pooling over the pixels or the channels of an image, and cutting it into blocks."""

import math
from collections.abc import Sequence
from typing import Any

from converters.paddle import notes
from converters.paddle.functions.convolution import Numbers
from converters.paddle.functions.geometry import (
    Shape,
    as_image,
    as_shape,
    compact,
    height_first,
    image_shape,
    record_image,
    shaped,
)
from converters.paddle.functions.windows import LegacyWindow
from converters.paddle.network.arguments import listed
from converters.paddle.network.attributes import AvgPooling, BasePoolingType, ExtraAttr
from converters.paddle.network.layer import Layer, current, need, placeholder, record
from converters.paddle.network.registry import legacy


def _how(pool_type: BasePoolingType | None) -> str:
    if isinstance(pool_type, AvgPooling) and pool_type.strategy != AvgPooling.STRATEGY_AVG:
        message = f"{current().function} cannot pool by {type(pool_type).__name__}"
        raise notes.ConfigError(message, "Use max or average pooling.")
    return "max" if pool_type is None or "max" in pool_type.name else "mean"


def _pool(input: Layer, name: str, shape: Shape, window: LegacyWindow, round_up: bool, **options: Any) -> Layer:
    result = shape[0], *window.output_shape(input, shape, round_up)
    whole = tuple(window.kernel) == shape[1:] and not any(window.padding)
    tiling = {} if whole else window.tiling(input, shape, round_up)
    return record_image("image_pool", name, result, input=as_image(input, shape, name), **options, **tiling)


@legacy("image_pool", prefix="pool")
def img_pool_layer(
    input: Layer,
    pool_size: Numbers,
    name: str = "",
    num_channels: int | None = None,
    pool_type: BasePoolingType | None = None,
    stride: Numbers = 1,
    padding: Numbers = 0,
    layer_attr: ExtraAttr | None = None,
    pool_size_y: int | None = None,
    stride_y: int | None = None,
    padding_y: int | None = None,
    ceil_mode: bool = True,
    exclude_mode: bool | None = None,
    img_width: int | None = None,
) -> Layer:
    window = LegacyWindow(*map(height_first, (pool_size, stride, padding), (pool_size_y, stride_y, padding_y)))
    how = _how(pool_type)
    counts_padding = exclude_mode == 0 or (pool_type is not None and "incl-pad" in pool_type.name)
    layer = _pool(input, name, image_shape(input, num_channels, width=img_width), window, ceil_mode, how=how)
    return layer.set(layer_attr, count_padding=how == "mean" and counts_padding)


@legacy("image_pool", prefix="pool3d")
def img_pool3d_layer(
    input: Layer,
    pool_size: Numbers,
    name: str = "",
    num_channels: int | None = None,
    pool_type: BasePoolingType | None = None,
    stride: Numbers = 1,
    padding: Numbers = 0,
    layer_attr: ExtraAttr | None = None,
    pool_size_y: int | None = None,
    stride_y: int | None = None,
    padding_y: int | None = None,
    pool_size_z: int | None = None,
    stride_z: int | None = None,
    padding_z: int | None = None,
    ceil_mode: bool = True,
) -> Layer:
    kernel, strides, given = (height_first(each, axes=3) for each in (pool_size, stride, padding))
    margins = given
    if isinstance(padding, Sequence):
        margins = [given[2] if padding_z is None else padding_z, given[0], given[2]]
        if margins != given:
            notes.warn(f"legacy read this padding as (x, y, z) = {tuple(reversed(margins))}, and so does the spec")
    apart = (pool_size_z, pool_size_y, stride_z, stride_y, padding_z, padding_y)
    in_effect = (*kernel[:2], *strides[:2], *margins[:2])
    if any(each not in (None, used) for each, used in zip(apart, in_effect, strict=True)):
        notes.warn("legacy ignored the _y and _z arguments here, and so does the spec", "It read lists of [x, y, z].")
    shape, window = image_shape(input, num_channels, volume=True), LegacyWindow(kernel, strides, margins)
    return _pool(input, name, shape, window, ceil_mode, how=_how(pool_type)).set(layer_attr)


@legacy("unpool", prefix="upsample")
def upsample_layer(
    input: Sequence[Layer],
    name: str = "",
    scale: int | None = None,
    scale_y: int | None = None,
    upsample_size: int | None = None,
    upsample_size_y: int | None = None,
    pad_out_x: bool = False,
    pad_out_y: bool = False,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    *given, pooled = listed(input)
    is_max_pool = pooled.op == "image_pool" and pooled.options.get("how") == "max"
    if len(given) != 1 or not is_max_pool or not (scale or upsample_size):
        raise notes.ConfigError(f"{current().function} takes a layer and a max pooling, and a scale or upsample_size")
    source, shape = pooled.options["input"], image_shape(pooled)
    result = image_shape(source, shape[0])
    axes = (shape[1], pad_out_y), (shape[2], pad_out_x)
    wanted = [upsample_size or size * (scale or 1) - less for size, less in axes]
    if tuple(wanted) != result[1:]:
        notes.unsupported(f"{current().function} to another size than that of {source.label}, which was pooled")
        return placeholder(name, shape[0] * math.prod(wanted), *given).image(shape[0], *wanted)
    window = {"kernel": compact(result[1:])}
    window |= {key: pooled.options[key] for key in ("kernel", "stride", "padding", "round") if key in pooled.options}
    layer = record_image("unpool", name, result, input=as_image(given[0], shape, name), like=source, **window)
    return layer.set(layer_attr).with_parents(*given, pooled)


@legacy("image_pool, concat", prefix="spp")
def spp_layer(
    input: Layer,
    name: str = "",
    num_channels: int | None = None,
    pool_type: BasePoolingType | None = None,
    pyramid_height: int | None = None,
    layer_attr: ExtraAttr | None = None,
    img_width: int | None = None,
) -> Layer:
    if not pyramid_height or pyramid_height < 0:
        raise notes.ConfigError(f"{current().function} needs a pyramid_height of 1 or more")
    shape = image_shape(input, num_channels, width=img_width)
    common, levels = {"input": as_image(input, shape, name), "how": _how(pool_type)}, []
    for bins in (2**level for level in range(pyramid_height)):
        kernel = [math.ceil(size / bins) for size in shape[1:]]
        spare = [each * bins - size for each, size in zip(kernel, shape[1:], strict=True)]
        padding = [[each // 2 + 1, each // 2] if each % 2 else each // 2 for each in spare]
        window = {"kernel": compact(kernel), "padding": compact(padding)} if bins > 1 else {}
        levels.append(shaped("image_pool", name, (shape[0], bins, bins), part=f"{bins}x{bins}", **common, **window))
    size = sum(each.size for each in levels)
    return record("concat", name, size, input=levels, layer_attr=layer_attr).image(shape[0], 1, size // shape[0])


@legacy("reshape, reduce")
def maxout_layer(
    input: Layer,
    groups: int,
    num_channels: int | None = None,
    name: str = "",
    layer_attr: ExtraAttr | None = None,
    size_x: int | None = None,
    size_y: int | None = None,
) -> Layer:
    channels, *sizes = image_shape(input, num_channels, width=size_x)
    if groups < 1 or channels % groups:
        raise notes.ConfigError(f"the {channels} channels of {input.label} cannot be cut into runs of {groups}")
    runs = as_shape(input, (channels // groups, groups, *sizes), name, "runs")
    layer = record_image("reduce", name, (channels // groups, *sizes), input=runs, how="max", axis=1)
    layer.num_filters = None  # which gave a batch norm after it a scale for each element
    return layer.set(layer_attr)


@legacy("patches")
def block_expand_layer(
    input: Layer,
    block_x: int = 0,
    block_y: int = 0,
    stride_x: int = 0,
    stride_y: int = 0,
    padding_x: int = 0,
    padding_y: int = 0,
    num_channels: int | None = None,
    name: str = "",
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    shape = image_shape(input, num_channels)
    window = LegacyWindow([block_y, block_x], [stride_y, stride_x], [padding_y, padding_x])
    # A block larger than the image still gave one step, filled with zeros.
    lacking = [max(axis.input_size(1) - size, 0) for axis, size in window.native.along(shape[1:])]
    options = window.tiling(input, (shape[0], shape[1] + lacking[0], shape[2] + lacking[1]), round_up=True)
    if any(lacking):
        options["padding"] = [[margin, margin + more] for margin, more in zip(window.padding, lacking, strict=True)]
    image = as_image(input, shape, name)
    layer = shaped("patches", name, [shape[0] * block_y * block_x], input=image, **options, layer_attr=layer_attr)
    return layer.steps_of(image, extra=1)


@legacy("roi_pool", prefix="roi_pool")
def roi_pool_layer(
    input: Layer,
    rois: Layer,
    pooled_width: int,
    pooled_height: int,
    spatial_scale: float,
    num_channels: int | None = None,
    name: str = "",
) -> Layer:
    shape, size = image_shape(input, num_channels), [pooled_height, pooled_width]
    image = as_image(input, shape, name)
    need(rois, "dense")
    regions = shaped("slice", name, [5], part="regions", input=rois, size=5) if rois.size > 5 else rois
    layer = record_image("roi_pool", name, (shape[0], *size), input=image, regions=regions, size=compact(size))
    layer.num_filters = None
    return layer.set(scale=spatial_scale, indexed=True).steps_of(regions)
