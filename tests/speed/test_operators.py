"""Each `torch.library` operator under `opcheck`: its schema, its fake form, its gradient, and tracing."""

import pytest
import torch
from torch.library import opcheck

from pipeline.backends.torch import memory, recurrent
from pipeline.backends.torch.operators.crf import crf_log_partition
from pipeline.backends.torch.operators.cudnn import cudnn_recurrent, mode_of
from pipeline.backends.torch.operators.recurrent import CellSettings, sequence_schedule
from pipeline.backends.torch.operators.recurrent import recurrent as recurrent_operator
from pipeline.backends.torch.operators.sparse import sparse_sums
from pipeline.ir.ops.cells import GruCell, LstmCell
from tests.speed.test_cell_kernels import operands

LENGTHS = torch.tensor([3, 0, 4, 2])
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


def leaves_on(device, tensors):
    return [None if each is None else each.detach().to(device).requires_grad_() for each in tensors]


@on_each_device
@pytest.mark.parametrize(("cell", "width", "final"), [(LstmCell(5), 3, False), (GruCell(16), None, True)], ids=str)
def test_recurrent(monkeypatch, device, cell, width, final):
    # opcheck compares all that is saved, and memory from the pool has old values between the rows.
    monkeypatch.setattr(memory, "_pool", [])
    monkeypatch.setattr(memory, "POOLED_BUFFERS", 0)
    *given, peepholes, candidate_bias = leaves_on(device, operands(cell, width, True, 2, LENGTHS))
    extra, settings = candidate_bias if peepholes is None else peepholes, list(CellSettings.of(cell, True, final))
    opcheck(recurrent_operator, (*given, extra, sequence_schedule(LENGTHS).to(device), settings))


@on_each_device
@pytest.mark.parametrize(("cell", "directions"), [(LstmCell(5), 1), (GruCell(4), 2)], ids=str)
def test_cudnn_recurrent(request, device, cell, directions):
    x, *weights = operands(cell, 3, isinstance(cell, GruCell), 1, LENGTHS)
    x, *weights = leaves_on(device, [x, *[each[0] for each in weights if each is not None] * directions])
    arguments = x, weights, recurrent._time_major_order(LENGTHS, False)[2], mode_of(cell), directions, True
    if device == "cpu":
        request.getfixturevalue("gpu_path")
        opcheck(cudnn_recurrent, arguments)
    else:  # the last check would compare cuDNN's reserve, whose bytes are not all written
        opcheck(cudnn_recurrent, arguments, test_utils=("test_schema", "test_autograd_registration", "test_faketensor"))


@on_each_device
def test_crf_log_partition(device):
    opcheck(crf_log_partition, (*leaves_on(device, [torch.randn(9, 3), torch.randn(5, 3)]), LENGTHS.to(device)))


@on_each_device
@pytest.mark.parametrize("values", [None, torch.linspace(-1, 1, 9)], ids=["binary", "valued"])
def test_sparse_sums(device, values):
    table, values = leaves_on(device, [torch.randn(6, 3), values])
    opcheck(sparse_sums, (table, torch.arange(9, device=device) % 5, LENGTHS.to(device), values))
