"""`TensorOps` on torch."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pipeline.ir.ops.tensors import Extent, Function, Reduction, TensorOps
from pipeline.ir.values import DType

REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "sum": torch.sum, "mean": torch.mean, "max": torch.amax, "min": torch.amin, "logsumexp": torch.logsumexp,
}  # fmt: skip


class _ChangeGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
        context.change = change
        return x.view_as(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.change(gradient), None


class _BorrowGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, value: Tensor, objective: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, gradient


class TorchTensorOps(TensorOps):
    def __init__(self, device: torch.device, dtype: torch.dtype, training: bool) -> None:
        self.device = device
        self.dtype = dtype
        self.training = training

    def placement(self, dtype: DType) -> dict[str, Any]:
        if dtype == "float":
            return {"dtype": self.dtype, "device": self.device}
        return {"dtype": torch.int64 if dtype == "int" else torch.bool}

    def together(self, *operands: Any) -> Sequence[Any]:
        """The operands on the device if any of them is, and else as they are."""
        if self.device.type == "cpu" or all(each.is_cpu for each in operands if isinstance(each, Tensor)):
            return operands
        return [self.to_device(each) if isinstance(each, Tensor) else each for each in operands]

    def constant(self, values: Any, dtype: DType = "float") -> Tensor:
        return torch.tensor(values, **self.placement(dtype))

    def full(self, shape: Sequence[Extent], value: float, dtype: DType = "float") -> Tensor:
        return torch.full([int(each) for each in shape], value, **self.placement(dtype))

    def arange(self, count: Extent) -> Tensor:
        return torch.arange(int(count))

    def uniform(self, shape: Sequence[Extent]) -> Tensor:
        return torch.rand([int(each) for each in shape], **self.placement("float"))

    def cast(self, x: Tensor, dtype: DType) -> Tensor:
        return torch.as_tensor(x).to(**self.placement(dtype), non_blocking=True)

    def to_device(self, x: Tensor) -> Tensor:
        return x.to(self.device, non_blocking=True)

    def to_host(self, x: Tensor) -> Tensor:
        return x.cpu()

    def size(self, x: Tensor, axis: int = 0) -> Extent:
        return x.shape[axis]

    def reshape(self, x: Tensor, shape: Sequence[Extent]) -> Tensor:
        return x.reshape([int(each) for each in shape])

    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return x.permute(*axes)

    def unsqueeze(self, x: Tensor, axis: int) -> Tensor:
        return x.unsqueeze(axis)

    def squeeze(self, x: Tensor, axis: int) -> Tensor:
        return x.squeeze(axis)

    def broadcast(self, x: Tensor, shape: Sequence[Extent]) -> Tensor:
        return x.expand([int(each) for each in shape])

    def concat(self, parts: Sequence[Tensor], axis: int = 0) -> Tensor:
        return torch.cat(list(self.together(*parts)), axis)

    def slice(self, x: Tensor, start: Extent, stop: Extent | None, axis: int = 0) -> Tensor:
        return x[(slice(None),) * (axis % x.ndim) + (slice(start, stop),)]

    def pad(self, x: Tensor, before: int, after: int, axis: int = 0, value: float = 0) -> Tensor:
        return F.pad(x, [0, 0] * (x.ndim - 1 - axis % x.ndim) + [before, after], value=value)

    def gather(self, x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
        x, indices = self.together(x, torch.as_tensor(indices))
        if indices.ndim == 1:
            return x.index_select(axis, indices)
        axis %= x.ndim
        return x.index_select(axis, indices.reshape(-1)).reshape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])

    def gather_along(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        x, indices = self.together(x, indices)
        return x.gather(axis, indices)

    def scatter_add(self, x: Tensor, indices: Tensor, count: Extent) -> Tensor:
        x, indices = self.together(x, indices)
        return x.new_zeros((int(count), *x.shape[1:])).index_add_(0, indices, x)

    def nonzero(self, mask: Tensor) -> Tensor:
        return mask.cpu().nonzero().squeeze(1)

    def apply(self, function: Function, x: Tensor) -> Tensor:
        return F.softplus(x) if function == "softplus" else getattr(torch, function)(x)

    def gelu(self, x: Tensor) -> Tensor:
        return F.gelu(x)

    def silu(self, x: Tensor) -> Tensor:
        return F.silu(x)

    def leaky_relu(self, x: Tensor, slope: float) -> Tensor:
        return F.leaky_relu(x, slope)

    def dropout(self, x: Tensor, rate: float) -> Tensor:
        return torch.native_dropout(x, rate, True)[0] if self.training and rate else x

    def scale_gradient(self, x: Tensor, factor: float) -> Tensor:
        return self.custom_gradient(x, lambda gradient: gradient * factor)

    def clip_gradient(self, x: Tensor, limit: float) -> Tensor:
        return self.custom_gradient(x, lambda gradient: gradient.clamp(-limit, limit))

    def power(self, x: Tensor, exponent: Tensor | float) -> Tensor:
        return x**exponent

    def maximum(self, a: Tensor, b: Tensor | float) -> Tensor:
        return torch.maximum(*self.together(a, b)) if isinstance(b, Tensor) else a.clamp(min=b)

    def minimum(self, a: Tensor, b: Tensor | float) -> Tensor:
        return torch.minimum(*self.together(a, b)) if isinstance(b, Tensor) else a.clamp(max=b)

    def clip(self, x: Tensor, low: float | None, high: float | None) -> Tensor:
        return x.clamp(low, high)

    def equal(self, a: Tensor, b: Tensor | float) -> Tensor:
        return torch.eq(*self.together(a, b))

    def where(self, mask: Tensor, a: Tensor | float, b: Tensor | float) -> Tensor:
        return torch.where(*self.together(mask, a, b))

    def reduce(self, how: Reduction, x: Tensor, axis: int, keep: bool = False) -> Tensor:
        return REDUCTIONS[how](x, axis, keep)

    def cumsum(self, x: Tensor, axis: int = 0) -> Tensor:
        return x.cumsum(axis)

    def argmax(self, x: Tensor, axis: int = -1) -> Tensor:
        return x.argmax(axis)

    def top_k(self, x: Tensor, k: Extent) -> tuple[Tensor, Tensor]:
        # torch.topk orders ties as it likes, but is far faster than a sort for a few of many.
        values, places = x.topk(int(k) + 1) if x.shape[-1] > 16 * int(k) else (x, None)
        if places is None or (values[..., 1:] == values[..., :-1]).any():
            values, places = x.sort(dim=-1, descending=True, stable=True)
        return values[..., : int(k)], places[..., : int(k)]

    def softmax(self, x: Tensor, axis: int = -1) -> Tensor:
        return x.softmax(axis)

    def log_softmax(self, x: Tensor, axis: int = -1) -> Tensor:
        return x.log_softmax(axis)

    def stop_gradient(self, x: Tensor) -> Tensor:
        return x.detach()

    def custom_gradient(self, x: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
        return _ChangeGradient.apply(x, change) if x.requires_grad else x

    def with_gradient_of(self, value: Tensor, objective: Tensor) -> Tensor:
        return _BorrowGradient.apply(value.detach(), objective) if objective.requires_grad else value

    def layer_norm(self, x: Tensor, weight: Tensor, bias: Tensor | None, epsilon: float) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], weight, bias, epsilon)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float, drop: float) -> Tensor:
        mask = self.to_device(mask)
        sees_a_key = mask.any(-1, keepdim=True)
        mask = mask | ~sees_a_key
        found = F.scaled_dot_product_attention(queries, keys, values, mask, drop * self.training, scale=scale)
        return found * sees_a_key
