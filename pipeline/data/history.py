"""The samples that forecasts are made from: one at the end of each series, or one at each origin of a backtest."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.compiler.schema.column_names import unescape_dots
from pipeline.compiler.schema.data import SECONDS, Series
from pipeline.data.cells.dates import holds_dates, parse_dates
from pipeline.data.cells.numbers import numbers
from pipeline.data.cells.scalars import words
from pipeline.data.chunk import CHUNK_BYTES, KEPT, Chunk
from pipeline.data.columns import Column
from pipeline.data.errors import RowLog, listing, quoted
from pipeline.data.files import open_table, read_chunks
from pipeline.data.files.memory import DataSource
from pipeline.data.reader import Reader
from pipeline.data.series import (
    BETWEEN_KEYS,
    GROUP,
    MISSING,
    TIME,
    CellPreparer,
    SortedRows,
    count_padding,
    group_keys,
    missing_cells,
    needs_a_value,
    repeats_time,
    run_starts,
    series_starts,
    source_column,
    usual_key,
    whole_series,
)
from pipeline.data.sorting import sorted_chunks
from pipeline.data.time_steps import later_dates
from pipeline.syntax.diagnostics import Diagnostic, PipelineError

WRITTEN_TIME = "\0written_time"  # the time as a number, or in ISO 8601 with the offset that the file gave it
TIMES = "\0times"  # a kept cell of a sample: the time of each horizon

Sources = Sequence[DataSource]  # files, or one table in memory


@dataclass(frozen=True)
class SortedSeries(SortedRows):
    """Whole series in order of time, each with a known target in some row."""

    target: np.ndarray  # [rows]: NaN where it is missing

    @cached_property
    def last_known(self) -> np.ndarray:
        """[rows]: the last row of its series that has a target."""
        return _last_where(~np.isnan(self.target), self.first)


class ForecastSampler:
    """Reads raw rows of time series, and makes a model's windows at chosen rows, which are called origins."""

    def __init__(self, reader: Reader, target: str, horizons: Sequence[int], log: RowLog, season: int = 0) -> None:
        assert reader.reading.series
        self.series: Series = reader.reading.series
        self.group = self.series.group or []
        self.reader, self.target, self.horizons, self.log = reader, target, horizons, log
        self._required = [unescape_dots(name) for name in reader.reading.drop_missing or ()]
        offsets = [each for column in reader.columns for each in _offsets(column)]
        self.back = -min(0, *offsets)  # the most steps before an origin that are read
        self.reach = max(*horizons, *offsets)  # and the most after it
        self._widest_gap = max(self.back, season) + self.reach + 1
        self._rows_at_once = max(1, CHUNK_BYTES // 4 // (len(offsets) + len(horizons)))
        self.known_ahead = [
            column
            for column in reader.columns
            if _offsets(column)[-1] > 0 and not (column.source == self.series.time and self.series.every)
        ]

    def read(self, source: Sources, future: Sources | None = None) -> Iterator[SortedSeries]:
        """Read whole series. The rows of `future` replace those that follow each series' last known target."""
        subjects = {source_column(column): subject for column, subject in self.reader.columns.items()}
        subjects.setdefault(Column(self.target, "number"), f"the target `{self.target}`")
        subjects |= self._other_required_columns(source[0], [column.name for column in subjects])
        later = self._future_rows(future) if future else None
        for chunk in _sorted_series(self._prepared(source, subjects, self.series)):
            if len(chunk := self._usable_rows(chunk)):
                table = self._numbered(chunk)
                yield self._numbered(later.appended_to(table, self.reach)) if later else table

    def latest(self, table: SortedSeries) -> Iterator[Chunk]:
        """A sample at the last known target of each series. It keeps the group's columns and `TIMES`."""
        origins = np.unique(table.last_known)
        self._require_future_rows(table, origins)
        for part in self.in_parts(origins):
            times = self._future_times(table, part)
            shown = self._shown(times[:, np.array(self.horizons) - 1].ravel())
            yield self.samples(table, part, {TIMES: _lists(shown, len(self.horizons))}, times)

    def in_parts(self, origins: np.ndarray) -> Iterator[np.ndarray]:
        return (origins[start : start + self._rows_at_once] for start in range(0, len(origins), self._rows_at_once))

    def samples(
        self, table: SortedSeries, origins: np.ndarray, kept: Mapping[str, pa.Array], times: np.ndarray | None = None
    ) -> Chunk:
        """The columns that the model reads. `times` is [origins, reach], for the steps that have no row."""
        chunk, cells = table.chunk, {}
        for column, subject in self.reader.columns.items():
            offsets = _offsets(column)
            sources, lead = table.rows_at(origins, offsets)
            values = chunk.cells[column.source]
            if times is not None and column.source == self.series.time:
                generated = len(values) + np.arange(len(origins))[:, None] * self.reach + offsets - 1
                values = pa.concat_arrays([values, pa.array(times.ravel(), pa.string())])
                is_absent = (lead < 0) & (np.array(offsets) > 0)
                sources, lead = np.where(is_absent, generated, sources), np.where(is_absent, 0, lead)
            elif needs_a_value(source_column(column)):
                _require_values(chunk, column, subject, sources)
            taken = values.take(sources.ravel())
            cells[column.name] = _lists(taken, len(offsets)) if column.steps and column.steps.window else taken
            count_padding(self.log, column.name, offsets, lead)
        for name in self.group:
            cells[KEPT + name] = words(chunk.cells[name].take(table.first[origins]), chunk.notation(name))
        cells |= {KEPT + name: each for name, each in kept.items()}
        return replace(chunk, cells=cells, places=chunk.places[origins])

    def _other_required_columns(self, source: DataSource, read: Sequence[str]) -> dict[Column, str]:
        """The columns of `data.drop_missing` that the file has, and that the model does not read."""
        unread = [name for name in self._required if name not in read]
        present = filter(open_table(source, self.reader.reading, [*read, *unread]).has, unread) if unread else ()
        return {Column(name, "category"): f"the column `{name}`" for name in present}

    def _prepared(self, source: Sources, subjects: Mapping[Column, str], series: Series) -> Iterator[Chunk]:
        """Checked rows in plain notation. Any cell may be missing, until a window needs it."""
        names = [column.name for column in subjects]
        preparer = CellPreparer(subjects, series, names, self.log)

        def prepare(chunk: Chunk) -> Chunk:
            prepared = preparer(chunk)
            written, notation = chunk.cells[series.time], chunk.notation(series.time)
            if series.calendar_step or holds_dates(written, notation):
                dates, index = parse_dates(written, notation)
                texts = pa.array([date and date.isoformat() for date in dates], pa.string())
                prepared.cells[WRITTEN_TIME] = texts.take(index)
            else:
                prepared.cells[WRITTEN_TIME] = prepared.cells[TIME].cast(pa.string())
            return prepared

        columns = list(dict.fromkeys([series.time, *(series.group or ()), *names]))
        for chunk in read_chunks(source, self.reader.reading, columns, self.log, self.reader.encoders.rules):
            yield chunk.valid_rows(prepare, self.log)[1]

    def _usable_rows(self, chunk: Chunk) -> Chunk:
        """Leave out the past rows that `data.drop_missing` names, as training does, and series without a target."""
        is_whole = np.ones(len(chunk), bool)
        for name in self._required:
            if MISSING + name in chunk.cells:
                is_whole &= ~missing_cells(chunk, name)
        first = run_starts(series_starts(chunk))
        last = _last_where(is_whole & ~missing_cells(chunk, self.target), first)
        is_dropped = ~is_whole & (np.arange(len(chunk)) < last)
        self.log.drop("that `data.drop_missing` names", int(is_dropped.sum()))
        self.log.drop(f"of series that have no `{self.target}`", int((last < 0).sum()))
        return chunk.filter(~is_dropped & (last >= 0))

    def _numbered(self, chunk: Chunk) -> SortedSeries:
        chunk, table = chunk.valid_rows(lambda rows: SortedRows.of(rows, self.series, self._widest_gap), self.log)
        target = numbers(chunk.cells[self.target], chunk.notation(self.target)).astype(np.float64)
        return SortedSeries(chunk, table.place, table.first, target)

    def _future_rows(self, source: Sources) -> "_FutureRows | None":
        if not self.known_ahead and self.series.every:
            self.log.warn("the future rows have no effect: the model reads no column that is known ahead")
            return None
        group = list(filter(open_table(source[0], self.reader.reading, [self.series.time]).has, self.group))
        subjects = {source_column(column): self.reader.columns[column] for column in self.known_ahead}
        chunks = list(self._prepared(source, subjects, self.series.model_copy(update={"group": group})))
        return _FutureRows(_sorted(chunks[0].concat(*chunks[1:])), group, self.target) if chunks else None

    def _require_future_rows(self, table: SortedSeries, origins: np.ndarray) -> None:
        offsets = sorted({each for column in self.known_ahead for each in _offsets(column) if each > 0})
        for part in self.in_parts(origins) if offsets else ():
            if not (absent := table.rows_at(part, offsets)[1] != 0).any():
                continue
            sample, step = np.argwhere(absent)[0]
            origin = part[sample : sample + 1]
            names = listing([f"`{name}`" for name in dict.fromkeys(column.source for column in self.known_ahead)])
            key = table.chunk.cells[GROUP][origin[0]].as_py().replace(BETWEEN_KEYS, ", ")
            time = self._shown(self._future_times(table, origin)[:, offsets[step] - 1])[0].as_py()
            series = f"the series {quoted(key)}" if key else "the series"
            message = f"the model needs {names} for {offsets[-1]} steps ahead, and {series} has no row for step "
            message += f"{offsets[step]}" if time is None else f"{offsets[step]}, at {time}"
            fix = (
                f"Add a row for each future step with `{self.target}` empty, or give those rows with `--future` "
                "(`future` in Python and over HTTP). "
                "Future rows without the series' column hold for every series."
            )
            raise PipelineError(Diagnostic(message, table.chunk.problem(origin[0], "").at, fix=fix, code="no-future"))

    def _future_times(self, table: SortedSeries, origins: np.ndarray) -> np.ndarray:
        """[origins, reach]: the time of each later step, as `WRITTEN_TIME` has it. None where nothing tells."""
        steps, written = range(1, self.reach + 1), table.chunk.cells[WRITTEN_TIME]
        sources, lead = table.rows_at(origins, steps)
        times = written.take(sources.ravel()).to_numpy(zero_copy_only=False).reshape(sources.shape)
        known: dict[tuple[str, str], list[str | None]] = {}  # most series end at the same time
        for sample in np.flatnonzero(lead.any(1)):
            origin = origins[sample]
            ends = written[max(origin - 1, table.first[origin])].as_py(), written[origin].as_py()
            if ends not in known:
                known[ends] = self._times_after(*ends, steps)
            times[sample] = np.where(lead[sample] == 0, times[sample], np.array(known[ends], object))
        return times

    def _times_after(self, previous: str, last: str, steps: range) -> list[str | None]:
        if not self.series.every:
            return [None] * len(steps)
        if "T" not in last:
            return [f"{float(last) + step * float(self.series.every):.15g}" for step in steps]
        try:
            dates = later_dates(self.series, datetime.fromisoformat(previous), datetime.fromisoformat(last), steps)
            return [date.isoformat() for date in dates]
        except (OverflowError, ValueError, TypeError):
            raise PipelineError(f"cannot count {len(steps)} steps on from {last}: the calendar ends") from None

    def _shown(self, times: np.ndarray) -> pa.Array:
        """Format times for the output: as numbers, as days, or in ISO 8601 with a time of day."""
        texts = pa.array(times, pa.string())
        if pc.any(pc.match_substring(texts, "T")).as_py() is False:
            found = texts.cast(pa.float64())
            return found.cast(pa.int64()) if pc.all(pc.equal(found, pc.floor(found))).as_py() else found
        is_intraday = isinstance(self.series.every, float) and self.series.every % SECONDS["d"]
        return texts if is_intraday else pc.replace_substring_regex(texts, "T00:00:00$", "")


@dataclass(frozen=True)
class _FutureRows:
    """Sorted rows with the columns that are known ahead. `group` has those of the series' columns that they have."""

    chunk: Chunk
    group: Sequence[str]
    target: str

    @cached_property
    def _spans(self) -> dict[str, tuple[int, int]]:
        """The first row of each group, and the row after its last."""
        if (repeats := repeats_time(self.chunk)).any():
            fix = "If these rows are of several series, they need the columns of `data.series.group`."
            raise PipelineError(self.chunk.problem(int(repeats.argmax()), "an earlier row has the same time", fix))
        starts = np.flatnonzero(series_starts(self.chunk))
        spans = itertools.pairwise([*starts.tolist(), len(self.chunk)])
        return dict(zip(self.chunk.cells[GROUP].take(starts).to_pylist(), spans, strict=True))

    def appended_to(self, table: SortedSeries, count: int) -> Chunk:
        """Each series up to its last known target, and then at most `count` of these rows."""
        origins, time = np.unique(table.last_known), self.chunk.cells[TIME].to_numpy()
        ends, picked = _taken(table.chunk, origins), []
        for key, end in zip(group_keys(ends, self.group).to_pylist(), ends.cells[TIME].to_numpy(), strict=True):
            start, stop = self._spans.get(usual_key(key), (0, 0))
            start += int(np.searchsorted(time[start:stop], end, side="right"))
            picked.append(np.arange(start, min(stop, start + count)))
        own = _taken(self.chunk, np.concatenate(picked))
        # The cells that these rows lack are those of the origin, and no window reads them.
        copies = _taken(ends, np.repeat(np.arange(len(ends)), list(map(len, picked))))
        cells = copies.cells | own.cells | {GROUP: copies.cells[GROUP], self.target: pa.repeat("", len(own))}
        past = table.chunk.filter(np.arange(len(table.chunk)) <= table.last_known)
        return _sorted(past.concat(replace(own, cells=cells)))


def _offsets(column: Column) -> range:
    return column.steps.offsets if column.steps else range(1)


def _lists(items: pa.Array, size: int) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(items, size)


def _require_values(chunk: Chunk, column: Column, subject: str, rows: np.ndarray) -> None:
    if (missing := missing_cells(chunk, column.source)[rows]).any():
        fix = "Fill it in, or train with a `fill` on that input."
        raise PipelineError(chunk.problem(rows[missing][0], f"{subject} has a missing value", fix))


def _last_where(holds: np.ndarray, first: np.ndarray) -> np.ndarray:
    """[rows]: the last row of its series at which a mask holds, or -1."""
    last = np.full(len(first), -1)
    np.maximum.at(last, first[holds], np.flatnonzero(holds))
    return last[first]


def _taken(chunk: Chunk, rows: np.ndarray) -> Chunk:
    cells = {name: each.take(rows) for name, each in chunk.cells.items()}
    return replace(chunk, cells=cells, places=chunk.places[rows])


def _sorted(chunk: Chunk) -> Chunk:
    keys = pa.table([chunk.cells[GROUP], chunk.cells[TIME]], ["group", "time"])
    return _taken(chunk, pc.sort_indices(keys, [("group", "ascending"), ("time", "ascending")]).to_numpy())


def _sorted_series(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """The rows by series and time, in chunks that end where a series does. More than one chunk is sorted on disk."""
    head = list(itertools.islice(chunks, 2))
    if len(head) < 2:
        return map(_sorted, head)
    return whole_series(sorted_chunks(itertools.chain(head, chunks), [GROUP, TIME]))
