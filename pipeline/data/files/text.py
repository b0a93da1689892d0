"""What the formats of text share: decoding, and reading the lines that start in a range of bytes."""

import codecs
import io
import re
from abc import abstractmethod
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from pipeline.compiler.schema.data import COMPRESSIONS
from pipeline.data.chunk import Chunk, row_problem
from pipeline.data.errors import RowLog
from pipeline.data.files.table import Table
from pipeline.syntax.urls import REQUEST_BYTES, ObjectPath

LEAST_CHUNKS = 4  # in a part
SEARCHED_BYTES = 1 << 14  # at a time, for the end of a line
_LINE_END = re.compile(rb"\n|\r(?=[^\n])")


class TextTable(Table):
    """A file of text. It has parts if it is UTF-8 and not compressed."""

    _end: int | None = None  # the byte after the last line of the part that is being read

    @property
    def _compression(self) -> str | None:
        return COMPRESSIONS.get(self.path.suffix.lower())

    @property
    def _is_utf8(self) -> bool:
        return codecs.lookup(self.reading.encoding).name in ("utf-8", "utf-8-sig")

    def cuts(self, part_bytes: int) -> list[int]:
        if self._compression or not self._is_utf8:
            return []
        size = self.path.stat().st_size
        count = size // max(part_bytes, LEAST_CHUNKS * self.chunk_bytes)
        return [size * index // count for index in range(1, count)]

    def _open(self) -> pa.NativeFile:
        return self.path.open_native() if isinstance(self.path, ObjectPath) else pa.OSFile(str(self.path))

    def _text(self, newline: str | None = None, start: int = 0, stop: int | None = None) -> io.TextIOWrapper:
        file, encoding = self._open(), self.reading.encoding
        if start or stop is not None:
            file = file.get_stream(start, (file.size() if stop is None else stop) - start)
        if self._is_utf8:
            encoding = "utf-8" if start else "utf-8-sig"
        stream = pa.input_stream(file, self._compression, REQUEST_BYTES if isinstance(self.path, ObjectPath) else None)
        return io.TextIOWrapper(stream, encoding, newline=newline)

    def _text_of_part(self, newline: str | None = None) -> io.TextIOWrapper:
        part, cursor = self.part, self.part.cursor
        start = self._line_start(part.start) + cursor.overrun
        if part.stop is not None:
            stop = self._line_start(part.stop)
            self._end = max(start, stop)
            cursor.overrun = self._end - stop
        return self._text(newline, start, self._end)

    def _lines_past_part(self) -> Iterator[str]:
        """For a quoted cell that runs on. The next part starts after the lines that are taken."""
        if self._end is None:
            return
        with self._text("", self._end) as text:
            for line in text:
                self.part.cursor.overrun += len(line.encode())
                yield line

    def _line_start(self, offset: int) -> int:
        """The first byte, from `offset` on, that starts a line."""
        if not offset:
            return 0
        with self._open() as file:
            for at in range(offset - 1, file.size(), SEARCHED_BYTES):
                if found := _LINE_END.search(file.read_at(SEARCHED_BYTES + 1, at)):
                    return at + found.end()
            return file.size()


class LineTable(TextTable):
    """A format with a row on each line."""

    @abstractmethod
    def _row(self, line: str) -> object:
        """Raises a ValueError that says what is wrong with the line."""

    @abstractmethod
    def _cells(self, rows: list, positions: dict[str, int]) -> dict[str, pa.Array]: ...

    def _is_blank(self, line: str) -> bool:
        return line.isspace()

    def _chunks(self, positions: dict[str, int], log: RowLog) -> Iterator[Chunk]:
        cursor = self.part.cursor
        with self._text_of_part() as file:
            while lines := file.readlines(self.chunk_bytes):
                rows, places = [], []
                for line in lines:
                    cursor.lines += 1
                    if self._is_blank(line):
                        continue
                    cursor.rows += 1
                    try:
                        rows.append(self._row(line))
                        places.append((cursor.rows, cursor.lines))
                    except ValueError as error:
                        log.read += 1
                        log.refuse(row_problem(self.path, cursor.rows, cursor.lines, *error.args))
                yield Chunk.of(self.file, self._cells(rows, positions), *np.array(places, np.int64).reshape(-1, 2).T)
