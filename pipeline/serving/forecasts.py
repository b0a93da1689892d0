"""Forecasts from raw rows of history, as a row for each series and horizon."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pipeline.data import Rows
from pipeline.data.errors import RowLog
from pipeline.data.history import TIMES, ForecastSampler, Sources
from pipeline.data.reader import Raw, Reader
from pipeline.runtime.forecasts import ForecastLayout
from pipeline.runtime.packed import Arrays
from pipeline.syntax.diagnostics import Diagnostic, PipelineError

BATCH_SIZE = 256


@dataclass(frozen=True)
class Forecaster:
    """Turns raw history into a model's batches, and its outputs into rows of forecasts."""

    layout: ForecastLayout
    reader: Reader
    feed: Callable[[Raw], Arrays]  # names the tensors of raw columns, for an ONNX session

    def __post_init__(self) -> None:
        self.layout.distribution.require_libraries()
        if clash := {*self.keys} & {"horizon", *self.layout.names}:
            fix = "Rename it in the file, and in `data.series` with --set."
            raise PipelineError(Diagnostic(f"a forecast has a column `{clash.pop()}` of its own", fix=fix))

    @property
    def keys(self) -> list[str]:
        """The columns of the series' group, and then its time."""
        series = self.reader.reading.series
        assert series
        return [*(series.group or ()), series.time]

    def batches(self, source: Sources, future: Sources | None, log: RowLog) -> Iterator[Rows]:
        """A sample for each series, in the order of their names."""
        history = ForecastSampler(self.reader, self.layout.target, self.layout.horizons, log)
        is_empty = True
        for table in history.read(source, future):
            is_empty = False
            for samples in history.latest(table):
                yield from self.reader.rows(samples, log, BATCH_SIZE, [*history.group, TIMES])
        if is_empty:
            raise PipelineError(f"the history has no row with a value in `{self.layout.target}`")

    def columns(self, rows: Rows, arrays: Arrays) -> dict[str, pa.Array]:
        """The forecasts of a batch, from the model's outputs."""
        *group, time = self.keys
        samples, horizons = rows.batch.samples, self.layout.horizons
        owners = np.arange(samples).repeat(len(horizons))
        values = self.layout.columns(arrays).reshape(len(owners), -1).astype(np.float32)
        return {
            **{name: rows.kept[name].take(owners) for name in group},
            time: rows.kept[TIMES].flatten(),
            "horizon": pa.array(np.tile(horizons, samples)),
            **{name: pa.array(column) for name, column in zip(self.layout.names, values.T.copy(), strict=True)},
        }
