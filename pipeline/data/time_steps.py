"""Arithmetic on the steps of a time series: fixed lengths of time, months, and business days."""

from calendar import monthrange
from collections.abc import Sequence
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa

from pipeline.compiler.schema.data import SECONDS, Series
from pipeline.data.cells.dates import parse_dates
from pipeline.data.errors import refuse_any
from pipeline.data.notation import Notation

MONTHS = {"mo": 1, "q": 3, "y": 12}
BUSINESS_WEEK, WEEKS_IN_YEAR = 5, 52


def calendar_positions(cells: pa.Array, notation: Notation, count: int, unit: str) -> np.ndarray:
    """Each date as a number of steps, by its own local calendar."""
    dates, index = parse_dates(cells, notation)
    days = np.array([date and date.date() for date in dates], "datetime64[D]")[index]
    if unit in MONTHS:
        return days.astype("datetime64[M]").astype(np.int64) / (count * MONTHS[unit])
    fix = "Take those rows out, or set `data.series.every` to `1d`."
    refuse_any(~np.is_busday(days), lambda at: f"is {days[at]}, a weekend day, and the steps are business days", fix)
    return np.busday_count("1970-01-01", days) / count


def later_dates(series: Series, previous: datetime, last: datetime, steps: Sequence[int]) -> list[datetime]:
    """The dates so many steps after `last`. The date before it tells whether months are dated at their ends."""
    if not series.calendar_step:
        return [last + timedelta(seconds=float(series.every or 0) * step) for step in steps]
    count, unit = series.calendar_step
    if unit not in MONTHS:
        # Counted from Monday, every five business days are a week.
        ends = (divmod(last.weekday() + step * count, BUSINESS_WEEK) for step in steps)
        return [last + timedelta(weeks=weeks, days=weekday - last.weekday()) for weeks, weekday in ends]
    wanted_day = last.day
    if _ends_month(last):
        wanted_day = 31 if _ends_month(previous) else max(last.day, previous.day)
    found = []
    for step in steps:
        year, month = divmod(last.year * 12 + last.month - 1 + step * count * MONTHS[unit], 12)
        found.append(last.replace(year, month + 1, min(wanted_day, monthrange(year, month + 1)[1])))
    return found


def _ends_month(date: datetime) -> bool:
    return date.day == monthrange(date.year, date.month)[1]


def usual_season(series: Series) -> int:
    """The steps in a day, a week or a year, whichever is the first to hold several; 1 if none does."""
    if series.calendar_step:
        count, unit = series.calendar_step
        seasons = [12 / MONTHS[unit] / count if unit in MONTHS else BUSINESS_WEEK / count]
    elif series.every and float(series.every) >= SECONDS["min"]:  # a smaller one, as `every: 5`, is rarely seconds
        seasons = [each / float(series.every) for each in (SECONDS["d"], SECONDS["w"], SECONDS["w"] * WEEKS_IN_YEAR)]
    else:
        seasons = []
    return next((int(each) for each in seasons if each > 1 and each.is_integer()), 1)
