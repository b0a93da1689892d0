"""Cells that hold dates, however they are spelled. An ambiguous spelling is never guessed."""

import itertools
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.compiler.schema.data import Reading
from pipeline.data.cells.numbers import are_numerals, numbers
from pipeline.data.cells.scalars import MISSING, is_numeric, is_text, words
from pipeline.data.errors import AmbiguousCell, CellError, quoted, refuse_any
from pipeline.data.notation import ColumnRule, DateOrder, Notation
from pipeline.data.spellings import text_bytes
from pipeline.syntax.diagnostics import Diagnostic, Location, PipelineError

_TIMES = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %H:%M:%S %Z", " %H:%M:%S %z", " %I:%M %p", " %I:%M:%S %p")
_PLAIN_DAYS = (
    "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%Y-%m", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y",
    "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y", "%a, %d %b %Y", "%A, %B %d, %Y",
)  # fmt: skip
_COULD_BE_DATE = re.compile(r"(?!\d*[.,]\d*$)(?=.{5,50}$).*\d\d")  # trying every spelling is slow
_EITHER_ORDER = r"^ *(?P<first>\d\d?)(?:/(?P<second>\d\d?)/(?:\d{4}|\d\d)|-(?P<dashed>\d\d?)-\d{4})\b"
_ORDERED_DAYS: dict[DateOrder, tuple[str, ...]] = {
    "day first": ("%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y"),
    "month first": ("%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y"),
}
_LAST_MATCH: dict[tuple[str, ...], str] = {}  # tried first, since the next cell is likely to have it too
LONGEST_DATE = 100
UNIX_SECONDS = "%s"  # as `data.dates`
_UNIX_RANGE = (1e8, 2**31)  # seconds that are recognised without it: from 1973 to 2038
_COMPACT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d(\d\d){0,2}")  # 2024013106 may be a date and an hour
_QUARTER = re.compile(r"(?P<year>[12]\d{3})[- ]?Q(?P<quarter>[1-4])")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def parse_dates(array: pa.Array, notation: Notation) -> tuple[list[datetime | None], np.ndarray]:
    """The distinct dates (None for a missing one), and each cell's index among them."""
    distinct = words(array, notation).dictionary_encode()
    cells, index = distinct.dictionary.to_pylist(), distinct.indices.to_numpy()
    observe_dates(distinct.dictionary, notation)
    given, order = notation.reading.dates, notation.date_order
    found, unread = list[datetime | None](), np.zeros(len(cells), bool)
    for number, cell in enumerate(cells):
        found.append(parse_date(cell, given, order))
        if found[-1] is None and cell.lower() not in MISSING:
            unread[number] = True
            if not notation.reading.bad_rows:
                break  # a cell that fails has tried every spelling, which is slow
    if unread.any():
        raise _date_error(np.flatnonzero(unread[index]), cells[unread.argmax()], notation)
    return found, index


def _date_error(items: np.ndarray, cell: str, notation: Notation) -> CellError:
    fix = 'Say how dates are written: set `data.dates`, as in "%d/%m/%Y" or "%m/%d/%Y".'
    match = None if notation.reading.dates else re.match(_EITHER_ORDER, cell)
    if match and not _order_in(match) and not notation.date_order:
        message = f"has {quoted(cell)}, in which day or month may come first"
        if notation.rule.trained and len(notation.rule.trained.date_orders) == 1:
            message += ", and the file's order is not that of the training data"
        return AmbiguousCell(items, message, fix)
    if cell.lstrip("-").replace(".", "", 1).isdigit():
        fix = 'Set `data.dates`: "%s" for Unix seconds, or a spelling such as "%Y%m%d%H".'
        fix += " Save a spreadsheet's serial numbers as dates."
    return CellError(items, f"should be a date, but is {quoted(cell)}", fix)


def looks_like_date(cell: str, notation: Notation) -> bool:
    """Whether a cell is a date. Digits alone count as a number, unless `data.dates` says otherwise."""
    if cell.replace(".", "", 1).isdigit() and not notation.reading.dates:
        return False
    return bool(re.match(_EITHER_ORDER, cell) or parse_date(cell, notation.reading.dates, None))


def observe_dates(array: pa.Array, notation: Notation) -> bool:
    """Note the order of day and month that numbers above 12 show. Returns whether any cell has such an order."""
    if not is_text(array) or notation.reading.dates:
        return False
    cells = array.cast(pa.string())
    has_slash = b"/" in bytes(text_bytes(cells))
    if not has_slash and not pc.any(pc.match_substring_regex(cells[:100], _EITHER_ORDER)).as_py():
        return False
    cells = cells.unique()
    cells = cells.filter(pc.match_substring_regex(cells, _EITHER_ORDER))
    days = pc.replace_substring_regex(cells, " +[0-9]+:.*", "").unique()
    matches = (re.match(_EITHER_ORDER, day) for day in days.to_pylist())
    notation.seen.date_orders.update(order for match in matches if match and (order := _order_in(match)))
    return len(cells) > 0


def _order_in(match: re.Match[str]) -> DateOrder | None:
    first, second = int(match["first"]), int(match["second"] or match["dashed"])
    if (first > 12) == (second > 12):
        return None
    return "day first" if first > 12 else "month first"


def parse_date(cell: str, given: str | None, order: DateOrder | None) -> datetime | None:
    """Parse ISO 8601 and the `given` format or, if there is none, Unix times and all the common formats."""
    if given == UNIX_SECONDS:
        return _from_unix(cell, per_second=1) or iso_date(cell)
    if given:
        date = _parse_with(cell, (given,), is_given=True) if len(cell) <= LONGEST_DATE else None
        return date or iso_date(cell)
    if date := iso_date(cell):
        return date
    if match := _QUARTER.fullmatch(cell):
        return datetime(int(match["year"]), 3 * int(match["quarter"]) - 2, 1)
    if not _COULD_BE_DATE.match(cell) or cell.isdigit():
        return unix_time(cell)
    if not (match := re.match(_EITHER_ORDER, cell)):
        return _parse_with(cell, _PLAIN_DAYS)
    is_symmetric = int(match["first"]) == int(match["second"] or match["dashed"])
    order = "day first" if is_symmetric else _order_in(match) or order
    return _parse_with(cell, _ORDERED_DAYS[order]) if order else None


@lru_cache(maxsize=1 << 14)
def _parse_with(cell: str, days: tuple[str, ...], is_given: bool = False) -> datetime | None:
    """Parse with `strptime`, trying each of these formats of a day with each format of a time of day."""
    spellings = (day + clock for day in days for clock in _TIMES)
    if not is_given:  # `strptime` is slow to fail, so it sees only those that have the cell's punctuation
        spellings = (each for each in spellings if all(each.count(mark) == cell.count(mark) for mark in "/,."))
    for spelling in itertools.chain([_LAST_MATCH.get(days, days[0])], spellings):
        with suppress(ValueError, re.error):
            date = datetime.strptime(cell, spelling)
            _LAST_MATCH[days] = spelling
            return date
    return None


def unix_time(cell: str) -> datetime | None:
    """A time in seconds, milliseconds, microseconds or nanoseconds since 1970, whichever its size shows."""
    if not _COMPACT.fullmatch(cell):
        with suppress(ValueError):
            for per_second in (1, 10**3, 10**6, 10**9):
                if _UNIX_RANGE[0] <= float(cell) / per_second < _UNIX_RANGE[1]:
                    return _from_unix(cell, per_second)
    return None


def _from_unix(cell: str, per_second: int) -> datetime | None:
    with suppress(ValueError, OverflowError):
        return _EPOCH + timedelta(seconds=float(cell) / per_second)
    return None


def iso_date(cell: str) -> datetime | None:
    with suppress(ValueError):
        # `fromisoformat` would take a ninth digit for the `T`.
        return None if len(cell) > 8 and cell[:9].isdigit() else datetime.fromisoformat(cell)
    return None


def iso_texts(array: pa.Array, notation: Notation) -> pa.Array:
    """Dates in their own local time, as in `2013-01-31T06:00`; empty where missing."""
    found, index = parse_dates(array, notation)
    return pa.array([date.isoformat()[:16] if date else "" for date in found], pa.string()).take(index)


def seconds(date: datetime) -> float:
    """Seconds since 1970. A date without a time zone counts as UTC, so that every machine agrees."""
    return (date if date.tzinfo else date.replace(tzinfo=UTC)).timestamp()


def times(array: pa.Array, notation: Notation) -> np.ndarray:
    """The values that order rows in time: numbers as they are, and dates as seconds."""
    if not holds_dates(array, notation):
        found = numbers(array, notation).astype(np.float64)
    else:
        dates, index = parse_dates(array, notation)
        found = np.array([seconds(date) if date else np.nan for date in dates], np.float64)[index]
    refuse_any(~np.isfinite(found), lambda _: "is missing", "To leave such rows out, list it in `data.drop_missing`.")
    return found


def start_time(written: str | float, reading: Reading, at: Location | None = None) -> float:
    """The `start` of a split or of a backtest, in the units of `times`."""
    try:
        return times(pa.array([written]), Notation(reading, ColumnRule("start")))[0]
    except CellError as error:
        raise PipelineError(Diagnostic(f"`start` {error.message}", at, fix="Write it as in 2024-01-31.")) from None


def holds_dates(array: pa.Array, notation: Notation) -> bool:
    """Whether times are dates. A few numbers among dates are mistakes, as are a few dates among numbers."""
    if notation.reading.dates or is_numeric(array):
        return bool(notation.reading.dates)
    cells = words(array[:1000], notation)
    return bool(are_numerals(cells).sum() * 2 <= len(cells))
