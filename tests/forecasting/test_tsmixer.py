"""The `tsmixer` block, against its formulas in torch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.support.engines import graph_of, on_onnx, on_torch, random_weights

SPEC = """
inputs:
  history: {type: dense, size: 2, window: 6}
  known: {type: dense, size: 3, window: 4, ahead: 4}
  static: {type: dense, size: 5}
layers:
  m: {op: tsmixer, history: history, horizon: 4, size: 8%s}
data: {series: {time: t}}
"""


def tsmixer(weights, history, known=None, static=None):
    def fc(name, x):
        return x @ weights[f"m.{name}.weight"] + weights[f"m.{name}.bias"]

    def over_time(name, x):
        return F.linear(x.mT, weights[f"m.{name}.weight"], weights[f"m.{name}.bias"][:, 0]).mT

    def norm(name, x):
        return F.layer_norm(x, [8], weights[f"m.{name}.weight"], weights[f"m.{name}.bias"])

    def feature_mixing(name, x):
        residual = x if x.shape[2] == 8 else fc(f"{name}.residual", x)
        return norm(name, residual + fc(f"{name}.update", fc(f"{name}.hidden", x).relu()))

    x = feature_mixing("past", over_time("aligned", history))
    if known is not None:
        x = torch.cat([x, feature_mixing("future", known), static[:, None].expand(-1, 4, -1)], 2)
    x = fc("features_0", x)
    for layer in (1, 2):
        x = feature_mixing(f"features_{layer}", norm(f"time_{layer}", x + over_time(f"across_{layer}", x).relu()))
    return x


@pytest.mark.parametrize("arguments", ["", ", known: [known], static: [static]"])
def test_it_computes_the_formulas(arguments):
    graph, rng = graph_of(SPEC % arguments), np.random.default_rng(0)
    shapes = {"history": (6, 2), "known": (4, 3), "static": (5,)}
    given = {name: torch.tensor(rng.normal(size=(3, *shapes[name]))).float() for name in graph.inputs}
    weights = random_weights(graph)
    wanted = tsmixer({name: torch.tensor(each) for name, each in weights.items()}, **given)
    rows = [{name: each[row].tolist() for name, each in given.items()} for row in range(3)]
    for engine in (on_torch, on_onnx):
        np.testing.assert_allclose(engine(graph, weights)(rows)["m"], wanted, atol=1e-4)
