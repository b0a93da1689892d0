"""Predicting for a file."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from pipeline.api.engines import Engine, open_engine, unused_overrides
from pipeline.data.errors import RowLog
from pipeline.data.files import find_files
from pipeline.runtime.session import RunError
from pipeline.serving.predictions import AnswerBatch, Predictions
from pipeline.syntax.diagnostics import PipelineError

BATCH_SIZE = 256


def predict(
    model: str | Path,
    data: str | Path,
    *,
    engine: Literal["torch", "onnx"] | None = None,
    outputs: Sequence[str] | None = None,
    keep: Sequence[str] = (),
    batch_size: int = BATCH_SIZE,
    device: str = "auto",
    overrides: Sequence[str] = (),
) -> Predictions:
    """The answers for a file's rows: iterate over them, or call `.write(path)` or `.to_arrow()`.

    `keep` names columns to copy beside the answers. The engine is by default torch, unless `model` is an ONNX file.
    After the last row, whatever was filled, padded or left out is counted on standard error.
    """
    model, data, keep = Path(model), Path(data), list(dict.fromkeys(keep))
    ready = open_engine(model, engine, device, overrides, outputs)
    for field in ready.outputs:
        if clash := {field.name, field.class_name}.intersection(keep):
            raise PipelineError(f"cannot keep the column `{clash.pop()}`, since an output has that name")
    for warning in (*unused_overrides(overrides, "predict"), *ready.warnings):
        print(warning, file=sys.stderr)
    batches = _answers(ready, data, batch_size, keep)
    return Predictions(ready.outputs, batches, lambda: [*find_files(data), *ready.sources])


def _answers(engine: Engine, data: Path, batch_size: int, keep: Sequence[str]) -> Iterator[AnswerBatch]:
    done, log = 0, RowLog()
    for rows in engine.interface.read(data, batch_size, keep, log=log):
        try:
            arrays = engine.run(rows)
        except RunError as error:
            raise PipelineError(f"{data}, rows {done + 1} to {done + rows.batch.samples}: {error.reason}") from None
        done += rows.batch.samples
        yield AnswerBatch(arrays, rows.kept)
    if not done:
        log.warn(f"{data} has no rows")
    for note in log.close():
        print(note, file=sys.stderr)
    if not done:
        yield AnswerBatch.none(engine.outputs, keep)
