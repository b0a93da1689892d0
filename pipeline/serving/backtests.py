"""Backtests: a forecast from each of many past origins, scored against what then happened."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.data import Rows
from pipeline.data.errors import RowLog
from pipeline.data.history import ForecastSampler, SortedSeries, Sources
from pipeline.data.series import TIME
from pipeline.ir.objectives import ratio
from pipeline.runtime.packed import Arrays
from pipeline.serving.forecasts import BATCH_SIZE, Forecaster
from pipeline.store.scores import aligned, figure_text, finite_or_none
from pipeline.syntax.diagnostics import Diagnostic, PipelineError

Figures = dict[str, float]

ORIGIN = "\0origin"  # a kept cell of a sample: its row
# What is summed over forecasts. `scaled` ones are divided by the scale of MASE, where there is one.
_SUMS = ("count", "volume", "error", "naive_error", "covered", "scaled_count", "scaled_error", "scaled_naive_error")


@dataclass(frozen=True)
class Backtest:
    """The scores of a backtest. Each has `mae`, `mase` and `wape`, the same of seasonal naive, and `coverage`."""

    overall: Figures
    by_horizon: dict[int, Figures]
    by_series: dict[tuple[str, ...], Figures]  # by the values of the group's columns
    origins: int  # over all series
    season: int
    band: float  # the coverage that the quantiles claim; 0 for a point forecast

    def to_json(self) -> dict[str, Any]:
        return {
            "origins": self.origins,
            "season": self.season,
            "band": self.band or None,
            "overall": finite_or_none(self.overall),
            "by_horizon": [{"horizon": key, **finite_or_none(each)} for key, each in self.by_horizon.items()],
            "by_series": [{"series": list(key), **finite_or_none(each)} for key, each in self.by_series.items()],
        }

    def __str__(self) -> str:
        band = f" Coverage should be {self.band:g}." * bool(self.band)
        tables = [
            self._table("", {"all": self.overall}),
            self._table("horizon", {str(key): each for key, each in self.by_horizon.items()}),
            self._table("series", {", ".join(key): each for key, each in self.by_series.items() if key}),
        ]
        summary = f"{self.origins:,} origins. Seasonal naive repeats the last {self.season} steps.{band}"
        return "\n\n".join(filter(None, [summary, *tables]))

    def _table(self, heading: str, rows: Mapping[str, Figures]) -> str:
        body = [[name, *map(figure_text, figures.values())] for name, figures in rows.items()]
        return aligned([[heading, *self.overall], *body]) if body else ""


def run_backtest(
    forecaster: Forecaster,
    run: Callable[[Rows], Arrays],
    source: Sources,
    log: RowLog,
    *,
    start: float,
    stride: int,
    season: int,
) -> Backtest:
    """Forecast from every `stride`th step of each series, from the time `start` on."""
    layout, origins = forecaster.layout, 0
    history = ForecastSampler(forecaster.reader, layout.target, layout.horizons, log, season)
    totals: dict[tuple[str, ...], np.ndarray] = {}  # [horizons, sums]
    for table in history.read(source):
        scales = _naive_scales(table, season)
        for rows in _batches(history, table, start, stride, season):
            at, arrays = rows.kept[ORIGIN].to_numpy(), run(rows)
            sources, lead = table.rows_at(at, layout.horizons)
            actual = np.where(lead == 0, table.target[sources], np.nan)
            errors = abs(layout.medians(arrays) - actual), abs(_naive(table, at, layout.horizons, season) - actual)
            sums = _sums(actual, *errors, layout.covers(arrays, actual), scales[at, None])
            starts = np.unique(table.first[at], return_index=True)[1]
            for sample, each in zip(starts, np.add.reduceat(sums, starts), strict=True):
                key = tuple(rows.kept[name][sample].as_py() for name in history.group)
                totals[key] = totals.get(key, 0) + each
            origins += len(at)
    if not totals:
        steps = f"{max(history.back + 1, season)} steps up to it and {history.reach} after it"
        raise PipelineError(Diagnostic(f"there is no origin to test: one needs {steps}", fix="Start earlier."))
    by_horizon, band = np.sum(list(totals.values()), 0), layout.distribution.band
    overall = dict(zip(_SUMS, by_horizon.sum(0), strict=True))
    if unscored := origins * len(layout.horizons) - int(overall["count"]):
        log.warn(f"{unscored:,} forecasts are for steps that have no `{layout.target}`, and are not scored")
    if unscaled := int(overall["count"] - overall["scaled_count"]):
        log.warn(f"MASE leaves out {unscaled:,} forecasts, whose series had not yet changed over a season")
    return Backtest(
        _figures(by_horizon.sum(0), band),
        {horizon: _figures(each, band) for horizon, each in zip(layout.horizons, by_horizon, strict=True)},
        {key: _figures(each.sum(0), band) for key, each in totals.items()},
        origins,
        season,
        band,
    )


def _batches(history: ForecastSampler, table: SortedSeries, start: float, stride: int, season: int) -> Iterator[Rows]:
    place = table.place
    is_wanted = (table.chunk.cells[TIME].to_numpy() >= start) & ~np.isnan(table.target)
    has_past = place - max(history.back, season - 1) >= place[_first_known(table)]
    has_future = place + history.reach <= place[table.last_known]
    history.log.drop("without a whole window or horizon", int((is_wanted & ~(has_past & has_future)).sum()))
    origins = np.flatnonzero(is_wanted & has_past & has_future)
    _, starts, owners = np.unique(table.first[origins], return_index=True, return_inverse=True)
    origins = origins[(place[origins] - place[origins[starts]][owners]) % stride == 0]
    for part in history.in_parts(origins):
        samples = history.samples(table, part, {ORIGIN: pa.array(part)})
        yield from history.reader.rows(samples, history.log, BATCH_SIZE, [*history.group, ORIGIN])


def _first_known(table: SortedSeries) -> np.ndarray:
    """[rows]: the first row of its series that has a target."""
    known = np.flatnonzero(~np.isnan(table.target))
    return known[np.searchsorted(known, table.first)]


def _naive(table: SortedSeries, origins: np.ndarray, horizons: Sequence[int], season: int) -> np.ndarray:
    """[origins, horizons]: the last known value at the same point of the latest season."""
    latest_known = np.maximum.accumulate(np.where(np.isnan(table.target), 0, np.arange(len(table.target))))
    sources, _ = table.rows_at(origins, [(horizon - 1) % season + 1 - season for horizon in horizons])
    return table.target[latest_known[sources]]


def _naive_scales(table: SortedSeries, season: int) -> np.ndarray:
    """[rows]: the mean absolute change over one season in its series so far, or 0. It is the denominator of MASE."""
    sources, lead = table.rows_at(np.arange(len(table.target)), [-season])
    change = np.where(lead[:, 0] == 0, abs(table.target - table.target[sources[:, 0]]), np.nan)
    parts = np.split(change, np.unique(table.first)[1:])
    return np.concatenate([np.nancumsum(each) / np.maximum(np.cumsum(~np.isnan(each)), 1) for each in parts])


def _sums(
    actual: np.ndarray, error: np.ndarray, naive_error: np.ndarray, covered: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    """[samples, horizons, sums], in the order of `_SUMS`. They are 0 where there is no actual value."""
    ones, weight = np.ones_like(actual), np.divide(1, scale, np.zeros_like(scale), where=scale > 0)
    parts = [ones, abs(actual), error, naive_error, covered, ones * (scale > 0), error * weight, naive_error * weight]
    return np.where(np.isnan(actual)[..., None], 0, np.stack(parts, -1))


def _figures(sums: np.ndarray, band: float) -> Figures:
    total = dict(zip(_SUMS, sums, strict=True))
    figures = {}
    for name, prefix, divisor in (("mae", "", "count"), ("mase", "scaled_", "scaled_count"), ("wape", "", "volume")):
        figures[name] = ratio(total[f"{prefix}error"], total[divisor])
        figures[f"naive_{name}"] = ratio(total[f"{prefix}naive_error"], total[divisor])
    return figures | ({"coverage": ratio(total["covered"], total["count"])} if band else {})
