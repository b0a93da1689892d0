"""The bases of losses and metrics."""

from typing import Any, ClassVar, Literal, Self

import numpy as np

from pipeline.ir.layer import Layer, Weights
from pipeline.ir.ops import Ops
from pipeline.ir.options import Ref
from pipeline.ir.scope import Scope
from pipeline.ir.segments import spread
from pipeline.ir.types import METRIC, Level, Type, dense
from pipeline.ir.values import Value

Goal = Literal["min", "max"]


def _check_sample_weight(scope: Scope, sample_weight: Type | None, levels: tuple[Level, ...]) -> None:
    if sample_weight:
        scope.require_dense(sample_weight)
        scope.require_size(sample_weight, 1)
        scope.pair_levels(sample_weight, levels)


class Loss(Layer):
    """A layer that training minimises. Its value is dense[1]: the loss of each row.

    A subclass writes `check` and `cost` in place of `infer` and `forward`. Where training should follow something other
    than the reported value, `cost` returns `ops.with_gradient_of(value, objective)`.
    """

    is_loss = True

    sample_weight: Ref | None = None
    """A dense[1] factor for each sample or step."""
    scale: float = 1.0
    """A factor on this loss."""
    gradient_scale: float = 1.0
    """A factor on its gradient only, not on the reported value."""
    reported: bool = True
    """If false, training follows it, but its value is 0 and so stays out of the reported loss."""

    def check(self, scope: Scope, /, *_: Any, **inputs: Any) -> tuple[Level, ...]:
        """Check the inputs, and return the levels of the rows that have a loss each."""
        raise NotImplementedError

    def cost(self, ops: Ops, weights: Weights, /, *_: Any, **inputs: Any) -> Value:
        """The loss of each row, as [rows] or [rows, 1], with the rows' lengths."""
        raise NotImplementedError

    def infer(self, scope: Scope, sample_weight: Type | None = None, **types: Type | list[Type]) -> Type:
        levels = self.check(scope, **types)
        _check_sample_weight(scope, sample_weight, levels)
        return dense(1, levels=levels)

    def forward(
        self, ops: Ops, weights: Weights, sample_weight: Value | None = None, **values: Value | list[Value]
    ) -> Value:
        cost = self.cost(ops, weights, **values)
        data = ops.reshape(cost.data, [-1, 1])
        if sample_weight:
            data = data * spread(ops, sample_weight, cost)
        if self.scale != 1:
            data = data * self.scale
        if self.gradient_scale != 1:
            data = ops.scale_gradient(data, self.gradient_scale)
        if not self.reported:
            data = ops.with_gradient_of(data * 0, data)
        return cost.with_data(data)


class Tally:
    """A metric's accumulator across batches: by default, an array that is summed."""

    def __init__(self, totals: Any) -> None:
        self.totals = np.asarray(totals, np.float64)

    def merge(self, other: Self) -> None:
        self.totals = self.totals + other.totals


class Metric(Layer):
    """A figure over a whole data set, computed on the host from numpy values. No layer can read it.

    Subclass it with `goal="min"` or `goal="max"`, to say which way is better.
    """

    class_goal: ClassVar[Goal | None] = None

    def __init_subclass__(cls, goal: Goal | None = None, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        cls.class_goal = goal or cls.class_goal

    def goal_of(self, figure: str) -> Goal:
        """Which way one of its figures is better. `figure` is empty if it has only one."""
        if self.class_goal:
            return self.class_goal
        # Plugins written before `goal` existed rely on their names.
        is_error = any(word in f"{self.op} {figure}" for word in ("error", "distance", "perplexity"))
        return "min" if is_error and figure != "r2" else "max"

    def check(self, scope: Scope, /, *_: Any, **inputs: Any) -> tuple[Level, ...] | None:
        """Check the inputs."""
        raise NotImplementedError

    def tally(self, *_: Any, **inputs: Any) -> Tally:
        """The totals of one batch."""
        raise NotImplementedError

    def result(self, tally: Any) -> float | dict[str, float]:
        """The figure, NaN where it is undefined. Several are reported as `LAYER.KEY`.

        By default it is a mean: the first of two totals, over the second.
        """
        return ratio(*tally.totals)

    def infer(self, scope: Scope, /, *_: Any, **types: Any) -> Type:
        self.check(scope, **types)
        return METRIC


class WeightedMetric(Metric):
    """A metric over rows that may be weighted. Its `check` gives the levels of those rows."""

    sample_weight: Ref | None = None
    """A dense[1] weight for each sample or step."""

    def infer(self, scope: Scope, sample_weight: Type | None = None, **types: Type | list[Type]) -> Type:
        _check_sample_weight(scope, sample_weight, self.check(scope, **types) or ())
        return METRIC

    @staticmethod
    def row_weights(rows: Value, sample_weight: Value | None) -> np.ndarray:
        if sample_weight is None:
            return np.ones(len(rows.data))
        found = sample_weight.data[:, 0].astype(np.float64)
        for lengths in rows.lengths[len(sample_weight.lengths) :]:
            found = np.repeat(found, lengths)
        return found


def ratio(part: float, whole: float, otherwise: float = float("nan")) -> float:
    return float(part / whole) if whole else otherwise
