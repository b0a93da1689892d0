"""Every registered op has an example in examples/, and every example passes the same checks."""

import importlib
import re
from pathlib import Path

import numpy as np
import pytest
import torch

from pipeline.backends.torch.module import Network
from pipeline.layers import all_layers
from tests.support.engines import (
    Example,
    assert_gradients,
    assert_parity,
    example_rows,
    graph_of,
    measure,
    random_weights,
)
from tests.support.rows import pack

EXAMPLES = {
    f"{path.stem}-{number}": each if isinstance(each, Example) else Example(each)
    for path in sorted(Path(__file__).with_name("examples").glob("*.py"))
    for number, each in enumerate(importlib.import_module(f"tests.layers.examples.{path.stem}").EXAMPLES)
}

# The inputs that give only positions or a shape, and so get no gradient.
NO_GRADIENT = {
    "expand": {"like"},
    "multibox_loss": {"label"},
    "pick_steps": {"positions"},
    "prior_boxes": {"input", "image"},
    "roi_pool": {"regions"},
    "scale_region": {"region"},
    "slice_steps": {"first", "last", "length"},
    "top_steps": {"input"},
    "unpool": {"like"},
}


def differentiable_leaves(graph):
    """The weights and dense inputs that a gradient should reach from the dense outputs."""
    reached = {name for name in graph.outputs if graph.type_of(name).kind == "dense"}
    weights = set()
    for node in reversed(list(graph.nodes.values())):
        if node.name in reached and node.type.kind != "ids" and getattr(node.layer, "how", None) != "argmax":
            weights.update(node.parameters.values())
            reached.update(ref for key, ref in node.layer.references() if key not in NO_GRADIENT.get(node.layer.op, ()))
    inputs = {name for name in reached & graph.inputs.keys() if graph.inputs[name].kind == "dense"}
    return inputs | {name for name in weights if graph.parameters[name].trained}


def assert_no_gradient_is_missing(example, graph):
    network = Network(graph, random_weights(graph)).eval()
    batch = pack(graph.inputs, example_rows(example, graph, 4, np.random.default_rng(0)))
    given = {name: torch.tensor(array, requires_grad=array.dtype.kind == "f") for name, array in batch.items()}
    sums = [each.sum() for each in network(given).values() if each.requires_grad]
    sum(sums, torch.zeros((), requires_grad=True)).backward()
    tensors = given | network.tensors()
    assert not {name for name in differentiable_leaves(graph) if tensors[name].grad is None}


@pytest.mark.parametrize("op", [op for op, kind in all_layers().items() if kind.__module__.startswith("pipeline.")])
def test_has_an_example(op):
    assert any(re.search(rf"\bop: {op}\b", example.text) for example in EXAMPLES.values())


@pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
def test_example(example):
    graph = graph_of(example.text)
    if graph.type_of(graph.outputs[0]).kind == "metric":
        rows = example_rows(example, graph, 12, np.random.default_rng(0))
        assert measure(example.text, rows, 1) == pytest.approx(measure(example.text, rows, 12), rel=1e-5)
        return
    assert_parity(example)
    assert_no_gradient_is_missing(example, graph)
    if example.smooth:
        assert_gradients(example)
