"""CPU kernels for the sparse gradient of a large table: coalescing it, and an AdaGrad step along it."""

import numba
import numpy as np
import torch
from torch import Tensor

from pipeline.backends.torch.kernels.rows import kernel
from pipeline.backends.torch.kernels.simd import prefetch

RADIX_BITS = 11
PREFETCH_DISTANCE = 12  # in entries


@numba.njit(forceinline=True)
def _prefetch_row(table: np.ndarray, rows: np.ndarray, entry: int) -> None:
    prefetch(table.ctypes.data + rows[min(entry + PREFETCH_DISTANCE, len(rows) - 1)] * table.strides[0])


@kernel
def _argsort(ids: np.ndarray) -> np.ndarray:
    """A stable radix sort of ids that are not negative."""
    order, sorted_order = np.arange(len(ids)), np.empty(len(ids), np.int64)
    mask, shift, largest = (1 << RADIX_BITS) - 1, 0, ids.max() if len(ids) else 0
    while largest >> shift > 0:
        counts = np.zeros(mask + 1, np.int64)
        for id in ids:
            counts[id >> shift & mask] += 1
        places = counts.cumsum() - counts
        for entry in order:
            digit = ids[entry] >> shift & mask
            sorted_order[places[digit]] = entry
            places[digit] += 1
        order, sorted_order = sorted_order, order
        shift += RADIX_BITS
    return order


@kernel
def _merge(ids: np.ndarray, values: np.ndarray, rows: np.ndarray, sums: np.ndarray) -> int:
    count = 0
    for entry in _argsort(ids):
        if count and rows[count - 1] == ids[entry]:
            for k in range(values.shape[1]):
                sums[count - 1, k] += values[entry, k]
        else:
            rows[count] = ids[entry]
            for k in range(values.shape[1]):
                sums[count, k] = values[entry, k]
            count += 1
    return count


@torch.library.custom_op("pipeline::merge_rows", mutates_args=(), device_types="cpu")
def merge_rows(ids: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct ids in rising order [rows], and the sum of each one's values [rows, width]."""
    rows, sums = ids.new_empty(ids.shape), values.new_empty(values.shape)
    count = _merge(ids.contiguous().numpy(), values.contiguous().numpy(), rows.numpy(), sums.numpy())
    return rows[:count], sums[:count]


@merge_rows.register_fake
def _merge_rows_fake(ids: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    count = torch.library.get_ctx().new_dynamic_size()
    return ids.new_empty([count]), values.new_empty([count, values.shape[1]])


def coalesced_gradient(ids: Tensor, values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """A table's sparse gradient, from a row of `values` for each id. It is several times as fast as `coalesce()`."""
    rows, sums = merge_rows(ids, values)
    return torch.sparse_coo_tensor(rows.unsqueeze(0), sums, shape, is_coalesced=True, check_invariants=False)


@kernel
def _adagrad(rows: np.ndarray, grad: np.ndarray, table: np.ndarray, squares: np.ndarray, numbers: np.ndarray) -> None:
    lr, inner_eps, outer_eps = numbers[0], numbers[1], numbers[2]
    for entry, row in enumerate(rows):
        _prefetch_row(table, rows, entry)
        _prefetch_row(squares, rows, entry)
        for k in range(table.shape[1]):
            value = grad[entry, k]
            square = squares[row, k] + value * value
            squares[row, k] = square
            table[row, k] -= lr * value / (np.sqrt(square + inner_eps) + outer_eps)


@torch.library.custom_op("pipeline::adagrad_rows", mutates_args=("table", "squares"), device_types="cpu")
def adagrad_rows(
    table: Tensor, squares: Tensor, rows: Tensor, grad: Tensor, lr: float, inner_eps: float, outer_eps: float
) -> None:
    """Update distinct rows of a table in place. The denominator is `sqrt(squares + inner_eps) + outer_eps`."""
    numbers = np.array([lr, inner_eps, outer_eps], np.float32)
    _adagrad(rows.contiguous().numpy(), grad.contiguous().numpy(), table.detach().numpy(), squares.numpy(), numbers)


@adagrad_rows.register_fake
def _adagrad_rows_fake(
    table: Tensor, squares: Tensor, rows: Tensor, grad: Tensor, lr: float, inner_eps: float, outer_eps: float
) -> None:
    return None
