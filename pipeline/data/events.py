"""Event logs: the history before each row, and the last events of each series, from rows in order of group and time."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from pipeline.data.batch import offsets_of
from pipeline.data.chunk import Chunk
from pipeline.data.columns import Column
from pipeline.data.encoders.ops import NUMPY
from pipeline.data.series import MISSING, TIME, series_starts
from pipeline.ir.segments import spans

HELD = "\0held:"  # before a split's name: whether its `last` holds the row out
EVENTS_AT_ONCE = 1 << 20  # in the histories of one chunk


def with_histories(
    ordered: Iterable[Chunk], columns: Iterable[Column], longest: int, last: Mapping[str, int]
) -> Iterator[Chunk]:
    """Chunks that also have the history columns, and a `HELD` cell for each split in `last`, which has test first.

    A history is a view of its source column. It takes no memory until `as_lists` copies it.
    """
    histories = {column.name: column.source for column in columns if column.is_history}
    for chunk in _whole_series(ordered):
        rows, is_first = np.arange(len(chunk)), series_starts(chunk)
        first, end = _runs(is_first)
        is_new_time = np.diff(chunk.cells[TIME].to_numpy(), prepend=0) != 0
        stop = _runs(is_first | is_new_time)[0]  # events of the same time are not earlier
        cells = {name: array for name, array in chunk.cells.items() if not name.startswith(MISSING)}
        for split, count in last.items():
            cut = np.maximum(end - count, first + 1)
            is_held = (rows >= cut) & (rows < end)
            stop, end = np.where(is_held, np.minimum(stop, cut), stop), cut
            cells[HELD + split] = pa.array(is_held)
        sizes = np.minimum(stop - first, longest)
        for name, source in histories.items():
            cells[name] = pa.LargeListViewArray.from_arrays(stop - sizes, sizes, chunk.cells[source])
        starts, ends = _runs(np.diff(sizes.cumsum() // EVENTS_AT_ONCE, prepend=-1) != 0)
        for start in np.unique(starts):
            yield replace(chunk, cells=cells).slice(start, ends[start])


def as_lists(cells: pa.Array, longest: int) -> pa.Array:
    """The latest steps of each view that `with_histories` made, as ordinary lists. Other cells stay as they are."""
    if not isinstance(cells, pa.LargeListViewArray):
        return cells
    stops = cells.offsets.to_numpy() + cells.sizes.to_numpy()
    sizes = np.minimum(cells.sizes.to_numpy(), longest)
    return pa.ListArray.from_arrays(offsets_of(sizes), cells.values.take(spans(NUMPY, stops - sizes, sizes)))


def _runs(is_start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row: the first row of its run, and the row after the last."""
    bounds, run = np.append(np.flatnonzero(is_start), len(is_start)), is_start.cumsum() - 1
    return bounds[run], bounds[run + 1]


def _whole_series(ordered: Iterable[Chunk]) -> Iterator[Chunk]:
    """The same rows, in chunks that end where a series does."""
    held = None
    for chunk in ordered:
        held = held.concat(chunk) if held else chunk
        if latest := int(np.flatnonzero(series_starts(held))[-1]):
            yield held.slice(0, latest)
            held = held.slice(latest, len(held))
    if held:
        yield held
