"""Sums over sparse rows on the CPU. Columns are taken 16 at a time, and the rest one by one.

All arrays are contiguous. Each loop prefetches the rows that it will soon need.
"""

import numba
import numpy as np

from pipeline.backends.torch.kernels.jit import kernel
from pipeline.backends.torch.kernels.simd import LANES, load, prefetch, store

PREFETCH_DISTANCE = 24  # entries
inline = numba.njit(forceinline=True)


@inline
def prefetch_row(table: np.ndarray, ids: np.ndarray, entry: int) -> None:
    """Start to load the row of an entry some way past this one."""
    prefetch(table.ctypes.data + ids[min(entry + PREFETCH_DISTANCE, len(ids) - 1)] * table.strides[0])


@inline
def place_of(matrix: np.ndarray, row: int, column: int) -> int:
    return np.int64(matrix.ctypes.data) // 4 + row * matrix.shape[1] + column


@inline
def _value(values: np.ndarray | None, entry: int) -> np.float32:
    return np.float32(1) if values is None else values[entry]


@kernel
def sums(
    ids: np.ndarray,
    counts: np.ndarray,
    values: np.ndarray | None,
    table: np.ndarray,
    totals: np.ndarray,
    squares: np.ndarray,
) -> None:
    """Write each row's sum of terms into `totals`, which starts as zeros, and their sum of squares into `squares`."""
    stop, width = 0, table.shape[1]
    for row, count in enumerate(counts):
        start, stop, square = stop, stop + count, np.float32(0)
        for k in range(0, width - LANES + 1, LANES):
            to = place_of(totals, row, k)
            lane_totals = lane_squares = load(to)
            for entry in range(start, stop):
                prefetch_row(table, ids, entry)
                terms = load(place_of(table, ids[entry], k)) * _value(values, entry)
                lane_totals, lane_squares = lane_totals + terms, lane_squares + terms * terms
            store(to, lane_squares)  # to add up its lanes
            for lane in range(LANES):
                square += totals[row, k + lane]
            store(to, lane_totals)
        for k in range(width - width % LANES, width):
            total = np.float32(0)
            for entry in range(start, stop):
                term = table[np.uint64(ids[entry]), k] * _value(values, entry)
                total, square = total + term, square + term * term
            totals[row, k] = total
        squares[row, 0] = square


@kernel
def table_gradient(
    ids: np.ndarray,
    counts: np.ndarray,
    values: np.ndarray | None,
    table: np.ndarray,
    d_totals: np.ndarray,
    d_squares: np.ndarray,
    found: np.ndarray,
) -> None:
    stop, width = 0, table.shape[1]
    for row, count in enumerate(counts):
        start, stop, twice = stop, stop + count, d_squares[row, 0] * np.float32(2)
        for k in range(0, width - LANES + 1, LANES):
            d_lanes = load(place_of(d_totals, row, k))
            for entry in range(start, stop):
                prefetch_row(table, ids, entry)
                prefetch_row(found, ids, entry)
                value, to = _value(values, entry), place_of(found, ids[entry], k)
                d_terms = d_lanes + load(place_of(table, ids[entry], k)) * (twice * value)
                store(to, load(to) + d_terms * value)
        for k in range(width - width % LANES, width):
            d_total = d_totals[row, k]
            for entry in range(start, stop):
                id, value = np.uint64(ids[entry]), _value(values, entry)
                found[id, k] += (d_total + twice * value * table[id, k]) * value
