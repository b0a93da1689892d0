"""Requests for forecasts: raw rows of history in, and a row for each series and horizon out."""

import asyncio
from typing import Any

from pipeline.data import Rows
from pipeline.data.errors import RowLog
from pipeline.data.files.memory import Frame
from pipeline.serving.batcher import Batcher
from pipeline.serving.forecasts import Forecaster
from pipeline.serving.limits import Limits, RequestError
from pipeline.serving.predictions import AnswerBatch, Predictions
from pipeline.serving.rows import DEEPEST_LIST, describe, is_lists_of_values
from pipeline.syntax.diagnostics import PipelineError


async def answer_forecast(given: Any, forecaster: Forecaster, batcher: Batcher) -> dict[str, list[Any]]:
    """Answer a request, which is a list of rows, or an object with `history` and perhaps `future`."""
    log = RowLog()
    batches = await asyncio.to_thread(_batches, given, forecaster, batcher.limits, log)
    answers = []
    for rows in batches:
        answer = await batcher.submit(forecaster.feed(rows.columns))
        answers.append(AnswerBatch({}, forecaster.columns(rows, answer.arrays)))
    return {"rows": list(Predictions((), answers)), "warnings": [each.message for each in log.close()]}


def _batches(given: Any, forecaster: Forecaster, limits: Limits, log: RowLog) -> list[Rows]:
    parts = given if type(given) is dict else {"history": given}
    if "history" not in parts or parts.keys() - {"history", "future"}:
        raise RequestError('send a list of rows, or {"history": [...], "future": [...]}')
    for name, rows in parts.items():
        if type(rows) is not list or any(type(row) is not dict for row in rows):
            raise RequestError(f"`{name}` must be a list of rows, each an object, not {describe(rows)}")
        if len(rows) > limits.steps:
            raise RequestError(f"`{name}` has {len(rows):,} rows, and the limit is {limits.steps:,} (--max-steps)", 413)
        for number, row in enumerate(rows, 1):
            if not is_lists_of_values(list(row.values()), DEEPEST_LIST):
                raise RequestError(f"row {number} of `{name}` cannot hold an object, or lists nested so deeply")
    found, count = [], 0
    try:
        future = [Frame.of(parts["future"])] if parts.get("future") else None
        for batch in forecaster.batches([Frame.of(parts["history"])], future, log):
            if (count := count + batch.batch.samples) > limits.rows:
                raise RequestError(f"the history has more series than the limit of {limits.rows:,} (--max-rows)", 413)
            found.append(batch)
    except PipelineError as error:
        problem = error.diagnostics[0]
        raise RequestError(f"{problem.message}. {problem.fix or ''}".strip()) from None
    return found
