"""Windows and horizons from ordinary rows, which are sorted by group and time on disk and then streamed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.compiler.schema.data import Series
from pipeline.data.cells.dates import iso_texts, times
from pipeline.data.cells.packing import pack
from pipeline.data.cells.scalars import as_text, numbers, words
from pipeline.data.chunk import CHUNK_BYTES, Chunk
from pipeline.data.columns import Column, SeriesSteps
from pipeline.data.errors import RowLog, error_subject, refuse_any
from pipeline.data.sorting import sorted_chunks

# Cells of our own, under names that no spec can write.
GROUP, TIME = "\0group", "\0time"
REACH = "\0reach"  # the time of the latest row that a sample looks at


def group_keys(chunk: Chunk, columns: Sequence[str]) -> pa.Array:
    parts = [words(chunk.cells[name], chunk.file) for name in columns]
    return pc.binary_join_element_wise(*parts, "\x1f") if parts else pa.repeat("", len(chunk))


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
    sources: dict[Column, str] = {}
    for column, subject in columns.items():
        sources.setdefault(_source(column), subject)
    prepared = (chunk.valid_rows(lambda rows: _prepared(rows, sources, series), log)[1] for chunk in chunks)
    wanted = {column.steps for column in columns if column.steps}
    found = _WindowMaker(series, wanted, steps, log, every_row).slide(sorted_chunks(prepared, [GROUP, TIME]))
    return sorted_chunks(found, []) if every_row else found


def _source(column: Column) -> Column:
    """The column as one row has it."""
    if not column.steps:
        return column
    return replace(column, name=column.steps.column, lengths=column.lengths[bool(column.steps.window) :], steps=None)


def _prepared(chunk: Chunk, sources: Mapping[Column, str], series: Series) -> Chunk:
    """Checked while each cell is still in its own row, and written so that it reads alike whatever its file was."""
    file, cells = chunk.file, dict(chunk.cells)
    for column, subject in sources.items():
        with error_subject(subject):
            pack(chunk.cells[column.name], column, file)
        if column.date:
            cells[column.name] = iso_texts(chunk.cells[column.name], file)
        elif column.kind == "number" and not column.lengths and file.reading.decimal:
            cells[column.name] = pa.array(numbers(chunk.cells[column.name], file))
    cells = {name: as_text(array) for name, array in cells.items()}
    with error_subject(f"the time `{series.time}`"):
        cells[TIME] = pa.array(times(chunk.cells[series.time], file))
    cells[GROUP] = group_keys(chunk, series.group or ())
    reading = file.reading.model_copy(update={"decimal": None, "format": "csv"})
    return Chunk(cells, chunk.places, (replace(file, reading=reading, grouped_digits=False),))


class _WindowMaker:
    def __init__(
        self, series: Series, wanted: set[SeriesSteps], steps: Sequence[SeriesSteps], log: RowLog, every_row: bool
    ) -> None:
        self.series, self.wanted, self.log, self.every_row = series, wanted, log, every_row
        self.back = max(0, -min(each.offsets[0] for each in steps))
        self.aheads = sorted({each.ahead for each in steps})
        self.rows_at_once = max(1, CHUNK_BYTES // 4 // sum(len(each.offsets) for each in wanted))

    def slide(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """Rows are held until their future has been read, and for as long as they are some later row's past."""
        held, done = None, 0
        for chunk in chunks:
            held, (place, first) = (held.concat(chunk) if held else chunk).valid_rows(self._places, self.log)
            ready = int(np.searchsorted(place, place[-1] - self.aheads[-1], side="right"))
            yield from self._samples(held, place, first, range(done, ready))
            needed = self._rows_at(place, first, np.array([min(ready, len(held) - 1)]), [-self.back]).item()
            held, done = held.slice(needed, len(held)), ready - needed
        if held:
            yield from self._samples(held, *self._places(held), range(done, len(held)))

    def _places(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
        """Each row's step on one line, on which series are out of each other's reach; and its series' first row."""
        groups, far = chunk.cells[GROUP], self.back + self.aheads[-1] + 1
        begins = np.concatenate([[True], pc.not_equal(groups[1:], groups[:-1]).to_numpy(zero_copy_only=False)])
        strides = np.ones(len(chunk))
        if self.series.every:
            strides = np.rint(np.diff(chunk.cells[TIME].to_numpy(), prepend=0) / self.series.every)
            fix = "If the file has several series, name their column in `data.series.group`. Else check `every`."
            refuse_any((strides == 0) & ~begins, lambda _: "another row of its series is in the same step of time", fix)
        place = np.cumsum(np.where(begins, far, np.minimum(strides, far)).astype(np.int64))
        return place, np.maximum.accumulate(np.where(begins, np.arange(len(chunk)), 0))

    def _rows_at(self, place: np.ndarray, first: np.ndarray, rows: np.ndarray, offsets: Sequence[int]) -> np.ndarray:
        """[rows, offsets]: the latest row of the same series at or before each step, or else its first."""
        found = np.searchsorted(place, place[rows, None] + np.array(offsets), side="right") - 1
        return np.maximum(found, first[rows, None])

    def _samples(self, chunk: Chunk, place: np.ndarray, first: np.ndarray, span: range) -> Iterator[Chunk]:
        for start in span[:: self.rows_at_once]:
            rows = np.arange(start, min(start + self.rows_at_once, span.stop))
            if not self.every_row:
                whole = (place[self._rows_at(place, first, rows, self.aheads)] == place[rows, None] + self.aheads).all(
                    1
                )
                whole &= place[rows] - self.back >= place[first[rows]]
                self.log.drop("without a whole window or horizon", int((~whole).sum()))
                rows = rows[whole]
            cells = {name: array.take(rows) for name, array in chunk.cells.items()}
            cells[REACH] = chunk.cells[TIME].take(self._rows_at(place, first, rows, self.aheads[-1:]).ravel())
            for steps in self.wanted:
                taken = chunk.cells[steps.column].take(self._rows_at(place, first, rows, steps.offsets).ravel())
                cells[steps.name] = pa.FixedSizeListArray.from_arrays(taken, steps.window) if steps.window else taken
            yield replace(chunk, cells=cells, places=chunk.places[rows])
