"""Some rows of a file, with their cells as the file has them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa

from pipeline.compiler.schema.data import Reading
from pipeline.data.errors import CellError, RowLog, in_file
from pipeline.data.notation import ColumnRule, Conventions, Notation
from pipeline.syntax.diagnostics import Diagnostic

Result = TypeVar("Result")

CHUNK_BYTES = 1 << 20
KEPT = "\0kept:"  # before the name of a column that is copied and not read; no spec can write it


@dataclass(frozen=True)
class File:
    """A data file, and the notation of each of its columns."""

    path: Path
    reading: Reading  # with the file's own format
    rules: Mapping[str, ColumnRule] = field(default_factory=dict)
    has_semicolons: bool = False
    seen: dict[str, Conventions] = field(default_factory=dict)  # by column, so far
    notations: dict[str, Notation] = field(default_factory=dict, init=False)

    def notation(self, column: str) -> Notation:
        if column not in self.notations:
            rule = self.rules.get(column) or ColumnRule(column)
            seen = self.seen.setdefault(column, Conventions())
            self.notations[column] = Notation(self.reading, rule, self.path.parent, self.has_semicolons, seen)
        return self.notations[column]


@dataclass(frozen=True)
class Chunk:
    cells: dict[str, pa.Array]  # by the spec's name for the column
    places: np.ndarray  # [rows, 3]: which of `files`, the row in it and the line (0 in Parquet)
    files: tuple[File, ...]

    @classmethod
    def of(cls, file: File, cells: dict[str, pa.Array], rows: np.ndarray, lines: np.ndarray | None = None) -> "Chunk":
        zeros = np.zeros(len(rows), np.int64)
        return cls(cells, np.stack([zeros, rows, zeros if lines is None else lines], axis=1), (file,))

    def __len__(self) -> int:
        return len(self.places)

    def notation(self, column: str) -> Notation:
        # Only a time series mixes files, and its cells have been made plain by then.
        return self.files[0].notation(column)

    def slice(self, start: int, stop: int) -> "Chunk":
        cells = {name: array[start:stop] for name, array in self.cells.items()}
        return replace(self, cells=cells, places=self.places[start:stop])

    def concat(self, *others: "Chunk") -> "Chunk":
        """Concatenate chunks whose columns have the same types."""
        chunks, places = (self, *others), []
        files = {file.path: file for chunk in chunks for file in chunk.files}
        number_of = {path: number for number, path in enumerate(files)}
        for chunk in chunks:
            numbers = np.array([number_of[file.path] for file in chunk.files])
            places.append(np.column_stack([numbers[chunk.places[:, 0]], chunk.places[:, 1:]]))
        cells = {name: pa.concat_arrays([chunk.cells[name] for chunk in chunks]) for name in self.cells}
        return Chunk(cells, np.concatenate(places), tuple(files.values()))

    def filter(self, kept: np.ndarray) -> "Chunk":
        if kept.all():
            return self
        mask = pa.array(kept)
        cells = {name: array.filter(mask) for name, array in self.cells.items()}
        return replace(self, cells=cells, places=self.places[kept])

    def problem(self, index: int, message: str, fix: str | None = None) -> Diagnostic:
        file, row, line = self.places[index].tolist()
        return row_problem(self.files[file].path, row, line, message, fix)

    def valid_rows(self, convert: Callable[["Chunk"], Result], log: RowLog) -> tuple["Chunk", Result]:
        """Apply `convert`, logging and dropping the rows that it refuses. Returns the other rows and the result."""
        chunk = self
        while True:
            try:
                return chunk, convert(chunk)
            except CellError as error:
                kept = np.ones(len(chunk), bool)
                kept[error.items] = False
                log.refuse(chunk.problem(error.items[0], error.message, error.fix), len(chunk) - int(kept.sum()))
                chunk = chunk.filter(kept)


def row_problem(path: Path, row: int, line: int, message: str, fix: str | None = None) -> Diagnostic:
    return Diagnostic(f"row {row}: {message}", in_file(path, line), fix=fix, code="bad-row")
