"""The CPU kernels against the cells' formulas, stepped in float64."""

import numpy as np
import pytest
import torch

from pipeline.backends.torch import recurrent
from pipeline.backends.torch.kernels import launch
from pipeline.backends.torch.ops import TorchOps
from pipeline.ir.ops.cells import CellWeights, GruCell, LstmCell

CELLS = [
    (LstmCell(16), 16, False),
    (LstmCell(5), 3, True),
    (LstmCell(5, "relu", state_act="sigmoid"), None, True),
    (LstmCell(80), 37, True),
    (LstmCell(32), None, False),
    (GruCell(16), 7, True),
    (GruCell(70), 20, True),
    (GruCell(5, reset="before", update="replaces"), None, False),
    (GruCell(48, "relu", reset="before"), 33, False),
]


@pytest.fixture(autouse=True)
def kernels_for_any_batch(monkeypatch):
    monkeypatch.setattr(recurrent, "KERNEL_STEPS", 0)


def run_cell(cell, x, lengths, weights, reverse, final):
    return TorchOps(x.device, x.dtype, True).recur_by_kernel(cell, x, lengths, weights, reverse, final)


def operands(cell, width, extra, towers, lengths):
    generator = torch.Generator().manual_seed(1)

    def draw(*shape, scale=1.0):
        return (torch.randn(*shape, generator=generator) * scale).requires_grad_()

    columns, lstm = cell.gates * cell.size, isinstance(cell, LstmCell)
    return [
        draw(towers * int(lengths.sum()), width or columns),
        draw(towers, width, columns, scale=width**-0.5) if width else None,
        draw(towers, cell.size, columns, scale=cell.size**-0.5),
        draw(towers, columns),
        draw(towers, 3 * cell.size, scale=0.3) if extra and lstm else None,
        draw(towers, cell.size) if extra and not lstm else None,
    ]


def reference(cell, given, lengths, reverse, final):
    """Each tower alone."""
    ops = TorchOps(torch.device("cpu"), torch.float64, True)
    x, *weights = (each if each is None else each.double() for each in given)
    rows = x.chunk(len(weights[1]))
    towers = [CellWeights(*(each if each is None else each[n] for each in weights)) for n in range(len(rows))]
    return torch.cat([ops.recur(cell, a, lengths, b, reverse, final) for a, b in zip(rows, towers, strict=True)])


def largest(tensor):
    return float(tensor.abs().max()) if tensor.numel() else 0.0


def assert_same(cell, given, lengths, reverse, final):
    got = run_cell(cell, given[0], lengths, CellWeights(*given[1:]), reverse, final)
    want = reference(cell, given, lengths, reverse, final)
    torch.testing.assert_close(got.double(), want, atol=1e-5, rtol=1e-5)
    push, leaves = torch.randn_like(got), [each for each in given if each is not None]
    wanted = torch.autograd.grad(want, leaves, push.double(), materialize_grads=True)
    for _ in range(2):  # a backward pass must leave alone what the forward pass saved
        for a, b in zip(torch.autograd.grad(got, leaves, push, retain_graph=True), wanted, strict=True):
            torch.testing.assert_close(a, b, atol=2e-5 * largest(b), rtol=0)


@pytest.mark.parametrize(("cell", "width", "extra"), CELLS, ids=str)
@pytest.mark.parametrize(("towers", "reverse", "final"), [(1, False, False), (3, True, False), (2, False, True)])
def test_outputs_and_gradients(cell, width, extra, towers, reverse, final):
    for lengths in ([7], [0, 3, 0], [0, 0], np.random.default_rng(0).integers(0, 15, 90).tolist()):
        lengths = torch.tensor(lengths)
        assert_same(cell, operands(cell, width, extra, towers, lengths), lengths, reverse, final)


def test_threads_without_openmp(monkeypatch):
    monkeypatch.setattr(launch, "_openmp", lambda: None)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    cell, lengths = LstmCell(20), torch.arange(30)
    assert_same(cell, operands(cell, 9, True, 1, lengths), lengths, False, False)


def test_a_nan_in_one_batch_does_not_reach_the_next():
    cell, lengths = LstmCell(5), torch.tensor([4, 2, 9])
    given = operands(cell, 3, True, 1, lengths)
    poisoned = run_cell(cell, given[0] * torch.nan, lengths, CellWeights(*given[1:]), False, False)
    assert poisoned.isnan().all()
    poisoned.sum().backward()
    assert_same(cell, given, lengths, False, False)


@pytest.mark.parametrize(("cell", "module"), [(LstmCell(6), torch.nn.LSTM), (GruCell(6), torch.nn.GRU)])
def test_default_cells_are_torchs(cell, module):
    theirs, x = module(4, 6), torch.randn(9, 4)
    bias, candidate_bias = theirs.bias_ih_l0 + theirs.bias_hh_l0, None
    if module is torch.nn.GRU:
        bias, candidate_bias = torch.cat([bias[:12], theirs.bias_ih_l0[12:]]), theirs.bias_hh_l0[12:]
    weights = CellWeights(theirs.weight_ih_l0.T, theirs.weight_hh_l0.T, bias, None, candidate_bias)
    ours = TorchOps(torch.device("cpu"), torch.float32, False).recur(cell, x, torch.tensor([9]), weights, False)
    torch.testing.assert_close(ours, theirs(x)[0])
