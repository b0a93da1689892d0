"""Layers that scale a series by its own level, and that mix its steps."""

from pipeline.ir.layer import Activated, Layer, Weights
from pipeline.ir.ops import Ops
from pipeline.ir.options import Ref, Size
from pipeline.ir.parameters import Bias, Weight, fan_in
from pipeline.ir.scope import Scope
from pipeline.ir.segments import flat, repeat_rows, spread
from pipeline.ir.sizes import same_size
from pipeline.ir.traits import PURE
from pipeline.ir.types import Type, dense
from pipeline.ir.values import Tensor, Value
from pipeline.layers.combine import plus_bias
from pipeline.layers.sequences import pool_rows

LEAST_RELATIVE_VARIANCE = 1e-10  # float32 cannot tell less from rounding


def check_moments(scope: Scope, input: Type, moments: Type, columns: int) -> None:
    """Require a mean and a deviation for each of `columns`, or one pair for all."""
    scope.require_dense(moments)
    if not same_size(moments.size, 2):
        fix = "Use a `moments` layer, or an input that has `moments_of`: their means, then their deviations."
        scope.require_size(moments, 2 * columns, fix)
    scope.pair(moments, input)


def mean_and_deviation(ops: Ops, moments: Value, like: Value) -> tuple[Tensor, Tensor]:
    """Each as [rows of `like`, columns]."""
    halves = ops.split(flat(ops, moments), [moments.type.size // 2] * 2, 1)
    mean, deviation = (spread(ops, moments.with_data(each), like) for each in halves)
    return mean, deviation


def standardized(ops: Ops, input: Value, moments: Value, undo: bool) -> Tensor:
    """The input's rows, less the mean and over the deviation; or the reverse."""
    x, size, levels = flat(ops, input), input.type.size, input.type.levels
    steps = levels[0].length if len(levels) == 1 and not moments.lengths else None
    if steps:  # broadcasting saves copying the moments to each step
        x = ops.reshape(x, [-1, steps, size])
        mean, deviation = ops.split(ops.unsqueeze(flat(ops, moments), 1), [moments.type.size // 2] * 2, 2)
    else:
        mean, deviation = mean_and_deviation(ops, moments, input)
    return ops.reshape(x * deviation + mean if undo else (x - mean) / deviation, [-1, size])


class Moments(Layer, op="moments", traits=PURE):
    """The mean of each value over a sequence's steps, followed by the standard deviations.

    A value that never changes has the deviation 1.
    """

    input: Ref

    def infer(self, scope: Scope, input: Type) -> Type:
        scope.require_dense(input)
        scope.require_depth(input, 1)
        return dense(2 * input.size)

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        x, (lengths,) = flat(ops, input), input.lengths
        if steps := input.type.levels[0].length:
            x = ops.reshape(x, [-1, steps, input.type.size])
            mean = ops.reduce("mean", x, 1)
            centered = x - ops.unsqueeze(mean, 1)
            variance = ops.reduce("mean", centered * centered, 1)
        else:
            mean = pool_rows(ops, "mean", x, lengths)
            centered = x - repeat_rows(ops, mean, lengths)
            variance = pool_rows(ops, "mean", centered * centered, lengths)
        variance = ops.where(variance > mean * mean * LEAST_RELATIVE_VARIANCE, variance, 1.0)
        return Value(input.type, ops.concat([mean, ops.apply("sqrt", variance)], 1))


class Standardize(Activated, op="standardize", traits=PURE):
    """`(input - mean) / deviation`, by the moments of each sample's own window or series."""

    input: Ref
    moments: Ref
    """The means and then the deviations, from a `moments` layer or an input with `moments_of`."""
    undo: bool = False
    """Give `input * deviation + mean` instead."""

    def infer(self, scope: Scope, input: Type, moments: Type) -> Type:
        scope.require_dense(input)
        check_moments(scope, input, moments, input.size)
        return dense(input.size, levels=input.levels)

    def forward(self, ops: Ops, weights: Weights, input: Value, moments: Value) -> Value:
        return input.with_data(standardized(ops, input, moments, self.undo))


class MixSteps(Activated, op="mix_steps", traits=PURE):
    """An `fc` across the steps of a sequence of fixed length, with the same weights for each of a step's values."""

    input: Ref
    length: Size | None = None
    """The number of steps of the result. By default, as many as the input has."""
    weight: Weight | None = None
    """Stored `[steps of the result, steps of the input]`."""
    bias: Bias = True

    def infer(self, scope: Scope, input: Type) -> Type:
        scope.require_dense(input)
        scope.require_depth(input, 1)
        if (steps := input.levels[0].length) is None:
            fix = "Read it with `window`, or cut a row of fixed size with `to_sequence`."
            message = f"has a weight for each step, but the sequences of `{input.name}` vary in length"
            raise scope.problem(message, input, fix=fix, code="lengths")
        scope.parameter("weight", (self.length or steps, steps), self.weight, fan_in(steps))
        scope.bias((self.length or steps, 1), self.bias)
        return dense(input.size, levels=(scope.new_level(0, self.length),) if self.length else input.levels)

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        size, steps = input.type.size, input.type.levels[0].length or 0
        x, weight = ops.reshape(input.data, [-1, steps, size]), weights["weight"]
        if ops.training and (self.length or steps) <= size:
            # Otherwise torch transposes x and its gradient, which costs more than a small weight for each sample.
            weight = ops.broadcast(weight, [ops.size(x), self.length or steps, steps])
        mixed = plus_bias(weight @ x, weights)
        result = input.with_data(ops.reshape(mixed, [-1, size]))
        return result.with_lengths(input.lengths[0] * 0 + self.length) if self.length else result
