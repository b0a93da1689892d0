"""The CUDA forms of the operators. Without a GPU, Triton interprets its kernels, and a stand-in plays cuDNN."""

import copy
import os
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch

from pipeline.backends.torch import recurrent
from pipeline.backends.torch.module import Network
from pipeline.backends.torch.operators import crf, sparse
from pipeline.backends.torch.operators import recurrent as operator
from pipeline.backends.torch.ops import TorchOps
from pipeline.backends.torch.precision import matmul_precision, uses_tf32
from pipeline.ir.adapters import with_adapters
from pipeline.ir.ops.cells import CellWeights, GruCell, LstmCell
from tests.speed.test_cell_kernels import largest, operands, reference
from tests.support.engines import graph_of, random_weights
from tests.support.rows import pack, random_rows

pytest.importorskip("triton")

CELLS = {
    "towers with peepholes": (LstmCell(16), 5, True, 2, True, False),
    "final state": (LstmCell(6), 4, False, 2, False, True),
    "projected, two tiles": (LstmCell(70, "relu", state_act="sigmoid"), None, True, 1, False, False),
    "gru towers": (GruCell(20), 3, True, 2, True, True),
    "gru with the reset before": (GruCell(70, reset="before", update="replaces"), None, False, 1, False, False),
}


@pytest.fixture(params=[pytest.param("cuda", marks=pytest.mark.gpu), *["cpu"] * (not torch.cuda.is_available())])
def device(request):
    """A GPU, or else the CPU on a GPU's path. A kernel that fails its self-test fails the test."""
    if request.param == "cpu":
        request.getfixturevalue("gpu_path")
    with matmul_precision("float32"), warnings.catch_warnings():
        warnings.filterwarnings("error", ".*slower way")
        yield torch.device(request.param)


def assert_same(got, want, leaves):
    torch.testing.assert_close(got.cpu().double(), want, atol=1e-5, rtol=1e-5)
    push = torch.randn_like(want)
    wanted = torch.autograd.grad(want, leaves, push, materialize_grads=True)
    for a, b in zip(torch.autograd.grad(got, leaves, push.to(got)), wanted, strict=True):
        torch.testing.assert_close(a, b, atol=2e-5 * largest(b), rtol=0)


@pytest.mark.parametrize(("cell", "width", "extra", "towers", "reverse", "final"), CELLS.values(), ids=CELLS)
def test_triton_cells(monkeypatch, device, cell, width, extra, towers, reverse, final):
    from pipeline.backends.torch.kernels import triton_recurrent

    monkeypatch.setattr(operator, "_kernels", lambda x: triton_recurrent)
    for lengths in (torch.tensor([3, 0, 4, *[1, 2] * 8]), torch.tensor([0, 0])):
        given = operands(cell, width, extra, towers, lengths)
        x, *weights = (each if each is None else each.to(device) for each in given)
        ops = TorchOps(device, torch.float32, True)
        got = ops.recur_by_kernel(cell, x, lengths, CellWeights(*weights), reverse, final)
        want = reference(cell, given, lengths, reverse, final)
        assert_same(got, want, [each for each in given if each is not None])


@pytest.mark.parametrize(("tags", "spread"), [(1, 1), (5, 1), (16, 1), (40, 1), (4, 8)])
def test_triton_crf(device, tags, spread):
    torch.manual_seed(0)
    lengths = torch.tensor([0, 9, 1, 0, 2])
    leaves = [torch.randn(shape).mul(spread).requires_grad_() for shape in [(12, tags), (tags + 2, tags)]]
    totals, visits, uses = (
        each.cpu() for each in crf.crf_by_triton(*(each.detach().to(device) for each in (*leaves, lengths)))
    )
    scores, weight = (each.double() for each in leaves)
    want = TorchOps(torch.device("cpu"), torch.float64, True).log_partition(scores, lengths, weight)
    torch.testing.assert_close(totals.double(), want, atol=1e-5, rtol=1e-5)
    for sequence, total in enumerate(want):
        to_scores, to_weight = torch.autograd.grad(total, leaves, retain_graph=True)
        own = (torch.repeat_interleave(lengths) == sequence).unsqueeze(1)
        torch.testing.assert_close((visits * own, uses[sequence]), (to_scores, to_weight), atol=2e-5, rtol=0)


def test_the_cuda_form_of_sparse_sums_is_the_cpus(device):
    torch.manual_seed(0)
    given = torch.randn(9, 4), torch.randint(9, [20]), torch.tensor([0, 12, 1, 7, 0]), torch.randn(20)
    gradients = torch.randn(5, 4), torch.randn(5, 1)
    found = sparse.sparse_sums_by_torch(*(each.to(device) for each in given))
    torch.testing.assert_close(found, sparse.sparse_sums(*given), check_device=False)
    found = sparse.table_gradient_by_torch(*(each.to(device) for each in (*gradients, *given)))
    torch.testing.assert_close(found.cpu(), sparse.table_gradient(*gradients, *given))


BOTH_WAYS = """
    ahead: {{op: {op}, input: xs, size: 5 {more}}}
    back: {{op: {op}, input: xs, size: 5, reverse: true {more}}}
    first: {{op: pool, input: back, how: first}}
    spread: {{op: expand, input: first, like: xs}}
    out: {{op: concat, input: [ahead, spread]}}
"""
STANDARD = {
    "bidirectional lstm": BOTH_WAYS.format(op="lstm", more=""),
    "bidirectional gru": BOTH_WAYS.format(op="gru", more=""),
    "bidirectional rnn": BOTH_WAYS.format(op="rnn", more=", act: relu, bias: false"),
    "reversed and nested": "{op: gru, input: xss, size: 3, reverse: true}",
    "rnn": "{op: rnn, input: xs, size: 3}",
}


def moved(network, device):
    """On the CPU, only a change of type makes `.to` do anything."""
    return network.double().to(device, torch.float32)


@pytest.mark.parametrize("text", STANDARD.values(), ids=STANDARD)
def test_standard_cells_by_cudnn(device, text):
    graph = graph_of(text)
    weights = random_weights(graph)
    plain = Network(graph, weights, optimize=False).double()
    for network in (moved(Network(graph, weights), device), copy.deepcopy(Network(graph, weights)).to(device)):
        for count, longest in [(6, 5), (2, 0)]:
            batch = pack(graph.inputs, random_rows(graph, count, np.random.default_rng(0), 0, longest))
            got, want = network(batch)["out"], plain(batch)["out"]
            torch.testing.assert_close(got.cpu().double(), want, atol=1e-5, rtol=1e-5)
            push = torch.randn_like(want)
            wanted = torch.autograd.grad(want, list(plain.parameters()), push, materialize_grads=True)
            for _ in range(2):
                found = torch.autograd.grad(got, list(network.parameters()), push.to(got), retain_graph=True)
                for a, b in zip(found, wanted, strict=True):
                    torch.testing.assert_close(a.cpu().double(), b, atol=2e-5 * largest(b), rtol=0)


@pytest.mark.parametrize("op", ["lstm", "gru"])
def test_cudnn_runs_both_directions_in_one_call_on_the_parameters_own_memory(gpu_path, op):
    graph = graph_of(BOTH_WAYS.format(op=op, more=""))
    weights, batch = random_weights(graph), pack(graph.inputs, random_rows(graph, 4, np.random.default_rng(0), 1))
    networks = moved(Network(graph, weights), "cpu"), Network(graph, weights, optimize=False)
    networks[0](batch)
    gpu_path.clear()  # of the self-test's call
    for network in networks:
        optimizer = torch.optim.Adam(network.parameters(), 0.01, fused=True)
        for _ in range(3):
            optimizer.zero_grad()
            network(batch)["out"].square().sum().backward()
            optimizer.step()
    (memory,) = {each.untyped_storage().data_ptr() for each in networks[0].parameters()}
    assert [each.data_ptr() for each in gpu_path] == [memory] * 3
    for name, array in networks[1].arrays().items():
        np.testing.assert_allclose(networks[0].arrays()[name], array, atol=1e-5)


def test_weights_that_lora_adapts_stay_out_of_cudnns_buffer(gpu_path):
    text = "a: {op: lstm, input: xs, size: 3, weight: {lora: 1}}\nout: {op: lstm, input: a, size: 2}"
    graph = with_adapters(graph_of(text))
    weights, batch = random_weights(graph), pack(graph.inputs, random_rows(graph, 4, np.random.default_rng(0), 1))
    network = moved(Network(graph, weights), "cpu")
    in_a_buffer = {name for name, each in network.tensors().items() if each.untyped_storage().nbytes() > each.nbytes}
    assert in_a_buffer == {"out.input_weight", "out.weight", "out.bias"}
    torch.testing.assert_close(network(batch), Network(graph, weights, optimize=False)(batch))


def operators_of(network, batch):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        found = network(batch)["out"]
    return found, {event.name for event in profile.events() if event.name.startswith("pipeline::")}


@pytest.mark.parametrize("fault", ["differs", "does not compile", "switched off"])
def test_a_kernel_that_fails_its_self_test_gives_way_to_plain_operations(monkeypatch, gpu_path, fault):
    def faulty(*given):
        if fault == "differs":
            return kernel(*given) * 1.1
        raise RuntimeError("no compiler")

    kernel = recurrent._kernel
    monkeypatch.setattr(recurrent, "_kernel", faulty)
    monkeypatch.setenv("PIPELINE_GPU_KERNELS", "0" if fault == "switched off" else "")
    graph = graph_of("a: {op: lstm, input: xs, size: 3, peepholes: true}\nout: {op: gru, input: a, size: 1, act: relu}")
    batch = pack(graph.inputs, random_rows(graph, 4, np.random.default_rng(0)))
    network = Network(graph, random_weights(graph))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        network(batch)
    assert [str(each.message).partition(" on this")[0] for each in caught] == {
        "differs": ["Triton's recurrent kernel differs from plain operations"],
        "does not compile": ["Triton's recurrent kernel failed (RuntimeError: no compiler)"],
        "switched off": [],
    }[fault]
    found, operators = operators_of(network, batch)
    assert not operators
    torch.testing.assert_close(found, Network(graph, random_weights(graph), optimize=False)(batch)["out"])


def test_tf32_is_one_setting_for_cublas_cudnn_and_triton():
    from pipeline.backends.torch.kernels.triton_recurrent import settings_for

    def state():
        triton = settings_for(operator.CellSettings.of(LstmCell(4), False, False), 4)["precision"] == "tf32"
        cudnn = torch.backends.cudnn
        return [uses_tf32(), triton, cudnn.conv.fp32_precision == "tf32", cudnn.rnn.fp32_precision == "tf32"]

    before = state()
    for precision in ("float32", "tf32", "bf16"):
        with matmul_precision(precision):
            assert state() == [precision == "tf32"] * 4
    assert state() == before


COMPILE = """
import triton
from triton.backends.compiler import GPUTarget
from pipeline.backends.torch.kernels import triton_cells, triton_crf, triton_recurrent
from pipeline.backends.torch.operators.recurrent import CellSettings
from pipeline.ir.ops.cells import GruCell, LstmCell

def build(kernel, settings):
    options = {"num_warps": settings.pop("num_warps", 4)}
    types = {"schedule": "*i64", "ends": "*i64", "sequences": "i32", "steps": "i32"}
    types |= dict.fromkeys(settings, "constexpr")
    source = triton.compiler.ASTSource(kernel, {name: types.get(name, "*fp32") for name in kernel.arg_names}, settings)
    for capability in 80, 90:
        compiled = triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)
        assert compiled.asm["cubin"] and compiled.metadata.shared <= 99 * 1024, compiled.metadata.shared

for cell, flag, precision in [
    (LstmCell(16), True, "ieee"), (LstmCell(256), False, "tf32"),
    (GruCell(20), False, "ieee"), (GruCell(20, "relu", reset="before", update="replaces"), True, "ieee"),
]:
    settings = triton_recurrent.settings_for(CellSettings.of(cell, flag, flag), cell.size) | {"precision": precision}
    for kernel in triton_cells.forward, triton_cells.backward:
        build(kernel, dict(settings))
for tags in 1, 17, 128:
    build(triton_crf.forward_backward, triton_crf.settings_for(tags))
"""


@pytest.mark.slow
def test_the_triton_kernels_compile_for_sm_80_and_sm_90():
    subprocess.run([sys.executable, "-c", COMPILE], env=os.environ | {"TRITON_INTERPRET": "0"}, check=True)
