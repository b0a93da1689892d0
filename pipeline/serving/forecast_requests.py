"""Requests for forecasts: raw rows of history in, and a row for each series and horizon out."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.data import Encoders, Rows
from pipeline.data.cells.scalars import from_python
from pipeline.data.chunk import Chunk, File
from pipeline.data.errors import RowLog, file_error
from pipeline.data.files.json_lines import key_values, other_spellings
from pipeline.serving.batcher import Batcher
from pipeline.serving.forecasts import Forecaster
from pipeline.serving.limits import Limits, RequestError
from pipeline.serving.predictions import AnswerBatch, Predictions
from pipeline.serving.rows import DEEPEST_LIST, describe, is_lists_of_values
from pipeline.syntax.diagnostics import PipelineError

_ABSENT = object()


async def answer_forecast(given: Any, forecaster: Forecaster, batcher: Batcher) -> dict[str, list[Any]]:
    """`given` is a list of rows, or an object with `history` and perhaps `future`."""
    log = RowLog()
    batches = await asyncio.to_thread(_batches, given, forecaster, batcher.limits, log)
    answers = []
    for rows in batches:
        answer = await batcher.submit(forecaster.feed(rows.columns))
        answers.append(AnswerBatch({}, forecaster.columns(rows, answer.arrays)))
    return {"rows": list(Predictions((), iter(answers))), "warnings": [each.message for each in log.close()]}


def _batches(given: Any, forecaster: Forecaster, limits: Limits, log: RowLog) -> list[Rows]:
    parts = given if type(given) is dict else {"history": given}
    if "history" not in parts or parts.keys() - {"history", "future"}:
        raise RequestError('send a list of rows, or {"history": [...], "future": [...]}')
    for name, rows in parts.items():
        if type(rows) is not list or any(type(row) is not dict for row in rows):
            raise RequestError(f"`{name}` must be a list of rows, each an object, not {describe(rows)}")
        if len(rows) > limits.steps:
            raise RequestError(f"`{name}` has {len(rows):,} rows, and the limit is {limits.steps:,} (--max-steps)", 413)
    sources = {name: _RequestRows(name, rows, forecaster.reader.encoders) for name, rows in parts.items()}
    found, count = [], 0
    try:
        for batch in forecaster.batches(sources["history"], sources["future"] if parts.get("future") else None, log):
            if (count := count + batch.batch.samples) > limits.rows:
                raise RequestError(f"the history has more series than the limit of {limits.rows:,} (--max-rows)", 413)
            found.append(batch)
    except PipelineError as error:
        problem = error.diagnostics[0]
        place = f"{problem.at.source.name}: " if problem.at else ""
        raise RequestError(f"{place}{problem.message}. {problem.fix or ''}".strip()) from None
    return found


@dataclass(frozen=True)
class _RequestRows:
    """JSON rows, read as those of a JSON Lines file are."""

    name: str
    rows: list[dict[str, Any]]
    encoders: Encoders

    def _values(self, column: str) -> list[Any]:
        try:
            return key_values(self.rows, column, other_spellings(self.rows, {column}), _ABSENT)
        except ValueError as error:
            raise file_error(Path(self.name), str(error)) from None

    def has(self, column: str) -> bool:
        return any(each is not _ABSENT for each in self._values(column))

    def read(self, columns: Sequence[str], log: RowLog) -> Iterator[Chunk]:
        if not self.rows:
            return
        file = File(Path(self.name), self.encoders.reading.model_copy(update={"format": "jsonl"}), self.encoders.rules)
        cells = {}
        for name in columns:
            if not self.has(name):
                raise file_error(file.path, f"no row has `{name}`")
            values = [None if each is _ABSENT else each for each in self._values(name)]
            if not is_lists_of_values(values, DEEPEST_LIST):
                raise file_error(file.path, f"`{name}` cannot hold an object, or lists nested so deeply")
            cells[name] = from_python(values, file.notation(name))
        yield Chunk.of(file, cells, np.arange(len(self.rows)) + 1)
