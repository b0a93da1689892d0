"""A stream of answers, and writing it as JSON Lines, CSV or Parquet."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.batch import offsets_of
from pipeline.data.cells.scalars import from_python
from pipeline.data.drift import ColumnCounts, ColumnDrift
from pipeline.runtime.answers import by_row, bytes_as_text, to_columns, to_json
from pipeline.runtime.packed import Arrays
from pipeline.runtime.signature import NUMPY_TYPES, Field
from pipeline.store.files import Inputs, staged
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
    """The output tensors of one batch, and the columns that are copied beside them."""

    arrays: Arrays
    kept: Mapping[str, pa.Array]
    counts: ColumnCounts | None = None  # of the flagged values in all rows so far

    @classmethod
    def empty(cls, fields: Iterable[Field], kept: Iterable[str]) -> "AnswerBatch":
        """An empty batch, so that the table for a file without rows still has its columns."""
        tensors = [tensor for field in fields for tensor in field.tensors]
        arrays = {each.name: np.empty((0, *each.shape), NUMPY_TYPES[each.datatype]) for each in tensors}
        return cls(arrays, dict.fromkeys(kept, pa.nulls(0)))


class Predictions:
    """One answer for each row of the data, in order, computed as they are read.

    Iterating and writing keep nothing in memory, so each computes them anew. The tables and `drift` keep the answers.
    """

    def __init__(
        self, fields: Iterable[Field], batches: Iterable[AnswerBatch], sources: Callable[[], Inputs] = tuple
    ) -> None:
        """`sources` lists the files that the answers come from, which `write` must not replace."""
        self._fields, self._batches, self._sources = tuple(fields), batches, sources

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Rows as JSON Lines has them, with numpy arrays for dense values."""
        return self._rows(json.loads)

    def json_lines(self) -> Iterator[bytes]:
        """The lines of a JSON Lines file, each with its line end."""
        return (to_json(row) + b"\n" for row in self._rows(orjson.Fragment))

    def _rows(self, read_json: Callable[[str], Any]) -> Iterator[dict[str, Any]]:
        for batch in self._batches:
            kept = {name: _kept_values(column, read_json) for name, column in batch.kept.items()}
            yield from by_row(kept | to_columns(self._fields, batch.arrays))

    def to_arrow(self) -> pa.Table:
        """A table with a column for each output, in which a vector is a list."""
        self._keep()
        return _joined(list(self._tables()))

    def to_pandas(self) -> Any:
        """A `DataFrame` with a column for each value of a vector, such as `chance.late`."""
        return self._named_table().to_pandas()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """The same columns as in `to_pandas`, as for `polars.DataFrame(answers)`."""
        return self._named_table().__arrow_c_stream__(requested_schema)

    def __getitem__(self, name: str) -> np.ndarray:
        """One of the columns of `to_pandas`, or a whole output as [rows, size]."""
        batches = self._keep()
        for field in self._fields:
            if field.kind == "dense" and not field.depth and name in (names := [*_value_names(field), field.name]):
                values = np.concatenate([each.arrays[field.name] for each in batches]).reshape(-1, field.size)
                return values[:, names.index(name)] if name in names[:-1] else values
            if field.classes and not field.depth and name == field.class_name:
                return np.concatenate([each.arrays[name] for each in batches])
        if name not in (table := self._named_table()).column_names:
            raise KeyError(f"the answers have no column {name!r}, only {', '.join(table.column_names)}")
        return table[name].to_numpy()

    @property
    def drift(self) -> list[ColumnDrift]:
        """Each column's shares of missing, unknown and out-of-range values, beside those of the training rows."""
        counts = self._keep()[-1].counts
        return counts.drift() if counts else []

    def _keep(self) -> list[AnswerBatch]:
        self._batches = list(self._batches)
        return self._batches

    def _named_table(self) -> pa.Table:
        table = self.to_arrow()
        vectors = {field.name: field for field in self._fields if field.kind == "dense" and not field.depth}
        named: list[tuple[str, Any]] = []
        for name, column in zip(table.column_names, table.columns, strict=True):
            if name in vectors:
                values = self[name].reshape(-1, vectors[name].size)
                named += zip(_value_names(vectors[name]), values.T, strict=True)
            else:
                named.append((name, column))
        return pa.table([column for _, column in named], [name for name, _ in named])

    def write(self, path: str | Path) -> int:
        """Write the format of the path's suffix, and return the number of rows. A failure leaves no file."""
        path = Path(path)
        if not (format := FORMATS.get(path.suffix.lower())):
            fix = "End its name with .jsonl, .csv, .tsv or .parquet."
            raise PipelineError(Diagnostic(f"cannot write {path}", fix=fix))
        with staged(path, self._sources()) as draft, draft.open("wb") as file:
            if format == "parquet":
                return _write_parquet(self._tables(), file)
            if format == "jsonl":
                return _write_lines(self.json_lines(), file)
            return _write_csv(map(self._flat_table, self._batches), file, "\t" if format == "tsv" else ",")

    def _tables(self) -> Iterator[pa.Table]:
        for batch in self._batches:
            columns = {key: each for field in self._fields for key, each in _arrow_columns(field, batch.arrays).items()}
            yield pa.table({name: _kept_array(column) for name, column in batch.kept.items()} | columns)

    def _flat_table(self, batch: AnswerBatch) -> pa.Table:
        """A batch for CSV. A vector has a column for each value, and whatever varies in length is JSON text."""
        columns = [(name, _cells(column)) for name, column in batch.kept.items()]
        for field in self._fields:
            for key, items in to_columns([field], batch.arrays).items():
                if field.depth or field.kind == "sparse":
                    columns.append((key, _json_cells(items)))
                elif field.kind != "dense" or key != field.name:
                    columns.append((key, _cells(pa.array(items))))
                else:
                    columns += zip(_value_names(field), map(pa.array, items.T.copy()), strict=True)
        header = _cells(pa.array([name for name, _ in columns])).to_pylist()
        if len(set(header)) < len(header):
            message = f"two columns of the answers would be called `{Counter(header).most_common(1)[0][0]}`"
            raise PipelineError(Diagnostic(message, fix="Write .jsonl or .parquet, or keep one of them out."))
        return pa.table([cells for _, cells in columns], header)


def _value_names(field: Field) -> list[str]:
    """The columns of a vector. A class whose name is taken, as `class` is by the likeliest, also gets its id."""
    if field.size == 1:
        return [field.name]
    names, taken = [], {field.class_name}
    for id, label in enumerate(field.classes or range(field.size)):
        name = f"{field.name}.{label}"
        names.append(f"{name}.{id}" if name in taken else name)
        taken.add(name)
    return names


def _kept_values(column: pa.Array, read_json: Callable[[str], Any] = json.loads) -> list[Any]:
    if isinstance(column.type, pa.JsonType):
        return list(map(read_json, column.storage.to_pylist()))
    if column.type == pa.float32():  # by way of text, 0.1 stays 0.1
        column = column.cast(pa.string()).cast(pa.float64())
    return column.to_pylist()


def _kept_array(column: pa.Array) -> pa.Array:
    return from_python(_kept_values(column)) if isinstance(column.type, pa.JsonType) else column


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


def _csv_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _json_cells(items: Iterable[Any]) -> pa.Array:
    return pa.array([to_json(each) for each in items], pa.string())


def _cells(column: pa.Array) -> pa.Array:
    """A column for CSV, with an apostrophe before any text that a spreadsheet would take for a formula."""
    if isinstance(column.type, pa.JsonType):
        column = pa.array([None if each is None else _csv_text(each) for each in _kept_values(column)], pa.string())
    elif "binary" in str(column.type) and not pa.types.is_nested(column.type):
        column = pa.array([None if each is None else bytes_as_text(each) for each in column.to_pylist()], pa.string())
    if pa.types.is_nested(column.type):
        return _json_cells(column.to_pylist())
    if pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type):
        return column
    texts = column.cast(pa.string())
    guarded = pc.replace_substring_regex(texts, FORMULA, r"'\1")
    return pc.if_else(pc.match_substring_regex(texts, NEGATIVE_NUMBER), texts, guarded)


def _write_lines(lines: Iterable[bytes], file: BinaryIO) -> int:
    count = 0
    for line in lines:
        file.write(line)
        count += 1
    return count


def _write_csv(tables: Iterable[pa.Table], file: BinaryIO, delimiter: str) -> int:
    from pyarrow import csv

    count = 0
    for table in tables:
        csv.write_csv(table, file, csv.WriteOptions(include_header=not count, delimiter=delimiter))
        count += len(table)
    return count


@contextmanager
def _one_type_a_column() -> Iterator[None]:
    """Explain Arrow's failure on a kept column of several types, which JSON Lines allows."""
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
