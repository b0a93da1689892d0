"""`NetworkOps` on torch, but for recurrent cells."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pipeline.backends.torch.kernels import KERNEL_ENTRIES
from pipeline.backends.torch.linear import linear
from pipeline.backends.torch.operators.sparse import sparse_sums, sparse_sums_by_torch
from pipeline.backends.torch.placement import is_gpu
from pipeline.backends.torch.sparse_gradients import distinct_ids, table_rows
from pipeline.backends.torch.tensors import TorchTensorOps
from pipeline.ir.ops import Ops
from pipeline.ir.ops.network import Entries, NetworkOps, SegmentReduction
from pipeline.ir.ops.tensors import Fused
from pipeline.ir.segments import gather_or_zero, starts
from pipeline.ir.sparse import interleaved
from pipeline.syntax.diagnostics import PipelineError


class TorchNetworkOps(TorchTensorOps, NetworkOps):
    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None, act: Fused | None = None) -> Tensor:
        return self.on_device(linear, x, weight, bias, act, self.optimize and self.training)

    def lookup(self, table: Tensor, ids: Tensor) -> Tensor:
        table, ids = self._rows_in_use(table, ids)
        return self.on_device(F.embedding, ids, table)

    def join_entries(self, parts: Sequence[Entries]) -> Entries:
        return interleaved(cast(Ops, self), parts)

    def sparse_matmul(self, ids: Tensor, counts: Tensor, values: Tensor | None, table: Tensor) -> Tensor:
        if self.optimize and id(table) in self.sparse_tables and not is_gpu(self.device):
            return self.sparse_moments(ids, counts, values, table)[0]
        table, ids = self._rows_in_use(table, ids)
        return self.on_device(_embedding_bag, table, ids, starts(cast(Ops, self), counts), values)

    def sparse_moments(self, ids: Tensor, counts: Tensor, values: Tensor | None, table: Tensor) -> Sequence[Tensor]:
        sums = _sparse_sums if self.optimize and self.dtype == torch.float32 else sparse_sums_by_torch
        table, ids = self._rows_in_use(table, ids)
        return self.unpack(self.on_device(sums, table, ids, counts, values), 2)

    def _rows_in_use(self, table: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
        """For a table with a sparse gradient, a small dense table of the rows that the ids use, and ids into that."""
        if id(table) not in self.sparse_tables:
            return table, ids
        distinct, places = self.unpack(self.run(distinct_ids, ids), 2)
        return self.on_device(table_rows, table, distinct), places

    def segment_ids(self, lengths: Tensor) -> Tensor:
        return self.run(_segment_ids, lengths)

    def segment_reduce(self, how: SegmentReduction, x: Tensor, lengths: Tensor) -> Tensor:
        if how in ("first", "last"):
            rows = self.cumsum(lengths) - (lengths if how == "first" else 1)
            return gather_or_zero(cast(Ops, self), x, rows, lengths > 0)
        if how == "sum":
            return self.scatter_add(x, self.segment_ids(lengths), self.size(lengths))
        return self.run(_segment_max, x, self.segment_ids(lengths), count=self.size(lengths))

    def batch_norm(self, *operands: Any, **keywords: Any) -> Tensor:
        return self.on_device(_batch_norm, *operands, **keywords, training=self.training)

    def require_equal(self, a: Tensor, b: Tensor, message: str) -> None:
        if a is not b:
            self.check(_require_equal, a, b, message)


def _embedding_bag(table: Tensor, ids: Tensor, offsets: Tensor, values: Tensor | None) -> Tensor:
    return F.embedding_bag(ids, table, offsets, mode="sum", per_sample_weights=values)


def _sparse_sums(table: Tensor, ids: Tensor, counts: Tensor, values: Tensor | None) -> tuple[Tensor, Tensor]:
    is_small = table.is_cpu and not torch.compiler.is_dynamo_compiling() and len(ids) < KERNEL_ENTRIES
    return (sparse_sums_by_torch if is_small else sparse_sums)(table, ids, counts, values)


def _segment_ids(lengths: Tensor) -> Tensor:
    if lengths.is_cpu and not torch.compiler.is_dynamo_compiling():  # torch would wake all its threads for a few rows
        return torch.from_numpy(np.arange(len(lengths)).repeat(lengths.numpy()))
    return torch.repeat_interleave(lengths)


def _segment_max(x: Tensor, owners: Tensor, count: int) -> Tensor:
    column, shape = (-1, *[1] * (x.ndim - 1)), (count, *x.shape[1:])
    index = owners.view(column).expand_as(x)
    largest = x.new_zeros(shape).scatter_reduce_(0, index, x.detach(), "amax", include_self=False)
    if not x.requires_grad:
        return largest
    # Only the first step that has the maximum gets its gradient. An empty sequence takes a row of zeros, added last.
    steps = x.shape[0]
    places = torch.arange(steps, device=x.device).view(column).masked_fill(x < largest[owners], steps)
    first = torch.full(shape, steps, device=x.device).scatter_reduce_(0, index, places, "amin")
    return torch.cat([x, x.new_zeros(1, *x.shape[1:])]).gather(0, first)


def _batch_norm(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    epsilon: float,
    momentum: float,
    unbiased: bool,
    training: bool,
) -> Tensor:
    # One value has no spread to learn from, so a short last batch uses the running statistics.
    if not training or x.numel() <= x.shape[1]:
        return F.batch_norm(x, mean.clone(), variance.clone(), weight, bias, False, 0.0, epsilon)
    if unbiased:
        return F.batch_norm(x, mean, variance, weight, bias, True, momentum, epsilon)
    batch_variance, batch_mean = torch.var_mean(x.detach().to(mean.dtype), [0, *range(2, x.ndim)], correction=0)
    mean.lerp_(batch_mean, momentum)
    variance.lerp_(batch_variance, momentum)
    return F.batch_norm(x, None, None, weight, bias, True, 0.0, epsilon)


def _require_equal(a: Tensor, b: Tensor, message: str) -> None:
    if not torch.equal(a, b):
        differences = ((left, right) for left, right in zip(a.tolist(), b.tolist(), strict=False) if left != right)
        left, right = next(differences, (len(a), len(b)))
        raise PipelineError(f"{message}, but in one sample they have {left} and {right} steps")
