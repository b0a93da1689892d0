"""Projections, and the layers that sum them (`mixed_layer`) or put them side by side (`concat_layer`)."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from converters.core.recording import WeightView
from converters.paddle import notes
from converters.paddle.functions.dense import matrices, need_ids, summed
from converters.paddle.functions.geometry import as_vector, in_one_shape
from converters.paddle.network.arguments import listed
from converters.paddle.network.attributes import BaseActivation, BiasAttr, ExtraAttr, Linear, ParamAttr
from converters.paddle.network.layer import VECTOR_KINDS, Layer, current, need, placeholder, record
from converters.paddle.network.parameters import bias, updated_early, weight
from converters.paddle.network.registry import legacy, public
from converters.paddle.network.spelling import spelled
from converters.paddle.network.traversal import as_list


@dataclass(frozen=True)
class MixedInput:
    """The place of a projection: input `index` of the layer `name`, which is `size` wide."""

    name: str
    index: int
    size: int

    def weight(self, attr: ParamAttr | None, *dims: int, **keywords: Any) -> WeightView:
        return weight(self.name, attr, *dims, index=self.index, **keywords)

    def record(self, op: str, /, **options: Any) -> Layer:
        return record(op, self.name, self.size, part=op, **options)


@dataclass(frozen=True)
class Product:
    """A projection by a matrix. All those of one layer become one `fc`."""

    input: Layer
    matrix: WeightView
    is_table: bool = False


@dataclass(frozen=True)
class Projection:
    """A projection or an operator. Its parameters are named after the layer that takes it, so it is recorded then."""

    function: str
    inputs: list[Layer]
    size: int  # 0 takes the size of the mixed layer
    lower: Callable[[MixedInput], Layer | Product]
    suggested_size: int = 0  # for a layer that has no size from elsewhere
    filters: int = 0  # of a convolution, which has a bias for each filter and not for each element

    def __repr__(self) -> str:
        return f"a {self.function}"


def _product(input: Layer, attr: ParamAttr | None, is_table: bool, at: MixedInput) -> Product:
    return Product(input, at.weight(attr, input.size, at.size), is_table)


@legacy("fc")
def full_matrix_projection(input: Layer, size: int = 0, param_attr: ParamAttr | None = None) -> Projection:
    need(input, VECTOR_KINDS)
    return Projection("full_matrix_projection", [input], size, partial(_product, input, param_attr, False))


@legacy("fc")
def trans_full_matrix_projection(input: Layer, size: int = 0, param_attr: ParamAttr | None = None) -> Projection:
    def lower(at: MixedInput) -> Product:
        return Product(input, replace(at.weight(param_attr, at.size, input.size), transposed=True))

    return Projection("trans_full_matrix_projection", [input], size, lower)


@legacy("embedding, fc")
def table_projection(input: Layer, size: int = 0, param_attr: ParamAttr | None = None) -> Projection:
    need_ids(input)
    return Projection("table_projection", [input], size, partial(_product, input, param_attr, True))


@legacy("add, slice")
def identity_projection(input: Layer, offset: int | None = None, size: int | None = None) -> Projection:
    if offset is None:
        return Projection("identity_projection", [input], input.size, lambda at: input)

    def lower(at: MixedInput) -> Layer:
        return at.record("slice", input=as_vector(input, at.name), start=offset, size=at.size)

    return Projection("identity_projection", [input], 0, lower, size or max(0, input.size - offset))


@legacy("affine")
def dotmul_projection(input: Layer, param_attr: ParamAttr | None = None) -> Projection:
    def lower(at: MixedInput) -> Layer:
        return at.record("affine", input=input, weight=at.weight(param_attr, 1, input.size), bias=False)

    return Projection("dotmul_projection", [input], input.size, lower)


@legacy("affine")
def scaling_projection(input: Layer, param_attr: ParamAttr | None = None) -> Projection:
    def lower(at: MixedInput) -> Layer:
        factor = updated_early(at.weight(param_attr, 1, 1), input)
        return at.record("affine", input=input, per="row", weight=factor, bias=False)

    return Projection("scaling_projection", [input], input.size, lower)


@legacy("multiply, scale")
def dotmul_operator(
    a: Layer | None = None, b: Layer | None = None, scale: float = 1, x: Layer | None = None, y: Layer | None = None
) -> Projection:
    factors = listed([x or a, y or b])  # type: ignore[list-item]  # `listed` refuses None

    def lower(at: MixedInput) -> Layer:
        product = at.record("multiply", input=in_one_shape(factors, at.name))
        return product if scale == 1 else at.record("scale", input=product, by=scale)

    return Projection("dotmul_operator", factors, max(each.size for each in factors), lower)


@legacy("context_window")
def context_projection(
    input: Layer, context_len: int, context_start: int | None = None, padding_attr: BiasAttr = None
) -> Projection:
    if context_len < 1:
        raise notes.ConfigError(f"context_len is {context_len}, but a window has at least 1 step")
    need(input, levels=1)
    start = -(context_len // 2) if context_start is None else context_start
    overhang = max(0, -start) + max(0, start + context_len - 1)
    attr = ParamAttr(initial_mean=0.0, initial_std=0.0) if padding_attr in (None, True) else padding_attr

    def lower(at: MixedInput) -> Layer:
        padding = at.weight(attr, overhang, input.size) if isinstance(attr, ParamAttr) and overhang else False
        return at.record("context_window", input=input, length=context_len, start=context_start, padding=padding)

    return Projection("context_projection", [input], input.size * context_len, lower)


class MixedLayer(Layer):
    """A mixed layer, which takes projections with `+=` until its `with` block ends."""

    def __init__(
        self, name: str, size: int, act: BaseActivation, bias_attr: BiasAttr, layer_attr: ExtraAttr | None
    ) -> None:
        super().__init__(None, name, size)
        self.activation, self.bias_attr, self.layer_attr = act, bias_attr, layer_attr
        self.projections: list[Projection] = []
        self.in_block = False

    @property
    def is_open(self) -> bool:
        return self.op is None

    def complete(self) -> None:
        """Finish a mixed layer that was filled without `with`. Legacy lost such a layer."""
        if self.is_open and not self.in_block:
            self.__exit__(None)

    def __enter__(self) -> Self:
        self.in_block = True
        return self

    def __iadd__(self, other: Any) -> Layer:
        if self.is_open:
            self.projections.append(_projection(other))
            return self
        if not isinstance(other, Projection):
            return NotImplemented  # arithmetic on the finished layer
        raise notes.ConfigError(f"the mixed layer {self.label} is complete", "Add projections inside its `with` block.")

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is None:
            with self.network.resumed(self):
                self._record()

    def _record(self) -> None:
        if not self.projections:
            raise notes.ConfigError(f"the mixed layer {self.label} has no projections", "Add one with `+=`.")
        sizes = [each.size for each in self.projections] + [each.suggested_size for each in self.projections]
        self.size = self.size or next(filter(None, sizes), 0)
        if not self.size:
            raise notes.ConfigError(f"the mixed layer {self.label} has no size", "Give it, or a projection, size=.")
        inputs = [layer for each in self.projections for layer in each.inputs]
        self.with_parents(*inputs)
        if misfit := next((each for each in self.projections if each.size not in (0, self.size)), None):
            notes.error(
                f"the mixed layer {self.label} has size {self.size}, but its {misfit.function} of "
                f"{' and '.join(each.label for each in misfit.inputs)} has size {misfit.size}",
                f"A mixed layer adds its parts element by element. Give it size={misfit.size}, and then use a "
                f"full_matrix_projection if you need {self.size} values.",
            )
            self._replace(placeholder(self.name, self.size, *inputs))
            return
        lowered = [each.lower(MixedInput(self.name, index, self.size)) for index, each in enumerate(self.projections)]
        terms = [each for each in lowered if isinstance(each, Layer)]
        if products := [each for each in lowered if isinstance(each, Product)]:
            terms.append(_record_fc(products, MixedInput(self.name, 0, self.size)))
        count = _bias_count(self.projections, self.size)
        offset = bias(self.name, self.bias_attr, count, default=False)
        own_bias = terms[0].op == "fc" or self.projections[0].filters
        if len(terms) == 1 and terms[0] not in inputs and (not offset or own_bias):
            self._replace(terms[0].set(act=self.activation, bias=offset or None))
        else:
            if isinstance(offset, WeightView) and count < self.size:
                offset = offset.apply(np.repeat, self.size // count)
            op, options = summed(in_one_shape(terms, self.name), offset, self.activation)
            self._replace(record(op, self.name, self.size, **options))
        if image := next((each for each in terms if each.op == "conv" and each not in inputs), None):
            self.image(None, image.height, image.width)
        self.set(self.layer_attr)

    def _replace(self, last: Layer) -> None:
        """Take the place of the last layer recorded, since the config already holds this object."""
        self.op, self.options, self.deferred, self.shape = last.op, last.options, last.deferred, last.shape
        self.network.layers[self.network.layers.index(last)] = self


public(MixedLayer, "MixedLayerType")


def _bias_count(projections: Sequence[Projection], size: int) -> int:
    return sum(each.filters for each in projections) if all(each.filters for each in projections) else size


def _projection(given: object) -> Projection:
    if isinstance(given, Layer):
        raise notes.ConfigError(
            f"{current().function or 'a mixed layer'} takes projections here, but {given.label} is a layer",
            f"Wrap it in a {spelled('full_matrix_projection')} or an {spelled('identity_projection')}.",
        )
    if not isinstance(given, Projection):
        raise notes.ConfigError(f"{current().function or 'a mixed layer'} takes projections, but was given {given!r}")
    return given


def _record_fc(products: list[Product], at: MixedInput) -> Layer:
    inputs, weights = [each.input for each in products], [each.matrix for each in products]
    if len(products) == 1 and products[0].is_table:
        return at.record("embedding", input=inputs[0], size=at.size, weight=weights[0])
    return at.record("fc", input=inputs, size=at.size, act=Linear(), **matrices(inputs, weights), bias=False)


@legacy("add, or the op of its only projection", prefix="mixed")
def mixed_layer(
    size: int | None = 0,
    input: Projection | Sequence[Projection] | None = None,
    name: str = "",
    act: BaseActivation | None = None,
    bias_attr: BiasAttr = False,
    layer_attr: ExtraAttr | None = None,
) -> MixedLayer:
    layer = MixedLayer(name, size or 0, act or Linear(), bias_attr, layer_attr)
    if input is not None:
        with layer:
            layer.projections += map(_projection, as_list(input))
    return layer


@legacy("concat", prefix="concat")
def concat_layer(
    input: Layer | Projection | Sequence[Layer] | Sequence[Projection],
    act: BaseActivation | None = None,
    name: str = "",
    layer_attr: ExtraAttr | None = None,
    bias_attr: BiasAttr = None,
) -> Layer:
    given = as_list(input)
    projected = any(isinstance(each, Projection) for each in given)
    if projected:
        parts = [_lower_part(_projection(each), name, index) for index, each in enumerate(given)]
    else:
        parts = listed(given)
    size = sum(each.size for each in parts)
    count = _bias_count(given, size) if projected else size
    offset = bias(name, bias_attr, count, default=False)
    if isinstance(offset, WeightView) and count < size:
        ends = itertools.accumulate(each.filters for each in given)
        for conv, each, end in zip(parts, given, ends, strict=True):
            conv.set(bias=offset.part(end - each.filters, end))
        offset = False
    layer = record("concat", name, size, input=parts, act=act or Linear(), bias=offset, layer_attr=layer_attr)
    return layer.image(None, parts[0].height, parts[0].width, parts[0].depth)


def _lower_part(projection: Projection, name: str, index: int) -> Layer:
    at = MixedInput(name, index, projection.size or projection.suggested_size)
    if not at.size:
        raise notes.ConfigError(f"a {projection.function} inside {current().function} needs its size=")
    lowered = projection.lower(at)
    if lowered is projection.inputs[0]:
        notes.warn("legacy misplaced the values of an identity_projection in a concat; the spec joins them as meant")
    return _record_fc([lowered], at) if isinstance(lowered, Product) else lowered
