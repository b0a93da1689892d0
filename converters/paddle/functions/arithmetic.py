"""Operators and functions on layers. They call what legacy's did, because that uses up the same generated names."""

from collections.abc import Callable
from numbers import Real
from typing import Any

from converters.paddle import notes
from converters.paddle.functions.costs import costs_in
from converters.paddle.functions.mixed import identity_projection, mixed_layer
from converters.paddle.functions.tensors import repeat_layer
from converters.paddle.network.attributes import ACTIVATIONS, ExtraAttr, Linear
from converters.paddle.network.layer import Layer, current, need, placeholder, record
from converters.paddle.network.registry import legacy, public, recorded
from converters.paddle.network.spelling import spelled


@legacy("scale")
def slope_intercept_layer(
    input: Layer, name: str = "", slope: float = 1.0, intercept: float = 0.0, layer_attr: ExtraAttr | None = None
) -> Layer:
    if (costs := costs_in(input)) and not intercept:
        for cost in costs:
            _scale_cost(cost, slope)
        # A name that the config gave must stay.
        return input if current().generated_in(name) else record("add", name, 1, input=[input], act=Linear())
    return record("scale", name, input.size, input=input, by=slope, plus=intercept, layer_attr=layer_attr)


def _scale_cost(cost: Layer, factor: float) -> None:
    """Scale a cost's value but not its gradient, as legacy did. On CTC and CRF costs, where it aborted, scale both."""
    cost.set(scale=cost.options.get("scale", 1.0) * factor)
    if factor and cost.size == 1 and "crf" not in cost.function:
        cost.set(gradient_scale=cost.options.get("gradient_scale", 1.0) / factor)
        notes.warn(
            f"the factor {factor:g} on {cost.label} changed only the reported loss, and does so in the spec",
            "To weigh it in training as well, delete its `gradient_scale` from the spec.",
        )


@legacy("multiply")
def scaling_layer(input: Layer, weight: Layer, name: str = "", layer_attr: ExtraAttr | None = None) -> Layer:
    need(weight, "dense")
    if weight.size != 1:
        notes.error(
            f"the weight that scales {input.label} is one number, but {weight.label} has size {weight.size}",
            "Swap `input` and `weight`." if input.size == 1 else _elementwise_hint(),
        )
        return placeholder(name, input.size, input, weight)
    layer = record("multiply", name, input.size, input=[input, weight], layer_attr=layer_attr)
    return layer.with_parents(weight, input)


def _elementwise_hint() -> str:
    return f"For the product element by element:  {spelled('mixed_layer')}(input={spelled('dotmul_operator')}(a, b))"


def _add(layer: Layer, other: Any) -> Layer:
    if isinstance(other, Real):
        return slope_intercept_layer(layer, intercept=float(other))
    terms = [layer, _operand(other, "+")]
    if layer.size != other.size:
        narrow, wide = sorted(terms, key=lambda each: each.size)
        if narrow.size != 1:
            raise notes.ConfigError(
                f"{layer.label} has size {layer.size} and {other.label} has size {other.size}, so they cannot be added",
                "Both need one size, or one of them size 1.",
            )
        terms = [wide, repeat_layer(narrow, wide.size)]
    return mixed_layer(input=[identity_projection(each) for each in terms])


def _subtract(layer: Layer, other: Any) -> Layer:
    if not isinstance(other, Real):
        return _add(layer, _negate(_operand(other, "-")))
    notes.warn(
        f"legacy computed `layer - {other}` as `layer + {other}`, and so does the spec",
        "To subtract, change the sign of its `plus` in the spec.",
    )
    return _add(layer, other)


def _subtract_from(layer: Layer, other: Any) -> Layer:
    return _add(_negate(layer), other)


def _negate(layer: Layer) -> Layer:
    return slope_intercept_layer(layer, slope=-1.0)


def _multiply(layer: Layer, other: Any) -> Layer:
    if isinstance(other, Real):
        return slope_intercept_layer(layer, slope=float(other))
    if 1 not in (layer.size, _operand(other, "*").size):
        raise notes.ConfigError(
            f"`*` needs a number or a layer of size 1, but {layer.label} has size {layer.size} "
            f"and {other.label} has size {other.size}",
            _elementwise_hint(),
        )
    return scaling_layer(other, layer) if layer.size == 1 else scaling_layer(layer, other)


def _divide(layer: Layer, other: Any) -> Layer:
    if not isinstance(other, Real) or not other:
        raise notes.ConfigError(f"a layer can be divided only by a number other than 0, not by {other!r}")
    return _multiply(layer, 1 / float(other))


def _operand(other: object, sign: str) -> Layer:
    if not isinstance(other, Layer):
        raise notes.ConfigError(f"`{sign}` takes a layer and a number, or two layers, but was given {other!r}")
    return other


def _publish_operator(sign: str, function: Callable[..., Layer], *methods: str) -> None:
    function.__name__ = sign
    for method in methods:
        setattr(Layer, f"__{method}__", recorded(function))
    public(recorded(function), methods[0], "layer_math")


_publish_operator("+", _add, "add", "radd")
_publish_operator("-", _subtract, "sub")
_publish_operator("-", _subtract_from, "rsub")
_publish_operator("-", _negate, "neg")
_publish_operator("*", _multiply, "mul", "rmul")
_publish_operator("/", _divide, "truediv")


def _publish_function(title: str) -> None:
    def apply(input: Layer, name: str = "") -> Layer:
        return mixed_layer(input=identity_projection(input), name=name, act=ACTIVATIONS[title]())

    apply.__name__ = title.lower()
    legacy("activation", module="layer_math")(apply)


for _title in ("Exp", "Log", "Abs", "Sigmoid", "Tanh", "Square", "Relu", "Sqrt", "Reciprocal", "Softmax"):
    _publish_function(_title)
