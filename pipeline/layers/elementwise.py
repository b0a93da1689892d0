"""Layers that work on each row alone, without a matrix."""

from typing import Literal, Self

from pydantic import NonNegativeInt, model_validator

from pipeline.ir.layer import Activated, Dropout, Hidden, Layer, Weights
from pipeline.ir.ops import Ops
from pipeline.ir.ops.activations import Activation
from pipeline.ir.options import Fraction, Ref, Size
from pipeline.ir.parameters import ONES, Bias, Weight, constant
from pipeline.ir.scope import Scope
from pipeline.ir.segments import flat, shaped
from pipeline.ir.sizes import at_least, divisible
from pipeline.ir.traits import PURE, STACKABLE, Traits
from pipeline.ir.types import Type, ids
from pipeline.ir.values import Value
from pipeline.layers.combine import plus_bias


class Elementwise(Layer):
    """A layer whose result has the type of its dense input."""

    input: Ref

    def infer(self, scope: Scope, input: Type) -> Type:
        scope.require_dense(input)
        return input


class Activate(Elementwise, Activated, op="activation", traits=STACKABLE):
    """An activation as a layer of its own."""

    act: Activation

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        return input.with_data(input.data)


class DropoutLayer(Elementwise, op="dropout", traits=Traits(random_in_training=True, stackable=True)):
    """In training, sets a random share of the values to zero. Most layers also have a `dropout` option."""

    rate: Fraction = 0.5
    scale: Literal["training", "inference"] = "training"
    """Divide by `1 - rate` in training, or multiply by it at inference."""

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        return Dropout.model_construct(rate=self.rate, scale=self.scale).apply(ops, input)


class Scale(Elementwise, Activated, op="scale", traits=STACKABLE):
    """`input * by + plus`, with fixed numbers."""

    by: float = 1.0
    plus: float = 0.0

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        scaled = input.data if self.by == 1 else input.data * self.by
        return input.with_data(scaled + self.plus if self.plus else scaled)


class Affine(Activated, op="affine", traits=PURE):
    """`input * weight + bias`, element by element, with learned numbers."""

    input: Ref
    per: Literal["element", "channel", "row"] = "element"
    """One weight for each element, for each channel of an image, or for the whole row."""
    weight: Weight | None = None
    bias: Bias = True

    def infer(self, scope: Scope, input: Type) -> Type:
        scope.require_dense(input)
        if self.per == "channel" and len(input.shape) == 1:
            scope.unused("per", f"each value of the vector `{input.name}` is a channel")
        per_channel = (input.shape[0], *[1] * len(input.shape[1:]))
        shape = {"element": input.shape, "channel": per_channel, "row": (1,)}[self.per]
        scope.parameter("weight", shape, self.weight, ONES)
        scope.bias(shape, self.bias)
        return input

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        return input.with_data(plus_bias(input.data * weights["weight"], weights))


class Prelu(Hidden, op="prelu", traits=PURE):
    """A ReLU whose negative side has a learned slope."""

    input: Ref
    slopes: Size | None = None
    """How many, each for an equal run of the row's values. By default, one for each channel, or value of a vector."""
    weight: Weight | None = None

    def infer(self, scope: Scope, input: Type) -> Type:
        scope.require_dense(input)
        count = self.slopes or input.shape[0]
        if not divisible(input.size, count):
            message = f"cannot share the {input.size} values of `{input.name}` equally among {count} slopes"
            raise scope.problem(message, input, option="slopes", code="size")
        scope.parameter("weight", [count], self.weight, constant(0.25))
        return input

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        count = self.slopes or input.type.shape[0]
        runs = ops.reshape(input.data, [-1, count, input.type.size // count])
        activated = ops.where(runs > 0, runs, runs * ops.unsqueeze(weights["weight"], 1))
        return input.with_data(ops.reshape(activated, [-1, *input.type.shape]))


class Clip(Elementwise, Activated, op="clip", traits=PURE):
    """Clamps each value to lie from `min` to `max`."""

    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _has_limits(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("needs `min`, `max` or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("has `min` above `max`")
        return self

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        return input.with_data(ops.clip(input.data, self.min, self.max))


class Power(Activated, op="power", traits=PURE):
    """Each value, raised to a power."""

    input: Ref
    exponent: Ref
    """One value for each row."""

    def infer(self, scope: Scope, input: Type, exponent: Type) -> Type:
        scope.require_dense(input, exponent)
        scope.require_size(exponent, 1)
        return input.with_levels(scope.same_steps(input, exponent))

    def forward(self, ops: Ops, weights: Weights, input: Value, exponent: Value) -> Value:
        return input.with_data(shaped(ops, ops.power(flat(ops, input), flat(ops, exponent)), input.type.shape))


class Argmax(Layer, op="argmax", traits=PURE):
    """The position of each row's largest value, as an id."""

    input: Ref

    def infer(self, scope: Scope, input: Type) -> Type:
        scope.require_dense(input)
        return ids(input.size, input.levels)

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        return input.with_data(ops.argmax(flat(ops, input)))


class Sample(Layer, op="sample", traits=Traits(random_in_training=True, random_at_inference=True)):
    """An id drawn at random, in proportion to the row's values, which must not be negative."""

    input: Ref

    def infer(self, scope: Scope, input: Type) -> Type:
        scope.require_dense(input)
        return ids(input.size, input.levels)

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        running = ops.cumsum(flat(ops, input), 1)
        drawn = ops.uniform([ops.size(running), 1]) * ops.slice(running, -1, None, 1)
        return input.with_data(ops.argmax(ops.cast(running > drawn, "float")))


class Equals(Layer, op="equals", traits=PURE):
    """The id 1 where the input is a given id, and 0 elsewhere."""

    input: Ref
    value: NonNegativeInt

    def infer(self, scope: Scope, input: Type) -> Type:
        scope.require_kind(input, "ids")
        if not at_least(input.size, self.value + 1):
            scope.warn(f"is always 0, because the ids of `{input.name}` are below {input.size}", input, option="value")
        return ids(2, input.levels)

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        return input.with_data(ops.cast(ops.equal(input.data, self.value), "int"))
