"""CSV and TSV. Every cell is read as text, so `007` stays `007`; the spec decides what is a number."""

import csv
import io
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from pipeline.compiler.schema.column_names import folded
from pipeline.data.cells.scalars import to_mask, trimmed
from pipeline.data.chunk import KEPT, Chunk
from pipeline.data.errors import RowLog, file_error
from pipeline.data.files.table import EMPTY_ROW, TITLE_LINES
from pipeline.data.files.text import TextTable
from pipeline.syntax.diagnostics import Diagnostic

DELIMITERS = ",;\t|"
NO_DELIMITER = "\x1f"  # for a file of one column
LONGEST_CELL = 1 << 30
_DIALECTS = (
    "If it has no header, name its columns in `data.columns`. "
    "If its delimiter is not a comma, a semicolon, a tab or `|`, set `data.delimiter`."
)

Columns = dict[int, pa.Array]  # by position; the first is always among them


class Delimited(TextTable):
    delimiter = ","
    header_lines = 0  # with the title lines above it

    def _header(self, expected: Sequence[str]) -> list[str]:
        """The header is the line that has most of the expected names, under whichever delimiter gives them."""
        csv.field_size_limit(LONGEST_CELL)
        with self._text(newline="") as file:
            lines = list(itertools.islice(file, TITLE_LINES))
        if any("\0" in line for line in lines[:1]):
            raise UnicodeError
        wanted = set(map(folded, self.reading.columns or expected))
        candidates = []
        for delimiter in self.reading.delimiter or DELIMITERS:
            records = self._records(lines, delimiter)
            rows = [([cell.strip() for cell in cells], records.line_num) for cells in records]
            rows = [(cells, end) for cells, end in rows if any(cells)]
            for (cells, end), (below, _) in zip(rows, rows[1:] + rows[-1:], strict=True):
                known = len(wanted.intersection(map(folded, cells)))
                width = min(len(cells), len(below))
                # A row of data may hold a column's name too, so among equals the first wins.
                candidates.append(((known, width, -end), delimiter, cells))
        if not candidates:
            return []
        (known, _, end), self.delimiter, names = max(candidates)
        if self.reading.columns and known * 2 <= len(names):
            width = len(self.reading.columns)
            _, self.delimiter, _ = max(candidates, key=lambda each: (len(each[2]) == width, each[0][1]))
            return self.reading.columns
        self.header_lines = -end
        if len(names) == 1 and not self.reading.delimiter:
            self.delimiter = NO_DELIMITER
        return names

    def _records(self, lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
        quoting: Any = csv.QUOTE_MINIMAL if self.reading.quotes else csv.QUOTE_NONE
        return csv.reader(lines, delimiter=delimiter, quoting=quoting, strict=strict, skipinitialspace=delimiter != " ")

    def _lacks(self, absent: Sequence[str]) -> Diagnostic:
        problem = super()._lacks(absent)
        return replace(problem, fix=problem.fix or _DIALECTS)

    def _chunks(self, positions: dict[str, int], log: RowLog) -> Iterator[Chunk]:
        self.file = replace(self.file, has_semicolons=self.delimiter == ";")
        cursor = self.part.cursor
        with self._text_of_part(newline="") as text:
            rest = itertools.chain(text, self._lines_past_part())
            if not self.part.start:
                cursor.lines = len(list(itertools.islice(rest, self.header_lines)))
            while block := text.read(self.chunk_bytes) + text.readline():
                row, line = cursor.rows, cursor.lines
                if columns := self._regular(block, {0, *positions.values()}):
                    used = len(columns[0])
                    starts, widths = np.arange(used), np.full(used, self.width)
                else:
                    columns, starts, widths, used = self._irregular(_lines(block), rest, line)
                filled = _any_filled(columns) | (widths > self.width)
                cells = {
                    name: columns[position] if name.startswith(KEPT) else trimmed(columns[position])
                    for name, position in positions.items()
                }
                chunk = Chunk.of(self.file, cells, row + np.cumsum(filled), line + 1 + starts)
                # A blank line is no row at all, unless the file has one column.
                lines = [] if filled.all() else _lines(block)
                empty = [start for start in starts[~filled] if self.width == 1 or not lines[start].isspace()]
                if empty:
                    log.drop(EMPTY_ROW, len(empty), f"{self.path}:{line + 1 + empty[0]}")
                for index in np.flatnonzero(filled & (widths != self.width)):
                    log.read += 1
                    log.refuse(self._ragged(chunk, int(index), int(widths[index])))
                yield chunk.filter(filled & (widths == self.width))
                cursor.rows, cursor.lines = row + int(filled.sum()), line + used

    def _regular(self, block: str, wanted: Collection[int]) -> Columns | None:
        """The wanted columns, by Arrow's fast parser, if each line is one whole row.

        Where a row is empty in those, it gives all columns, which tell whether the whole row is.
        """
        content = block.encode()
        has_quotes = self.reading.quotes and b'"' in content
        lines = _lines(block) if has_quotes else []
        # Arrow drops a byte order mark that starts a block, and keeps the quotes of a cell that has a space before it.
        if block.startswith("\ufeff") or (has_quotes and f'{self.delimiter} "'.encode() in content):
            return None
        if has_quotes and (content.count(b'"') % 2 or self._leaves_quote_open(lines[-1])):  # Arrow forgives that
            return None
        try:
            columns = self._parsed(content, wanted)
        except pa.ArrowInvalid:
            return None
        if has_quotes and len(columns[0]) != len(lines):  # a quoted cell has a line break
            return None
        if len(columns) < self.width and not _any_filled(columns).all():
            return self._parsed(content, range(self.width))
        return columns

    def _leaves_quote_open(self, line: str) -> bool:
        records = self._records([line, ""], self.delimiter)
        next(records)
        return records.line_num > 1

    def _parsed(self, content: bytes, wanted: Collection[int]) -> Columns:
        names, types = list(map(str, range(self.width))), dict.fromkeys(map(str, sorted(wanted)), pa.string())
        table = arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=names),
            arrow_csv.ParseOptions(
                delimiter=self.delimiter, quote_char=self.reading.quotes and '"', ignore_empty_lines=False
            ),
            arrow_csv.ConvertOptions(check_utf8=False, column_types=types, include_columns=list(types)),
        )
        arrays = (each.chunk(0) if each.num_chunks == 1 else each.combine_chunks() for each in table.columns)
        return dict(zip(sorted(wanted), arrays, strict=True))

    def _irregular(
        self, lines: list[str], rest: Iterable[str], before: int
    ) -> tuple[Columns, np.ndarray, np.ndarray, int]:
        """The columns, each row's first line and count of cells, and the lines used: a cell may run on into `rest`."""
        records = self._records(itertools.chain(lines, rest), self.delimiter, strict=True)
        width = self.width
        rows, starts, widths = [], [], []
        while records.line_num < len(lines):
            starts.append(records.line_num)
            try:
                cells = next(records)
            except csv.Error:
                fix = 'Inside quotes, write `"` twice. If quotes mean nothing in this file, set `data.quotes: false`.'
                message = "a quote opens a cell, but none closes it at its end"
                raise file_error(self.path, message, fix, before + starts[-1] + 1) from None
            # Spreadsheets add empty cells at the end of a row.
            widths.append(len(cells) if "".join(cells[width:]).strip() else min(len(cells), width))
            rows.append(cells[:width] + [""] * (width - len(cells)))
        columns = {at: pa.array(cells, pa.string()) for at, cells in enumerate(zip(*rows, strict=True))}
        return columns, np.array(starts), np.array(widths), records.line_num

    def _ragged(self, chunk: Chunk, index: int, cells: int) -> Diagnostic:
        source = "the header has" if self.header_lines else "`data.columns` names"
        fix = f"Put quotes around a cell that holds {self.delimiter!r}." if cells > self.width else None
        return chunk.problem(index, f"it has {cells} cell{'s' * (cells != 1)}, but {source} {self.width}", fix)


def _lines(block: str) -> list[str]:
    return io.StringIO(block, newline="").readlines()


def _any_filled(columns: Columns) -> np.ndarray:
    filled = np.zeros(len(columns[0]), bool)
    for column in columns.values():
        filled |= to_mask(pc.not_equal(trimmed(column), ""))
        if filled.all():
            break
    return filled
