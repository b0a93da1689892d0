"""Layers that move or rescale the pixels of an image."""

import math
from collections.abc import Sequence

from converters.paddle import notes
from converters.paddle.functions.geometry import as_image, compact, image_shape, record_image, shape_of, shaped
from converters.paddle.functions.mixed import MixedInput, Projection
from converters.paddle.network.arguments import listed
from converters.paddle.network.attributes import BaseActivation, ExtraAttr, ParamAttr
from converters.paddle.network.layer import Layer, current, need
from converters.paddle.network.parameters import weight
from converters.paddle.network.registry import legacy


@legacy("response_norm", prefix="crmnorm")
def img_cmrnorm_layer(
    input: Layer,
    size: int,
    scale: float = 0.0128,
    power: float = 0.75,
    name: str = "",
    num_channels: int | None = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    shape = image_shape(input, num_channels)
    layer = record_image("response_norm", name, shape, input=as_image(input, shape, name), size=size)
    return layer.set(layer_attr, alpha=scale, beta=power)


@legacy("normalize, affine", prefix="cross_channel_norm")
def cross_channel_norm_layer(input: Layer, name: str = "", param_attr: ParamAttr | None = None) -> Layer:
    shape = image_shape(input)
    image = as_image(input, shape, name)
    unit = shaped("normalize", name, shape, part="unit", input=image, over="channels", epsilon=1e-6)
    scales = weight(name, param_attr, shape[0], 1)
    return record_image("affine", name, shape, input=unit, per="channel", weight=scales, bias=False)


@legacy("resize")
def bilinear_interp_layer(
    input: Layer, out_size_x: int = 0, out_size_y: int = 0, name: str = "", layer_attr: ExtraAttr | None = None
) -> Layer:
    shape, size = image_shape(input), [out_size_y, out_size_x]
    if not all(size):
        raise notes.ConfigError(f"{current().function} needs out_size_x and out_size_y")
    layer = record_image("resize", name, (shape[0], *size), input=as_image(input, shape, name), size=compact(size))
    return layer.set(layer_attr, align_corners=True)


@legacy("pad", prefix="pad")
def pad_layer(
    input: Layer,
    pad_c: Sequence[int] | None = None,
    pad_h: Sequence[int] | None = None,
    pad_w: Sequence[int] | None = None,
    name: str = "",
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    shape, margins = image_shape(input), [each or (0, 0) for each in (pad_c, pad_h, pad_w)]
    if not all(isinstance(each, Sequence) and len(each) == 2 for each in margins):
        raise notes.ConfigError(f"pad_c, pad_h and pad_w of {current().function} are each a pair, [before, after]")
    result = [size + sum(each) for size, each in zip(shape, margins, strict=True)]
    image, padding = as_image(input, shape, name), [compact(each) for each in margins]
    return record_image("pad", name, result, input=image, padding=padding, layer_attr=layer_attr)


@legacy("slice")
def crop_layer(
    input: Layer | Sequence[Layer],
    offset: Sequence[int],
    axis: int = 2,
    shape: Sequence[int] | None = None,
    name: str = "",
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    first, *reference = listed(input)
    whole, target = image_shape(first), image_shape(reference[0]) if reference else (shape or [])[-3:]
    if len(target) != 3 or not 0 <= axis < 4 or (len(offset) != 1 and len(offset) < 4 - axis):
        raise notes.ConfigError(
            f"{current().function} needs a second input or a shape of 4 sizes, an axis from 0 to 3, "
            "and one offset or one for each axis from there on"
        )
    offsets = [0] * axis + list(offset) * (4 if len(offset) == 1 else 1)  # legacy's axis 0 is the batch
    result = [whole[each] if each + 1 < axis else target[each] for each in range(3)]
    layer = record_image("slice", name, result, input=as_image(first, whole, name), start=offsets[1:4], size=result)
    layer.num_filters = None
    return layer.set(layer_attr).with_parents(first, *reference)


@legacy("transpose")
def rotate_layer(input: Layer, height: int, width: int, name: str = "", layer_attr: ExtraAttr | None = None) -> Layer:
    if min(height, width) < 1 or input.size % (height * width):
        raise notes.ConfigError(f"the {input.size} values of {input.label} are not channels of {height} x {width}")
    channels = input.size // (height * width)
    image = as_image(input, (channels, height, width), name)
    layer = shaped("transpose", name, (channels, width, height), input=image, axes=[0, 2, 1], flip=2)
    return layer.set(layer_attr).image(None, height, width)  # legacy went on with the sizes from before the turn


@legacy("transpose, to_sequence", prefix="switch_order")
def switch_order_layer(
    input: Layer,
    name: str = "",
    reshape_axis: int | None = None,
    act: BaseActivation | None = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    if reshape_axis not in (1, 2, 3):
        raise notes.ConfigError(f"{current().function} needs a reshape_axis of 1, 2 or 3")
    shape = image_shape(input, volume=input.depth > 1)
    image, axes = as_image(input, shape, name), [*range(1, len(shape)), 0]
    part = None if reshape_axis == 1 else "channels_last"
    layer = shaped("transpose", name, [shape[each] for each in axes], part=part, input=image, axes=axes)
    if part:
        width = shape[0] * (shape[-1] if reshape_axis == 2 else 1)
        layer = shaped("to_sequence", name, [width], input=layer, width=width).steps_of(layer, extra=1)
    return layer.set(layer_attr, act=act)


@legacy("scale_region", prefix="scale_sub_region")
def scale_sub_region_layer(input: Layer, indices: Layer, value: float, name: str = "") -> Layer:
    shape = image_shape(input)
    need(indices, "dense")
    layer = record_image("scale_region", name, shape, input=as_image(input, shape, name), region=indices, by=value)
    layer.num_filters = input.num_filters
    return layer


@legacy("slice, concat")
def slice_projection(input: Layer, slices: Sequence[Sequence[int]]) -> Projection:
    """Slices of the channels of an image, as legacy took them, or of the values of any other input."""
    shape = image_shape(input) if input.height else shape_of(input) or (input.size,)
    runs, pixels = [(start, stop - start) for start, stop in slices if stop > start], math.prod(shape[1:])
    if not runs:
        raise notes.ConfigError("slice_projection selects nothing", "Give it slices=[(start, end), ...].")

    def lower(at: MixedInput) -> Layer:
        image = as_image(input, shape, at.name) if input.height else input
        parts = [
            shaped("slice", at.name, (size, *shape[1:]), part="slice", input=image, start=start, size=size)
            for start, size in runs
        ]
        return at.record("concat", input=parts) if parts[1:] else parts[0]

    return Projection("slice_projection", [input], sum(size for _, size in runs) * pixels, lower)
