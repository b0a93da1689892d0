"""Cells that hold dates, however they are spelled. An ambiguous spelling is never guessed."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.cells.scalars import MISSING, NUMBER, is_numeric, is_text, numbers, words
from pipeline.data.chunk import File
from pipeline.data.errors import quoted, refuse_any

_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %H:%M:%S %Z", " %H:%M:%S %z", " %I:%M %p", " %I:%M:%S %p")
_PLAIN_DAYS = (
    "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%Y-%m", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y",
    "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y", "%a, %d %b %Y", "%A, %B %d, %Y",
)  # fmt: skip
_COULD_BE_DATE = re.compile(r"(?!\d*[.,]\d*$)(?=.{5,50}$).*\d\d")  # trying every spelling is slow
_EITHER_ORDER = r"^ *(?P<first>\d\d?)(?:/(?P<second>\d\d?)/(?:\d{4}|\d\d)|-(?P<dashed>\d\d?)-\d{4})\b"
_DAY_FIRST, _MONTH_FIRST = ("%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y"), ("%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y")


def parse_dates(array: pa.Array, file: File) -> tuple[list[datetime | None], np.ndarray]:
    """The different dates (None for a missing one), and which of them each cell has."""
    distinct = words(array, file).dictionary_encode()
    cells, index = distinct.dictionary.to_pylist(), distinct.indices.to_numpy()
    found = list(map(_Parser(file).parse, cells))
    unread = [date is None and cell.lower() not in MISSING for cell, date in zip(cells, found, strict=True)]
    if any(unread):
        cell = cells[unread.index(True)]
        unsure = not file.reading.dates and file.day_first is None and re.match(_EITHER_ORDER, cell)
        message = "has {}, in which day or month may come first" if unsure else "should be a date, but is {}"
        fix = 'Say how dates are written: set `data.dates`, as in "%d/%m/%Y" or "%m/%d/%Y".'
        refuse_any(np.array(unread)[index], lambda _: message.format(quoted(cell)), fix)
    return found, index


def looks_like_date(cell: str, file: File) -> bool:
    """Digits alone are taken for a number, unless `data.dates` says otherwise."""
    if cell.isdigit() and not file.reading.dates:
        return False
    return bool(re.match(_EITHER_ORDER, cell) or _Parser(file).parse(cell))


def shows_day_first(columns: Iterable[pa.Array]) -> bool | None:
    """Whether dates such as 03/04/2024 have their day first, if a number above 12 in some of them shows it."""
    shown_orders = set()
    for array in columns:
        if is_text(array) and pc.any(pc.match_substring_regex(array[:100], _EITHER_ORDER)).as_py():
            for match in filter(None, pc.extract_regex(array.unique(), _EITHER_ORDER).to_pylist()):
                first, second = int(match["first"]), int(match["second"] or match["dashed"])
                shown_orders |= {first > 12} if (first > 12) != (second > 12) else set()
    return shown_orders.pop() if len(shown_orders) == 1 else None


class _Parser:
    """Reads ISO 8601 and the spec's spelling or, where it gives none, all that are not ambiguous in the file."""

    def __init__(self, file: File) -> None:
        self.is_given = bool(file.reading.dates)
        ordered = () if file.day_first is None else _DAY_FIRST if file.day_first else _MONTH_FIRST
        days = [file.reading.dates] if file.reading.dates else [*ordered, *_PLAIN_DAYS]
        self.spellings = [day + clock for day in days for clock in _CLOCKS]

    def parse(self, cell: str) -> datetime | None:
        return self._spelled(cell) or _iso(cell) if self.is_given else _iso(cell) or self._spelled(cell)

    def _spelled(self, cell: str) -> datetime | None:
        for place, spelling in enumerate(self.spellings if self.is_given or _COULD_BE_DATE.match(cell) else ()):
            with suppress(ValueError, re.error):
                date = datetime.strptime(cell, spelling)
                self.spellings.insert(0, self.spellings.pop(place))  # the next cell is likely to have it too
                return date
        return None


def _iso(cell: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.fromisoformat(cell)
    return None


def iso_texts(array: pa.Array, file: File) -> pa.Array:
    """`2013-01-31T06:00`, by the clock of the place at which it was written; empty where missing."""
    found, index = parse_dates(array, file)
    return pa.array([date.isoformat()[:16] if date else "" for date in found], pa.string()).take(index)


def seconds(date: datetime) -> float:
    """A date without a time zone counts as UTC, so that the result is the same on every machine."""
    return (date if date.tzinfo else date.replace(tzinfo=UTC)).timestamp()


def times(array: pa.Array, file: File) -> np.ndarray:
    """What orders rows: numbers as they are, and dates as seconds."""
    if not file.reading.dates and (is_numeric(array) or _mostly_numbers(words(array, file))):
        found = numbers(array, file).astype(np.float64)
    else:
        dates, index = parse_dates(array, file)
        found = np.array([seconds(date) if date else np.nan for date in dates], np.float64)[index]
    refuse_any(~np.isfinite(found), lambda _: "is missing", "To leave such rows out, list it in `data.drop_missing`.")
    return found


def _mostly_numbers(cells: pa.Array) -> bool:
    """A few numbers among dates are mistakes, as are a few dates among numbers."""
    return (pc.mean(pc.match_substring_regex(pc.replace_substring(cells, ",", "."), NUMBER)).as_py() or 0) > 0.5
