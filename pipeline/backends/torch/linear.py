"""A matrix product with its bias and activation, for one layer or for sibling towers."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pipeline.ir.ops.tensors import Fused

MANY_VALUES = 2**15  # from here on, a faster way on the CPU is worth a few more calls
FEW_COLUMNS = 16


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, act: Fused | None, fast_tanh: bool) -> Tensor:
    """`act(x @ weight + bias)`. Sibling towers stack their weights and biases, and concatenate their rows in x."""
    if x.ndim != 2:
        return _activate(x @ weight if bias is None else x @ weight + bias, act, fast_tanh)
    if weight.ndim == 3:
        rows = x.unflatten(0, (len(weight), -1))
        products = rows.bmm(weight) if bias is None else torch.baddbmm(bias.unsqueeze(1), rows, weight)
        return _activate(products, act, fast_tanh).flatten(0, 1)
    if 1 < weight.shape[1] < FEW_COLUMNS and _is_large_on_cpu(x):
        # As at a classifier's end. It is two to four times as fast with each column contiguous.
        return _activate(F.linear(x, weight.T.contiguous(), bias), act, fast_tanh)
    return _activate(x @ weight if bias is None else torch.addmm(bias, x, weight), act, fast_tanh)


def _is_large_on_cpu(x: Tensor) -> bool:
    """Whether a CPU fast path pays. Never when compiling, where crossing the threshold would compile again."""
    return x.is_cpu and not torch.compiler.is_dynamo_compiling() and x.numel() >= MANY_VALUES


def _activate(total: Tensor, act: Fused | None, fast_tanh: bool) -> Tensor:
    """Apply the activation in place, since nothing else reads the product."""
    if act != "tanh":
        return total.relu_() if act else total
    if fast_tanh and total.dtype == torch.float32 and _is_large_on_cpu(total):
        return _TanhBySigmoid.apply(total)
    return total.tanh_()


class _TanhBySigmoid(torch.autograd.Function):
    """tanh as `2 * sigmoid(2 * x) - 1`, within about 1e-7. On AMD processors, torch's takes over twice as long."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        torch.add(torch.tensor(-1.0), x.add_(x).sigmoid_(), alpha=2, out=x)
        context.mark_dirty(x)
        context.save_for_backward(x)
        return x

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(gradient, *context.saved_tensors)
