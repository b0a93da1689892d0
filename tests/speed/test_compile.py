"""Steps under `torch.compile`. The quick tests trace them; the slow ones and those for a GPU also generate code."""

import numpy as np
import pytest
import torch
from torch._dynamo.backends.debugging import aot_eager

import pipeline
from pipeline.backends.torch.module import Network
from pipeline.backends.torch.precision import matmul_precision
from pipeline.syntax.diagnostics import PipelineError
from tests.speed.test_recording import LAUNCHES, SPECS
from tests.support.engines import graph_of, random_weights
from tests.support.rows import pack, random_rows

RAGGED = """
    vectors: {op: embedding, input: words, size: 4}
    ahead: {op: lstm, input: vectors, size: 4}
    back: {op: lstm, input: vectors, size: 4, reverse: true, clip_gradient: 0.1}
    seen: {op: self_attention, input: back, heads: 2, causal: true}
    scores: {op: fc, input: [ahead, seen], size: 6}
    out: {op: crf, input: scores, label: words, gradient_scale: 0.5}
"""
SPARSE = """
    pairs: {op: factorization_machine, input: amounts, factors: 3, act: sigmoid}
    out: {op: binary_cross_entropy, input: pairs, label: flag}
"""


@pytest.fixture
def graphs(monkeypatch):
    """Each graph that torch.compile is given. It is traced forward and backward, but no code is generated."""
    found, compile = [], torch.compile

    def backend(graph, inputs):
        found.append(graph)
        return aot_eager(graph, inputs)

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", lambda *given, mode=None, **more: compile(*given, backend=backend, **more))
    return found


def assert_compiled_steps_are_right(text, device="cpu", sizes=((7, 9), (11, 13), (10, 15)), sparse=()):
    graph = graph_of(text)
    weights, rng = random_weights(graph), np.random.default_rng(0)
    plain, compiled = (
        Network(graph, weights, optimize=False),
        Network(graph, weights).double().to(device, torch.float32),
    )
    compiled.sparse_gradients = set(sparse)
    compiled.compile_loss()
    for count, longest in sizes:
        batch, found = pack(graph.inputs, random_rows(graph, count, rng, 1, longest)), []
        for network in (plain, compiled):
            network.zero_grad()
            with matmul_precision("float32"):
                loss = network.loss(batch)
                loss.backward()
            found.append([loss.cpu(), *(each.grad.to_dense().cpu() for each in network.parameters())])
        torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("path", [pytest.param("cpu", marks=pytest.mark.slow), "gpu"])
def test_ragged_batches_compile_once_and_as_one_graph(request, graphs, path):
    if path == "gpu":
        request.getfixturevalue("gpu_path")
    assert_compiled_steps_are_right(RAGGED)
    assert len(graphs) == 1


def test_a_table_with_a_sparse_gradient_is_read_outside_the_compiled_graph(graphs):
    assert_compiled_steps_are_right(SPARSE, sparse=["pairs.weight"], sizes=[(7, 0)])
    assert any("sparse_sums" in graph.code for graph in graphs)


def test_a_users_own_compile_takes_a_prepared_batch_whole(graphs):
    graph = graph_of(SPARSE)
    network, batch = Network(graph), pack(graph.inputs, random_rows(graph, 5, np.random.default_rng(0)))
    torch.testing.assert_close(torch.compile(network.loss, fullgraph=True)(network.prepare(batch)), network.loss(batch))
    torch.testing.assert_close(torch.compile(network)(batch), network(batch))


def test_a_compiler_that_fails_is_a_clear_error(monkeypatch):
    def missing(graph, inputs):
        raise OSError("No working C++ compiler found\nmore")

    compile = torch.compile
    monkeypatch.setattr(torch, "compile", lambda function, **options: compile(function, backend=missing))
    with pytest.raises(PipelineError, match=r"torch.compile failed: No working C\+\+ compiler found\n.*train.compile"):
        assert_compiled_steps_are_right(SPARSE)


@pytest.mark.slow
@pytest.mark.parametrize("name", LAUNCHES)
def test_each_example_compiles_without_a_break_and_not_for_each_length(graphs, name):
    module = pipeline.torch_module(SPECS / f"{name}.yaml")
    module.compile_loss()
    for batch, _ in zip(module.batches(), range(8), strict=False):
        module.loss(batch.arrays).backward()
    assert len(graphs) == (3 if name == "spelling" else 1)  # its loop stays in Python


@pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)]
)
def test_generated_code_is_right(request, device):
    torch.compiler.reset()
    if device == "cpu":
        request.getfixturevalue("gpu_path")
    assert_compiled_steps_are_right(RAGGED, device)
    # Equal lengths, so on a GPU the later steps replay a CUDA graph.
    towers = "a: {op: gru, input: steps, size: 4, act: relu}\nb: {op: pool, input: a, how: last}\n"
    regular = "steps: {op: to_sequence, input: x}\n" + towers + "out: {op: sum_loss, input: b}"
    assert_compiled_steps_are_right(regular, device, sizes=[(7, 0)] * 5)
