"""The CPU kernels for a table's sparse gradient."""

import pytest
import torch

from pipeline.backends.torch.kernels.row_updates import adagrad_rows, coalesced_gradient, merge_rows


@pytest.mark.parametrize(("entries", "rows"), [(0, 5), (9, 1), (300, 40), (3000, 5000), (300, 2**40)])
def test_a_gradient_is_coalesced_as_torch_does_it(entries, rows):
    ids, values = torch.randint(rows, (entries,)), torch.randn(entries, 3)
    ours = coalesced_gradient(ids, values, (rows, 3))
    theirs = torch.sparse_coo_tensor(ids[None], values, (rows, 3), check_invariants=True).coalesce()
    assert torch.equal(ours.indices(), theirs.indices())
    torch.testing.assert_close(ours.values(), theirs.values())


def test_the_operators_are_registered_properly():
    torch.library.opcheck(merge_rows, (torch.tensor([4, 1, 4]), torch.randn(3, 2)))
    tensors = torch.randn(5, 2), torch.rand(5, 2), torch.tensor([1, 4]), torch.randn(2, 2)
    torch.library.opcheck(adagrad_rows, (*tensors, 0.1, 0.0, 1e-10))
