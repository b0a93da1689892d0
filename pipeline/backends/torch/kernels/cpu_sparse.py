"""Sums over sparse rows of a large table, on the CPU. Each loop prefetches the rows that it will soon need."""

import numba
import numpy as np

from pipeline.backends.torch.kernels.jit import kernel
from pipeline.backends.torch.kernels.simd import prefetch

PREFETCH_DISTANCE = 12  # entries


@numba.njit(forceinline=True)
def prefetch_row(table: np.ndarray, ids: np.ndarray, entry: int) -> None:
    """Start to load the row of an entry some way past this one."""
    prefetch(table.ctypes.data + ids[min(entry + PREFETCH_DISTANCE, len(ids) - 1)] * table.strides[0])


@kernel
def sums(
    ids: np.ndarray,
    counts: np.ndarray,
    values: np.ndarray | None,
    table: np.ndarray,
    totals: np.ndarray,
    squares: np.ndarray,
) -> None:
    entry = 0
    for row, count in enumerate(counts):
        square = np.float32(0)
        for _ in range(count):
            prefetch_row(table, ids, entry)
            id, value = ids[entry], np.float32(1) if values is None else values[entry]
            for k in range(table.shape[1]):
                term = table[id, k] * value
                totals[row, k] += term
                square += term * term
            entry += 1
        squares[row, 0] = square


@kernel
def table_gradient(
    ids: np.ndarray,
    counts: np.ndarray,
    values: np.ndarray | None,
    table: np.ndarray,
    to_totals: np.ndarray,
    to_squares: np.ndarray,
    found: np.ndarray,
) -> None:
    entry = 0
    for row, count in enumerate(counts):
        for _ in range(count):
            prefetch_row(table, ids, entry)
            prefetch_row(found, ids, entry)
            id, value = ids[entry], np.float32(1) if values is None else values[entry]
            factor = to_squares[row, 0] * np.float32(2) * value
            for k in range(table.shape[1]):
                found[id, k] += (to_totals[row, k] + factor * table[id, k]) * value
            entry += 1
