"""A model as a function on Arrow batches, for engines that send functions to their workers, such as Ray and Spark."""

import uuid
import warnings
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa

from pipeline.api.arguments import name_list, require_keepable
from pipeline.api.predictor import DataWarning, Predictor
from pipeline.syntax.diagnostics import Diagnostic, PipelineError, suggest


class BatchPredictor:
    """Maps Arrow rows to their answers. Its pickle holds the model's path, which every worker must be able to read.

    It fits Ray Data's `map_batches` with `batch_format="pyarrow"`, and Spark's `mapInArrow`.
    """

    def __init__(self, model: str | Path, *, keep: Sequence[str] = (), device: str = "auto", threads: int = 1) -> None:
        """`keep` names the columns to copy before the answers. Such engines give a task one core, hence one thread."""
        self.model = str(model if "://" in str(model) else Path(model).absolute())
        self.keep = name_list(keep)
        self.device, self.threads = device, threads
        self._id = uuid.uuid4()

    def __call__(self, rows: pa.Table | pa.RecordBatch | Iterable[pa.RecordBatch]) -> Any:
        """A table for a table, a batch for a batch, and an iterator of batches for an iterator."""
        if not isinstance(rows, pa.Table | pa.RecordBatch):
            return map(self, rows)
        if missing := [name for name in self.keep if name not in rows.column_names]:
            message = f"cannot keep the column `{missing[0]}`, which the rows do not have"
            raise PipelineError(Diagnostic(message, fix=suggest(missing[0], rows.column_names)))
        answers = self._answers(pa.table(rows))
        require_keepable(self.keep, answers.column_names)
        columns = {name: rows[name] for name in self.keep}
        for name, column in zip(answers.column_names, answers.columns, strict=True):
            columns[name] = column.combine_chunks().cast(_with_plain_lists(column.type))
        return type(rows).from_pydict(columns)

    def _answers(self, rows: pa.Table) -> pa.Table:
        predictor = _loaded(self._id, self.model, self.device, self.threads)
        if len(rows):
            if made := [name for name in predictor.series_columns if name not in rows.column_names]:
                message = f"`{made[0]}` is made from the rows of one batch alone, so each batch must hold whole series"
                warnings.warn(message, DataWarning, stacklevel=3)
            return predictor.predict(rows).to_arrow()
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # an empty part is nothing unusual
            return predictor.predict(rows).to_arrow()

    def schema(self, rows: pa.Schema) -> pa.Schema:
        """The schema of the answers for rows of this schema. Spark needs it beforehand."""
        return self(rows.empty_table()).schema


@lru_cache(maxsize=4)
def _loaded(_id: uuid.UUID, model: str, device: str, threads: int) -> Predictor:
    """The predictor that all copies of one `BatchPredictor` share. A worker unpickles a copy for each task."""
    return Predictor(model, device=device, threads=threads)


def _with_plain_lists(type: pa.DataType) -> pa.DataType:
    """The type without lists of a fixed size, which Spark lacks."""
    is_list = pa.types.is_list(type) or pa.types.is_fixed_size_list(type)
    return pa.list_(_with_plain_lists(type.value_type)) if is_list else type
