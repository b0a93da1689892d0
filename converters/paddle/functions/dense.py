"""Layers on single rows: products with a matrix, sums, concatenation."""

from collections import Counter
from collections.abc import Sequence
from types import NoneType
from typing import Any

from converters.core.recording import WeightView
from converters.paddle import notes
from converters.paddle.functions.geometry import in_one_shape
from converters.paddle.network.arguments import checked, listed
from converters.paddle.network.attributes import (
    BaseActivation,
    BiasAttr,
    ExtraAttr,
    Linear,
    ParamAttr,
    ParamAttrs,
    Tanh,
)
from converters.paddle.network.layer import VECTOR_KINDS, Layer, Repeated, current, need, placeholder, record
from converters.paddle.network.parameters import bias, updated_early, weight
from converters.paddle.network.registry import legacy
from converters.paddle.network.spelling import spelled


def declare_matrices(
    name: str, inputs: list[Layer], attr: ParamAttrs, size: int, by_row: bool = False
) -> list[WeightView]:
    """A matrix for each input: [input, size] or, with `by_row`, [size, input]."""
    attrs = attr if isinstance(attr, list | tuple) else [attr] * len(inputs)
    if len(attrs) != len(inputs):
        raise notes.ConfigError(
            f"{current().function} has {len(inputs)} inputs, but param_attr is a list of {len(attrs)}",
            "Give one ParamAttr for each input.",
        )
    found = []
    for index, (input, each) in enumerate(zip(inputs, attrs, strict=True)):
        each = checked(f"`param_attr` of {current().function}", each, (ParamAttr, NoneType))
        dims = (size, input.size) if by_row else (input.size, size)
        found.append(weight(name, each, *dims, index=index))
    return found


def matrices(inputs: Sequence[Layer], weights: Sequence[WeightView]) -> dict[str, Any]:
    """The options of an `fc` that give each input its matrix."""
    if len(inputs) == 1:
        return {"weight": weights[0]}
    uses: Counter[Layer] = Counter()
    keyed = {}
    for layer, matrix in zip(inputs, weights, strict=True):
        uses[layer] += 1
        keyed[layer if uses[layer] == 1 else Repeated(layer, uses[layer])] = matrix
    return {"weights": keyed}


def summed(terms: list[Layer], offset: WeightView | bool, act: BaseActivation | None) -> tuple[str, dict[str, Any]]:
    """The simplest op, with its options, that applies a bias and an activation to a sum."""
    if len(terms) == 1 and not offset and act and not isinstance(act, Linear):
        return "activation", {"input": terms[0], "act": act}
    return "add", {"input": terms, "act": act or Linear(), "bias": offset}


@legacy("fc")
def fc_layer(
    input: Layer | Sequence[Layer],
    size: int,
    act: BaseActivation | None = None,
    name: str = "",
    param_attr: ParamAttrs = None,
    bias_attr: BiasAttr = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    inputs = listed(input)
    for each in inputs:
        need(each, VECTOR_KINDS)
    weights = declare_matrices(name, inputs, param_attr, size)
    layer = record("fc", name, size, input=inputs, size=size, act=act or Tanh(), **matrices(inputs, weights))
    return layer.set(layer_attr, bias=bias(name, bias_attr, size))


def need_ids(input: Layer) -> None:
    """Require the input of a lookup table. A sparse row, on which legacy aborted, gives the sum of its ids' rows."""
    need(input, ("ids", "sparse_binary", "sparse_float"), size=input.size)


@legacy("embedding", prefix="embedding")
def embedding_layer(
    input: Layer, size: int, name: str = "", param_attr: ParamAttr | None = None, layer_attr: ExtraAttr | None = None
) -> Layer:
    need_ids(input)
    table = weight(name, param_attr, input.size, size)
    return record("embedding", name, size, input=input, size=size, weight=table, layer_attr=layer_attr)


@legacy("factorization_machine")
def factorization_machine(
    input: Layer,
    factor_size: int,
    act: BaseActivation | None = None,
    name: str = "",
    param_attr: ParamAttr | None = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    need(input, VECTOR_KINDS)
    factors = updated_early(weight(name, param_attr, input.size, factor_size), input)
    layer = record("factorization_machine", name, 1, input=input, factors=factor_size, act=act, weight=factors)
    return layer.set(layer_attr)


@legacy("add, activation", prefix="addto")
def addto_layer(
    input: Layer | Sequence[Layer],
    act: BaseActivation | None = None,
    name: str = "",
    bias_attr: BiasAttr = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    inputs = listed(input)
    op, options = summed(in_one_shape(inputs, name), bias(name, bias_attr, inputs[0].size, default=False), act)
    layer = record(op, name, inputs[0].size, **options, layer_attr=layer_attr)
    layer.image_like(next((each for each in reversed(inputs) if each.height), inputs[0]))
    layer.num_filters = next((each.num_filters for each in reversed(inputs) if each.num_filters), None)
    return layer


@legacy("dropout", prefix="dropout")
def dropout_layer(input: Layer, dropout_rate: float, name: str = "") -> Layer:
    layer = record("dropout", name, input.size, input=input, rate=dropout_rate, scale="inference")
    layer.activation = Linear()
    return layer.image_like(input)


@legacy("affine", prefix="scale_shift")
def scale_shift_layer(
    input: Layer, name: str = "", param_attr: ParamAttr | None = None, bias_attr: BiasAttr = None
) -> Layer:
    scale, shift = updated_early(weight(name, param_attr, 1, 1), input), bias(name, bias_attr, 1)
    return record("affine", name, input.size, input=input, per="row", weight=scale, bias=shift)


@legacy("cosine")
def cos_sim(
    a: Layer, b: Layer, scale: float = 1, size: int = 1, name: str = "", layer_attr: ExtraAttr | None = None
) -> Layer:
    if b.size != a.size * size:
        whole = f", or pass size={b.size // a.size}" if b.size % a.size == 0 else ""
        notes.error(
            f"cos_sim compares {a.label}, of size {a.size}, with {b.label}, of size {b.size}"
            + f", which is not {size} such vectors" * (size > 1),
            f"Project {b.label} with {spelled('fc_layer')}(input=..., size={a.size * size}){whole}.",
        )
        return placeholder(name, size, a, b)
    return record("cosine", name, size, a=a, b=b, scale=scale, layer_attr=layer_attr)


@legacy("argmax")
def maxid_layer(input: Layer, name: str = "", layer_attr: ExtraAttr | None = None) -> Layer:
    return record("argmax", name, input.size, input=input).with_kind("ids")
