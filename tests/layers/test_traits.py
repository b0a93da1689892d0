"""Passes rearrange a layer only as far as its traits allow, and shipped layers declare the truth."""

import numpy as np
import pytest
import torch

from pipeline.backends.torch.module import Network
from pipeline.compiler.passes import optimized
from pipeline.extend import PURE, Layer, Metric, Ref, Traits
from pipeline.ir.layer import REGISTRY
from pipeline.ir.traits import UNDECLARED
from pipeline.layers import all_layers
from pipeline.layers.linear import FullyConnected
from tests.layers.test_every_layer import EXAMPLES
from tests.support.engines import example_rows, graph_of, random_weights
from tests.support.rows import pack


class Jitter(Layer):
    """A plugin that declares nothing. In training it adds one random number to the whole batch."""

    op = "test_jitter"

    input: Ref

    def infer(self, scope, input):
        return input

    def forward(self, ops, weights, input):
        return input.with_data(input.data + ops.uniform([1, 1]) if ops.training else input.data)


class JitteringFc(FullyConnected):
    op = "test_jittering_fc"

    def forward(self, ops, weights, input):
        result = super().forward(ops, weights, input)
        return result.with_data(result.data + ops.uniform([1, 1]))


class Double(Jitter, traits=PURE):
    op = "test_double"

    def forward(self, ops, weights, input):
        return input.with_data(input.data * 2)


class OverridesProperties(Jitter, traits=PURE):
    op = "test_overrides"

    @property
    def is_random(self):
        return True

    @property
    def mixes_rows(self):
        return True


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    for kind in (Jitter, JitteringFc, Double, OverridesProperties):
        monkeypatch.setitem(REGISTRY, kind.op, kind)


BATCH = {"x": torch.ones(1, 6), "xs": torch.zeros(5, 6), "xs.lengths": torch.tensor([5])}
RANDOM = ["op: test_jitter", "op: test_jittering_fc, size: 6, weight: w, bias: false"]


def in_training(text):
    graph = graph_of(text)
    return Network(graph, random_weights(graph)).train()(BATCH)["out"].detach()


@pytest.mark.parametrize("options", RANDOM)
def test_an_undeclared_layer_is_not_merged_with_its_twin(options):
    twins = f"a: {{{options}, input: x}}\nb: {{{options}, input: x}}\nout: {{op: concat, input: [a, b]}}"
    assert not torch.equal(*in_training(twins).chunk(2, 1))


@pytest.mark.parametrize("options", RANDOM)
@pytest.mark.parametrize("source", ["x", "step"])
def test_an_undeclared_layer_runs_at_every_step(options, source):
    layers = f"{{noisy: {{{options}, input: {source}}}, sum: {{op: add, input: [noisy, step]}}}}"
    steps = in_training(f"out: {{op: step_network, each: {{step: xs}}, layers: {layers}}}")
    assert len(steps.unique(dim=0)) == 5


def test_dropout_of_an_outer_value_is_drawn_at_every_step_of_a_loop():
    totals = in_training("""
        out:
          op: step_network
          each: {step: xs}
          memories: {before: {previous: total, size: 200}}
          layers:
            dropped: {op: fc, input: x, size: 200, dropout: 0.5}
            total: {op: add, input: [dropped, before]}
    """)
    assert len((totals.diff(dim=0) == 0).unique(dim=0)) == 4


def test_a_pure_plugin_is_merged_with_its_twin():
    graph = graph_of("a: {op: test_double, input: x}\nb: {op: test_double, input: x}\nout: {op: add, input: [a, b]}")
    assert [node.layer.op for node in optimized(graph).nodes.values()] == ["test_double", "same", "add"]


def test_overridden_properties_are_traits():
    graph = graph_of("{op: test_overrides, input: x}")
    assert graph.nodes["out"].layer.traits == Traits(random_at_inference=True, mixes_rows=True)
    assert graph.mixes_rows


def test_every_shipped_layer_declares_itself():
    for op, kind in all_layers().items():
        if kind.__module__.startswith("pipeline."):
            assert kind.class_goal if issubclass(kind, Metric) else kind.class_traits != UNDECLARED, op


@pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
def test_a_graph_that_declares_no_state_changes_no_statistic_in_training(example):
    """Some statistics, such as a calibration, are fitted after training, and are no state."""
    graph = graph_of(example.text)
    has_statistics = any(each.statistic for each in graph.parameters.values())
    if graph.metrics or not has_statistics or any(node.layer.traits.has_state for node in graph.nodes.values()):
        return
    weights = random_weights(graph)
    network = Network(graph, weights, optimize=False).train()
    network(pack(graph.inputs, example_rows(example, graph, 4, np.random.default_rng(0))))
    np.testing.assert_equal(network.arrays(), weights)


@pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
def test_a_graph_that_declares_no_randomness_draws_nothing(example):
    graph = graph_of(example.text)
    traits = [node.layer.traits for node in graph.nodes.values()]
    if graph.metrics or any(each.random_in_training for each in traits):
        return
    network = Network(graph, random_weights(graph), optimize=False).train()
    batch = pack(graph.inputs, example_rows(example, graph, 4, np.random.default_rng(0)))
    before = torch.get_rng_state()
    network(batch)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("text", "figure", "goal"),
    [
        ("{op: accuracy, input: x, label: id}", "", "max"),
        ("{op: error_rate, input: x, label: id}", "", "min"),
        ("{op: regression_error, input: x, label: y}", "mae", "min"),
        ("{op: regression_error, input: x, label: y}", "r2", "max"),
    ],
)
def test_a_metric_says_which_way_is_better(text, figure, goal):
    assert graph_of(text).nodes["out"].layer.goal_of(figure) == goal


def test_a_metric_without_a_goal_is_judged_by_its_name():
    class Undeclared(Metric):
        op = "word_error"

    assert Undeclared().goal_of("") == "min"
