"""CRF and CTC against sums over every path, and their metrics."""

import functools
import itertools
import math

import numpy as np
import pytest
import torch

from pipeline.backends.torch.module import Network
from pipeline.backends.torch.recurrent import KERNEL_STEPS
from pipeline.ir.types import Level, Type, ids
from pipeline.ir.values import Value
from pipeline.layers.sequence_metrics import EditDistance
from tests.support.engines import graph_of, measure, on_onnx, on_torch, random_weights, refusal
from tests.support.rows import assert_close, pack

INPUTS = """
inputs:
  scores: {type: dense, size: 3, sequence: true}
  tags: {type: ids, size: 3, sequence: true}
  symbols: {type: ids, size: 2, sequence: true}
  said: {type: ids, size: 9, sequence: true}
  true_: {type: ids, size: 9, sequence: true}
layers:
"""
ENGINES = pytest.mark.parametrize("engine", [on_torch, on_onnx])


def path_score(path, scores, weight):
    moves = sum(weight[2 + a, b] for a, b in itertools.pairwise(path))
    return (
        weight[0, path[0]] + moves + sum(row[tag] for row, tag in zip(scores, path, strict=True)) + weight[1, path[-1]]
    )


@ENGINES
@pytest.mark.parametrize("spread", [1, 300])
def test_crf_and_viterbi_against_every_path(engine, spread):
    graph = graph_of(
        INPUTS + "  cost: {op: crf, input: scores, label: tags}\n  path: {op: viterbi, input: scores}\n"
        "outputs: [cost, path]"
    )
    assert list(graph.parameters) == ["scores.transitions"]
    rng, weight = np.random.default_rng(0), random_weights(graph)["scores.transitions"] * 2 * spread
    rows = [
        {"scores": (rng.normal(size=(n, 3)) * spread).tolist(), "tags": rng.integers(3, size=n).tolist()}
        for n in (3, 1, 0, 6, 2, 5, 4)
    ]
    got = engine(graph, {"scores.transitions": weight})(rows)
    for row, cost, path in zip(rows, got["cost"], got["path"], strict=True):
        if not row["tags"]:
            assert (cost, path) == ([0], [])
            continue
        every = {each: path_score(each, row["scores"], weight) for each in np.ndindex(*[3] * len(row["tags"]))}
        assert_close(cost, [np.logaddexp.reduce(list(every.values())) - every[tuple(row["tags"])]])
        assert tuple(path) == max(every, key=every.get)


@pytest.mark.parametrize(("score_spread", "weight_spread"), [(1, 1), (500, 49), (1, 1000)])
def test_crf_kernel_gives_the_plain_loss_and_gradients(score_spread, weight_spread):
    graph = graph_of("{op: crf, input: xs, label: words, sample_weight: one}")
    rng = np.random.default_rng(0)
    weights = {"xs.transitions": rng.uniform(-weight_spread, weight_spread, (8, 6))}
    rows = [
        {"xs": rng.normal(0, score_spread, (n, 6)), "words": rng.integers(6, size=n), "one": [rng.uniform()]}
        for n in (0, 1, KERNEL_STEPS, 2, 0, 17)
    ]
    found = []
    for optimize in (False, True):
        network, batch = Network(graph, weights, optimize=optimize).double(), pack(graph.inputs, rows)
        scores = batch["xs"] = torch.tensor(batch["xs"], requires_grad=True)
        costs = network(batch)["out"]
        found.append([costs, *torch.autograd.grad(costs.sum(), [scores, *network.parameters()])])
    torch.testing.assert_close(*found)


def spelled(path, blank):
    return [symbol for symbol, _ in itertools.groupby(path) if symbol != blank]


def ctc_by_every_path(chances, label, blank):
    total = sum(
        math.prod(row[symbol] for row, symbol in zip(chances, path, strict=True))
        for path in itertools.product(range(3), repeat=len(chances))
        if spelled(path, blank) == spelled(itertools.chain(*((each, blank) for each in label)), blank)
    )
    return -math.log(total) if total else 0


@ENGINES
@pytest.mark.parametrize(("options", "blank"), [("symbols", 2), ("tags, blank: 0", 0), ("tags, blank: 1", 1)])
@pytest.mark.parametrize("logits", [False, True])
def test_ctc_against_every_path(engine, options, blank, logits):
    graph = graph_of(INPUTS + f"  out: {{op: ctc, input: scores, logits: {logits}, label: {options}}}")
    rng, others = np.random.default_rng(0), [each for each in range(3) if each != blank]
    labels = [[], [0], [0, 1], [1, 1], [1, 0, 0], [0, 1, 0, 1]]
    labels = [[others[each] for each in label] for label in labels] + [[others[0], blank, others[0]]] * (blank < 2)
    rows = [
        {"scores": rng.uniform(0.1, 1, (frames, 3)), "symbols": label, "tags": label}  # they need not sum to 1
        for frames in (0, 1, 2, 3, 5)
        for label in labels
    ]
    for row, got in zip(rows, engine(graph, {})(rows)["out"], strict=True):
        chances = torch.tensor(row["scores"]).softmax(1).tolist() if logits else row["scores"]
        assert_close(got, [ctc_by_every_path(chances, row["tags"], blank)])


def test_ctc_averages_only_the_gradient():
    rows = [{"scores": np.random.default_rng(n).normal(size=(n, 3)), "symbols": [0, 0]} for n in (2, 3, 5)]
    found = []
    for average in (False, True):
        options = f"label: symbols, logits: true, average_gradient: {average}"
        graph = graph_of(INPUTS + f"  out: {{op: ctc, input: scores, {options}}}")
        batch = pack(graph.inputs, rows)
        scores = batch["scores"] = torch.tensor(batch["scores"], requires_grad=True)
        loss = Network(graph).loss(batch)
        loss.backward()
        found.append((loss.item(), scores.grad))
    (loss, summed), (same_loss, averaged) = found
    assert loss == same_loss
    assert not summed[:2].any() and summed[2:].all()  # two frames cannot spell a double symbol
    torch.testing.assert_close(averaged, summed / torch.tensor([2] * 2 + [3] * 3 + [5] * 5)[:, None])


@ENGINES
@pytest.mark.parametrize("blank", [0, 2])
def test_ctc_decode(engine, blank):
    graph = graph_of(INPUTS + f"  out: {{op: ctc_decode, input: scores, blank: {blank}}}")
    paths = [path for frames in range(5) for path in itertools.product(range(3), repeat=frames)]
    got = engine(graph, {})([{"scores": np.eye(3)[list(path)]} for path in paths])["out"]
    assert got == [spelled(path, blank) for path in paths]
    assert graph.type_of("out").size == (2 if blank == 2 else 3)


TAGS = ["B-a", "I-a", "E-a", "S-a", "B-b", "I-b", "L-b", "U-b", "O"]


@pytest.mark.parametrize(
    ("said", "true", "right", "said_chunks", "true_chunks"),
    [
        ("B-a I-a O B-b", "B-a I-a O B-b", 2, 2, 2),
        ("B-a I-a I-a", "B-a I-a O", 0, 1, 1),
        ("B-a B-a", "B-a I-a", 0, 2, 1),
        ("O I-a I-a I-b", "O B-a E-a U-b", 2, 2, 2),
        ("I-a E-a I-a S-a E-a", "B-a I-a B-a I-a I-a", 1, 4, 2),
        ("B-b L-b L-b", "B-a E-a U-b", 1, 2, 2),
        ("B-a | I-a |  | O", "S-a | S-a |  | S-a", 2, 2, 3),
        ("O", "O", 0, 0, 0),
    ],
)
def test_chunk_f1(said, true, right, said_chunks, true_chunks):
    rows = [
        {"said": list(map(TAGS.index, a.split())), "true_": list(map(TAGS.index, b.split()))}
        for a, b in zip(said.split("|"), true.split("|"), strict=True)
    ]
    got = measure(INPUTS + f"  out: {{op: chunk_f1, input: said, label: true_, tags: {TAGS}}}", rows)
    wanted = [right and right / each for each in (said_chunks, true_chunks, (said_chunks + true_chunks) / 2)]
    assert [got["precision"], got["recall"], got["f1"]] == pytest.approx(wanted)


def test_chunk_f1_matches_tags_to_classes_by_name():
    inputs = INPUTS.replace("size: 9", "classes: [B-a, I-a, O]")  # as `classes: auto` sorts them
    rows = [{"said": [0, 1, 2, 0, 2], "true_": [0, 1, 2, 2, 2]}]
    got = measure(inputs + "  out: {op: chunk_f1, input: said, label: true_, tags: [O, B-a, I-a]}", rows)
    assert (got["precision"], got["recall"]) == (0.5, 1)


@functools.cache
def levenshtein(a, b):
    if not a or not b:
        return len(a + b)
    return min(levenshtein(a[1:], b) + 1, levenshtein(a, b[1:]) + 1, levenshtein(a[1:], b[1:]) + (a[0] != b[0]))


EDITS = INPUTS + "  out: {op: edit_distance, input: said, label: true_}"


def test_edit_distance_against_the_recursive_definition():
    rng = np.random.default_rng(0)
    pairs = [[tuple(rng.integers(3, size=rng.integers(7)).tolist()) for _ in "ab"] for _ in range(200)]
    got = measure(EDITS, [{"said": a, "true_": b} for a, b in pairs], 64)
    assert got["edits_per_symbol"] == pytest.approx(
        sum(levenshtein(*each) for each in pairs) / sum(len(b) for _, b in pairs)
    )
    assert got["error"] == pytest.approx(np.mean([levenshtein(a, b) / max(len(a), len(b), 1) for a, b in pairs]))
    assert got["sequence_error"] == pytest.approx(np.mean([a != b for a, b in pairs]))


@pytest.mark.parametrize(
    ("said", "kind", "share"),
    [([1, 7, 3, 4], "substitution", 1 / 4), ([1, 4], "deletion", 2 / 4), ([1, 2, 0, 3, 4], "insertion", 1 / 5)],
)
def test_kinds_of_edit(said, kind, share):
    got = measure(EDITS, [{"said": said, "true_": [1, 2, 3, 4]}])
    assert got[f"{kind}_error"] == got["error"] == share


def test_edit_distance_takes_the_best_beam():
    beams = Type("ids", (9,), (Level("beams"), Level("beams", 1)), scored=True)
    said = Value(beams, np.array([1, 2, 8, 3, 8, 8]), (np.array([2, 0, 2]), np.array([2, 1, 1, 2])))
    true = Value(ids(9, (Level("true"),)), np.array([1, 2, 5, 3]), (np.array([2, 1, 1]),))
    metric = EditDistance(input="said", label="true")
    assert metric.result(metric.tally(said, true))["edits_per_symbol"] == 1 / 4


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        ("{op: crf, input: x, label: id}", "needs a sequence, but `x`"),
        ("{op: crf, input: xs, label: id}", "declare `id` with `sequence: true`"),
        ("{op: crf, input: ones, label: words}", "Give `ones` `size: 6`"),
        ("{op: crf, input: xs, label: words, sample_weight: ones}", "`ones` is a sequence"),
        ("{op: ctc, input: xs, label: words}", "Give `xs` `size: 7`"),
        ("{op: ctc, input: xs, label: words, blank: 6}", "The last class is 5"),
        ("{op: ctc_decode, input: ones}", "a class for the blank"),
        ("p: {op: fc, input: xs, size: 7}\nout: {op: ctc, input: p, label: words}", "`act: softmax`"),
        ("p: {op: fc, input: xs, size: 7}\nout: {op: ctc, input: p, label: words, blank: 0}", "give both one size"),
        ("{op: chunk_f1, input: xs, label: words, tags: O}", "needs ids, but `xs` holds dense values"),
        ("{op: chunk_f1, input: words, label: words, tags: [NOUN]}", "Write `I-NOUN`"),
    ],
)
def test_refusal(layers, words):
    assert words in refusal(layers)
