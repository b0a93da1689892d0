"""The retrieval losses, the search over all items, and their metrics."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from pipeline.backends.torch.module import Network
from pipeline.compiler.checker import check
from pipeline.compiler.spec import parse_spec
from pipeline.ir.types import dense, ids
from pipeline.ir.values import Value
from tests.support.engines import INPUTS, graph_of, measure, on_onnx, on_torch, refusal

RNG = np.random.default_rng(0)
X, Y, TABLE = (torch.tensor(RNG.normal(size=(6, 6)), dtype=torch.float32) for _ in range(3))
LABELS, COUNTS = torch.tensor([0, 3, 3, 1, 0, 5]), torch.tensor([50.0, 1, 7, 20, 2, 3])


@pytest.mark.parametrize(("log_q", "mask"), [(True, True), (False, True), (True, False)])
def test_in_batch_softmax(log_q, mask):
    options = f"temperature: 0.5, log_q: {log_q}, mask_duplicates: {mask}"
    graph = graph_of(f"{{op: in_batch_softmax, input: x, items: y, label: id, {options}}}")
    logits = X @ Y.T / 0.5 - log_q * (COUNTS / COUNTS.sum())[LABELS].log()
    for i, j in [(0, 4), (1, 2)] if mask else []:
        logits[i, j] = logits[j, i] = -math.inf
    got = Network(graph, {"out.counts": COUNTS.numpy()})({"x": X, "y": Y, "id": LABELS})["out"]
    torch.testing.assert_close(got[:, 0], F.cross_entropy(logits, torch.arange(6), reduction="none"))


@pytest.mark.parametrize("popularity", [0, 0.5])
def test_sampled_softmax_estimates_the_whole_one(popularity):
    """With `n` draws, the corrected negatives sum to about `n` times the exponentials of all other ids."""
    options = f"temperature: 4, negatives: 20000, popularity: {popularity}"
    graph = graph_of(f"{{op: sampled_softmax, input: x, label: id, {options}}}")
    network = Network(graph, {"out.weight": TABLE.numpy(), "out.counts": COUNTS.numpy()})
    whole = F.cross_entropy(X @ TABLE.T / 4, LABELS, reduction="none")
    torch.testing.assert_close(network.eval()({"x": X, "id": LABELS})["out"][:, 0], whole)
    torch.manual_seed(0)
    sampled = network.train()({"x": X, "id": LABELS})["out"][:, 0]
    chances = COUNTS**popularity / (COUNTS**popularity).sum()
    torch.testing.assert_close(sampled.expm1() / 20000 / chances[LABELS], whole.expm1(), rtol=0.05, atol=0)


@pytest.mark.parametrize("engine", [on_torch, on_onnx])
def test_the_top_items_leave_out_the_seen_and_those_with_no_vector(engine):
    layers = """layers:
      all: {op: item_scores, input: x, items: y, id: id, exclude: words}
      best: {op: top_k, input: all, k: 3, scores: value}"""
    graph = check(parse_spec(INPUTS + layers)).select(["best", "value"])
    assert list(graph.inputs) == ["x", "words"]
    weights = {"all.vectors": np.eye(6, dtype="f4"), "all.has_vector": np.array([1, 1, 1, 1, 1, 0], "f4")}
    rows = [{"x": [1, 2, 3, 4, 5, 6], "words": seen} for seen in ([], [3, 3, 5], [0, 1, 2, 4], [0, 1, 2, 3, 4])]
    found = engine(graph, weights)(rows)
    assert found["best"] == [[4, 3, 2], [4, 2, 1], [3], []]
    assert found["value"] == [[[5], [4], [3]], [[5], [3], [2]], [[4]], []]


def test_retrieval_metrics():
    layer = graph_of("{op: retrieval_metrics, input: x, label: id, k: [1, 3]}").nodes["out"].layer
    scores = np.array([[9, 5, 5, -np.inf, 1, 99]] * 5 + [[np.nan] * 6], "f4")
    label = Value(replace(ids(6), unknown_ids=(5,)), np.array([0, 1, 2, 3, 5, 0]))  # ranks 2, 3, 4, and three misses
    want = {"recall_1": 0, "recall_3": 2, "ndcg_1": 0, "ndcg_3": 1 / math.log2(3) + 0.5, "mrr": 1 / 2 + 1 / 3 + 1 / 4}
    assert layer.result(layer.tally(Value(dense(6), scores), label)) == pytest.approx({k: want[k] / 6 for k in want})


def test_group_auc():
    rng = np.random.default_rng(1)
    rows = [
        {"one": [int(rng.integers(4))], "flag": int(rng.integers(2)), "id": int(rng.integers(4))} for _ in range(50)
    ]
    aucs, sizes = [], []
    for group in range(4):
        scores = [[row["one"][0] for row in rows if (row["id"], row["flag"]) == (group, flag)] for flag in (1, 0)]
        aucs.append(np.mean([(a > b) + (a == b) / 2 for a, b in itertools.product(*scores)]))
        sizes.append(sum(map(len, scores)))
    rows.append({"one": [0], "flag": 1, "id": 5})  # a group with one class
    got = measure("{op: group_auc, input: one, label: flag, group: id}", rows, 7)
    assert got == pytest.approx(np.average(aucs, weights=sizes))


def test_refusals():
    assert "one `size`" in refusal("{op: in_batch_softmax, input: x, items: one, label: id}")
    computed = "best: {op: argmax, input: x}\nout: {op: in_batch_softmax, input: x, items: y, label: best}"
    assert "should be an input" in refusal(computed)


def test_small_embeddings_change_only_tables_that_have_no_init():
    layers = """layers:
      a: {op: embedding, input: id, size: 4}
      b: {op: embedding, input: id, size: 4, weight: {init: {std: 1}}}
      c: {op: fc, input: a, size: 4}"""
    usual, small = (check(parse_spec(INPUTS + layers + more)).parameters for more in ("", "\ninit: small_embeddings"))
    assert (usual["a.weight"].init.std, small["a.weight"].init.std) == (1, 0.02)
    assert [name for name in usual if usual[name] != small[name]] == ["a.weight"]
