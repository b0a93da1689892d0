"""Reads and steps the rows of a large table on the CPU. Each loop asks early for the rows that it will need."""

import numba
import numpy as np
import torch
from torch import Tensor

from pipeline.backends.torch.kernels.simd import prefetch

AHEAD = 12  # entries
kernel = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc"})


@numba.njit(forceinline=True)
def _ask_for(table: np.ndarray, ids: np.ndarray, entry: int) -> None:
    prefetch(table.ctypes.data + ids[min(entry + AHEAD, len(ids) - 1)] * table.strides[0])


@kernel
def _merge(ids: np.ndarray, values: np.ndarray, places: np.ndarray, kept: np.ndarray, sums: np.ndarray) -> int:
    """`places` is a hash table from an id to its place in `kept`, with -1 where it is empty."""
    count, mask = 0, len(places) - 1
    for entry, id in enumerate(ids):
        slot = (id * 0x1E3779B97F4A7C15 >> 32) & mask
        while places[slot] >= 0 and kept[places[slot]] != id:
            slot = (slot + 1) & mask
        place = places[slot]
        if place < 0:
            places[slot], kept[count] = count, id
            for k in range(values.shape[1]):
                sums[count, k] = values[entry, k]
            count += 1
        else:
            for k in range(values.shape[1]):
                sums[place, k] += values[entry, k]
    return count


def merge_rows(values: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
    """The sum of the values of each id, and the ids, in the order in which they first appear."""
    places = np.full(4 << len(ids).bit_length(), -1, np.int32)
    values, kept, sums = values.contiguous(), torch.empty_like(ids), values.new_empty(values.shape)
    count = _merge(ids.contiguous().numpy(), values.numpy(), places, kept.numpy(), sums.numpy())
    return sums[:count], kept[:count]


@kernel
def _adagrad(
    ids: np.ndarray, gradient: np.ndarray, table: np.ndarray, squares: np.ndarray, numbers: np.ndarray
) -> None:
    rate, inside, outside = numbers[0], numbers[1], numbers[2]
    for entry, id in enumerate(ids):
        _ask_for(table, ids, entry)
        _ask_for(squares, ids, entry)
        for k in range(table.shape[1]):
            pull = gradient[entry, k]
            square = squares[id, k] = squares[id, k] + pull * pull
            table[id, k] -= rate * pull / (np.sqrt(square + inside) + outside)


def adagrad_rows(
    ids: Tensor, gradient: Tensor, table: Tensor, squares: Tensor, rate: float, inside: float, outside: float
) -> None:
    """Step distinct rows in place. The divisor is `sqrt(squares + inside) + outside`."""
    numbers = np.array([rate, inside, outside], np.float32)
    _adagrad(ids.numpy(), gradient.contiguous().numpy(), table.numpy(), squares.numpy(), numbers)
