"""`pipeline::sparse_sums`: `Ops.sparse_moments`.

Row `i` has the next `counts[i]` entries. An entry's term is the table's row for its id, times its value if it has one.
The results are each row's sum of terms [rows, width], and the sum of all their squares [rows, 1].
"""

from typing import Any

import torch
from torch import Tensor

# Not `custom_op`, whose wrappers take longer than these kernels do.
OPERANDS = "Tensor table, Tensor ids, Tensor counts, Tensor? values"
torch.library.define("pipeline::sparse_sums", f"({OPERANDS}) -> (Tensor, Tensor)")
torch.library.define("pipeline::sparse_sums_backward", f"(Tensor d_totals, Tensor d_squares, {OPERANDS}) -> Tensor")
sparse_sums = torch.ops.pipeline.sparse_sums.default
table_gradient = torch.ops.pipeline.sparse_sums_backward.default


def _scaled(rows: Tensor, values: Tensor | None) -> Tensor:
    return rows if values is None else rows * values.unsqueeze(1)


def _terms(table: Tensor, ids: Tensor, counts: Tensor, values: Tensor | None) -> tuple[Tensor, Tensor]:
    """Each entry's term, and the number of the row that it belongs to."""
    return _scaled(table.index_select(0, ids), values), torch.repeat_interleave(counts, output_size=ids.shape[0])


def sparse_sums_by_torch(table: Tensor, ids: Tensor, counts: Tensor, values: Tensor | None) -> tuple[Tensor, Tensor]:
    """The CUDA form, which also serves small batches and other types on the CPU."""
    terms, owners = _terms(table, ids, counts, values)
    squares = (terms * terms).sum(1, keepdim=True)
    totals = terms.new_zeros(counts.shape[0], terms.shape[1]).index_add_(0, owners, terms)
    return totals, squares.new_zeros(counts.shape[0], 1).index_add_(0, owners, squares)


def _term_gradients(d_totals: Tensor, d_squares: Tensor, terms: Tensor, owners: Tensor) -> Tensor:
    return d_totals.index_select(0, owners).addcmul(terms, d_squares.index_select(0, owners), value=2)


def table_gradient_by_torch(
    d_totals: Tensor, d_squares: Tensor, table: Tensor, ids: Tensor, counts: Tensor, values: Tensor | None
) -> Tensor:
    d_terms = _term_gradients(d_totals, d_squares, *_terms(table, ids, counts, values))
    return table.new_zeros(table.shape).index_add_(0, ids, _scaled(d_terms, values))


@torch.library.impl("pipeline::sparse_sums", "cpu")
def _sums_on_cpu(table: Tensor, ids: Tensor, counts: Tensor, values: Tensor | None) -> tuple[Tensor, Tensor]:
    from pipeline.backends.torch.kernels import cpu_sparse

    totals, squares = table.new_zeros(len(counts), table.shape[1]), table.new_empty(len(counts), 1)
    cpu_sparse.sums(*_checked_arrays(table, ids, counts, values), totals.numpy(), squares.numpy())
    return totals, squares


@torch.library.impl("pipeline::sparse_sums_backward", "cpu")
def _table_gradient_on_cpu(
    d_totals: Tensor, d_squares: Tensor, table: Tensor, ids: Tensor, counts: Tensor, values: Tensor | None
) -> Tensor:
    from pipeline.backends.torch.kernels import cpu_sparse

    found = table.new_zeros(table.shape)
    gradients = (each.detach().contiguous().numpy() for each in (d_totals, d_squares))
    cpu_sparse.table_gradient(*_checked_arrays(table, ids, counts, values), *gradients, found.numpy())
    return found


def _checked_arrays(table: Tensor, ids: Tensor, counts: Tensor, values: Tensor | None) -> list[Any]:
    """The operands as numpy arrays, validated because the kernels check no bounds."""
    id_array, count_array = ids.long().contiguous().numpy(), counts.long().contiguous().numpy()
    entries = {len(ids), count_array.sum(), len(ids if values is None else values)}
    if len(entries) > 1 or count_array.min(initial=0) < 0:
        raise ValueError("the counts of a sparse input do not add up to its entries")
    if len(ids) and id_array.view("uint64").max() >= len(table):
        raise IndexError(f"an id is outside a table of {len(table)} rows")
    value_array = None if values is None else values.detach().contiguous().numpy()
    return [id_array, count_array, value_array, table.detach().contiguous().numpy()]


@torch.library.register_fake(sparse_sums)
def _(table: Tensor, ids: Tensor, counts: Tensor, values: Tensor | None) -> tuple[Tensor, Tensor]:
    return table.new_empty(counts.shape[0], table.shape[1]), table.new_empty(counts.shape[0], 1)


@torch.library.register_fake(table_gradient)
def _(d_totals: Tensor, d_squares: Tensor, table: Tensor, *_: Any) -> Tensor:
    return table.new_empty(table.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(*inputs)


def _backward(ctx: Any, d_totals: Tensor, d_squares: Tensor) -> tuple[Tensor | None, ...]:
    table, ids, _, _ = operands = ctx.saved_tensors
    d_table = table_gradient(d_totals, d_squares, *operands) if ctx.needs_input_grad[0] else None
    d_values = None
    if ctx.needs_input_grad[3]:
        d_terms = _term_gradients(d_totals, d_squares, *_terms(*operands))
        d_values = (d_terms * table.index_select(0, ids)).sum(1)
    return d_table, None, None, d_values


torch.library.impl("pipeline::sparse_sums", "cuda", sparse_sums_by_torch)
torch.library.impl("pipeline::sparse_sums_backward", "cuda", table_gradient_by_torch)
torch.library.register_autograd(sparse_sums, _backward, setup_context=_save)
torch.library.register_autocast(sparse_sums, "cuda", torch.float32)
