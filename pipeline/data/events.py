"""Event logs: the history before each row, and the last events of each series, from rows in order of group and time."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from pipeline.data.batch import offsets_of
from pipeline.data.chunk import Chunk
from pipeline.data.columns import Column
from pipeline.data.encoders.ops import NUMPY
from pipeline.data.series import MISSING, repeats_time, run_starts, series_starts, whole_series
from pipeline.ir.segments import spans

HELD = "\0held:"  # before a split's name: whether its `last` holds the row out
EVENTS_AT_ONCE = 1 << 20  # in the histories of one chunk


def with_histories(
    ordered: Iterable[Chunk], columns: Iterable[Column], longest: int, last: Mapping[str, int]
) -> Iterator[Chunk]:
    """Add the history columns, and a `HELD` column for each split in `last`, which lists test first.

    A history is a view of its source column. It takes no memory until `as_lists` copies it.
    """
    histories = {column.name: column.source for column in columns if column.is_history}
    for chunk in whole_series(ordered):
        rows, first = np.arange(len(chunk)), run_starts(series_starts(chunk))
        end = np.searchsorted(first, first, side="right")  # the row after the last of its series
        stop = run_starts(~repeats_time(chunk))  # of its history: events of the same time are not earlier
        cells = {name: array for name, array in chunk.cells.items() if not name.startswith(MISSING)}
        for split, count in last.items():
            cut = np.maximum(end - count, first + 1)
            is_held = (rows >= cut) & (rows < end)
            stop, end = np.where(is_held, np.minimum(stop, cut), stop), cut
            cells[HELD + split] = pa.array(is_held)
        sizes = np.minimum(stop - first, longest)
        for name, source in histories.items():
            cells[name] = pa.LargeListViewArray.from_arrays(stop - sizes, sizes, chunk.cells[source])
        part_starts = np.flatnonzero(np.diff(sizes.cumsum() // EVENTS_AT_ONCE, prepend=-1))
        for start, next_start in itertools.pairwise([*part_starts, len(chunk)]):
            yield replace(chunk, cells=cells).slice(start, next_start)


def as_lists(cells: pa.Array, longest: int) -> pa.Array:
    """The latest steps of each view that `with_histories` made, as ordinary lists. Other cells stay as they are."""
    if not isinstance(cells, pa.LargeListViewArray):
        return cells
    stops = cells.offsets.to_numpy() + cells.sizes.to_numpy()
    sizes = np.minimum(cells.sizes.to_numpy(), longest)
    return pa.ListArray.from_arrays(offsets_of(sizes), cells.values.take(spans(NUMPY, stops - sizes, sizes)))
