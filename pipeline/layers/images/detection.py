"""Single-shot detection (SSD): prior boxes, and decoding a network's offsets and scores into objects."""

import math
from functools import lru_cache
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, model_validator

from pipeline.ir.boxes import decode
from pipeline.ir.layer import Layer, Weights
from pipeline.ir.ops import Ops
from pipeline.ir.options import OneOrMore, Positive, Ref, Refs, Size
from pipeline.ir.scope import Scope
from pipeline.ir.traits import PURE
from pipeline.ir.types import Type, dense
from pipeline.ir.values import Tensor, Value
from pipeline.layers.images.sliding import pixels_of, require_image
from pipeline.layers.selection import count_per_row

PRIOR_SIZE = 8  # a box and its four variances
Share = Annotated[float, Field(ge=0, le=1)]


class PriorBoxes(Layer, op="prior_boxes", traits=PURE):
    """Fixed boxes around each cell of a feature map, as `[boxes, 8]`: x1, y1, x2, y2 from 0 to 1, and the variances.

    A cell has, for each `min_size`: a square of that side, a larger one if there is a `max_size`, and two boxes for
    each aspect ratio. Join the priors of several maps with `concat`.
    """

    input: Ref
    """The feature map. Only its height and width count."""
    image: Ref
    """The picture, in whose pixels the sizes are given."""
    min_size: OneOrMore[Positive]
    max_size: OneOrMore[Positive] | None = None
    """One for each `min_size`. The larger square has the side `sqrt(min_size * max_size)`."""
    aspect_ratios: list[Positive] = []
    """Width over height. Each is used both ways up."""
    variance: Annotated[list[Positive], Field(min_length=4, max_length=4)] = [0.1, 0.1, 0.2, 0.2]
    """Factors on the offsets of x, y, width and height."""
    larger_square: Literal["second", "last"] = "second"
    """Its place among the boxes of one `min_size`."""

    @model_validator(mode="after")
    def _sizes_pair_up(self) -> Self:
        if self.max_size and len(self.max_size) != len(self.min_size):
            raise ValueError("needs one `max_size` for each `min_size`")
        return self

    @property
    def sides(self) -> tuple[tuple[float, float], ...]:
        """The width and height of each box of a cell."""
        roots = [math.sqrt(each) for ratio in self.aspect_ratios if ratio != 1 for each in (ratio, 1 / ratio)]
        found = []
        for index, size in enumerate(self.min_size):
            larger = [(side := math.sqrt(size * self.max_size[index]), side)] if self.max_size else []
            oblong = [(size * root, size / root) for root in roots]
            found += [(size, size), *(larger + oblong if self.larger_square == "second" else oblong + larger)]
        return tuple(found)

    def infer(self, scope: Scope, input: Type, image: Type) -> Type:
        require_image(scope, input, 2)
        require_image(scope, image, 2)
        if not (self.max_size and self.aspect_ratios):
            scope.unused("larger_square", "it applies only with both `max_size` and `aspect_ratios`")
        return dense(math.prod(input.shape[1:]) * len(self.sides), PRIOR_SIZE, levels=input.levels)

    def forward(self, ops: Ops, weights: Weights, input: Value, image: Value) -> Value:
        priors = _priors(input.type.shape[1:], image.type.shape[1:], self.sides, tuple(self.variance))
        return input.with_data(ops.broadcast(ops.constant(priors), [ops.size(input.data), *priors.shape]))


@lru_cache(maxsize=64)
def _priors(
    cells: tuple[int, ...], pixels: tuple[int, ...], sides: tuple[tuple[float, float], ...], variance: tuple[float, ...]
) -> Tensor:
    y, x = ((np.arange(count) + 0.5) / count for count in cells)
    centres = np.stack(np.meshgrid(x, y), -1).reshape(-1, 1, 2)
    half = np.array(sides) / pixels[::-1] / 2
    boxes = np.concatenate([centres - half, centres + half], -1).reshape(-1, 4).clip(0, 1)
    return np.concatenate([boxes, np.tile(variance, (len(boxes), 1))], 1)


class DetectionHeads(Layer):
    """A layer that reads the offsets and scores predicted for each prior box."""

    offsets: Refs
    """One image for each feature map, with 4 channels for each box of a cell."""
    scores: Refs
    """The same, with a channel of raw scores for each class of each box."""
    priors: Ref
    """The `prior_boxes` of those maps, joined in the same order."""
    classes: Annotated[int, Field(ge=2, lt=2**24)]
    """How many, the background included."""
    background: NonNegativeInt = 0
    """The class that stands for no object."""

    def check_heads(self, scope: Scope, offsets: list[Type], scores: list[Type], priors: Type) -> None:
        scope.require_dense(*offsets, *scores, priors)
        for each in (*offsets, *scores, priors):
            scope.require_depth(each, 0)
        if self.background >= self.classes:
            raise scope.problem(f"has only {self.classes} classes, counted from 0", option="background")
        if priors.size % PRIOR_SIZE:
            raise scope.problem(f"needs `{priors.name}` to come from `prior_boxes`", priors, code="size")
        count = priors.size // PRIOR_SIZE
        for option, heads, width in (("offsets", offsets, 4), ("scores", scores, self.classes)):
            if (total := sum(each.size for each in heads)) != count * width:
                needed = count * width
                message = f"needs {width} `{option}` for each of {count} prior boxes, {needed} in all, but has {total}"
                fix = f"A map with N boxes at each cell needs `channels` of N * {width}."
                raise scope.problem(message, *heads[:1], priors, option=option, fix=fix, code="size")

    def object_classes(self, ops: Ops) -> Tensor:
        """The ids of all classes but the background."""
        return ops.constant([each for each in range(self.classes) if each != self.background], "int")

    def by_prior(self, ops: Ops, offsets: list[Value], scores: list[Value], priors: Value) -> tuple[Tensor, ...]:
        """The offsets, scores and priors, each as [samples, priors, its width]."""
        count = priors.type.size // PRIOR_SIZE

        def joined(heads: list[Value], width: int) -> Tensor:
            rows = [ops.reshape(ops.transpose(pixels_of(ops, each), [0, 2, 1]), [-1, each.type.size]) for each in heads]
            return ops.reshape(ops.concat(rows, 1), [-1, count, width])

        return joined(offsets, 4), joined(scores, self.classes), ops.reshape(priors.data, [-1, count, PRIOR_SIZE])


class Detections(DetectionHeads, op="detections", traits=PURE):
    """The objects in each picture, as a sequence of (class, probability, x1, y1, x2, y2): by class, then best first."""

    threshold: Share = 0.01
    """The probability that a box must exceed."""
    candidates: Size | None = 400
    """How many of the best boxes of each class are considered. Empty for all."""
    overlap: Share = 0.45
    """A box is dropped if its intersection over union with a better one of its class is more than this."""
    keep: Size | None = 200
    """The most objects in a picture. Empty for all."""
    indexed: bool = False
    """Each step starts with a seventh value: the picture's position in its batch."""

    @property
    def mixes_rows(self) -> bool:
        return self.indexed

    def infer(self, scope: Scope, offsets: list[Type], scores: list[Type], priors: Type) -> Type:
        self.check_heads(scope, offsets, scores, priors)
        return dense(6 + self.indexed, levels=(scope.new_level(),))

    def forward(self, ops: Ops, weights: Weights, offsets: list[Value], scores: list[Value], priors: Value) -> Value:
        shifts, raw, fixed = self.by_prior(ops, offsets, scores, priors)
        samples, count = ops.size(raw), priors.type.size // PRIOR_SIZE
        objects = self.object_classes(ops)
        width = min(self.candidates or count, count)
        listed = (self.classes - 1) * width  # for each sample
        by_class = ops.transpose(ops.gather(ops.softmax(raw), objects, 2), [0, 2, 1])  # [samples, classes, priors]
        probabilities, places = ops.top_k(by_class, width)
        places = places + ops.to_device(ops.reshape(ops.arange(samples) * count, [-1, 1, 1]))
        boxes = ops.gather(ops.reshape(decode(ops, shifts, fixed), [-1, 4]), ops.reshape(places, [-1, width]))
        kept = ops.suppress(boxes, ops.reshape(probabilities, [-1, width]) > self.threshold, self.overlap)
        kept, probabilities = ops.reshape(kept, [-1, listed]), ops.reshape(probabilities, [-1, listed])
        if self.keep and self.keep < listed:
            kept = kept & _among_best(ops, ops.where(kept, probabilities, -1.0), self.keep, listed)
        found = ops.nonzero(ops.reshape(kept, [-1]))
        numbers = [found // listed] * self.indexed + [ops.gather(objects, found % listed // width)]
        columns = [
            *(ops.unsqueeze(ops.cast(each, "float"), 1) for each in numbers),
            ops.gather(ops.reshape(probabilities, [-1, 1]), found),
            ops.clip(ops.gather(ops.reshape(boxes, [-1, 4]), found), 0, 1),
        ]
        return Value(priors.type, ops.concat(columns, 1), (count_per_row(ops, ops.to_host(kept)),))


def _among_best(ops: Ops, values: Tensor, count: int, width: int) -> Tensor:
    """A [rows, width] mask of the `count` largest values of each row."""
    rows = ops.size(values)
    cells = ops.top_k(values, count)[1] + ops.to_device(ops.unsqueeze(ops.arange(rows) * width, 1))
    marks = ops.scatter_add(ops.full([rows * count], 1), ops.reshape(cells, [-1]), rows * width)
    return ops.reshape(marks, [-1, width]) > 0
