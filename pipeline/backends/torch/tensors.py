"""`TensorOps` on torch."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pipeline.backends.torch.placement import Placement, identity, never_compiled
from pipeline.ir.ops.tensors import Extent, Function, Reduction, TensorOps
from pipeline.ir.values import DType

REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "sum": torch.sum, "mean": torch.mean, "max": torch.amax, "min": torch.amin, "logsumexp": torch.logsumexp,
}  # fmt: skip
HOST_TYPES = {"int": torch.int64, "bool": torch.bool}


class TorchTensorOps(Placement, TensorOps):
    def constant(self, values: Any, dtype: DType = "float") -> Tensor:
        if dtype == "float":
            return torch.tensor(values, dtype=self.dtype, device=self.device)
        return self.on_host(torch.tensor, values, dtype=HOST_TYPES[dtype])

    def full(self, shape: Sequence[Extent], value: float, dtype: DType = "float") -> Tensor:
        size = self.numbers(shape)
        if dtype == "float":
            return self.on_device(torch.full, size=size, fill_value=value, dtype=self.dtype, device=self.device)
        return self.on_host(torch.full, size, value, dtype=HOST_TYPES[dtype])

    def arange(self, count: Extent) -> Tensor:
        return self.on_host(torch.arange, self.number(count))

    def uniform(self, shape: Sequence[Extent]) -> Tensor:
        return self.on_device(torch.rand, size=self.numbers(shape), dtype=self.dtype, device=self.device)

    def cast(self, x: Tensor, dtype: DType) -> Tensor:
        if dtype == "float":
            return self.on_device(torch.as_tensor, x, dtype=self.dtype, device=self.device)
        return self.run(torch.as_tensor, x, dtype=HOST_TYPES[dtype])

    def to_device(self, x: Tensor) -> Tensor:
        return self.on_device(identity, x)

    def to_host(self, x: Tensor) -> Tensor:
        return self.on_host(Tensor.cpu, x)

    def size(self, x: Tensor, axis: int = 0) -> Extent:
        return self.on_host(Tensor.size, x, axis)

    def reshape(self, x: Tensor, shape: Sequence[Extent]) -> Tensor:
        return self.run(torch.reshape, x, shape=self.numbers(shape))

    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return self.run(torch.permute, x, list(axes))

    def unsqueeze(self, x: Tensor, axis: int) -> Tensor:
        return self.run(torch.unsqueeze, x, axis)

    def squeeze(self, x: Tensor, axis: int) -> Tensor:
        return self.run(torch.squeeze, x, axis)

    def broadcast(self, x: Tensor, shape: Sequence[Extent]) -> Tensor:
        return self.run(torch.broadcast_to, x, size=self.numbers(shape))

    def concat(self, parts: Sequence[Tensor], axis: int = 0) -> Tensor:
        return self.run(torch.cat, list(parts), axis)

    def slice(self, x: Tensor, start: Extent, stop: Extent | None, axis: int = 0) -> Tensor:
        return self.run(_slice, x, axis, start=self.number(start), stop=None if stop is None else self.number(stop))

    def split(self, x: Tensor, sizes: Sequence[int], axis: int = 0) -> Sequence[Tensor]:
        return self.unpack(self.run(torch.split, x, list(sizes), axis), len(sizes))

    def pad(self, x: Tensor, before: int, after: int, axis: int = 0, value: float = 0) -> Tensor:
        return self.run(_pad, x, before, after, axis, value)

    def gather(self, x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
        return self.run(_take, x, indices, axis)

    def gather_along(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        return self.run(torch.gather, x, axis, indices)

    def scatter_add(self, x: Tensor, indices: Tensor, count: Extent) -> Tensor:
        return self.run(_scatter_add, x, indices, count=self.number(count))

    def nonzero(self, mask: Tensor) -> Tensor:
        return self.on_host(_nonzero, mask)

    def apply(self, function: Function, x: Tensor) -> Tensor:
        return self.run(F.softplus if function == "softplus" else getattr(torch, function), x)

    def gelu(self, x: Tensor) -> Tensor:
        return self.run(F.gelu, x)

    def silu(self, x: Tensor) -> Tensor:
        return self.run(F.silu, x)

    def leaky_relu(self, x: Tensor, slope: float) -> Tensor:
        return self.run(F.leaky_relu, x, slope)

    def dropout(self, x: Tensor, rate: float) -> Tensor:
        return self.run(_dropout, x, rate) if self.training and rate else x

    def power(self, x: Tensor, exponent: Tensor | float) -> Tensor:
        return self.run(operator.pow, x, exponent)

    def maximum(self, a: Tensor, b: Tensor | float) -> Tensor:
        return self.run(_maximum, a, b)

    def minimum(self, a: Tensor, b: Tensor | float) -> Tensor:
        return self.run(_minimum, a, b)

    def clip(self, x: Tensor, low: float | None, high: float | None) -> Tensor:
        return self.run(torch.clamp, x, low, high)

    def equal(self, a: Tensor, b: Tensor | float) -> Tensor:
        return self.run(torch.eq, a, b)

    def where(self, mask: Tensor, a: Tensor | float, b: Tensor | float) -> Tensor:
        return self.run(torch.where, mask, a, b)

    def reduce(self, how: Reduction, x: Tensor, axis: int, keep: bool = False) -> Tensor:
        return self.run(REDUCTIONS[how], x, axis, keep)

    def cumsum(self, x: Tensor, axis: int = 0) -> Tensor:
        return self.run(torch.cumsum, x, axis)

    def argmax(self, x: Tensor, axis: int = -1) -> Tensor:
        return self.run(torch.argmax, x, axis)

    def top_k(self, x: Tensor, k: Extent) -> tuple[Tensor, Tensor]:
        values, places = self.unpack(self.run(_top_k, x, k=self.number(k)), 2)
        return values, places

    def softmax(self, x: Tensor, axis: int = -1) -> Tensor:
        return self.run(torch.softmax, x, axis)

    def log_softmax(self, x: Tensor, axis: int = -1) -> Tensor:
        return self.run(torch.log_softmax, x, axis)

    def nll_loss(self, logs: Tensor, labels: Tensor) -> Tensor:
        return self.unsqueeze(self.on_device(F.nll_loss, logs, labels, reduction="none"), 1)

    def stop_gradient(self, x: Tensor) -> Tensor:
        return self.run(torch.detach, x)

    def scale_gradient(self, x: Tensor, factor: float) -> Tensor:
        return self.run(_change_gradient, x, torch.mul, factor)

    def clip_gradient(self, x: Tensor, limit: float) -> Tensor:
        return self.run(_change_gradient, x, torch.clamp, -limit, limit)

    def custom_gradient(self, x: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
        return _change_gradient(x, change)

    def with_gradient_of(self, value: Tensor, objective: Tensor) -> Tensor:
        return self.run(_with_gradient_of, value, objective)

    def layer_norm(self, x: Tensor, weight: Tensor, bias: Tensor | None, epsilon: float) -> Tensor:
        return self.on_device(_layer_norm, x, weight, bias, epsilon)

    def attend(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        mask: Tensor,
        scale: float,
        drop: float,
        bias: Tensor | None = None,
    ) -> Tensor:
        term, sees_a_key = self.unpack(self.run(_attention_bias, mask, self.dtype), 2)
        if bias is not None:
            term = self.on_device(torch.add, term, bias)
        return self.on_device(_attend, queries, keys, values, term, sees_a_key, scale, drop if self.training else 0.0)


def _slice(x: Tensor, axis: int, start: int, stop: int | None) -> Tensor:
    whole_axes = (slice(None),) * (axis % x.ndim)
    return x[(*whole_axes, slice(start, stop))]


def _pad(x: Tensor, before: int, after: int, axis: int, value: float) -> Tensor:
    later_axes = x.ndim - 1 - axis % x.ndim
    return F.pad(x, [0, 0] * later_axes + [before, after], value=value)


def _take(x: Tensor, indices: Tensor | int, axis: int) -> Tensor:
    if not isinstance(indices, Tensor):
        return x.select(axis, indices)
    if indices.ndim == 1:
        return x.index_select(axis, indices)
    axis %= x.ndim
    return x.index_select(axis, indices.reshape(-1)).reshape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


def _scatter_add(x: Tensor, indices: Tensor, count: int) -> Tensor:
    return x.new_zeros((count, *x.shape[1:])).index_add_(0, indices, x)


@never_compiled
def _nonzero(mask: Tensor) -> Tensor:
    return mask.cpu().nonzero().squeeze(1)


def _dropout(x: Tensor, rate: float) -> Tensor:
    if x.is_cpu:  # torch's own draws its mask twice as slowly there
        kept = torch.rand(x.shape).ge_(rate).div_(1 - rate)
        return x * kept.to(x.dtype)
    return torch.native_dropout(x, rate, True)[0]


def _maximum(a: Tensor, b: Tensor | float) -> Tensor:
    return torch.maximum(a, b) if isinstance(b, Tensor) else a.clamp(min=b)


def _minimum(a: Tensor, b: Tensor | float) -> Tensor:
    return torch.minimum(a, b) if isinstance(b, Tensor) else a.clamp(max=b)


def _top_k(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    # On a CPU, torch.topk is far faster than a sort for a few of many, but it orders ties as it likes.
    if x.is_cpu and x.shape[-1] > 16 * k:
        values, places = x.topk(k + 1)
        if not (values[..., 1:] == values[..., :-1]).any():
            return values[..., :k], places[..., :k]
    values, places = x.sort(dim=-1, descending=True, stable=True)
    return values[..., :k], places[..., :k]


def _layer_norm(x: Tensor, weight: Tensor, bias: Tensor | None, epsilon: float) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], weight, bias, epsilon)


def _attention_bias(mask: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
    """The mask as a term of the scores, and which queries see a key, unless all are known to.

    Some attention kernels give NaN for a query that sees no key. So it gets to see all, and its result is zeroed.
    """
    sees_a_key = mask.any(-1, keepdim=True)
    bias = torch.zeros(mask.shape, dtype=dtype, device=mask.device).masked_fill_(~mask & sees_a_key, -torch.inf)
    is_known = mask.is_cpu and not torch.compiler.is_dynamo_compiling()
    return bias, None if is_known and sees_a_key.all() else sees_a_key


def _attend(
    queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor, sees_a_key: Tensor | None, scale: float, drop: float
) -> Tensor:
    found = F.scaled_dot_product_attention(queries, keys, values, bias.to(queries.dtype), drop, scale=scale)
    return found if sees_a_key is None else found * sees_a_key


class _ChangeGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, change: Callable[..., Tensor], settings: tuple[float, ...]) -> Tensor:
        context.change, context.settings = change, settings
        return x.view_as(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.change(gradient, *context.settings), None, None


def _change_gradient(x: Tensor, change: Callable[..., Tensor], *settings: float) -> Tensor:
    return _ChangeGradient.apply(x, change, settings) if x.requires_grad else x


class _StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, value: Tensor, objective: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, gradient


def _with_gradient_of(value: Tensor, objective: Tensor) -> Tensor:
    return _StraightThrough.apply(value.detach(), objective) if objective.requires_grad else value
