"""Each block of the library, on both backends, against its paper's formulas in plain torch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from pipeline.compiler.checker import check
from pipeline.compiler.spec import parse_spec
from tests.support.engines import on_onnx, on_torch, random_weights
from tests.support.rows import assert_close

INPUTS = """
inputs:
  x: {type: dense, size: 4}
  history: {type: dense, size: 4, sequence: true}
  fields: {type: ids, sequence: true, from: [a, b, c], hash: 9}
"""


def assert_computes(layers, formula, output="out"):
    """`formula` takes the weights and one row, as tensors."""
    graph = check(parse_spec(f"{INPUTS}layers: {{{layers}}}"))
    assert not graph.warnings
    graph, rng = graph.select([output]), np.random.default_rng(0)
    rows = [
        {"x": rng.normal(size=4), "history": rng.normal(size=(steps, 4)), "fields": rng.integers(9, size=3)}
        for steps in (3, 1, 5)
    ]
    rows = [{name: array.tolist() for name, array in row.items()} for row in rows]
    arrays = random_weights(graph)
    weights = {name.removeprefix("out."): torch.tensor(array) for name, array in arrays.items()}
    want = [formula(weights, **{name: torch.tensor(each) for name, each in row.items()}).tolist() for row in rows]
    for engine in (on_torch, on_onnx):
        assert_close(engine(graph, arrays)(rows)[output], want)


def linear(w, name, x):
    return x @ w[f"{name}.weight"] + w.get(f"{name}.bias", 0)


def norm(w, prefix, x):
    return F.layer_norm(x, x.shape[-1:], w[f"{prefix}weight"], w[f"{prefix}bias"])


def test_residual_mlp():
    def formula(w, x, **_):
        x = linear(w, "stream_0", x)
        for i in (1, 2):
            x = x + linear(w, f"update_{i}", linear(w, f"hidden_{i}", norm(w, f"norm_{i}.", x)).relu())
        return norm(w, "", x)

    assert_computes("out: {op: residual_mlp, input: x, size: 5}", formula)


@pytest.mark.parametrize("rank", [0, 2])
def test_cross_network(rank):
    def formula(w, x, **_):
        first = x
        for i in (1, 2, 3):
            matrix = w[f"narrow_{i}.weight"] @ w[f"linear_{i}.weight"] if rank else w[f"linear_{i}.weight"]
            x = first * (x @ matrix + w[f"linear_{i}.bias"]) + x
        return x

    assert_computes(f"out: {{op: cross_network, input: x, rank: {rank}}}", formula)


def test_deepfm():
    def formula(w, x, fields, **_):
        v = w["vectors.weight"][fields]
        pairs = v[0] @ v[1] + v[0] @ v[2] + v[1] @ v[2]
        hidden = linear(w, "hidden_2", linear(w, "hidden_1", torch.cat([v.flatten(), x])).relu()).relu()
        return (w["effects.weight"][fields].sum() + pairs + linear(w, "deep", hidden)).sigmoid()

    assert_computes("out: {op: deepfm, input: fields, numbers: [x], size: 2, hidden: [5, 3]}", formula)


def test_dlrm_interaction():
    def formula(w, x, fields, **_):
        vectors = [x, *w["table.weight"][fields]]
        return torch.cat([x, torch.stack([vectors[i] @ vectors[j] for i in range(4) for j in range(i)])])

    table = "table: {op: embedding, input: fields, size: 4}"
    assert_computes(table + ", out: {op: dlrm_interaction, input: x, fields: table}", formula)


def test_din_attention():
    def formula(w, x, history, **_):
        hidden = torch.cat([history, x.expand_as(history), history - x, history * x], 1)
        for i in (1, 2):
            hidden = F.prelu(linear(w, f"linear_{i}", hidden), w[f"hidden_{i}.weight"])
        return (linear(w, "relevance", hidden) * history).sum(0)

    assert_computes("out: {op: din_attention, input: history, query: x, hidden: [5, 3]}", formula)


@pytest.mark.parametrize("task", ["click", "buy"])
def test_mmoe(task):
    def formula(w, x, **_):
        experts = linear(w, "all_experts", x).relu().split(5)
        gate = linear(w, f"gate_{task}", x).softmax(0)
        return sum(share * expert for share, expert in zip(gate, experts, strict=True))

    assert_computes("out: {op: mmoe, input: x, tasks: [click, buy], size: 5, experts: 3}", formula, f"out.{task}")


def torch_encoder(w, x, activation, mask=None):
    for i in (1, 2):
        layer = torch.nn.TransformerEncoderLayer(4, 2, 6, activation=activation, norm_first=True).eval()
        state = {}
        for theirs, ours in {
            "self_attn.in_proj_": f"attention_{i}.",
            "self_attn.out_proj.": f"attention_{i}.output_",
            "norm1.": f"attention_norm_{i}.",
            "norm2.": f"norm_{i}.",
            "linear1.": f"hidden_{i}.",
            "linear2.": f"update_{i}.",
        }.items():
            state |= {theirs + role: w[ours + role].t() for role in ("weight", "bias")}
        layer.load_state_dict(state)
        x = layer(x, mask)
    return norm(w, "", x)


def test_transformer_encoder():
    layers = "out: {op: transformer_encoder, input: history, hidden: 6, heads: 2}"
    assert_computes(layers, lambda w, history, **_: torch_encoder(w, history, "gelu"))


def test_causal_transformer():
    def formula(w, history, **_):
        mask = torch.nn.Transformer.generate_square_subsequent_mask(len(history))
        return torch_encoder(w, history + w["placed.weight"][: len(history)], "relu", mask)

    assert_computes("out: {op: causal_transformer, input: history, positions: 5, hidden: 6, heads: 2}", formula)
