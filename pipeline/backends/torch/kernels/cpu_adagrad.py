"""An AdaGrad step in some rows of a large table, on the CPU. All arrays are contiguous."""

import numpy as np

from pipeline.backends.torch.kernels.cpu_sparse import place_of, prefetch_row
from pipeline.backends.torch.kernels.jit import kernel
from pipeline.backends.torch.kernels.simd import LANES, load, sqrt, store


@kernel
def step(
    table: np.ndarray,
    squares: np.ndarray,
    rows: np.ndarray,
    grad: np.ndarray,
    decay_steps: np.ndarray | None,
    settings: np.ndarray,
) -> None:
    lr, inner_eps, outer_eps, l1, l2 = settings
    zero, one = np.float32(0), np.float32(1)
    width = table.shape[1]
    vectorised = width - width % LANES if decay_steps is None else 0
    for entry, row in enumerate(rows):
        prefetch_row(table, rows, entry)
        prefetch_row(squares, rows, entry)
        for k in range(0, vectorised, LANES):
            values = load(place_of(grad, entry, k))
            sums = load(place_of(squares, row, k)) + values * values
            store(place_of(squares, row, k), sums)
            change = values * lr / (sqrt(sums + inner_eps) + outer_eps)
            store(place_of(table, row, k), load(place_of(table, row, k)) - change)
        for k in range(vectorised, width):
            value = grad[entry, k]
            square = squares[row, k] + value * value
            squares[row, k] = square
            rate = lr / (np.sqrt(square + inner_eps) + outer_eps)
            weight = table[row, k] - rate * value
            if decay_steps is not None:
                amount = rate * np.float32(decay_steps[entry])
                magnitude = max(abs(weight) - amount * l1, zero)
                weight = np.copysign(magnitude, weight) / (one + amount * l2)
            table[row, k] = weight
