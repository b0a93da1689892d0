"""The errors of forecasts."""

import numpy as np

from pipeline.ir.distributions import Distribution
from pipeline.ir.objectives import Goal, Metric, Tally, ratio
from pipeline.ir.options import Ref, Size
from pipeline.ir.scope import Scope
from pipeline.ir.types import Type
from pipeline.ir.values import Value
from pipeline.layers.forecasting.distributions import check_one_number, distribution_of


def seasonal_naive(history: np.ndarray, horizons: np.ndarray, season: int) -> np.ndarray:
    """[samples, horizons]: the last season of [samples, steps], repeated. The horizon 1 is the step after the last."""
    return history[:, (horizons - 1) % season - season]


class ForecastError(Metric, op="forecast_error", goal="min"):
    """The mean absolute error of a forecast's median, and WAPE: the sum of those errors over the sum of `|label|`.

    Of quantiles or a distribution, also `coverage`: the share of labels from the first of its `levels` to the last.
    """

    input: Ref
    """One number, or the result of a `quantiles`, `gaussian` or `negative_binomial` layer."""
    label: Ref
    history: Ref | None = None
    """The steps just before the label's, in the same units. It adds `naive_mae`: the error of repeating a season."""
    season: Size = 1
    """The number of steps in a season."""

    _distribution: Distribution = Distribution()

    def goal_of(self, figure: str) -> Goal:
        return "max" if figure == "coverage" else "min"

    def check(self, scope: Scope, input: Type, label: Type, history: Type | None = None) -> None:
        check_one_number(scope, input, label)
        distribution = distribution_of(scope.producer(input))
        distribution.require_libraries()
        fix = "Give it one number for each row, or the result of a `quantiles` layer."
        scope.require_size(input, distribution.width, fix)
        checked = scope.layer = self.model_copy()
        checked._distribution = distribution
        if history is None:
            scope.unused("season", "there is no `history` to repeat")
            return
        for each in (history, label):
            scope.require_dense(each)
            scope.require_size(each, 1)
            scope.require_depth(each, 1)
            if each.levels[0].length is None:
                raise scope.problem(f"needs a `window`, but the sequences of `{each.name}` vary", each, code="lengths")
        if self.season > (steps := history.levels[0].length or 0):
            message = f"repeats a season of {self.season} steps, but `{history.name}` has only {steps}"
            raise scope.problem(message, history, option="season")

    def tally(self, input: Value, label: Value, history: Value | None = None) -> Tally:
        true, rows = label.data.astype(np.float64).ravel(), input.data.reshape(-1, input.type.size)
        quantiles = self._distribution.quantiles(rows)
        covered = (quantiles[:, 0] <= true) & (true <= quantiles[:, -1])
        naive = true
        if history:
            past = history.data.reshape(-1, history.type.levels[0].length)
            naive = seasonal_naive(past, np.arange(label.type.levels[0].length or 0) + 1, self.season).ravel()
        error = abs(self._distribution.median(rows) - true)
        return Tally([len(true), abs(true).sum(), error.sum(), covered.sum(), abs(naive - true).sum()])

    def result(self, tally: Tally) -> dict[str, float]:
        count, volume, error, covered, naive_error = tally.totals
        figures = {"mae": ratio(error, count), "wape": ratio(error, volume)}
        if self._distribution.band:
            figures["coverage"] = ratio(covered, count)
        if self.history:
            figures["naive_mae"] = ratio(naive_error, count)
        return figures
