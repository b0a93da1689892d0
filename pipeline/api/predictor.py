"""A model that is loaded once, and then answers many calls."""

import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from pipeline.api.engines import onnx_engine
from pipeline.api.inference import BATCH_SIZE, answers_of
from pipeline.data.files.memory import Tables, json_row, source_of
from pipeline.runtime.grouping import run_by_length
from pipeline.runtime.session import RunError
from pipeline.serving.limits import Limits, RequestError
from pipeline.serving.predictions import AnswerBatch, Predictions
from pipeline.serving.rows import RowReader
from pipeline.serving.validation import validate
from pipeline.syntax.diagnostics import Diagnostic, print_to_stderr
from pipeline.syntax.overrides import Overrides, assignments

NO_LIMITS = Limits(**{each.name: sys.maxsize for each in fields(Limits)})


class DataWarning(UserWarning):
    """The rows given to a `Predictor` have drifted from the training rows, or are suspect in another way."""


class Predictor:
    """An ONNX file, a run folder or a spec with weights, loaded into onnxruntime. It needs no torch."""

    def __init__(self, model: str | Path, *, device: str = "auto", threads: int = 0, overrides: Overrides = ()) -> None:
        self._engine = onnx_engine(Path(model), device, assignments(overrides), None, threads)
        assert self._engine.session
        self._session = session = self._engine.session
        self._reader = RowReader(session)
        print_to_stderr(*session.warnings())

    @property
    def columns(self) -> list[str]:
        """The columns that it reads."""
        return list(self._reader.keys)

    @property
    def series_columns(self) -> list[str]:
        """The windows and histories among `columns`. Rows that lack one get it from the other rows of the call."""
        encoders = self._session.encoders.inputs.values()
        return [column.name for encoder in encoders for column in encoder.columns if column.steps]

    def classes(self, output: str) -> tuple[str, ...]:
        """An output's class names, by id."""
        return {field.name: field.classes for field in self._engine.outputs}[output]

    def predict(self, rows: Tables, *, keep: Sequence[str] = ()) -> Predictions:
        """The answers for one row as a dict, a list of dicts, a table or a file. Drift gives a `DataWarning`."""
        findings: list[object] = []
        if not keep and (batch := self._few_rows([rows] if isinstance(rows, Mapping) else rows, findings)):
            assert batch.counts
            answers = Predictions(self._engine.outputs, [batch], lambda: self._engine.sources)
            findings += batch.counts.warnings()
        else:
            answers = answers_of(self._engine, source_of(rows), BATCH_SIZE, keep, findings.append)
            answers.drift  # noqa: B018  # computes them now, so that errors are raised here
        for each in findings:
            if isinstance(each, Diagnostic) and each.severity == "warning":  # notes are left to the answers' `drift`
                warnings.warn(each.message, DataWarning, stacklevel=2)
        return answers

    def _few_rows(self, rows: Any, findings: list[object]) -> AnswerBatch | None:
        """The fast path for a short list of dicts, which skips Arrow. None leaves all else to the table reader."""
        if type(rows) is not list or not 0 < len(rows) <= BATCH_SIZE:
            return None
        if not all(isinstance(row, Mapping) and self._reader.keys <= row.keys() for row in rows):
            return None
        messages: list[str] = []
        try:
            arrays = self._reader.pack([json_row(row) for row in rows], messages)
            validate(self._session.signature, arrays, NO_LIMITS)
            batch = AnswerBatch(run_by_length(self._session, arrays), {}, self._reader.count(arrays))
        except (RequestError, RunError, TypeError):  # the table reader gives the message
            return None
        findings += [Diagnostic(each, severity="warning") for each in dict.fromkeys(messages)]
        return batch
