"""What every format shares: opening a file, and finding the spec's columns among its own."""

import codecs
import io
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

from pipeline.compiler.schema.column_names import folded
from pipeline.compiler.schema.data import COMPRESSIONS, Reading
from pipeline.data.chunk import CHUNK_BYTES, Chunk, File, row_problem
from pipeline.data.errors import RowLog, file_error, in_file, quoted
from pipeline.syntax.diagnostics import Diagnostic, PipelineError, closest

SHOWN_COLUMNS = 12


class Table(ABC):
    """One file."""

    def __init__(self, path: Path, reading: Reading, expected: Sequence[str]) -> None:
        self.path, self.reading = path, reading
        self.file = File(path, reading)
        with self._explained():
            self.names = self._header(expected)
        self._exact: dict[str, list[int]] = {}
        self._alike: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            self._exact.setdefault(name, []).append(position)
            self._alike.setdefault(folded(name), []).append(position)

    @abstractmethod
    def _header(self, expected: Sequence[str]) -> list[str]: ...

    @abstractmethod
    def _chunks(self, positions: dict[str, int], log: RowLog) -> Iterator[Chunk]: ...

    def read(self, columns: Sequence[str], log: RowLog) -> Iterator[Chunk]:
        if self.names:
            with self._explained():
                yield from self._chunks(self.positions(columns), log)

    def has(self, column: str) -> bool:
        return folded(column) in self._alike

    def positions(self, columns: Sequence[str]) -> dict[str, int]:
        if absent := [name for name in columns if not self.has(name)]:
            raise PipelineError(self._lacks(absent))
        found = {name: self._exact.get(name) or self._alike[folded(name)] for name in columns}
        for name, places in found.items():
            if len(places) > 1:
                message = f"columns {places[0] + 1} and {places[1] + 1} are both called `{name}`"
                raise file_error(self.path, message, "Rename one of them.")
        return {name: places[0] for name, places in found.items()}

    def _lacks(self, absent: Sequence[str]) -> Diagnostic:
        message = f"the file has no column{'s' * (len(absent) > 1)} {_listed(absent)}"
        match = closest(absent[0], self.names)
        notes = (f"Its columns are {_listed(self.names)}.",)
        return Diagnostic(message, in_file(self.path), notes, match and f"Did you mean `{match}`?", code="no-column")

    def _bytes(self) -> pa.NativeFile:
        return pa.input_stream(str(self.path), COMPRESSIONS.get(self.path.suffix.lower()))

    def _text(self, newline: str | None = None) -> io.TextIOWrapper:
        is_utf8 = codecs.lookup(self.reading.encoding).name == "utf-8"
        return io.TextIOWrapper(self._bytes(), "utf-8-sig" if is_utf8 else self.reading.encoding, newline=newline)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (UnicodeError, pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
            if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
                fix = "Save it as UTF-8, or set `data.encoding`, as in `cp1252` or `utf-16`."
                raise file_error(self.path, f"the file is not {self.reading.encoding} text", fix) from None
            raise file_error(self.path, f"cannot read the file: {str(error).splitlines()[0]}") from None


class LineTable(Table):
    """A format with a row on each line."""

    @abstractmethod
    def _row(self, line: str) -> object:
        """Raises a ValueError that says what is wrong with the line."""

    @abstractmethod
    def _cells(self, rows: list, positions: dict[str, int]) -> dict[str, pa.Array]: ...

    def _is_blank(self, line: str) -> bool:
        return line.isspace()

    def _chunks(self, positions: dict[str, int], log: RowLog) -> Iterator[Chunk]:
        row = number = 0
        with self._text() as file:
            while lines := file.readlines(CHUNK_BYTES):
                rows, places = [], []
                for line in lines:
                    number += 1
                    if self._is_blank(line):
                        continue
                    row += 1
                    try:
                        rows.append(self._row(line))
                        places.append((row, number))
                    except ValueError as error:
                        log.read += 1
                        log.refuse(row_problem(self.path, row, number, *error.args))
                yield Chunk.of(self.file, self._cells(rows, positions), *np.array(places, np.int64).reshape(-1, 2).T)


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - SHOWN_COLUMNS:,} more" if len(names) > SHOWN_COLUMNS else ""
    return ", ".join(map(quoted, names[:SHOWN_COLUMNS])) + more
