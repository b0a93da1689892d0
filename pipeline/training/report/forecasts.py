"""Plots of a forecaster: its errors by horizon, and some of its forecasts."""

import math
from collections.abc import Iterator

import numpy as np

from pipeline.backends.torch.module import Network
from pipeline.data import Dataset, Encoders
from pipeline.data.time_steps import usual_season
from pipeline.layers.forecasting.metric import seasonal_naive
from pipeline.runtime.forecasts import ForecastLayout, Units, reads_one_number
from pipeline.training.evaluation import BATCH_SIZE, eval_mode, host_values
from pipeline.training.report.charts import Trace, chart

MOST_SAMPLES = 10_000
SHOWN_FORECASTS = 6


def forecast_plots(network: Network, rows: Dataset, layout: ForecastLayout, encoders: Encoders) -> Iterator[str]:
    """The plots, from samples that are spread evenly over the rows."""
    history = _history_input(network, layout, encoders)
    names = [*(name for head in layout.heads for name in (head.output, head.label)), *filter(None, [history])]
    arrays = _sampled(network, rows, list(dict.fromkeys(names)))
    horizons, medians, band = np.array(layout.horizons), layout.medians(arrays), layout.distribution.band
    actual = np.hstack([head.units.undo(arrays[head.label]) for head in layout.heads])
    past = Units.of(encoders[history]).undo(arrays[history]) if history else actual[:, :0]

    errors = [Trace("model", horizons, abs(medians - actual).mean(0), "marked")]
    season = usual_season(encoders.reading.series) if encoders.reading.series else 1
    if history:
        season = season if season <= past.shape[1] else 1
        naive_errors = abs(seasonal_naive(past, horizons, season) - actual).mean(0)
        errors.append(Trace(f"seasonal naive ({season})", horizons, naive_errors, "marked", "second"))
    yield chart("Mean absolute error, by horizon", "horizon", layout.target, *errors)
    if band:
        coverage = Trace("", horizons, layout.covers(arrays, actual).mean(0), "marked")
        wanted = Trace("", horizons[[0, -1]], [band, band], "guide")
        yield chart(f"Coverage of the {band:.0%} band, by horizon", "horizon", "share of labels", wanted, coverage)

    quantiles = layout.columns(arrays)[..., : len(layout.distribution.levels)]
    steps = np.append(np.arange(-past.shape[1], 0) + 1, horizons)
    for number, sample in enumerate(np.unique(np.linspace(0, len(actual) - 1, SHOWN_FORECASTS).astype(int)), 1):
        traces = [
            Trace("actual", steps, np.append(past[sample], actual[sample]), colour="second"),
            Trace("forecast", horizons, medians[sample]),
        ]
        if band:
            outline = np.append(quantiles[sample, :, 0], quantiles[sample, ::-1, -1])
            traces.insert(0, Trace("", np.append(horizons, horizons[::-1]), outline, "band"))
        yield chart(f"Forecast {number}", "steps after the origin", layout.target, *traces)


def _history_input(network: Network, layout: ForecastLayout, encoders: Encoders) -> str | None:
    """An input that holds the target's last steps."""
    for name in network.graph.inputs:
        encoder = encoders[name]
        is_past = encoder.declared.window and not encoder.declared.ahead
        if is_past and reads_one_number(encoder) and encoder.column_names == [layout.target]:
            return name
    return None


def _sampled(network: Network, rows: Dataset, names: list[str]) -> dict[str, np.ndarray]:
    """Each named value as [samples, its values in a sample]."""
    stride, parts = math.ceil(rows.rows / MOST_SAMPLES), []
    with eval_mode(network):
        for whole in rows.batches(BATCH_SIZE * min(stride, 64)):
            batch = whole.take(np.arange(0, whole.samples, stride))
            values = host_values(network, batch.arrays, names)
            parts.append({name: values[name].data.reshape(batch.samples, -1) for name in names})
    return {name: np.concatenate([each[name] for each in parts]) for name in names}
