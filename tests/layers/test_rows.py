"""The values of the layers, losses and metrics that work on single rows, against torch's functions and plain numpy."""

import itertools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from pipeline.backends.torch.module import Network
from pipeline.layers.metrics import ScoreTally
from tests.support.engines import graph_of, measure, on_torch, random_weights, refusal
from tests.support.rows import pack

RNG = np.random.default_rng(0)
X, Y = torch.tensor(RNG.normal(size=(2, 9, 6)), dtype=torch.float32)
SHARE, ID, FLAG = torch.tensor(RNG.random((9, 1)), dtype=torch.float32), torch.arange(9) % 6, torch.arange(9) % 2
BAG = torch.tensor(RNG.random((9, 6)) < 0.4).float()
COLUMNS = {"x": X, "y": Y, "one": SHARE, "id": ID, "flag": FLAG}
ROWS = [
    {name: each[n].tolist() for name, each in COLUMNS.items()} | {"bag": BAG[n].nonzero()[:, 0].tolist()}
    for n in range(9)
]
SOFTMAX, SIGMOID = (f"p: {{op: activation, input: x, act: {act}}}\nout: " for act in ("softmax", "sigmoid"))
EACH = {"reduction": "none"}
SHORT = (1 - X * (2 * BAG - 1)).relu()


def result(text, rows=ROWS):
    graph = graph_of(text)
    weights = random_weights(graph)
    return np.array(on_torch(graph, weights)(rows)["out"]), {key: torch.tensor(each) for key, each in weights.items()}


@pytest.mark.parametrize(
    ("text", "want"),
    {
        **{
            f"{{op: activation, input: x, act: {act}}}": getattr(F, act)(X)
            for act in ("gelu", "silu", "leaky_relu", "softplus", "softsign")
        },
        "{op: activation, input: x, act: log_softmax}": X.log_softmax(1),
        "{op: activation, input: x, act: gelu_tanh}": F.gelu(X, approximate="tanh"),
        "{op: multiply, input: [x, one, y]}": X * SHARE * Y,
        "{op: scale, input: x, by: -2, plus: 3}": 3 - 2 * X,
        "{op: clip, input: x, min: -0.5}": X.clamp(min=-0.5),
        "{op: cosine, a: x, b: y, scale: 2}": 2 * F.cosine_similarity(X, Y),
        "z: {op: scale, input: x, by: 0}\nout: {op: cosine, a: z, b: y}": torch.zeros(9),
        "z: {op: scale, input: x, by: 0}\nout: {op: normalize, input: z}": 0 * X,
        "{op: to_dense, input: id}": F.one_hot(ID),
        "c: {op: concat, input: [bag, x, flag]}\nout: {op: to_dense, input: c}": torch.cat(
            [BAG, X, F.one_hot(FLAG)], 1
        ),
        "{op: choose, input: [x, y, x], by: flag}": torch.where(FLAG[:, None] == 1, Y, X),
        "w: {op: slice, input: y, start: 4}\nout: {op: choose, input: [x, y], by: w}": X * Y[:, 4:5] + Y * Y[:, 5:],
        "m: {op: reshape, input: x, shape: [2, 3]}\nv: {op: slice, input: y, size: 3}\nout: {op: matmul, a: m, b: v}": (
            X.view(9, 2, 3) @ Y[:, :3, None]
        ),
        "{op: transpose_batch, input: x}": torch.cat([X[:6].T, F.pad(X[6:], (0, 0, 0, 3)).T[:3]]),
        SOFTMAX + "{op: cross_entropy, input: p, label: id, sample_weight: one, scale: 3}": (
            F.cross_entropy(X, ID, **EACH) * SHARE[:, 0] * 3
        ),
        "{op: cross_entropy, input: x, label: bag, logits: true}": F.cross_entropy(X, BAG, **EACH),
        "{op: cross_entropy, input: x, label: id, logits: true, normalizer_penalty: 0.3}": (
            F.cross_entropy(X, ID, **EACH) + 0.3 * X.logsumexp(1) ** 2
        ),
        "p: {op: scale, input: x, by: 200, act: softmax}\nout: {op: cross_entropy, input: p, label: id}": (
            F.cross_entropy(200 * X, ID, **EACH)
        ),
        SIGMOID + "{op: binary_cross_entropy, input: p, label: bag}": (
            F.binary_cross_entropy_with_logits(X, BAG, **EACH).sum(1)
        ),
        "{op: binary_cross_entropy, input: one, label: flag}": F.binary_cross_entropy(
            SHARE[:, 0], FLAG.float(), **EACH
        ),
        "{op: squared_error, input: x, label: id}": (X - F.one_hot(ID)).square().sum(1),
        "{op: huber, input: x, label: y, delta: 0.6}": F.huber_loss(X, Y, delta=0.6, **EACH).sum(1),
        "{op: hinge, input: x, label: bag}": SHORT.sum(1),
        "{op: hinge, input: x, label: bag, form: squared}": SHORT.square().sum(1),
        "{op: hinge, input: x, label: bag, form: huber}": torch.where(SHORT > 2, 4 * (SHORT - 1), SHORT**2).sum(1),
    }.items(),
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_value(text, want):
    np.testing.assert_allclose(result(text)[0], want.reshape(9, -1), rtol=1e-4, atol=1e-5)


def test_a_sequence_is_cut_or_filled_to_one_row():
    rows = [{"ones": [[value] for value in values]} for values in ([1, 2, 3], [], [4])]
    assert result("{op: from_sequence, input: ones, length: 2}", rows)[0].tolist() == [[1, 2], [0, 0], [4, 0]]


def test_samples_follow_the_weights():
    torch.manual_seed(0)
    drawn, _ = result("{op: sample, input: x}", [{"x": [0, 1, 0, 3, 4, 0]}] * 4000)
    shares = np.bincount(drawn, minlength=6) / 4000
    assert shares == pytest.approx([0, 1 / 8, 0, 3 / 8, 4 / 8, 0], abs=0.03) and not shares[[0, 2, 5]].any()


@pytest.mark.parametrize(("scale", "factor"), [("training", 1 / 0.75), ("inference", 1)])
def test_dropout_in_training(scale, factor):
    torch.manual_seed(0)
    graph = graph_of(f"{{op: dropout, input: x, rate: 0.25, scale: {scale}}}")
    out = Network(graph).train()({"x": np.ones((1000, 6), np.float32)})["out"]
    assert out.unique().tolist() == pytest.approx([0, factor])
    assert (out == 0).float().mean() == pytest.approx(0.25, abs=0.03)


def test_batch_norm_trains_as_torchs_does():
    graph, reference = graph_of("{op: batch_norm, input: image, momentum: 0.3}"), torch.nn.BatchNorm2d(2, momentum=0.3)
    network, images = Network(graph), torch.tensor(RNG.normal(1, 2, (3, 2, 5, 4)), dtype=torch.float32)
    for training in (True, True, False):
        torch.testing.assert_close(network.train(training)({"image": images})["out"], reference.train(training)(images))


def test_biased_running_statistics_move_by_the_momentum():
    network = Network(graph_of("{op: batch_norm, input: x, momentum: 0.3, unbiased: false}"))
    x = torch.tensor(np.random.default_rng(0).normal(1, 2, (5, 6)), dtype=torch.float32)
    network.train()({"x": x})
    mean, variance = 0.3 * x.mean(0), 0.7 + 0.3 * x.var(0, correction=0)
    torch.testing.assert_close(network.eval()({"x": x})["out"], F.batch_norm(x, mean, variance))


def test_a_length_of_zero_has_a_finite_gradient():
    graph = graph_of("{op: reduce, input: x, how: l2}")
    zeros = torch.zeros(2, 6, requires_grad=True)
    Network(graph)({"x": zeros})["out"].sum().backward()
    assert not zeros.grad.any()


def weighted_mean(values):
    return float(values.float() @ SHARE[:, 0] / SHARE.sum())


@pytest.mark.parametrize(
    ("layer", "want"),
    [
        ("accuracy, input: x, label: id", weighted_mean(X.argmax(1) == ID)),
        ("error_rate, input: x, label: id, top_k: 3", weighted_mean((X.topk(3).indices != ID[:, None]).all(1))),
        ("accuracy, input: one, label: flag, threshold: 0.3", weighted_mean((SHARE[:, 0] > 0.3) == FLAG)),
        ("accuracy, input: x, label: bag", weighted_mean(((X > 0.5) == BAG).float().mean(1))),
        ("mean, input: x", weighted_mean(X.sum(1))),
        ("mean, input: id", weighted_mean(ID)),
    ],
)
def test_weighted_metric(layer, want):
    assert measure(f"{{op: {layer}, sample_weight: one}}", ROWS) == pytest.approx(want, rel=1e-5)


def test_a_samples_weight_holds_for_each_of_its_steps():
    rows = [{"ones": [[1], [2], [3]], "one": [2]}, {"ones": [], "one": [9]}, {"ones": [[10]], "one": [1]}]
    assert measure("{op: mean, input: ones, sample_weight: one}", rows) == pytest.approx(22 / 7)


def test_regression_error():
    errors = [weighted_mean(each.mean(1)) for each in ((X - Y) ** 2, abs(X - Y))]
    spread = weighted_mean(((Y - SHARE.T @ Y / SHARE.sum()) ** 2).mean(1))
    want = {"rmse": math.sqrt(errors[0]), "mae": errors[1], "r2": 1 - errors[0] / spread}
    assert measure("{op: regression_error, input: x, label: y, sample_weight: one}", ROWS) == pytest.approx(want, 1e-5)


def test_precision_and_recall():
    pairs = [(0, 0, 1), (0, 0, 2), (0, 1, 1), (1, 1, 1), (1, 2, 3), (1, 0, 1)]  # said, true, weight
    rows = [{"x": np.eye(6)[said].tolist(), "id": true, "one": [weight]} for said, true, weight in pairs]
    text = "{op: precision_recall, input: x, label: id, sample_weight: one%s}"
    assert measure(text % ", positive: 1", rows) == pytest.approx({"precision": 1 / 5, "recall": 1 / 2, "f1": 2 / 7})
    averages = measure(text % "", rows)
    assert averages["macro_precision"] == pytest.approx((3 / 4 + 1 / 5 + 4) / 6)
    assert averages["macro_recall"] == pytest.approx((3 / 4 + 1 / 2 + 0 + 3) / 6)
    assert averages["micro_f1"] == pytest.approx(4 / 9)


def scored_rows(count, digits):
    flags = RNG.integers(2, size=count).tolist()
    return [{"x": [0] * 5 + [round(RNG.normal(flag), digits)], "flag": flag, "one": [RNG.random()]} for flag in flags]


def area_by_pairs(rows):
    pairs = [(a, b) for a, b in itertools.product(rows, rows) if a["flag"] > b["flag"]]
    right = [(np.sign(a["x"][-1] - b["x"][-1]) + 1) / 2 for a, b in pairs]
    return np.average(right, weights=[a["one"][0] * b["one"][0] for a, b in pairs])


AUC = "{op: auc, input: x, label: flag, sample_weight: one}"


def test_auc_with_ties_and_weights():
    rows = scored_rows(40, 0)
    assert measure(AUC, rows, 7) == pytest.approx(area_by_pairs(rows))
    assert math.isnan(measure(AUC, [row for row in rows if row["flag"]]))


def test_auc_stays_close_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(ScoreTally, "MOST_SCORES", 32)
    rows = scored_rows(300, 6)
    assert measure(AUC, rows, 20) == pytest.approx(area_by_pairs(rows), abs=0.01)


def test_gradient_scale_leaves_the_value_alone():
    graph = graph_of("{op: sum_loss, input: x, gradient_scale: 0.5}")
    x = torch.tensor(pack(graph.inputs, ROWS)["x"], requires_grad=True)
    loss = Network(graph).loss({"x": x})
    loss.backward()
    assert loss.item() == pytest.approx(X.sum().item(), rel=1e-5) and x.grad.unique().tolist() == [0.5]


@pytest.mark.parametrize(
    ("layers", "said"),
    [
        ("{op: choose, input: [x, y], by: id}", "has 2 inputs to choose from, but `id` is ids[6]"),
        ("{op: matmul, a: x, b: one}", "cannot multiply `x`, which is [6], by `one`, which is [1]"),
        ("{op: from_sequence, input: xs}", "Give a `length`, or pool it"),
        ("{op: prelu, input: x, slopes: 4}", "equally among 4 slopes"),
        ("{op: clip, input: x, min: 2, max: 1}", "has `min` above `max`"),
        ("{op: power, input: x, exponent: y}", "needs `y` to have size 1"),
        ("{op: take_columns, input: x, columns: amounts}", "needs `amounts` to have size 6"),
        ("{op: equals, input: x, value: 1}", "needs ids"),
        ("{op: huber, input: x, label: one}", "compares `x`, of size 6, with `one`"),
    ],
)
def test_refusal(layers, said):
    assert said in refusal(layers)
