"""An AdaGrad step in some rows of a large table, on the CPU."""

import numpy as np

from pipeline.backends.torch.kernels.cpu_sparse import prefetch_row
from pipeline.backends.torch.kernels.jit import kernel


@kernel
def step(table: np.ndarray, squares: np.ndarray, rows: np.ndarray, grad: np.ndarray, numbers: np.ndarray) -> None:
    lr, inner_eps, outer_eps = numbers[0], numbers[1], numbers[2]
    for entry, row in enumerate(rows):
        prefetch_row(table, rows, entry)
        prefetch_row(squares, rows, entry)
        for k in range(table.shape[1]):
            value = grad[entry, k]
            square = squares[row, k] + value * value
            squares[row, k] = square
            table[row, k] -= lr * value / (np.sqrt(square + inner_eps) + outer_eps)
