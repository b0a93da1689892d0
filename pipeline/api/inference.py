"""Predicting for a file or a table."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pipeline.api.arguments import name_list, require_keepable, require_positive
from pipeline.api.engines import Engine, open_engine, unused_overrides
from pipeline.data.drift import ColumnCounts, drift_rows
from pipeline.data.errors import RowLog
from pipeline.data.files import find_files
from pipeline.data.files.memory import DataSource, Tables, source_of
from pipeline.runtime.session import RunError
from pipeline.serving.predictions import AnswerBatch, Predictions
from pipeline.store.scores import aligned
from pipeline.syntax.diagnostics import PipelineError, print_to_stderr
from pipeline.syntax.overrides import Overrides, assignments

BATCH_SIZE = 256


def predict(
    model: str | Path,
    data: Tables,
    *,
    engine: Literal["torch", "onnx"] | None = None,
    outputs: Sequence[str] | None = None,
    keep: Sequence[str] = (),
    batch_size: int = BATCH_SIZE,
    device: str = "auto",
    overrides: Overrides = (),
) -> Predictions:
    """The answers for the rows of a file, or of a pandas, Polars or Arrow table, or of a list of dicts.

    `keep` names columns to copy beside the answers. The engine is by default torch, unless `model` is an ONNX file.
    After the last row, whatever was filled, padded, left out or out of range is counted on standard error.
    """
    require_positive(batch_size=batch_size)
    source, overrides = source_of(data), assignments(overrides)
    ready = open_engine(Path(model), engine, device, overrides, outputs and name_list(outputs))
    answers = answers_of(ready, source, batch_size, keep, print_to_stderr)
    print_to_stderr(*unused_overrides(overrides, "predict"), *ready.warnings)
    return answers


def answers_of(
    engine: Engine, source: DataSource, batch_size: int, keep: Sequence[str], report: Callable[[object], None]
) -> Predictions:
    """The lazy answers for `source`. `report` is called with each note and warning about its rows."""
    keep = name_list(keep)
    for field in engine.outputs:
        require_keepable(keep, [field.name, field.class_name])

    def inputs() -> list[Path]:
        return [*(find_files(source) if isinstance(source, Path) else ()), *engine.sources]

    return Predictions(engine.outputs, _AnswerBatches(engine, source, batch_size, keep, report), inputs)


@dataclass
class _AnswerBatches:
    """Reads and answers the rows each time that it is iterated. The first whole pass reports what it found."""

    engine: Engine
    source: DataSource
    batch_size: int
    keep: Sequence[str]
    report: Callable[[object], None]
    has_reported: bool = False

    def __iter__(self) -> Iterator[AnswerBatch]:
        engine, done = self.engine, 0
        log = RowLog(counts=ColumnCounts(engine.interface.encoders.profile))
        for rows in engine.interface.read(self.source, self.batch_size, self.keep, log=log):
            try:
                arrays = engine.run(rows)
            except RunError as error:
                span = f"rows {done + 1} to {done + rows.batch.samples}"
                raise PipelineError(f"{self.source}, {span}: {error.reason}") from None
            done += rows.batch.samples
            yield AnswerBatch(arrays, rows.kept, log.counts)
        if not done:
            log.warn(f"{self.source} has no rows")
        if not self.has_reported:
            for finding in _findings(log):
                self.report(finding)
            self.has_reported = True
        if not done:
            yield AnswerBatch.empty(engine.outputs, self.keep)


def _findings(log: RowLog) -> Iterator[object]:
    yield from log.close()
    if log.counts.profile and (shares := drift_rows(log.counts.drift())):
        yield aligned(shares)
    yield from log.counts.warnings()
