"""Fused factorization machines, against the layers as written in float64."""

import numpy as np
import pytest

from pipeline.backends.onnx.passes.fuse_factorization_machine import fuse_factorization_machine
from pipeline.backends.torch.module import Network
from tests.support.engines import graph_of, on_onnx, random_weights
from tests.support.rows import pack, random_rows

TEXT = """
inputs:
  words: {{type: sparse, size: 40}}
  tags: {{type: sparse, size: 5}}
  amounts: {{type: sparse, size: 5, values: true}}
  day: {{type: ids, size: 7}}
  label: {{type: ids, size: 2}}
layers:
  all: {{op: concat, input: [{inputs}]}}
  pairs: {{op: factorization_machine, input: all, factors: 3, {pairs}}}
  linear: {{op: fc, size: 1, {linear}}}
  deep: {{op: embedding, input: day, size: 1}}
  out: {{op: add, {out}}}
  {more}
outputs: [{outputs}]
"""
USUAL = {
    "inputs": "words, day, tags", "pairs": "", "linear": "input: all", "out": "input: [pairs, linear], act: sigmoid",
    "more": "", "outputs": "out",
}  # fmt: skip
WHOLE, APART = {"pairs.fused.weight"}, {"pairs.fused.weight", "linear.weight", "linear.bias"}
CASES = {  # how it differs, and the weights that are left
    "usual": ({}, WHOLE),
    "one input": ({"inputs": "words"}, WHOLE),
    "fixed counts": ({"inputs": "day, label"}, WHOLE),
    "no activation": ({"out": "input: [linear, pairs]"}, WHOLE),
    "transposed, no bias": ({"linear": "input: all, bias: false, weight: {transposed: true}"}, WHOLE),
    "a third term": ({"out": "input: [deep, pairs, linear], act: sigmoid"}, WHOLE | {"deep.weight"}),
    "the sum's bias": ({"out": "input: [pairs, linear], act: sigmoid, bias: true"}, WHOLE | {"out.bias"}),
    "a loss": ({"more": "cost: {op: binary_cross_entropy, input: out, label: label}", "outputs": "cost"}, WHOLE),
    "activated machine": ({"pairs": "act: tanh"}, APART),
    "activated term": ({"linear": "input: all, act: tanh"}, APART),
    "dropout": ({"linear": "input: all, dropout: {rate: 0.5, scale: inference}"}, APART),
    "other rows": ({"linear": "input: words"}, APART),
    "added twice": ({"out": "input: [pairs, linear, pairs]"}, APART),
    "the term is an output": ({"outputs": "out, linear"}, APART),
    "the machine is an output": ({"outputs": "out, pairs"}, APART),
    "values": ({"inputs": "words, amounts"}, {"pairs.weight", "linear.weight", "linear.bias"}),
    "a shared table": (
        {"pairs": "weight: v", "more": "e: {op: embedding, input: all, size: 3, weight: v}", "outputs": "pairs, e"},
        {"v"},
    ),
}


def exact(graph, weights, rows):
    found = Network(graph, weights, optimize=False).double().eval()(pack(graph.inputs, rows))
    return {name: each.detach().numpy() for name, each in found.items()}


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize(("changes", "left"), CASES.values(), ids=CASES)
def test_fusing_keeps_the_outputs(changes, left, target):
    graph = graph_of(TEXT.format(**USUAL | changes))
    weights = random_weights(graph)
    fused, stored = fuse_factorization_machine(graph, weights)
    assert set(fused.parameters) == left
    run, rows = on_onnx(fused, stored, target=target), random_rows(graph, 6, np.random.default_rng(0), 0, 4)
    full, empty = rows[0] | {"words": list(range(30)), "tags": [1]}, rows[0] | {"words": [], "tags": [], "amounts": []}
    for batch in ([full], [empty], rows, [full, full | {"tags": []}], [full] * 3, [*[empty] * 60, full]):
        got = run(batch)
        for name, want in exact(graph, weights, batch).items():
            np.testing.assert_allclose(got[name], want, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("scale", [1e-12, 1e4])
@pytest.mark.parametrize("count", [1, 2])
def test_the_linear_term_keeps_its_precision_at_any_scale(scale, count):
    graph = graph_of(TEXT.format(**USUAL | {"inputs": "words", "out": "input: [pairs, linear]"}))
    weights = {name: abs(each) * scale * ("linear" in name) for name, each in random_weights(graph).items()}
    rows = [{"words": list(range(30))}] * count
    got = on_onnx(*fuse_factorization_machine(graph, weights))(rows)["out"]
    np.testing.assert_allclose(got, exact(graph, weights, rows)["out"], rtol=1e-6)


@pytest.mark.parametrize("terms", ["pairs, linear", "linear, ones, pairs"])
def test_over_sequences(terms):
    graph = graph_of(f"""
        pairs: {{op: factorization_machine, input: bags, factors: 2}}
        linear: {{op: fc, input: bags, size: 1}}
        out: {{op: add, input: [{terms}], act: sigmoid}}
    """)
    weights = random_weights(graph)
    run = on_onnx(*fuse_factorization_machine(graph, weights))
    for samples in ([[]], [[], []], [[[1, 4]]], [[[0, 2, 5], []], [], [[3, 4]]]):
        rows = [{"bags": each, "ones": [[0.5]] * len(each)} for each in samples]
        got = [step for sample in run(rows)["out"] for step in sample]
        np.testing.assert_allclose(np.reshape(got, (-1, 1)), exact(graph, weights, rows)["out"], atol=1e-6)
