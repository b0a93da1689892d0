"""The forecasting layers, against torch's distributions and against figures worked by hand."""

import numpy as np
import pytest
import torch

from pipeline.ir.distributions import Distribution
from tests.support.engines import graph_of, measure, on_onnx, on_torch, refusal

INPUTS = """
inputs:
  scores: {type: dense, size: %d}
  level: {type: dense, size: 2}
  label: {type: dense, size: 1}
layers:
"""


def outputs(width, layers, engine=on_torch, **columns):
    graph = graph_of(INPUTS % width + layers)
    rows = [{name: each[row].tolist() for name, each in columns.items()} for row in range(len(columns["scores"]))]
    return {name: np.array(each) for name, each in engine(graph, {})(rows).items()}


@pytest.mark.parametrize("engine", [on_torch, on_onnx])
def test_quantiles_never_cross(engine):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(500, 5)) * 10.0 ** rng.integers(-3, 5, (500, 5))
    level = abs(rng.normal(size=(500, 2))) * 1000
    layers = "  q: {op: quantiles, input: scores, moments: level, levels: [0.05, 0.2, 0.5, 0.8, 0.95]}"
    found = outputs(5, layers, engine, scores=scores, level=level)["q"]
    assert (np.diff(found) >= 0).all()
    np.testing.assert_allclose(found[:, 2], scores[:, 0] * level[:, 1] + level[:, 0], rtol=1e-4, atol=1e-3)


def test_the_pinball_loss():
    layers = "  cost: {op: quantile_loss, input: scores, label: label, levels: [0.1, 0.9]}"
    found = outputs(2, layers, scores=np.array([[1.0, 4], [1, 4], [1, 4]]), label=np.array([[0.0], [2], [6]]))
    np.testing.assert_allclose(found["cost"].ravel(), [0.9 + 0.4, 0.1 + 0.2, 0.5 + 1.8], rtol=1e-6)


@pytest.mark.parametrize("engine", [on_torch, on_onnx])
@pytest.mark.parametrize("family", ["gaussian", "negative_binomial"])
def test_likelihoods_are_those_of_torch(family, engine):
    rng = np.random.default_rng(0)
    size = 10.0 ** rng.uniform(-1, 4, (300, 1))
    columns = {"scores": rng.normal(size=(300, 2)) * 2, "level": size * [1, 0.3], "label": rng.poisson(size) * 1.0}
    layers = (
        f"  p: {{op: {family}, input: scores, moments: level}}\n"
        f"  cost: {{op: {family}_nll, input: p, label: label}}\noutputs: [p, cost]"
    )
    found = outputs(2, layers, engine, **columns)
    mean, spread = torch.tensor(found["p"], dtype=torch.float64).T
    if family == "gaussian":
        reference = torch.distributions.Normal(mean, spread)
    else:
        reference = torch.distributions.NegativeBinomial(1 / spread, logits=(mean * spread).log())
        np.testing.assert_allclose(reference.variance, mean + spread * mean**2)
    wanted = -reference.log_prob(torch.tensor(columns["label"][:, 0]))
    np.testing.assert_allclose(found["cost"].ravel(), wanted, rtol=1e-4, atol=0.02)
    small = size.ravel() < 10
    np.testing.assert_allclose(found["cost"].ravel()[small], wanted[small], rtol=1e-4, atol=1e-4)


def test_a_negative_count_has_no_loss():
    layers = "  p: {op: negative_binomial, input: scores}\n  cost: {op: negative_binomial_nll, input: p, label: label}"
    assert np.isnan(outputs(2, layers, scores=np.zeros((1, 2)), label=np.array([[-0.25]]))["cost"]).all()


def test_the_quantiles_of_distributions():
    levels = (0.1, 0.5, 0.9)
    normal = Distribution("gaussian", levels).quantiles(np.array([[10.0, 2]]))
    np.testing.assert_allclose(normal, [[10 - 2.5631, 10, 10 + 2.5631]], atol=1e-4)
    counts = torch.distributions.NegativeBinomial(2.0, logits=torch.tensor(3.5).log())  # mean 7, dispersion 0.5
    cumulative = counts.log_prob(torch.arange(100.0)).exp().cumsum(0).numpy()
    found = Distribution("negative_binomial", levels).quantiles(np.array([[7, 0.5]]))
    assert found.tolist() == [np.searchsorted(cumulative, levels).tolist()]


def test_standardizing_by_a_window_and_back():
    graph = graph_of("""
        inputs:
          xs: {type: dense, size: 1, sequence: true}
        layers:
          level: {op: moments, input: xs}
          scaled: {op: standardize, input: xs, moments: level}
          back: {op: standardize, input: scaled, moments: level, undo: true}
        outputs: [level, scaled, back]
    """)
    rows = [{"xs": [[1e3], [3e3]]}, {"xs": [[0.1]] * 7}, {"xs": [[0.0]] * 3}]
    found = on_torch(graph, {})(rows)
    np.testing.assert_allclose(found["level"], [[2e3, 1e3], [0.1, 1], [0, 1]], rtol=1e-6)
    np.testing.assert_allclose(found["scaled"][0], [[-1], [1]])
    for back, row in zip(found["back"], rows, strict=True):
        np.testing.assert_allclose(back, row["xs"], rtol=1e-6)


def test_the_errors_of_a_forecast():
    text = """
        inputs:
          past: {type: dense, size: 3}
          next: {type: dense, size: 3}
          scores: {type: dense, size: 6}
        layers:
          history: {op: to_sequence, input: past}
          future: {op: to_sequence, input: next}
          steps: {op: to_sequence, input: scores, width: 2}
          forecast: {op: gaussian, input: steps}
          error: {op: forecast_error, input: forecast, label: future, history: history, season: 2}
    """
    # The deviations are 20, so the band reaches 25.6 to each side. Seasonal naive gives 2, 3, 2.
    rows = [{"past": [1, 2, 3], "next": [10, 20, 70], "scores": [10, 20, 40, 20, 40, 20]}]
    wanted = {"mae": 50 / 3, "wape": 0.5, "coverage": 2 / 3, "naive_mae": (8 + 17 + 68) / 3}
    assert measure(text, rows) == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("{op: quantiles, input: x}", "Give `x` `size: 3`"),
        ("{op: quantiles, input: x, levels: [0.9, 0.1]}", "should rise"),
        ("{op: quantile_loss, input: one, label: one}", "cannot tell which quantiles"),
        (
            "q: {op: quantiles, input: one, levels: 0.5}\nout: {op: quantile_loss, input: q, label: one, levels: 0.9}",
            "has other `levels`",
        ),
        ("s: {op: fc, input: x, size: 2}\nout: {op: gaussian_nll, input: s, label: one}", "of a `gaussian` layer"),
        ("{op: mix_steps, input: xs}", "vary in length"),
        ("{op: standardize, input: x, moments: y}", "Use a `moments` layer"),
    ],
)
def test_mistakes(text, said):
    assert said in refusal(text)
