"""`NetworkOps` on torch."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from pipeline.backends.torch.kernels import KERNEL_ENTRIES, dense_kernel_pays
from pipeline.backends.torch.recurrent import recur
from pipeline.backends.torch.tensors import TorchTensorOps
from pipeline.ir.cells import Cell, CellWeights
from pipeline.ir.ops.network import Entries, Fused, NetworkOps, SegmentReduction
from pipeline.ir.segments import gather_or_zero
from pipeline.ir.sparse import interleaved, moments_by_lookup
from pipeline.syntax.diagnostics import PipelineError

# A product with few columns, as at a classifier's end, is two to four times as fast with each column contiguous.
FEW_COLUMNS, MANY_VALUES = 16, 2**15


class TorchNetworkOps(TorchTensorOps, NetworkOps):
    sparse_tables: frozenset[int] = frozenset()  # the `id` of each parameter that takes a sparse gradient
    optimize = False  # whether kernels may be used

    def _has_cpu_kernels(self, x: Tensor) -> bool:
        return self.optimize and x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None, act: Fused | None = None) -> Tensor:
        if self.training and x.ndim == 2 and self._has_cpu_kernels(x) and dense_kernel_pays(len(x), weight.shape, act):
            from pipeline.backends.torch.kernels.dense import Dense

            return Dense.apply(x, weight, bias, act)
        total = self._product(x, weight, bias)
        return self.apply(act, total) if act else total

    def _product(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if weight.ndim == 2 and x.ndim == 2:
            if self._has_cpu_kernels(x) and 1 < weight.shape[1] < FEW_COLUMNS and x.numel() >= MANY_VALUES:
                return F.linear(x, weight.T.contiguous(), bias)
            return x @ weight if bias is None else torch.addmm(bias, x, weight)
        if x.ndim != 2:
            return x @ weight if bias is None else x @ weight + bias
        rows = x.unflatten(0, (len(weight), -1))  # sibling layers, each with its own weight
        return (rows @ weight if bias is None else torch.baddbmm(bias.unsqueeze(1), rows, weight)).flatten(0, 1)

    def lookup(self, table: Tensor, ids: Tensor) -> Tensor:
        return F.embedding(self.to_device(ids), table, sparse=id(table) in self.sparse_tables)

    def join_entries(self, parts: Sequence[Entries]) -> Entries:
        return interleaved(self, parts)  # type: ignore[arg-type]

    def sparse_matmul(self, ids: Tensor, counts: Tensor, values: Tensor | None, table: Tensor) -> Tensor:
        if self._has_row_kernel(ids, values, table):
            return self.sparse_moments(ids, counts, values, table)[0]
        offsets, sparse = self.to_device(counts.cumsum(0) - counts), id(table) in self.sparse_tables
        return F.embedding_bag(ids, table, offsets, mode="sum", per_sample_weights=values, sparse=sparse)

    def sparse_moments(self, ids: Tensor, counts: Tensor, values: Tensor | None, table: Tensor) -> Sequence[Tensor]:
        if not self._has_row_kernel(ids, values, table):
            return moments_by_lookup(self, ids, counts, values, table)  # type: ignore[arg-type]
        from pipeline.backends.torch.kernels.rows import SparseSums

        return SparseSums.apply(
            table, ids.long(), counts.long(), table.new_ones(len(ids)) if values is None else values
        )

    def _has_row_kernel(self, ids: Tensor, values: Tensor | None, table: Tensor) -> bool:
        fixed = values is None or not values.requires_grad
        return id(table) in self.sparse_tables and len(ids) >= KERNEL_ENTRIES and fixed and self._has_cpu_kernels(table)

    def segment_ids(self, lengths: Tensor) -> Tensor:
        return torch.repeat_interleave(lengths)

    def segment_reduce(self, how: SegmentReduction, x: Tensor, lengths: Tensor) -> Tensor:
        if how in ("first", "last"):
            rows = lengths.cumsum(0) - (lengths if how == "first" else 1)
            return self.gather(x, rows) if lengths.all() else gather_or_zero(self, x, rows, lengths > 0)  # type: ignore[arg-type]
        owner, count = self.segment_ids(lengths), len(lengths)
        if how == "sum":
            return self.scatter_add(x, owner, count)
        x, owner = self.together(x, owner)
        column, shape = (-1, *[1] * (x.ndim - 1)), (count, *x.shape[1:])
        index = owner.view(column).expand_as(x)
        largest = x.new_zeros(shape).scatter_reduce_(0, index, x.detach(), "amax", include_self=False)
        if not x.requires_grad:
            return largest
        steps = len(x)  # also the row of zeros that an empty sequence takes
        places = torch.arange(steps, device=x.device).view(column).masked_fill(x < largest[owner], steps)
        first = torch.full(shape, steps, device=x.device).scatter_reduce_(0, index, places, "amin")
        return self.pad(x, 0, 1).gather(0, first)

    def batch_norm(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        mean: Tensor,
        variance: Tensor,
        epsilon: float,
        momentum: float,
        unbiased: bool,
    ) -> Tensor:
        # One value has no spread to learn from, so a short last batch uses the running statistics.
        if not self.training or x.numel() <= x.shape[1]:
            return F.batch_norm(x, mean.clone(), variance.clone(), weight, bias, False, 0.0, epsilon)
        if unbiased:
            return F.batch_norm(x, mean, variance, weight, bias, True, momentum, epsilon)
        batch_variance, batch_mean = torch.var_mean(x.detach().to(mean.dtype), [0, *range(2, x.ndim)], correction=0)
        mean.lerp_(batch_mean, momentum)
        variance.lerp_(batch_variance, momentum)
        return F.batch_norm(x, None, None, weight, bias, True, 0.0, epsilon)

    def recur(
        self, cell: Cell, x: Tensor, lengths: Tensor, weights: CellWeights, reverse: bool, final: bool = False
    ) -> Tensor:
        return recur(self, cell, x, lengths, weights, reverse, final)

    def require_equal(self, a: Tensor, b: Tensor, message: str) -> None:
        if a is not b and not torch.equal(a, b):
            left, right = next(
                ((m, n) for m, n in zip(a.tolist(), b.tolist(), strict=False) if m != n), (len(a), len(b))
            )
            raise PipelineError(f"{message}, but in one sample they have {left} and {right} steps")
