"""Attention and its companions, against torch's own modules and the formulas, one sequence at a time."""

import math

import numpy as np
import pytest
import torch
from torch import nn

from pipeline.backends.torch.module import Network
from pipeline.backends.torch.ops import TorchOps
from pipeline.ir.segments import segment_softmax
from tests.support.engines import graph_of, on_torch, random_weights
from tests.support.rows import assert_close, pack, random_rows


def computed(text, shortest=1):
    """The weights as tensors, and each sample's inputs with its result."""
    graph = graph_of(text)
    weights, rows = random_weights(graph), random_rows(graph, 6, np.random.default_rng(0), shortest, 5)
    samples = [{name: torch.tensor(each) for name, each in row.items()} for row in rows]
    results = on_torch(graph, weights)(rows)["out"]
    return {name[4:]: torch.tensor(each) for name, each in weights.items()}, zip(samples, results, strict=True)


@pytest.mark.parametrize("causal", [False, True])
def test_self_attention_is_torchs(causal):
    w, samples = computed(f"{{op: self_attention, input: xs, heads: 3, causal: {causal}}}")
    module = nn.MultiheadAttention(6, 3).eval()
    stored = w["weight"].T, w["bias"], w["output_weight"].T, w["output_bias"]
    module.load_state_dict(dict(zip(module.state_dict(), stored, strict=True)))
    for row, got in samples:
        x = row["xs"]
        hidden = torch.ones(len(x), len(x)).triu(1).bool() if causal else None
        assert_close(got, module(x, x, x, attn_mask=hidden)[0].tolist())


def test_a_softmax_over_steps_takes_scores_whose_exponentials_overflow():
    scores = torch.tensor([[1000.0], [1000.0], [-1000.0]])
    shares = segment_softmax(TorchOps(torch.device("cpu"), torch.float32, False), scores, torch.tensor([2, 1]))
    assert shares.tolist() == [[0.5], [0.5], [1]]


def test_attention_dropout_acts_only_in_training():
    graph = graph_of("{op: self_attention, input: xs, attention_dropout: 0.5}")
    network, batch = Network(graph), pack(graph.inputs, random_rows(graph, 2, np.random.default_rng(0), 8, 8))
    assert torch.equal(network.eval()(batch)["out"], network(batch)["out"])
    assert not torch.equal(network.train()(batch)["out"], network(batch)["out"])


@pytest.mark.parametrize("query", ["x", "xs"])
@pytest.mark.parametrize(
    ("options", "score"),
    [
        ("", lambda q, k, w: (q * k).sum(-1) / math.sqrt(3)),
        (", weight: true, scale: 2", lambda q, k, w: (q * k).sum(-1) * w["weight"][:, 0] * 2),
        (", score: additive", lambda q, k, w: ((q + k).tanh() * w["weight"].view(2, 3)).sum(-1)),
    ],
)
def test_attention(query, options, score):
    layers = f"keys: {{op: scale, input: ys, by: -2}}\nout: {{op: attention, input: ys, keys: keys, query: {query}"
    w, samples = computed(f"{layers}, heads: 2{options}}}", shortest=0)
    for row, got in samples:
        values = row["ys"].view(-1, 2, 3)
        wanted = [
            (score(each, values * -2, w).softmax(0)[..., None] * values).sum(0).flatten().tolist()
            for each in row[query].view(-1, 2, 3)
        ]
        assert_close(got, wanted[0] if query == "x" else wanted)


def test_alignment_holds_the_weights_of_the_mean():
    attention = "context: {op: attention, input: ys, query: x, alignment: shares}\n"
    for row, got in computed(attention + "out: {op: scale, input: shares}")[1]:
        assert_close(got, (row["ys"] @ row["x"] / math.sqrt(6)).softmax(0)[:, None].tolist())


def test_layer_norm():
    w, samples = computed("{op: layer_norm, input: image, epsilon: 0.5}")
    for row, got in samples:
        x = row["image"]
        assert_close(got, ((x - x.mean()) / (x.var(correction=0) + 0.5).sqrt() * w["weight"] + w["bias"]).tolist())


def test_learned_positions_share_the_last():
    w, samples = computed("{op: position_embedding, input: xs, positions: 3}")
    for row, got in samples:
        assert_close(got, (row["xs"] + w["weight"][[0, 1, 2, 2, 2][: len(got)]]).tolist())


def test_sinusoids():
    for row, got in computed("{op: position_embedding, input: xs}")[1]:
        waves = [
            [wave(step / 10_000 ** (2 * i / 6)) for i in range(3) for wave in (math.sin, math.cos)]
            for step in range(len(got))
        ]
        assert_close(got, (row["xs"] + torch.tensor(waves)).tolist())


def test_relative_bias_is_looked_up_by_the_distance_from_query_to_key():
    w, samples = computed("{op: self_attention, input: xs, heads: 3, relative_buckets: 8, max_distance: 4}")
    module = nn.MultiheadAttention(6, 3).eval()
    stored = w["weight"].T, w["bias"], w["output_weight"].T, w["output_bias"]
    module.load_state_dict(dict(zip(module.state_dict(), stored, strict=True)))
    bucket_of_offset = {-4: 3, -3: 3, -2: 2, -1: 1, 0: 0, 1: 5, 2: 6, 3: 7, 4: 7}
    for row, got in samples:
        x, steps = row["xs"], range(len(row["xs"]))
        buckets = torch.tensor([[bucket_of_offset[key - query] for key in steps] for query in steps])
        assert_close(got, module(x, x, x, attn_mask=w["relative_bias"][buckets].permute(2, 0, 1))[0].tolist())


def test_positions_skip_the_padding_id():
    zeros = "found: {op: embedding, input: words, size: 2}\nnone: {op: scale, input: found, by: 0}\n"
    w, samples = computed(zeros + "out: {op: position_embedding, input: none, positions: 9, ids: words, padding_id: 1}")
    seen = []
    for row, got in samples:
        counted = row["words"] != 1
        seen += counted.tolist()
        assert_close(got, w["weight"][counted.cumsum(0) * counted + 1].tolist())
    assert set(seen) == {False, True}


def test_class_token_comes_first_even_in_an_empty_sequence():
    w, samples = computed("{op: class_token, input: xs}", shortest=0)
    for row, got in samples:
        assert_close(got, [*w["weight"].tolist(), *row["xs"].tolist()])
