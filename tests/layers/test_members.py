"""The values that the layers of an ensemble compute."""

import numpy as np
import pytest
import torch

from pipeline.backends.torch.module import Network
from tests.support.engines import graph_of, random_weights

X = np.random.default_rng(0).uniform(-0.5, 1.5, (5, 6)).astype(np.float32)


def computed(text, **batch):
    graph = graph_of(text)
    weights = random_weights(graph)
    with torch.no_grad():
        return Network(graph, weights).eval()(batch)["out"].numpy(), weights


def test_piecewise_linear_interpolates_and_is_constant_outside():
    got, weights = computed("{op: piecewise_linear, input: x, size: 2, bins: 4, members: 3}", x=X)
    for member, feature, value in np.ndindex(3, 6, 2):
        changes = weights["out.weight"][member, feature, value]
        at_edges = np.append(0, changes.cumsum()) - changes.sum() / 2
        want = np.interp(X[:, feature], np.linspace(0, 1, 5), at_edges)
        np.testing.assert_allclose(got[:, member, feature, value], want, atol=1e-5)


def test_periodic_mixes_waves_and_the_number():
    got, weights = computed("{op: periodic, input: x, size: 2, waves: 4, members: 3}", x=X)
    x = X[:, None, :, None]
    waves = np.cos(2 * np.pi * (weights["out.frequency"][..., 0] * x + weights["out.phase"][..., 0]))
    want = np.einsum("rmfw,mfsw->rmfs", waves, weights["out.weight"]) + weights["out.slope"][..., 0] * x
    np.testing.assert_allclose(got, want, atol=1e-4)


@pytest.mark.parametrize("ids", [5, 2000])
def test_member_fc_scales_each_feature_and_each_id(ids):
    text = f"""
    inputs:
      own: {{type: dense, shape: [2, 3, 4]}}
      id: {{type: ids, size: {ids}}}
    layers:
      out: {{op: member_fc, input: [own, id], size: 7, members: 2, feature_scale: true}}
    """
    own, id = np.random.default_rng(0).normal(size=(5, 2, 3, 4)).astype(np.float32), np.arange(5)
    got, weights = computed(text, own=own, id=id)
    scaled = (own * weights["out.feature_scale.own"][..., None]).reshape(5, 2, 12)
    looked_up = (weights["out.weight.id"] * weights["out.feature_scale.id"][..., None])[:, id].transpose(1, 0, 2)
    want = np.einsum("rmf,mfs->rms", scaled, weights["out.weight.own"]) + looked_up + weights["out.bias"]
    np.testing.assert_allclose(got, want, atol=1e-4)
