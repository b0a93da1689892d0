"""A stream of answers, and writing it as JSON Lines, CSV or Parquet."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.batch import offsets_of
from pipeline.runtime.answers import by_row, to_columns, to_json
from pipeline.runtime.packed import Arrays
from pipeline.runtime.signature import NUMPY_TYPES, Field
from pipeline.store.files import staged
from pipeline.syntax.diagnostics import Diagnostic, PipelineError

FORMATS = dict.fromkeys([".jsonl", ".ndjson", ".json", ".txt", ".out", ""], "jsonl") | {
    ".csv": "csv",
    ".tsv": "tsv",
    ".parquet": "parquet",
    ".pq": "parquet",
}
ROW_GROUP = 32 << 20  # bytes
FORMULA = r"^(\s*[=+\-@]|[\t\r])"  # what a spreadsheet would compute
NEGATIVE_NUMBER = r"^-\d*\.?\d+([eE][-+]?\d+)?$"


@dataclass(frozen=True)
class AnswerBatch:
    """For one batch."""

    arrays: Arrays
    kept: Mapping[str, pa.Array]

    @classmethod
    def none(cls, fields: Iterable[Field], kept: Iterable[str]) -> "AnswerBatch":
        """For data without rows, whose table should still have its columns."""
        tensors = [tensor for field in fields for tensor in field.tensors]
        arrays = {each.name: np.empty((0, *each.shape), NUMPY_TYPES[each.datatype]) for each in tensors}
        return cls(arrays, dict.fromkeys(kept, pa.nulls(0)))


def file_format(path: Path) -> str:
    if path.suffix.lower() not in FORMATS:
        raise PipelineError(Diagnostic(f"cannot write {path}", fix="End its name with .jsonl, .csv, .tsv or .parquet."))
    return FORMATS[path.suffix.lower()]


class Predictions:
    """One answer for each row of the data, in order, computed as they are read. They can be read once."""

    def __init__(self, fields: Iterable[Field], batches: Iterator[AnswerBatch]) -> None:
        self._fields, self._batches = tuple(fields), batches

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Rows as JSON Lines has them, with numpy arrays for dense values."""
        for batch in self._batches:
            kept = {name: column.to_pylist() for name, column in batch.kept.items()}
            yield from by_row(kept | to_columns(self._fields, batch.arrays))

    def to_arrow(self) -> pa.Table:
        return _joined(list(self._tables()))

    def write(self, path: str | Path) -> int:
        """In the format of the path's suffix. A failure leaves no file. Gives the number of rows."""
        path = Path(path)
        format = file_format(path)
        if path.is_char_device() or path.is_fifo():
            with path.open("wb") as file:
                return self._write(file, format)
        with staged(path) as draft, draft.open("wb") as file:
            return self._write(file, format)

    def _write(self, file: BinaryIO, format: str) -> int:
        if format == "parquet":
            return _write_parquet(self._tables(), file)
        if format != "jsonl":
            return _write_csv(map(self._flat_table, self._batches), file, "\t" if format == "tsv" else ",")
        count = 0
        for row in self:
            file.write(to_json(row) + b"\n")
            count += 1
        return count

    def _tables(self) -> Iterator[pa.Table]:
        for batch in self._batches:
            columns = {key: each for field in self._fields for key, each in _arrow_columns(field, batch.arrays).items()}
            yield pa.table({**batch.kept, **columns})

    def _flat_table(self, batch: AnswerBatch) -> pa.Table:
        """A vector has a column for each value. Whatever varies in length is JSON text."""
        columns = [(name, _cells(column)) for name, column in batch.kept.items()]
        for field in self._fields:
            for key, items in to_columns([field], batch.arrays).items():
                if field.depth or field.kind == "sparse":
                    columns.append((key, _json_cells(items)))
                elif field.kind != "dense" or key != field.name:
                    columns.append((key, _cells(pa.array(items))))
                else:
                    names = [f"{key}.{each}" for each in field.classes or range(field.size)]
                    columns += zip(names if field.size > 1 else [key], map(pa.array, items.T.copy()), strict=True)
        return pa.table([cells for _, cells in columns], _cells(pa.array([name for name, _ in columns])).to_pylist())


def _arrow_columns(field: Field, arrays: Arrays) -> dict[str, pa.Array]:
    def grouped(items: pa.Array, counts: str | None) -> pa.Array:
        return pa.ListArray.from_arrays(pa.array(offsets_of(arrays[counts or ""]), pa.int32()), items)

    items = pa.array(arrays[field.data.name].ravel())
    if field.kind == "dense":
        items = pa.FixedSizeListArray.from_arrays(items, field.size)
    if field.valued:
        items = pa.StructArray.from_arrays([items, arrays[f"{field.stem}.values"]], ["id", "value"])
    if field.kind == "sparse":
        items = grouped(items, f"{field.stem}.counts")
    columns = {field.name: items}
    if field.classes:
        columns[field.class_name] = pa.array(arrays[field.class_name], pa.string())
    for level in reversed(range(field.depth)):
        columns = {key: grouped(each, field.tiers[level].counts) for key, each in columns.items()}
        if field.scored and level == 1:
            parts = [columns[field.name], arrays[f"{field.stem}.scores"]]
            columns[field.name] = pa.StructArray.from_arrays(parts, ["ids", "score"])
    return columns


def _json_cells(items: Iterable[Any]) -> pa.Array:
    return pa.array([to_json(each) for each in items], pa.string())


def _cells(column: pa.Array) -> pa.Array:
    """With an apostrophe before any text that a spreadsheet would take for a formula."""
    if pa.types.is_nested(column.type):
        return _json_cells(column.to_pylist())
    if pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type):
        return column
    texts = column.cast(pa.string())
    guarded = pc.replace_substring_regex(texts, FORMULA, r"'\1")
    return pc.if_else(pc.match_substring_regex(texts, NEGATIVE_NUMBER), texts, guarded)


def _write_csv(tables: Iterable[pa.Table], file: BinaryIO, delimiter: str) -> int:
    from pyarrow import csv

    count = 0
    for table in tables:
        csv.write_csv(table, file, csv.WriteOptions(include_header=not count, delimiter=delimiter))
        count += len(table)
    return count


@contextmanager
def _one_type_a_column() -> Iterator[None]:
    """A JSON Lines file need not keep to one."""
    try:
        yield
    except (pa.ArrowTypeError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        message = "a kept column has values of several types, which a table cannot hold"
        raise PipelineError(Diagnostic(message, notes=(str(error),), fix="Write .jsonl or .csv instead.")) from None


def _joined(tables: list[pa.Table]) -> pa.Table:
    with _one_type_a_column():
        return pa.concat_tables(tables, promote_options="permissive")


def _row_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    held, size = [], 0
    for table in tables:
        held.append(table)
        if (size := size + table.nbytes) >= ROW_GROUP:
            yield _joined(held)
            held, size = [], 0
    if held:
        yield _joined(held)


def _write_parquet(tables: Iterable[pa.Table], file: BinaryIO) -> int:
    from pyarrow import parquet

    groups = _row_groups(tables)
    first, count = next(groups), 0
    # Text can hold whatever comes later in a kept column that begins with nothing but nulls.
    schema = pa.schema(each.with_type(pa.string()) if each.type == pa.null() else each for each in first.schema)
    with parquet.ParquetWriter(file, schema) as writer:
        for group in chain([first], groups):
            with _one_type_a_column():
                group = group.cast(schema)
            writer.write_table(group)
            count += len(group)
    return count
