"""Excel and OpenDocument spreadsheets. Formulas give the values that were saved with them."""

import datetime
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.compiler.schema.column_names import folded
from pipeline.data.cells.scalars import cell_text
from pipeline.data.chunk import Chunk
from pipeline.data.errors import RowLog, file_error
from pipeline.data.files.table import EMPTY_ROW, TITLE_LINES, Table
from pipeline.syntax.urls import local_copy

CHUNK_CELLS = 200_000
_POINT_BEFORE_THREE_DIGITS = re.compile(r"\d\.\d{3}\b")


class Spreadsheet(Table):
    """Reads one sheet: the first of those that have the most of the expected columns."""

    def _header(self, expected: Sequence[str]) -> list[str]:
        from python_calamine import CalamineError, CalamineWorkbook

        try:
            with local_copy(self.path) as file, CalamineWorkbook.from_path(file) as book:
                sheets = {name: book.get_sheet_by_name(name).to_python(False) for name in book.sheet_names}
        except CalamineError as error:
            raise file_error(self.path, f"cannot read the spreadsheet: {error}") from None
        wanted = set(map(folded, self.reading.columns or expected))
        headers = {name: _find_header(rows, wanted) for name, rows in sheets.items() if rows}
        if not headers:
            return []
        self.sheet = max(headers, key=lambda name: headers[name][0])
        known, line, names = headers[self.sheet]
        self.like_sheets = [name for name, header in headers.items() if name != self.sheet and header[0] == known]
        if self.reading.columns and known * 2 <= len(names):
            line, names = 0, self.reading.columns[: len(names)]
        self.header_lines, self.rows = line, sheets[self.sheet][line:]
        return names

    def _chunks(self, positions: dict[str, int], log: RowLog) -> Iterator[Chunk]:
        if self.like_sheets:
            log.warn(f"{self.path}: only the sheet `{self.sheet}` is read, and not `{'`, `'.join(self.like_sheets)}`")
        filled = np.array([any(cell != "" for cell in row) for row in self.rows], bool)
        lines = self.header_lines + 1 + np.arange(len(self.rows))
        if not filled.all():
            log.drop(EMPTY_ROW, int((~filled).sum()), f"{self.path}:{lines[~filled][0]}")
        numbers, size = np.flatnonzero(filled), max(1, CHUNK_CELLS // max(1, len(positions)))
        for start in range(0, len(numbers), size):
            part = numbers[start : start + size]
            cells = {name: self._cells(name, position, part) for name, position in positions.items()}
            yield Chunk.of(self.file, cells, start + 1 + np.arange(len(part)), lines[part])

    def _cells(self, name: str, position: int, rows: np.ndarray) -> pa.Array:
        values = [_plain(self.rows[row][position]) for row in rows]
        # A number is often stored as text because the spreadsheet's locale could not read its marks.
        if any(type(each) is str and _POINT_BEFORE_THREE_DIGITS.search(each) for each in values):
            self.file.notation(name).point_may_group = True
        return self.array(name, values)


def _find_header(rows: list[list[Any]], wanted: set[str]) -> tuple[int, int, list[str]]:
    """The row with the most wanted names, and then the widest: how many it has, its line and its cells."""
    texts = [[cell_text(_plain(cell)).strip() for cell in row] for row in rows[:TITLE_LINES]]
    known = [len(wanted.intersection(map(folded, row))) for row in texts]
    best = max(range(len(texts)), key=lambda index: (known[index], sum(map(bool, texts[index]))))
    return known[best], best + 1, texts[best]


def _plain(cell: Any) -> Any:
    """A cell as JSON would hold it. Spreadsheets store whole numbers as floats."""
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() and abs(cell) < 2**53 else cell
    if isinstance(cell, datetime.date | datetime.time | datetime.timedelta):
        return str(cell)
    return None if cell == "" else cell
