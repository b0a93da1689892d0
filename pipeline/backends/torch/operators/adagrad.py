"""`pipeline::adagrad_rows`: an in-place AdaGrad step in distinct rows of a table, on the CPU.

The denominator is `sqrt(squares + inner) + outer`. Other devices use the optimiser's own torch operations.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

# Not `custom_op`, whose wrapper around a mutating operator takes a third as long as this kernel.
torch.library.define(
    "pipeline::adagrad_rows",
    "(Tensor(a!) table, Tensor(b!) squares, Tensor rows, Tensor grad, float lr, float inner, float outer) -> ()",
)
adagrad_rows = torch.ops.pipeline.adagrad_rows.default


@torch.library.impl("pipeline::adagrad_rows", "cpu")
def _on_cpu(table: Tensor, squares: Tensor, rows: Tensor, grad: Tensor, *numbers: float) -> None:
    from pipeline.backends.torch.kernels import cpu_adagrad

    arrays = table.detach().numpy(), squares.numpy(), rows.contiguous().numpy(), grad.contiguous().numpy()
    cpu_adagrad.step(*arrays, np.array(numbers, np.float32))


@torch.library.register_fake("pipeline::adagrad_rows")
def _fake(*_: Any) -> None:
    return None
