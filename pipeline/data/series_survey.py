"""Infers the group columns and the step of the time series in a table, for `init`."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa

from pipeline.compiler.schema.data import SECONDS, Reading
from pipeline.data.cells.dates import holds_dates, parse_dates, times
from pipeline.data.chunk import Chunk
from pipeline.data.errors import RowLog, error_subject, file_error
from pipeline.data.files import find_files, read_chunks
from pipeline.data.series import TIME, group_keys, usual_key
from pipeline.data.spellings import map_texts

SURVEYED_ROWS = 500_000  # in which groups and gaps are looked for; all rows count for the span
MOST_CANDIDATES, MOST_GROUP_COLUMNS = 12, 3
DAY = SECONDS["d"]
_CALENDAR_DAYS = {"1mo": (28, 31), "1q": (89, 92), "1y": (365, 366)}


@dataclass(frozen=True)
class SeriesGuess:
    group: list[str]
    every: str | float | None  # as a spec has it; None if the steps are uneven
    rows: int
    count: int  # of series
    steps: int  # the number of different times
    dates: list[datetime]  # the different ones; none if the times are numbers


def survey_series(
    path: Path, reading: Reading, time: str, group: Sequence[str] | None, candidates: Sequence[str]
) -> SeriesGuess:
    """Find the series. By default the group is the fewest `candidates` with which no series has a time twice."""
    names = list(group if group is not None else candidates[:MOST_CANDIDATES])
    log, distinct, dates = RowLog(reading.bad_rows), set[float](), set[datetime | None]()
    head = list[Chunk]()

    def read_times(rows: Chunk) -> np.ndarray:
        with error_subject(f"the time `{time}`"):
            return times(rows.cells[time], rows.notation(time))

    for chunk in read_chunks(find_files(path), reading, list(dict.fromkeys([time, *names])), log):
        notation = chunk.notation(time)
        chunk, found = chunk.valid_rows(read_times, log)
        distinct.update(found.tolist())
        if holds_dates(chunk.cells[time], notation):
            dates.update(parse_dates(chunk.cells[time], notation)[0])
        if sum(map(len, head)) < SURVEYED_ROWS:
            keys = {name: map_texts(usual_key, group_keys(chunk, [name])) for name in names}
            head.append(replace(chunk, cells=keys | {TIME: pa.array(found)}))
    rows = head[0].concat(*head[1:])
    when = rows.cells[TIME].to_numpy()
    sizes = range(MOST_GROUP_COLUMNS + 1) if group is None else [len(names)]
    for size in sizes:
        for chosen in itertools.combinations(names, size):
            ids = group_keys(rows, chosen).dictionary_encode().indices.to_numpy()
            order = np.lexsort([when, ids])
            gaps = np.diff(when[order])[np.diff(ids[order]) == 0]
            # A column of measurements also tells rows apart, but leaves series of a row or two.
            if gaps.all() and len(gaps) and (group is not None or len(gaps) > 0.8 * len(when)):
                known = [date for date in dates if date]
                return SeriesGuess(list(chosen), _step(gaps, known), log.read, int(ids.max()) + 1, len(distinct), known)
    fix = "Name the columns that tell the series apart, with --group; or sum the rows of each step first."
    raise file_error(path, f"the rows do not form series in which each `{time}` occurs once", fix)


def _step(gaps: np.ndarray, dates: Sequence[datetime]) -> str | float | None:
    """The commonest gap between the rows of a series, if nearly all gaps are whole numbers of it."""
    lengths, counts = np.unique(gaps.round(6), return_counts=True)
    step = float(lengths[counts.argmax()])
    if dates and (gaps % (7 * DAY)).any():
        for every, (least, most) in _CALENDAR_DAYS.items():
            if least <= round(step / DAY) <= most and gaps.min() >= (least - 3) * DAY:
                return every
    in_steps = gaps / step
    if in_steps.min() <= 0.5 or np.mean(abs(in_steps - in_steps.round()) < 0.1) < 0.9:
        return None
    if not dates:
        return int(step) if step.is_integer() else step
    if step == DAY and {date.weekday() for date in dates} == set(range(5)):
        return "1bd"
    unit = next((unit for unit, seconds in reversed(SECONDS.items()) if step % seconds == 0), "s")
    return f"{step / SECONDS[unit]:g}{unit}"
