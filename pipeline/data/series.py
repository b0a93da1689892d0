"""Windows and horizons from ordinary rows, which are sorted by group and time on disk and then streamed."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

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
from pipeline.data.errors import EXAMPLES, RowLog, Substitution, error_subject, in_lists, quoted, refuse_any
from pipeline.data.notation import Conventions
from pipeline.data.sorting import sorted_chunks
from pipeline.data.spellings import loose_key
from pipeline.data.time_steps import calendar_positions
from pipeline.syntax.diagnostics import PipelineError

# Cells of our own, under names that no spec can write.
GROUP, TIME = "\0group", "\0time"
POSITION = "\0position"  # with `every`: the time, in steps
MISSING = "\0missing:"  # before a column's name: "1" where its cell is missing
REACH = "\0reach"  # the time of the latest row that a sample looks at
BETWEEN_KEYS = "\x1f"  # of a group of several columns
COMPARED_GROUPS = 100_000


def group_keys(chunk: Chunk, columns: Sequence[str]) -> pa.Array:
    parts = [words(chunk.cells[name], chunk.notation(name)) for name in columns]
    return pc.binary_join_element_wise(*parts, BETWEEN_KEYS) if parts else pa.repeat("", len(chunk))


def usual_key(key: str) -> str:
    """One of `group_keys`, as `GROUP` spells it."""
    return BETWEEN_KEYS.join(map(usual_spelling, key.split(BETWEEN_KEYS)))


def windowed(
    chunks: Iterable[Chunk],
    columns: Mapping[Column, str],
    steps: Sequence[SeriesSteps],
    series: Series,
    log: RowLog,
    every_row: bool,
) -> Iterator[Chunk]:
    """Chunks that also have the columns of steps. A row needs a past and a future for all `steps`, or is left out.

    With `every_row` it takes the nearest row that there is, and rows come back in the order of the files.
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
    """The column as one row has it."""
    if not column.steps:
        return column
    return replace(column, name=column.steps.column, lengths=column.lengths[column.steps.is_sequence :], steps=None)


@dataclass
class CellPreparer:
    """Checks each cell while it is still in its own row, and rewrites it in a form that needs no file's notation."""

    sources: Mapping[Column, str]
    series: Series
    may_be_missing: Container[str]
    log: RowLog
    groups: dict[str, str] = field(default_factory=dict)  # the first spelling of each, by its caseless form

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
        distinct = group_keys(chunk, self.series.group or ()).dictionary_encode()
        groups = pa.array(map(self._group, distinct.dictionary.to_pylist()), pa.string())
        cells[GROUP] = groups.take(distinct.indices)
        return Chunk(cells, chunk.places, (_plain_file(chunk.files[0]),))

    def _group(self, key: str) -> str:
        """`7` and `7.0` are one series. `Oslo` and `OSLO` are two, with a warning."""
        key = usual_key(key)
        loose = loose_key(key)
        first = self.groups.get(loose, key)
        if len(self.groups) < COMPARED_GROUPS:
            self.groups[loose] = first
        if first != key and len(self.log.warnings) < EXAMPLES:
            names = " and ".join(quoted(each.replace(BETWEEN_KEYS, ", ")) for each in (first, key))
            self.log.warn(
                f"{names} in `data.series.group` are taken as two series", "If they are one, spell them alike."
            )
        return key


def _plain_file(file: File) -> File:
    reading = file.reading.model_copy(update={"decimal": None, "dates": None, "format": "csv"})
    point = Conventions(decimal_marks={"."})
    rules = {name: replace(rule, trained=point) if rule.is_number else rule for name, rule in file.rules.items()}
    return File(file.path, reading, rules)


def series_starts(chunk: Chunk) -> np.ndarray:
    """[rows]: whether each of the sorted rows is the first of its series in the chunk."""
    groups = chunk.cells[GROUP]
    return np.concatenate([[True], to_mask(pc.not_equal(groups[1:], groups[:-1]))])


def _with_ends_filled(chunks: Iterable[Chunk], columns: Mapping[str, str], log: RowLog) -> Iterator[Chunk]:
    """Empty cells at the end of a series get its last known value. Elsewhere they are errors, as in training."""
    last = None
    for chunk in chunks:
        rows = last.concat(chunk) if last else chunk
        starts, earlier = series_starts(rows), len(rows) - len(chunk)
        for name, subject in columns.items():
            missing = to_mask(pc.equal(rows.cells[MISSING + name], "1"))
            is_followed = np.append(~missing[1:] & ~starts[1:], False)
            wrong = missing & (is_followed | starts)
            wrong[:earlier] &= is_followed[:earlier]
            if wrong.any():
                fix = "Only the last rows of a series may leave it empty. For the others, give the input a `fill`."
                raise PipelineError(rows.problem(int(wrong.argmax()), f"{subject} has a missing value", fix))
            known = np.maximum.accumulate(np.where(missing, 0, np.arange(len(rows))))
            rows.cells[name] = rows.cells[name].take(known)
            log.substitute(Substitution.OPEN_END, name, missing[earlier:].sum(), len(chunk))
        last = rows.slice(len(rows) - 1, len(rows))
        yield rows.slice(earlier, len(rows))


def step_places(chunk: Chunk, series: Series, far: int) -> tuple[np.ndarray, np.ndarray]:
    """Each sorted row's step number, and its series' first row. Series are `far` apart, and no gap is wider."""
    begins, strides = series_starts(chunk), np.ones(len(chunk))
    if series.every:
        strides = np.rint(np.diff(chunk.cells[POSITION].to_numpy(), prepend=0))
        fix = "If the file has several series, name their column in `data.series.group`. Else check `every`."
        refuse_any((strides <= 0) & ~begins, lambda _: "another row of its series is in the same step of time", fix)
    place = np.cumsum(np.where(begins, far, np.minimum(strides, far)).astype(np.int64))
    return place, np.maximum.accumulate(np.where(begins, np.arange(len(chunk)), 0))


def rows_at(place: np.ndarray, first: np.ndarray, rows: np.ndarray, offsets: Sequence[int]) -> np.ndarray:
    """[rows, offsets]: the latest row of the same series at or before each step, or else its first."""
    found = np.searchsorted(place, place[rows, None] + np.array(offsets), side="right") - 1
    return np.maximum(found, first[rows, None])


class _WindowMaker:
    """Slides over rows that are sorted by group and time, and gathers each row's windows and horizons."""

    def __init__(
        self, series: Series, wanted: Sequence[SeriesSteps], steps: Sequence[SeriesSteps], log: RowLog, every_row: bool
    ) -> None:
        self.series, self.wanted, self.log, self.every_row = series, wanted, log, every_row
        self.back = max(0, -min(each.offsets[0] for each in steps))
        self.has_warned = False
        self.aheads = sorted({each.ahead for each in steps})
        self.rows_at_once = max(1, CHUNK_BYTES // 4 // sum(len(each.offsets) for each in wanted))

    def slide(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """The samples. A row is held until its future has been read, and while it is in a later row's window."""
        held, done = None, 0
        for chunk in chunks:
            held, (place, first) = (held.concat(chunk) if held else chunk).valid_rows(self._places, self.log)
            ready = int(np.searchsorted(place, place[-1] - self.aheads[-1], side="right"))
            yield from self._samples(held, place, first, range(done, ready))
            needed = rows_at(place, first, np.array([min(ready, len(held) - 1)]), [-self.back]).item()
            held, done = held.slice(needed, len(held)), ready - needed
        if held:
            yield from self._samples(held, *self._places(held), range(done, len(held)))

    def _places(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
        return step_places(chunk, self.series, far=self.back + self.aheads[-1] + 1)

    def _samples(self, chunk: Chunk, place: np.ndarray, first: np.ndarray, span: range) -> Iterator[Chunk]:
        self._warn_of_repeats(chunk, first, span)
        for start in span[:: self.rows_at_once]:
            rows = np.arange(start, min(start + self.rows_at_once, span.stop))
            if not self.every_row:
                horizons = place[rows_at(place, first, rows, self.aheads)]
                has_future = (horizons == place[rows, None] + self.aheads).all(1)
                has_past = place[rows] - self.back >= place[first[rows]]
                self.log.drop("without a whole window or horizon", int((~(has_future & has_past)).sum()))
                rows = rows[has_future & has_past]
            cells = {name: array.take(rows) for name, array in chunk.cells.items() if not name.startswith(MISSING)}
            cells[REACH] = chunk.cells[TIME].take(rows_at(place, first, rows, self.aheads[-1:]).ravel())
            for steps in self.wanted:
                sources = rows_at(place, first, rows, steps.offsets)
                if self.every_row or self.series.every:
                    self._count_padding(chunk, steps, sources, place[sources] - place[rows, None] - steps.offsets)
                taken = chunk.cells[steps.column].take(sources.ravel())
                cells[steps.name] = pa.FixedSizeListArray.from_arrays(taken, steps.window) if steps.window else taken
            yield replace(chunk, cells=cells, places=chunk.places[rows])

    def _count_padding(self, chunk: Chunk, steps: SeriesSteps, sources: np.ndarray, lead: np.ndarray) -> None:
        """Count samples. `lead` is [rows, offsets]: by how many steps the row taken is later than the one wanted."""
        in_future = np.array(steps.offsets) > 0
        absent = lead < 0
        if (flags := chunk.cells.get(MISSING + steps.column)) is not None:
            absent |= to_mask(pc.equal(flags, "1"))[sources] & in_future
        padded = {
            Substitution.SHORT_HISTORY: lead > 0,
            Substitution.SKIPPED_STEP: absent[:, ~in_future],
            Substitution.ABSENT_FUTURE: absent[:, in_future],
        }
        for kind, where in padded.items():
            self.log.substitute(kind, steps.name, where.any(1).sum(), len(sources))

    def _warn_of_repeats(self, chunk: Chunk, first: np.ndarray, span: range) -> None:
        """With `every` they are errors. Without it they may be events that truly share a time."""
        if self.has_warned or self.series.every:
            return
        rows, time = np.arange(span.start, span.stop), chunk.cells[TIME].to_numpy()
        repeats = rows[(rows > first[rows]) & (time[rows] == time[rows - 1])]
        if len(repeats):
            self.has_warned = True
            at = chunk.problem(int(repeats[0]), "").at
            message = f"rows of one series have the same time in `{self.series.time}`, first at {at}; windows mix them"
            self.log.warn(message, "If the file has several series, name their column in `data.series.group`.")
