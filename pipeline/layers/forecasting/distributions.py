"""Layers that turn raw scores into quantiles or into the parameters of a distribution, and their losses."""

import math
from itertools import pairwise
from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field

from pipeline.ir.distributions import USUAL_LEVELS, Distribution
from pipeline.ir.layer import Layer, Weights
from pipeline.ir.node import Computation
from pipeline.ir.objectives import Loss
from pipeline.ir.ops import Ops
from pipeline.ir.options import OneOrMore, Ref
from pipeline.ir.parameters import ONES
from pipeline.ir.scope import Scope
from pipeline.ir.segments import flat
from pipeline.ir.traits import PURE
from pipeline.ir.types import Level, Type, dense
from pipeline.ir.values import Tensor, Value
from pipeline.layers.forecasting.series import check_moments, mean_and_deviation, standardized

LEAST_SPREAD = 1e-5  # keeps a likelihood finite
LEAST_COUNT_SCALE = 0.1  # so that a window of zeros can be followed by a count
HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2


def _rising(levels: list[float]) -> list[float]:
    if any(a >= b for a, b in pairwise(levels)):
        raise ValueError("should rise, as in [0.1, 0.5, 0.9]")
    return levels


QuantileLevels = Annotated[OneOrMore[Annotated[float, Field(gt=0, lt=1)]], AfterValidator(_rising)]


class DistributionLayer(Layer):
    """A layer whose result describes the distribution of one number."""

    input: Ref
    """Raw scores, as from an `fc` without an activation: one for each value of the result."""
    moments: Ref | None = None
    """The mean and deviation by which the history was standardised. The result is then in the history's own units."""
    levels: QuantileLevels = list(USUAL_LEVELS)
    """The quantiles that forecasts give. Coverage is that of the band from the first to the last."""

    @property
    def distribution(self) -> Distribution:
        return Distribution(self.op, tuple(self.levels))  # type: ignore[arg-type]  # the kinds are named after the ops

    def infer(self, scope: Scope, input: Type, moments: Type | None = None) -> Type:
        scope.require_dense(input)
        width = self.distribution.width
        scope.require_size(input, width, f"Give `{input.name}` `size: {width}`.")
        if moments:
            check_moments(scope, input, moments, 1)
        return dense(width, levels=input.levels)


def distribution_of(layer: Computation | None) -> Distribution:
    """The distribution that a layer's result describes; a point forecast for an ordinary layer."""
    return layer.distribution if isinstance(layer, DistributionLayer) else Distribution()


class Quantiles(DistributionLayer, op="quantiles", traits=PURE):
    """A value for each of `levels`, and never a lower one for a higher level. Train it with `quantile_loss`.

    The first score is the middle quantile. The others become the gaps between neighbours, through a softplus.
    """

    calibrate: bool = False
    """After training, stretch all gaps by the factor at which the band holds its share of the validation labels."""

    def infer(self, scope: Scope, input: Type, moments: Type | None = None) -> Type:
        if self.calibrate:
            if len(self.levels) < 3:
                raise scope.problem("needs three `levels` or more, to calibrate a band", option="calibrate")
            scope.parameter("stretch", [1], None, ONES, statistic=True)
        return super().infer(scope, input, moments)

    def forward(self, ops: Ops, weights: Weights, input: Value, moments: Value | None = None) -> Value:
        found, count = flat(ops, input), len(self.levels)
        if count > 1:
            center, gaps = ops.split(found, [1, count - 1], 1)
            # [gaps, levels]: 1 for a gap on the way up from the middle to a level, and -1 for one on the way down.
            signs = [[(gap < level) - (gap < count // 2) for level in range(count)] for gap in range(count - 1)]
            offsets = ops.apply("softplus", gaps) @ ops.constant(signs)
            found = center + (offsets * weights["stretch"] if self.calibrate else offsets)
        result = input.with_data(found)
        return input.with_data(standardized(ops, result, moments, undo=True)) if moments else result


class Gaussian(DistributionLayer, op="gaussian", traits=PURE):
    """The mean and the standard deviation of a normal distribution. Train it with `gaussian_nll`."""

    def forward(self, ops: Ops, weights: Weights, input: Value, moments: Value | None = None) -> Value:
        center, spread = ops.split(flat(ops, input), [1, 1], 1)
        spread = ops.apply("softplus", spread) + LEAST_SPREAD
        if moments:
            mean, deviation = mean_and_deviation(ops, moments, input)
            center, spread = center * deviation + mean, spread * deviation
        return input.with_data(ops.concat([center, spread], 1))


class NegativeBinomial(DistributionLayer, op="negative_binomial", traits=PURE):
    """The mean `m` and the dispersion `a` of a count whose variance is `m + a m²`.

    Train it with `negative_binomial_nll`.
    With `moments`, `m` is multiplied by their mean, or by 0.1 if that is more, and `a` is divided by the root of that.
    """

    def forward(self, ops: Ops, weights: Weights, input: Value, moments: Value | None = None) -> Value:
        center, dispersion = ops.split(ops.apply("softplus", flat(ops, input)), [1, 1], 1)
        if moments:
            scale = ops.maximum(mean_and_deviation(ops, moments, input)[0], LEAST_COUNT_SCALE)
            center, dispersion = center * scale, dispersion / ops.apply("sqrt", scale)
        return input.with_data(ops.concat([center, dispersion], 1) + LEAST_SPREAD)


def check_one_number(scope: Scope, input: Type, label: Type) -> tuple[Level, ...]:
    """Require a label of one number for each row of a prediction."""
    scope.require_dense(input, label)
    scope.require_size(label, 1, f"To make each value a step, add:  steps: {{op: to_sequence, input: {label.name}}}")
    return scope.same_steps(input, label)


class QuantileLoss(Loss, op="quantile_loss", traits=PURE):
    """The pinball loss: `max(q * error, (q - 1) * error)` with `error = label - input`, summed over the levels `q`."""

    input: Ref
    """A value for each level. Those of a `quantiles` layer never cross."""
    label: Ref
    levels: QuantileLevels | None = None
    """By default, those of the `quantiles` layer that is its input."""

    @property
    def distribution(self) -> Distribution:
        return Distribution("quantiles", tuple(self.levels or ()))

    def check(self, scope: Scope, input: Type, label: Type) -> tuple[Level, ...]:
        given = distribution_of(scope.producer(input))
        if given.has_mean:
            message = f"needs quantiles, but `{input.name}` gives the parameters of a distribution"
            raise scope.problem(message, input, fix=f"Use `op: {given.kind}_nll` here.")
        if given.levels and self.levels and given != self.distribution:
            message = f"has other `levels` than `{input.name}`, which has {list(given.levels)}"
            raise scope.problem(message, input, option="levels", fix="Leave them out here.")
        if not (levels := self.levels or list(given.levels)):
            example = f"sorted: {{op: quantiles, input: {input.name}, levels: [0.1, 0.5, 0.9]}}"
            fix = f"Give `levels`, or read this:  {example}"
            raise scope.problem(f"cannot tell which quantiles `{input.name}` holds", input, fix=fix, code="missing-key")
        steps = check_one_number(scope, input, label)
        scope.require_size(input, len(levels), f"Give `{input.name}` `size: {len(levels)}`, a value for each level.")
        scope.layer = self.model_copy(update={"levels": levels})
        return steps

    def cost(self, ops: Ops, weights: Weights, input: Value, label: Value) -> Value:
        excess = flat(ops, input) - flat(ops, label)
        return input.with_data(ops.reduce("sum", ops.apply("relu", excess) - excess * ops.constant(self.levels), 1))


class DistributionLoss(Loss):
    """Minus the log of the likelihood of the label, under the distribution that a layer gives."""

    family: ClassVar[str]

    input: Ref
    label: Ref

    def check(self, scope: Scope, input: Type, label: Type) -> tuple[Level, ...]:
        if distribution_of(scope.producer(input)).kind != self.family:
            fix = f"Read this, on an `fc` of size 2:  parameters: {{op: {self.family}, input: SCORES}}"
            message = f"needs the result of a `{self.family}` layer, and `{input.name}` is not"
            raise scope.problem(message, input, fix=fix)
        return check_one_number(scope, input, label)


class GaussianNll(DistributionLoss, op="gaussian_nll", traits=PURE):
    """Minus the log of the density of the label, under the result of a `gaussian` layer."""

    family = "gaussian"

    def cost(self, ops: Ops, weights: Weights, input: Value, label: Value) -> Value:
        mean, deviation = ops.split(input.data, [1, 1], 1)
        distance = (flat(ops, label) - mean) / deviation
        return input.with_data(distance * distance * 0.5 + ops.apply("log", deviation) + HALF_LOG_TWO_PI)


def _stirling_error(ops: Ops, z: Tensor) -> Tensor:
    """`lgamma(z)` less Stirling's formula. The series is accurate from 3 on, and a recurrence steps down from there."""
    inverse = 1 / (z + 3)
    squared = inverse * inverse
    error = inverse * (1 / 12 - squared * (1 / 360 - squared / 1260))
    for step in range(3):
        error = error + (z + (step + 0.5)) * ops.apply("log", 1 / (z + step) + 1) - 1
    return error


class NegativeBinomialNll(DistributionLoss, op="negative_binomial_nll", traits=PURE):
    """Minus the log of the probability of a count of 0 or more, under the result of a `negative_binomial` layer."""

    family = "negative_binomial"

    def cost(self, ops: Ops, weights: Weights, input: Value, label: Value) -> Value:
        # ONNX has no lgamma, and float32 would lose the difference of three large ones. So they are written as
        # Stirling's formula plus its error, and the large terms are cancelled by hand.
        mean, dispersion = ops.split(input.data, [1, 1], 1)
        count, shape = flat(ops, label), 1 / dispersion
        total, following = count + shape, count + 1
        ratio = total / (shape + mean)
        log_probability = (
            shape * ops.apply("log", ratio)
            + count * ops.apply("log", ratio * mean / following)
            + ops.apply("log", shape / (total * following)) * 0.5
            + (1 - HALF_LOG_TWO_PI)
        )
        errors = _stirling_error(ops, total) - _stirling_error(ops, shape) - _stirling_error(ops, following)
        # The square root makes the loss of a negative count NaN, which stops the run.
        nan_if_negative = ops.apply("sqrt", ops.minimum(ops.stop_gradient(count), 0.0))
        return input.with_data(nan_if_negative - log_probability - errors)
