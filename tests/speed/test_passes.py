import numpy as np
import pytest
import torch

from pipeline.backends.torch.module import Network
from pipeline.compiler.passes import optimized, optimized_for_inference
from pipeline.compiler.passes.siblings import sibling_groups
from tests.support.engines import graph_of, on_torch, random_weights
from tests.support.random_graphs import random_spec
from tests.support.rows import assert_close, pack, random_rows


def outputs_and_gradients(graph, batch, optimize):
    network = Network(graph, random_weights(graph), optimize=optimize).eval()
    outputs = network(batch)
    generator = torch.Generator().manual_seed(0)
    pushed = [
        (each * torch.randn(each.shape, generator=generator)).sum() for each in outputs.values() if each.requires_grad
    ]
    sum(pushed, torch.zeros((), requires_grad=True)).backward()
    found = {name: each.grad for name, each in network.tensors().items() if each.requires_grad}
    return outputs | {
        name: torch.zeros(graph.parameters[name].shape) if each is None else each for name, each in found.items()
    }


@pytest.mark.parametrize("seed", range(100, 140))
def test_random_graphs_give_equal_outputs_and_gradients_both_ways(seed):
    graph = graph_of(random_spec(seed, twins=True))
    rows = random_rows(graph, 150 if seed % 2 else 5, np.random.default_rng(seed))  # 150 rows reach the kernels
    got, want = (outputs_and_gradients(graph, pack(graph.inputs, rows), flag) for flag in (True, False))
    assert list(got) == list(want)
    for name, each in want.items():
        scale = float(each.detach().abs().max()) if each.numel() else 0
        torch.testing.assert_close(got[name], each, atol=1e-4 * (1 + scale), rtol=0)


def ops(graph):
    return [node.layer.op for node in graph.nodes.values()]


def test_repeated_work_is_shared_unless_it_is_random():
    text = """
        a: {op: fc, input: x, size: 3, weight: w, bias: false EXTRA}
        b: {op: fc, input: x, size: 3, weight: w, bias: false EXTRA}
        c: {op: activation, input: a, act: tanh}
        d: {op: activation, input: b, act: tanh}
        out: {op: add, input: [c, d]}
    """
    assert ops(optimized(graph_of(text.replace("EXTRA", "")))) == ["fc", "activation", "same", "add"]
    assert "same" not in ops(optimized(graph_of(text.replace("EXTRA", ", dropout: 0.5"))))


def test_siblings_are_found_by_structure():
    graph = graph_of("""
        north: {op: lstm, input: xs, size: 4}
        wider: {op: lstm, input: xs, size: 5}
        south: {op: lstm, input: xs, size: 4}
        above: {op: lstm, input: north, size: 4}
        out: {op: concat, input: [wider, south, above]}
    """)
    groups = [[node.name for node in group] for group in sibling_groups(graph)]
    assert groups == [["north", "south"], ["wider"], ["above"], ["out"]]


def test_siblings_drop_out_independently():
    graph = graph_of("""
        all: {for: {n: 1..2}, do: {h$n: {op: fc, input: x, size: 50, dropout: 0.5}}}
        out: {op: concat, input: [h1, h2]}
    """)
    first, second = (Network(graph)({"x": torch.ones(4, 6)})["out"] == 0).chunk(2, 1)
    assert first.any() and not torch.equal(first, second)


def test_a_last_state_is_fused_only_where_nothing_else_reads_the_steps():
    text = "states: {op: gru, input: xs, size: 3}\nlast: {op: pool, input: states, how: last}\n"
    assert ops(optimized(graph_of(text))) == ["final_state"]
    more = "mean: {op: pool, input: states, how: mean}\nout: {op: add, input: [last, mean]}"
    assert "final_state" not in ops(optimized(graph_of(text + more)))


@pytest.mark.parametrize("options", ["input: [x, bag]", "input: xs, bias: false, weight: {transposed: true}"])
def test_batch_norm_is_folded_for_inference(options):
    graph = graph_of(f"h: {{op: fc, size: 4, {options}}}\nout: {{op: batch_norm, input: h, act: relu}}")
    weights, rows = random_weights(graph), random_rows(graph, 6, np.random.default_rng(0))
    folded, folded_weights = optimized_for_inference(graph, weights)
    assert ops(folded) == ["fc"]
    assert_close(
        on_torch(folded, folded_weights)(rows)["out"], on_torch(graph, weights, optimize=False)(rows)["out"], 1e-5
    )


@pytest.mark.parametrize(
    "options",
    [
        "op: gru, split_weight: true",
        "op: gru, projected: true, gate_order: urc, in_gate_order: [weight, bias]",
        "op: lstm, peepholes: true, gate_order: cifo, in_gate_order: [input_weight, weight]",
        "op: fc, weight: {transposed: true}",
    ],
)
def test_siblings_may_store_their_weights_in_any_layout(options):
    layer = f"{{{options}, input: xs, size: 2}}"
    graph = graph_of(f"a: {layer}\nb: {layer}\nout: {{op: add, input: [a, b]}}")
    weights, rows = random_weights(graph), random_rows(graph, 3, np.random.default_rng(0))
    assert_close(on_torch(graph, weights)(rows)["out"], on_torch(graph, weights, optimize=False)(rows)["out"])
