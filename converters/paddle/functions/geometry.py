"""Shapes of rows. Legacy's were flat, with an image's sizes noted beside them, so some need reshaping."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

from converters.paddle import notes
from converters.paddle.network.layer import Layer, current, need, record
from converters.paddle.network.traversal import ancestors
from pipeline.ir.windows import extent

Shape = tuple[int, ...]

_KEEP_SHAPE = {
    "activation", "add", "affine", "batch_norm", "clip", "dropout", "multiply", "normalize", "pool", "power", "prelu",
    "scale",
}  # fmt: skip


def shape_of(layer: Layer) -> Shape | None:
    """The shape of a row in the spec, where that is certain."""

    def depends_on(each: Layer) -> list[Layer]:
        return [] if each.shape or each.op in ("fc", "embedding") else each.reads

    known: dict[Layer, Shape | None] = {}
    for each in ancestors([layer], depends_on):
        read = [known.get(other, (other.size,)) for other in depends_on(each)]  # a memory reads what comes after it
        known[each] = each.shape or _result_shape(each, read)
        if each.op:  # the shape of a data layer or a memory is still open
            each.shape = known[each]
    return known[layer]


def _result_shape(layer: Layer, read: list[Shape | None]) -> Shape | None:
    shapes = [shape for shape in read if shape]
    if len(shapes) < len(read):
        return None
    if all(len(shape) == 1 for shape in shapes):
        return (layer.size,)
    if layer.op in _KEEP_SHAPE or layer.section == "each":
        return max(shapes, key=lambda shape: (math.prod(shape), len(shape)))
    if layer.op == "concat":
        alike = len({shape[1:] for shape in shapes}) == 1
        return (sum(shape[0] for shape in shapes), *shapes[0][1:]) if alike else (layer.size,)
    return None


def shaped(op: str, name: str, shape: Sequence[int], /, **options: Any) -> Layer:
    """Record a layer whose rows have this shape."""
    layer = record(op, name, math.prod(shape), **options)
    layer.shape = tuple(shape)
    return layer


def record_image(op: str, name: str, shape: Sequence[int], /, **options: Any) -> Layer:
    """Record a layer whose rows have this shape, and which legacy too knew to be an image or a volume."""
    return shaped(op, name, shape, **options).image(shape[0], shape[-2], shape[-1], math.prod(shape[1:-2]))


def as_shape(input: Layer, shape: Sequence[int], name: str, part: str = "shaped") -> Layer:
    """The input, reshaped for the layer `name` unless it has this shape already."""
    if shape_of(input) == tuple(shape):
        return input
    return shaped("reshape", name, shape, part=part, input=input, shape=list(shape))


def as_vector(input: Layer, name: str) -> Layer:
    return as_shape(input, [input.size], name, "flat")


def in_one_shape(inputs: list[Layer], name: str) -> list[Layer]:
    """The inputs of an elementwise layer, reshaped to one shape. Legacy asked only for equal sizes."""
    images = [shape for shape in map(shape_of, inputs) if shape and len(shape) > 1]
    if len(set(images)) < 2 or len({each.size for each in inputs}) > 1:
        return inputs
    return [as_shape(each, images[-1], name) for each in inputs]


def as_image(input: Layer, shape: Shape, name: str) -> Layer:
    """The input as an image of this shape. A data layer that nothing has read yet is declared with the shape."""
    need(input, "dense")
    if input.is_data and not input.shape and not any(input in each.reads for each in current().layers):
        input.shape = shape
    made = shape_of(input)
    if made and made != shape and len(made) == len(shape) and made[0] == shape[0]:
        actual, read = extent(made[1:]), extent(shape[1:])
        notes.warn(f"{input.label} is {actual} pixels, but legacy read it as {read}, and so does the spec")
    return as_shape(input, shape, name, "image")


def image_shape(input: Layer, channels: int | None = None, volume: bool = False, width: int | None = None) -> Shape:
    """A layer's shape as legacy read it: channels, depth for a volume, height and width. 0.9 took a `width`."""
    channels = channels or input.num_filters or _inferred_channels(input)
    if width:
        height, rest = divmod(input.size, channels * width)
        if rest:
            message = f"the {input.size} values of {input.label} are not {channels} channels {width} wide"
            raise notes.ConfigError(message)
        return channels, height, width
    if shape := inferred_shape(input, channels, volume):
        return shape
    if input.height:
        sizes = [input.depth, input.height, input.width] if volume else [input.height, input.width]
        problem = f"has size {input.size}, which is not {channels} channels of {extent(sizes)}"
        raise notes.ConfigError(f"{input.label} {problem}", "Check the number of channels.")
    raise notes.ConfigError(
        f"the {input.size} values of {input.label} are not {channels} channels of a known size",
        f"Check the number of channels, and give the data layer its {'depth=, ' * volume}height= and width=.",
    )


def inferred_shape(input: Layer, channels: int, volume: bool = False) -> Shape | None:
    """The image shape that legacy noted or guessed, nearest to a square. If that does not fit, the spec's shape."""
    pixels = max(input.size // channels, 1)
    width = input.width or math.isqrt(pixels)
    noted = (channels, *[input.depth] * volume, input.height or pixels // width, width)
    if math.prod(noted) == input.size and (input.height or not volume):
        return noted
    made = shape_of(input)
    return made if made and (made[0], len(made)) == (channels, len(noted)) else None


def _inferred_channels(input: Layer) -> int:
    """The number of channels of a layer for which legacy had not noted it."""
    if input.height:
        return input.size // (input.depth * input.height * input.width)
    if (made := shape_of(input)) and len(made) > 2:
        return made[0]
    raise notes.ConfigError(
        f"{current().function} needs an image, but {input.label} has no channels",
        "Pass num_channels=, or give the data layer its height= and width=.",
    )


def height_first(x: Any, y: Any = None, axes: int = 2) -> list[int]:
    """Legacy's `x` and `y`, or its (x, y) or (x, y, z), in the native order."""
    given = list(x) if isinstance(x, Sequence) else [x] * axes
    if len(given) != axes:
        raise notes.ConfigError(f"{current().function} takes one number or {axes}, but was given {x!r}")
    if y is not None:
        given[1] = y
    if not all(isinstance(each, Real) and each % 1 == 0 for each in given):
        raise notes.ConfigError(f"{current().function} counts pixels in whole numbers, but was given {x!r}")
    return [int(each) for each in reversed(given)]


def compact(values: Sequence[Any]) -> Any:
    """The values as one number if they are all equal, and else as a list."""
    alike = all(isinstance(each, int) and each == values[0] for each in values)
    return values[0] if alike else list(values)
