"""Windows and horizons of time series, from rows that are sorted by group and time on disk and then streamed."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.compiler.schema.data import Series
from pipeline.data.cells.dates import iso_texts, times
from pipeline.data.cells.lists import holds_lists, is_list
from pipeline.data.cells.numbers import is_missing, is_plain, numbers
from pipeline.data.cells.packing import pack
from pipeline.data.cells.scalars import as_text, to_mask, words
from pipeline.data.chunk import CHUNK_BYTES, KEPT, Chunk, File
from pipeline.data.columns import Column, SeriesSteps
from pipeline.data.encoders.vocabulary import usual_spelling
from pipeline.data.errors import EXAMPLES, CellError, RowLog, Substitution, error_subject, in_lists, quoted
from pipeline.data.notation import Conventions
from pipeline.data.sorting import sorted_chunks
from pipeline.data.spellings import loose_key, map_texts, number_key
from pipeline.data.time_steps import calendar_positions
from pipeline.syntax.diagnostics import PipelineError

# Internal columns, under names that no spec can write.
GROUP, TIME = "\0group", "\0time"
POSITION = "\0position"  # with `every`: the time, in steps
MISSING = "\0missing:"  # before a column's name: "1" where its cell is missing
REACH = "\0reach"  # the time of the latest row that a sample looks at
BETWEEN_KEYS = "\x1f"  # of a group of several columns
COMPARED_GROUPS = 100_000
_GROUP_FIX = "If the file has several series, name their column in `data.series.group`."


def group_keys(chunk: Chunk, columns: Sequence[str]) -> pa.Array:
    """[rows]: the values of these columns, joined to one text."""
    parts = [words(chunk.cells[name], chunk.notation(name)) for name in columns]
    return pc.binary_join_element_wise(*parts, BETWEEN_KEYS) if parts else pa.repeat("", len(chunk))


def usual_key(key: str) -> str:
    """The normal form of a group key, as `GROUP` holds it: `7` for `7.0`."""
    return BETWEEN_KEYS.join(map(usual_spelling, key.split(BETWEEN_KEYS)))


def windowed(
    chunks: Iterable[Chunk],
    columns: Mapping[Column, str],
    steps: Sequence[SeriesSteps],
    series: Series,
    log: RowLog,
    every_row: bool,
) -> Iterator[Chunk]:
    """Add the window and horizon columns. A row that lacks a past or a future for any of `steps` is left out.

    With `every_row` it is padded with the nearest row instead, and rows come back in the order of the files.
    """
    ordered = in_time_order(chunks, columns, series, log, every_row)
    wanted = list(dict.fromkeys(column.steps for column in columns if column.steps))
    found = _WindowMaker(series, wanted, steps, log, every_row).slide(ordered)
    return sorted_chunks(found, []) if every_row else found


def in_time_order(
    chunks: Iterable[Chunk], columns: Mapping[Column, str], series: Series, log: RowLog, every_row: bool
) -> Iterator[Chunk]:
    """The valid rows, with the cells `GROUP` and `TIME`, sorted by those."""
    sources: dict[Column, str] = {}
    for column, subject in columns.items():
        sources.setdefault(source_column(column), subject)
    # To ask for a forecast, people add future rows in which the target is empty.
    open_ended = {column.name: subject for column, subject in sources.items() if every_row and needs_a_value(column)}
    prepare = CellPreparer(sources, series, open_ended, log)
    ordered = sorted_chunks((chunk.valid_rows(prepare, log)[1] for chunk in chunks), [GROUP, TIME])
    return _with_ends_filled(ordered, open_ended, log) if open_ended else ordered


def needs_a_value(column: Column) -> bool:
    """Whether an empty cell is an error. For a sequence or a sparse row, it is an empty list."""
    return not (column.optional or column.lengths or column.kind == "sparse")


def source_column(column: Column) -> Column:
    """The column that a window, a horizon or a history is taken from."""
    if not column.steps:
        return column
    return replace(column, name=column.steps.column, lengths=column.lengths[column.steps.is_sequence :], steps=None)


@dataclass
class CellPreparer:
    """Checks cells before they are sorted and windowed, and rewrites them so that no file's notation is needed."""

    sources: Mapping[Column, str]
    series: Series
    may_be_missing: Container[str]
    log: RowLog
    groups: dict[str, str] = field(default_factory=dict)  # the first spelling of each, by its `loose_key`
    checked: set[str] = field(default_factory=set)  # all spellings of those

    def __call__(self, chunk: Chunk) -> Chunk:
        cells = {name: array for name, array in chunk.cells.items() if not name.startswith(KEPT)}
        for column, subject in self.sources.items():
            array, notation = chunk.cells[column.name], chunk.notation(column.name)
            with error_subject(subject):
                if column.name in self.may_be_missing:
                    present = ~is_missing(array, notation)
                    if column.choices and not is_list(array):  # `NA` may be a class
                        present |= to_mask(pc.is_in(words(array, notation), pa.array(column.choices)))
                    with in_lists(present):
                        pack(array.filter(present), column, notation)
                    cells[MISSING + column.name] = pa.array(np.where(present, "", "1"))
                else:
                    pack(array, column, notation)
            if column.date:
                cells[column.name] = iso_texts(array, notation)
            elif notation.rule.is_number and not (is_plain(array, notation) or holds_lists(array)):
                cells[column.name] = pa.array(numbers(array, notation))
        cells = {name: as_text(array) for name, array in cells.items()}
        time = self.series.time
        with error_subject(f"the time `{time}`"):
            found = times(chunk.cells[time], chunk.notation(time))
            cells[TIME] = pa.array(found)
            if step := self.series.calendar_step:
                cells[POSITION] = pa.array(calendar_positions(chunk.cells[time], chunk.notation(time), *step))
            elif self.series.every:
                cells[POSITION] = pa.array(found / float(self.series.every))
        cells[GROUP] = map_texts(self._group, group_keys(chunk, self.series.group or ()))
        return Chunk(cells, chunk.places, (_plain_file(chunk.files[0]),))

    def _group(self, key: str) -> str:
        """`7` and `7.0` are one series. `Oslo` and `OSLO`, or `7` and `7E+00`, are two, with a warning."""
        if key in self.checked:
            return key
        parts = [usual_spelling(part) for part in key.split(BETWEEN_KEYS)]
        if "" in parts and self.series.group:
            fix = "To leave them out, list the column in `data.drop_missing`."
            self.log.warn("rows with an empty cell in `data.series.group` are taken as a series of their own", fix)
        key, loose = BETWEEN_KEYS.join(parts), BETWEEN_KEYS.join(map(_loose_part, parts))
        first = self.groups.get(loose, key)
        if len(self.groups) < COMPARED_GROUPS:
            self.groups[loose] = first
            self.checked.add(key)
        if first != key and len(self.log.warnings) < EXAMPLES:
            names = " and ".join(quoted(each.replace(BETWEEN_KEYS, ", ")) for each in (first, key))
            fix = "If they are one, spell them alike."
            self.log.warn(f"{names} in `data.series.group` are taken as two series", fix)
        return key


def _loose_part(part: str) -> str:
    if part.isascii() and part.isdigit():  # the usual id, which needs no closer look
        return part
    return loose_key(number_key(part) or part)


def _plain_file(file: File) -> File:
    """The file as it is to be read once `CellPreparer` has rewritten its cells."""
    reading = file.reading.model_copy(update={"decimal": None, "dates": None, "format": "csv"})
    point = Conventions(decimal_marks={"."})
    rules = {name: replace(rule, trained=point) if rule.is_number else rule for name, rule in file.rules.items()}
    return File(file.path, reading, rules)


def series_starts(chunk: Chunk) -> np.ndarray:
    """[rows]: whether each of the sorted rows is the first of its series in the chunk."""
    groups = chunk.cells[GROUP]
    return np.concatenate([[True], to_mask(pc.not_equal(groups[1:], groups[:-1]))])


def run_starts(is_start: np.ndarray) -> np.ndarray:
    """[rows]: the latest row, at or before each, at which a mask holds."""
    return np.maximum.accumulate(np.where(is_start, np.arange(len(is_start)), 0))


def repeats_time(chunk: Chunk) -> np.ndarray:
    """[rows]: whether each of the sorted rows has the same series and time as the row before."""
    return ~series_starts(chunk) & (np.diff(chunk.cells[TIME].to_numpy(), prepend=0) == 0)


def missing_cells(chunk: Chunk, column: str) -> np.ndarray:
    """[rows]: whether `CellPreparer` found a column's cell to be missing."""
    return to_mask(pc.equal(chunk.cells[MISSING + column], "1"))


def whole_series(ordered: Iterable[Chunk]) -> Iterator[Chunk]:
    """The same sorted rows, in chunks that end where a series does."""
    held = None
    for chunk in ordered:
        held = held.concat(chunk) if held else chunk
        if last_start := int(np.flatnonzero(series_starts(held))[-1]):
            yield held.slice(0, last_start)
            held = held.slice(last_start, len(held))
    if held:
        yield held


def _with_ends_filled(chunks: Iterable[Chunk], columns: Mapping[str, str], log: RowLog) -> Iterator[Chunk]:
    """Empty cells at the end of a series get its last known value. Elsewhere they are errors, as in training."""
    last = None
    for chunk in chunks:
        rows = last.concat(chunk) if last else chunk
        starts, earlier = series_starts(rows), len(rows) - len(chunk)
        for name, subject in columns.items():
            missing = missing_cells(rows, name)
            is_followed = np.append(~missing[1:] & ~starts[1:], False)
            wrong = missing & (is_followed | starts)
            wrong[:earlier] &= is_followed[:earlier]
            if wrong.any():
                fix = "Only the last rows of a series may leave it empty. For the others, give the input a `fill`."
                raise PipelineError(rows.problem(int(wrong.argmax()), f"{subject} has a missing value", fix))
            rows.cells[name] = rows.cells[name].take(run_starts(~missing))
            log.substitute(Substitution.OPEN_END, name, missing[earlier:].sum(), len(chunk))
        last = rows.slice(len(rows) - 1, len(rows))
        yield rows.slice(earlier, len(rows))


@dataclass(frozen=True)
class SortedRows:
    """Rows in order of series and time, which are looked up by their distance in steps."""

    chunk: Chunk
    place: np.ndarray  # [rows]: its step number, which rises from each series to the next
    first: np.ndarray  # [rows]: the first row of its series

    @staticmethod
    def of(chunk: Chunk, series: Series, widest_gap: int) -> "SortedRows":
        """Number the steps. Series are put `widest_gap` apart, which must be more than any window spans."""
        is_start, strides = series_starts(chunk), np.ones(len(chunk))
        if series.every:
            strides = np.rint(np.diff(chunk.cells[POSITION].to_numpy(), prepend=0))
            _refuse_shared_steps(chunk, series, (strides <= 0) & ~is_start)
        strides = np.where(is_start, widest_gap, np.minimum(strides, widest_gap))
        return SortedRows(chunk, strides.astype(np.int64).cumsum(), run_starts(is_start))

    def nearest_rows(self, rows: np.ndarray, offsets: Sequence[int]) -> np.ndarray:
        """[rows, offsets]: the latest row of the same series at or before each step, or else its first."""
        found = np.searchsorted(self.place, self.place[rows, None] + np.array(offsets), side="right") - 1
        return np.maximum(found, self.first[rows, None])

    def rows_at(self, rows: np.ndarray, offsets: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """The `nearest_rows`, and the lead of each: how many steps later than wanted it is."""
        found = self.nearest_rows(rows, offsets)
        return found, self.place[found] - self.place[rows, None] - np.array(offsets)


def _refuse_shared_steps(chunk: Chunk, series: Series, shares_step: np.ndarray) -> None:
    if not shares_step.any():
        return
    message, fix = "another row of its series is in the same step of time", f"{_GROUP_FIX} Else check `every`."
    row, time = shares_step.argmax(), chunk.cells[TIME].to_numpy()
    if (gap := time[row] - time[row - 1]) and not series.calendar_step:
        message += f": their times are {gap:g} apart, and `every` is {series.every:g}"
        fix += " A unit such as `1d` counts seconds, so save a spreadsheet's serial numbers as dates."
    raise CellError(np.flatnonzero(shares_step), message, fix)


def count_padding(log: RowLog, column: str, offsets: Sequence[int], lead: np.ndarray) -> None:
    """Log the samples in which another row stands in for a step. `lead` is as `rows_at` gives it."""
    in_future, is_absent = np.array(offsets) > 0, lead < 0
    padded = {
        Substitution.SHORT_HISTORY: lead > 0,
        Substitution.SKIPPED_STEP: is_absent[:, ~in_future],
        Substitution.ABSENT_FUTURE: is_absent[:, in_future],
    }
    for kind, where in padded.items():
        log.substitute(kind, column, where.any(1).sum(), len(lead))


class _WindowMaker:
    """Slides over rows that are sorted by group and time, and gathers each row's windows and horizons."""

    def __init__(
        self, series: Series, wanted: Sequence[SeriesSteps], steps: Sequence[SeriesSteps], log: RowLog, every_row: bool
    ) -> None:
        self.series, self.wanted, self.log, self.every_row = series, wanted, log, every_row
        self.lookback = max(0, -min(each.offsets[0] for each in steps))
        self.has_warned = False
        self.horizons = sorted({each.ahead for each in steps})
        self.rows_at_once = max(1, CHUNK_BYTES // 4 // sum(len(each.offsets) for each in wanted))

    def slide(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """The samples. A row is held until its future has been read, and while it is in a later row's window."""
        numbered = partial(SortedRows.of, series=self.series, widest_gap=self.lookback + self.horizons[-1] + 1)
        held, done = None, 0
        for chunk in chunks:
            held, table = (held.concat(chunk) if held else chunk).valid_rows(numbered, self.log)
            ready = int(np.searchsorted(table.place, table.place[-1] - self.horizons[-1], side="right"))
            yield from self._samples(table, range(done, ready))
            needed = table.nearest_rows(np.array([min(ready, len(held) - 1)]), [-self.lookback]).item()
            held, done = held.slice(needed, len(held)), ready - needed
        if held:
            yield from self._samples(numbered(held), range(done, len(held)))

    def _samples(self, table: SortedRows, span: range) -> Iterator[Chunk]:
        chunk = table.chunk
        self._warn_of_repeats(chunk, span)
        for start in span[:: self.rows_at_once]:
            rows = np.arange(start, min(start + self.rows_at_once, span.stop))
            if not self.every_row:
                has_future = ~table.rows_at(rows, self.horizons)[1].any(1)
                has_past = table.place[rows] - self.lookback >= table.place[table.first[rows]]
                self.log.drop("without a whole window or horizon", int((~(has_future & has_past)).sum()))
                rows = rows[has_future & has_past]
            cells = {name: array.take(rows) for name, array in chunk.cells.items() if not name.startswith(MISSING)}
            cells[REACH] = chunk.cells[TIME].take(table.nearest_rows(rows, self.horizons[-1:]).ravel())
            cells |= {steps.name: self._gathered(table, rows, steps) for steps in self.wanted}
            yield replace(chunk, cells=cells, places=chunk.places[rows])

    def _gathered(self, table: SortedRows, rows: np.ndarray, steps: SeriesSteps) -> pa.Array:
        """One column's window or horizon, for each of these rows."""
        if self.every_row or self.series.every:
            sources, lead = table.rows_at(rows, steps.offsets)
            if MISSING + steps.column in table.chunk.cells:  # an empty future cell counts as an absent row
                lead[missing_cells(table.chunk, steps.column)[sources] & (np.array(steps.offsets) > 0)] = -1
            count_padding(self.log, steps.name, steps.offsets, lead)
        else:
            sources = table.nearest_rows(rows, steps.offsets)
        taken = table.chunk.cells[steps.column].take(sources.ravel())
        return pa.FixedSizeListArray.from_arrays(taken, steps.window) if steps.window else taken

    def _warn_of_repeats(self, chunk: Chunk, span: range) -> None:
        """Warn of rows that share a time. They may be simultaneous events; with `every` they are errors."""
        if self.has_warned or self.series.every:
            return
        if (repeats := repeats_time(chunk)[span.start : span.stop]).any():
            self.has_warned = True
            at = chunk.problem(span[repeats.argmax()], "").at
            message = f"rows of one series have the same time in `{self.series.time}`, first at {at}; windows mix them"
            self.log.warn(message, _GROUP_FIX)
