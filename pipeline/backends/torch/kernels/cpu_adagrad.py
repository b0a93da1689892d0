"""An AdaGrad step in some rows of a large table, on the CPU."""

import numpy as np

from pipeline.backends.torch.kernels.cpu_sparse import prefetch_row
from pipeline.backends.torch.kernels.jit import kernel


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
    for entry, row in enumerate(rows):
        prefetch_row(table, rows, entry)
        prefetch_row(squares, rows, entry)
        for k in range(table.shape[1]):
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
