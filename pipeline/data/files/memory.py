"""Tables in memory: pandas, Polars, Arrow, and lists of dicts. Their cells are read as those of a file are."""

import datetime
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np
import pyarrow as pa

from pipeline.compiler.schema.column_names import folded
from pipeline.data.cells.scalars import UNCONVERTIBLE, from_python
from pipeline.data.chunk import Chunk, File
from pipeline.data.errors import RowLog, file_error
from pipeline.data.files.json_lines import key_values, other_spellings
from pipeline.data.files.parquet import decoded
from pipeline.data.files.table import Table
from pipeline.syntax.diagnostics import Diagnostic, PipelineError
from pipeline.syntax.urls import as_path

CHUNK_ROWS = 16_384
_JSON_SCALARS = (str, int, float, bool, type(None))


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


@dataclass(frozen=True, eq=False)
class Frame:
    """A table in memory. A column that Arrow cannot give one type is a list of JSON values."""

    names: list[str]
    columns: list[pa.ChunkedArray | list[Any]]
    rows: int

    def __str__(self) -> str:
        return "the table"

    @classmethod
    def of(cls, data: Any) -> "Frame":
        if hasattr(data, "__arrow_c_stream__"):
            return _from_arrow(data)
        rows = [data] if isinstance(data, Mapping) else data
        if isinstance(rows, Sequence) and all(isinstance(row, Mapping) for row in rows):
            return _from_rows([json_row(row) for row in rows])
        fix = "Give a path, a pandas, Polars or Arrow table, or a list with a dict for each row."
        raise PipelineError(Diagnostic(f"cannot read rows from this {type(data).__name__}", fix=fix))

    def to_arrow(self) -> pa.Table:
        return pa.table([from_python(each) if isinstance(each, list) else each for each in self.columns], self.names)


DataSource: TypeAlias = Path | Frame
# What users give as rows: files, a table, a list of rows or one row.
Tables: TypeAlias = str | PathLike[str] | ArrowStream | Sequence[Mapping[str, Any]] | Mapping[str, Any] | Frame


def source_of(data: Tables) -> DataSource:
    if isinstance(data, str | PathLike):
        return as_path(data)
    return data if isinstance(data, Frame) else Frame.of(data)


def json_row(row: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(key): _json_value(value) for key, value in row.items()}


def _json_value(value: Any) -> Any:
    """A cell as JSON Lines would hold it."""
    if type(value) in _JSON_SCALARS:
        return value
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values
        return None
    if isinstance(value, np.datetime64):
        return None if np.isnat(value) else str(value)
    if isinstance(value, np.floating):
        return float(str(value))  # by way of text, a float32 0.1 stays 0.1
    if isinstance(value, np.generic | np.ndarray):
        return _json_value(value.tolist())
    if isinstance(value, list | tuple):
        return [_json_value(each) for each in value]
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return value if isinstance(value, bytes | dict) else str(value)


def _from_rows(rows: list[dict[str, Any]]) -> Frame:
    """As in JSON Lines, a row may leave out a key, and two spellings are one column unless a row has both."""
    names: dict[str, None] = {}
    spellings: dict[str, str] = {}
    for keys in dict.fromkeys(map(tuple, rows)):
        names |= {key: None for key in keys if spellings.setdefault(folded(key), key) in keys}
    others = other_spellings(rows, names.keys())
    try:
        return Frame(list(names), [key_values(rows, name, others) for name in names], len(rows))
    except ValueError as error:
        raise PipelineError(Diagnostic(str(error), fix="Rename one of them.")) from None


def _from_arrow(data: Any) -> Frame:
    try:
        table = pa.RecordBatchReader.from_stream(data).read_all()
    except (*UNCONVERTIBLE, ValueError) as error:
        if not hasattr(data, "iloc") or data.ndim != 2:
            raise PipelineError(f"cannot read this {type(data).__name__} as a table: {error}") from None
        data = data.reset_index(drop=not all(data.index.names))
        return Frame(list(map(str, data.columns)), [_pandas_column(each) for _, each in data.items()], len(data))
    kept = [at for at, name in enumerate(table.column_names) if not name.startswith("__index_level_")]
    return Frame([table.column_names[at] for at in kept], [_without_views(table[at]) for at in kept], len(table))


def _pandas_column(series: Any) -> pa.ChunkedArray | list[Any]:
    try:
        return pa.chunked_array(pa.Table.from_pandas(series.to_frame(), preserve_index=False)[0])
    except UNCONVERTIBLE:
        return [_json_value(each) for each in series]


def _without_views(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Polars gives texts as views, which few of Arrow's functions take."""

    def plain(type: pa.DataType) -> pa.DataType:
        if pa.types.is_dictionary(type):
            return pa.dictionary(type.index_type, plain(type.value_type))
        if pa.types.is_large_list(type):
            return pa.large_list(plain(type.value_type))
        if pa.types.is_fixed_size_list(type):
            return pa.list_(plain(type.value_type), type.list_size)
        return {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(type, type)

    return column.cast(plain(column.type)) if "_view" in str(column.type) else column


class MemoryTable(Table):
    noun = "table"

    def __init__(self, frame: Frame, file: File, expected: Sequence[str]) -> None:
        self.frame = frame
        super().__init__(file, expected)

    def _header(self, expected: Sequence[str]) -> list[str]:
        if self.frame.rows and not self.frame.names:
            raise file_error(self.path, "the rows have no columns")
        return self.frame.names if self.frame.rows else list(expected)

    def _chunks(self, positions: dict[str, int], log: RowLog) -> Iterator[Chunk]:
        for start in range(0, self.frame.rows, CHUNK_ROWS):
            stop = min(start + CHUNK_ROWS, self.frame.rows)
            cells = {name: self._cells(name, self.frame.columns[at][start:stop]) for name, at in positions.items()}
            yield Chunk.of(self.file, cells, np.arange(start, stop) + 1)

    def _cells(self, name: str, column: pa.ChunkedArray | list[Any]) -> pa.Array:
        return self.array(name, column) if isinstance(column, list) else decoded(column.combine_chunks())
