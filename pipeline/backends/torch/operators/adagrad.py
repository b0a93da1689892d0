"""`pipeline::adagrad_rows`: an in-place AdaGrad step in distinct rows of a table, on the CPU.

`settings` are `lr, inner, outer, l1, l2`, and the denominator is `sqrt(squares + inner) + outer`.
With `decay_steps`, each row then takes the proximal L1 and L2 decay of that many steps.
Other devices use the optimiser's own torch operations.
"""

import numpy as np
import torch
from torch import Tensor

# Not `custom_op`, whose wrapper around a mutating operator takes a third as long as this kernel.
torch.library.define(
    "pipeline::adagrad_rows",
    "(Tensor(a!) table, Tensor(b!) squares, Tensor rows, Tensor grad, Tensor? decay_steps, float[] settings) -> ()",
)
adagrad_rows = torch.ops.pipeline.adagrad_rows.default


@torch.library.impl("pipeline::adagrad_rows", "cpu")
def _on_cpu(
    table: Tensor, squares: Tensor, rows: Tensor, grad: Tensor, decay_steps: Tensor | None, settings: list[float]
) -> None:
    from pipeline.backends.torch.kernels import cpu_adagrad

    if not (table.is_contiguous() and squares.is_contiguous()):
        raise ValueError("a table and its sums of squares must be contiguous")
    arrays = table.detach().numpy(), squares.numpy(), rows.numpy(), grad.contiguous().numpy()
    steps = None if decay_steps is None else decay_steps.numpy()
    cpu_adagrad.step(*arrays, steps, np.array(settings, np.float32))


torch.library.register_fake("pipeline::adagrad_rows", lambda *_: None)
