"""Reads the rows of a large table so that its gradient is a sparse tensor, coalesced without waiting for the device."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pipeline.backends.torch.placement import never_compiled

# torch 2.11 warns until this switch has been set once, even where `check_invariants` is given.
with torch.sparse.check_sparse_tensor_invariants(False):
    pass


def distinct_ids(ids: Tensor) -> tuple[Tensor, Tensor]:
    """`torch.unique` with its inverse. On the CPU, numpy's vectorised sort is several times as fast."""
    if not ids.is_cpu:
        return torch.unique(ids, return_inverse=True)
    count = ids.numel()
    bits = count.bit_length()
    keys = ids.long().numpy().ravel() << bits
    keys |= np.arange(count)  # an id, then its place among the ids
    keys.sort()
    ordered = keys >> bits
    is_new = np.ones(count, bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_new[1:])
    places = np.empty(count, np.int64)
    keys &= (1 << bits) - 1
    places[keys] = is_new.astype(np.int64).cumsum() - 1
    return torch.from_numpy(ordered.compress(is_new)), torch.from_numpy(places).view(ids.shape)


class _TableRows(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, table: Tensor, distinct: Tensor) -> Tensor:
        context.shape = table.shape
        context.save_for_backward(distinct)
        # Bags of one id each. Unlike `index_select`, it prefetches its rows on a CPU.
        return F.embedding_bag(distinct.unsqueeze(1), table.detach(), mode="sum")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        indices = context.saved_tensors[0].unsqueeze(0)
        d_table = torch.sparse_coo_tensor(indices, gradient, context.shape, is_coalesced=True, check_invariants=False)
        return d_table, None


@never_compiled  # torch.compile cannot give a sparse gradient
def table_rows(table: Tensor, distinct: Tensor) -> Tensor:
    """These rows of a table. A shard's `read_rows` attribute fetches them from the processes that own them."""
    if read_rows := getattr(table, "read_rows", None):
        return read_rows(distinct)
    return _TableRows.apply(table, distinct)
