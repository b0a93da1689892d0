"""Each layer's example takes training steps in each way that a step can be taken."""

from dataclasses import replace

import numpy as np
import pytest

from pipeline.compiler.schema.train import Train
from pipeline.ir.graph import Node
from pipeline.ir.types import dense
from pipeline.ir.values import from_ports
from pipeline.layers import all_layers
from pipeline.training import Trainer
from tests.layers.test_every_layer import EXAMPLES
from tests.support.engines import example_rows, graph_of, random_weights
from tests.support.rows import pack


def with_a_loss(graph):
    if graph.losses:
        return graph
    (output,), ops = graph.outputs, all_layers()
    type = graph.type_of(output)
    bounded = Node("(bounded)", ops["activation"](input=output, act="tanh"), type, {}, (output,))
    total = Node("(total)", ops["sum_loss"](input=bounded.name), dense(1, levels=type.levels), {}, (bounded.name,))
    return replace(graph, nodes={**graph.nodes, bounded.name: bounded, total.name: total})


def lazily(graph):
    lazy = {
        name: replace(each, options=each.options.model_copy(update={"update": "lazy"}))
        for name, each in graph.parameters.items()
    }
    return replace(graph, parameters=lazy)


def as_if_from_a_product(name, type, tensors):
    """Under bf16 a layer may get bfloat16 from one side and float32 from another."""
    value = from_ports(name, type, tensors)
    return replace(value, data=value.data.bfloat16().requires_grad_()) if name in ("x", "xs", "xss", "image") else value


@pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
def test_lazy_and_bf16_steps_agree_with_the_usual_one(example, monkeypatch):
    graph = graph_of(example.text)
    if graph.type_of(graph.outputs[0]).kind != "dense":
        return
    graph, weights = with_a_loss(graph), random_weights(graph)
    batch = pack(graph.inputs, example_rows(example, graph, 5, np.random.default_rng(0)))

    def stepped(graph, optimize=True, **options):
        train = Train(optimizer={"name": "sgd", "learning_rate": 0.01}, **options)
        trainer = Trainer(graph, train, weights, optimize=optimize)
        trainer.step(batch, 5)
        return trainer.network.arrays()

    usual = stepped(graph)
    lazy = stepped(lazily(graph)) if any(each.by_row for each in graph.parameters.values()) else usual
    halves = [stepped(graph, precision="bf16")]
    monkeypatch.setattr("pipeline.backends.torch.plan.from_ports", as_if_from_a_product)
    halves.append(stepped(graph, optimize=False, precision="bf16"))
    for name, values in usual.items():
        np.testing.assert_allclose(lazy[name], values, atol=1e-6)

    def update(after):
        return np.concatenate([np.zeros(0), *((after[name] - weights[name]).ravel() for name in usual)])

    # bfloat16 keeps 8 bits. The bound is a share of the step itself, so a step that is lost or doubled fails.
    bound = 0.05 * np.linalg.norm(update(usual)) + 1e-5  # the constant is for gradients that cancel
    for half in halves:
        assert np.linalg.norm(update(half) - update(usual)) <= bound
