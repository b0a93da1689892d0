"""Recorded programs against layers run one by one, and what a step asks of a device."""

import copy
import pickle
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import pipeline
from pipeline.backends.torch.device import choose_device
from pipeline.backends.torch.module import Network
from pipeline.backends.torch.precision import matmul_precision
from pipeline.data.prefetch import prefetch
from pipeline.ir.layer import Layer
from pipeline.ir.options import Ref
from pipeline.syntax.diagnostics import PipelineError
from tests.layers.test_every_layer import EXAMPLES
from tests.support.engines import example_rows, graph_of, random_weights
from tests.support.rows import pack, random_rows

SPECS = Path(__file__).parents[2] / "specs"
WITH_CUSTOM_GRADIENTS = ("multibox_loss", "update: early")
TOWERS = """
    all:
      for: {n: 1..3}
      do:
        road_$n: {op: fc, input: xs, size: 3, weight: road}
        states_$n: {op: lstm, input: road_$n, size: 4, peepholes: true}
        last_$n: {op: pool, input: states_$n, how: last}
    guess: {op: fc, input: [last_1, last_2, last_3], size: 6, act: softmax}
    out: {op: cross_entropy, input: guess, label: id}
"""


def outputs_and_gradients(network, batch):
    outputs = network(batch)
    floats = [each.sin().sum() for each in outputs.values() if each.requires_grad]
    leaves = [each for each in network.parameters() if each.requires_grad]
    gradients = torch.autograd.grad(floats, leaves, materialize_grads=True) if floats and leaves else ()
    return [each.cpu() for each in (*outputs.values(), *gradients)]


def batch_of(graph, count=5):
    return pack(graph.inputs, random_rows(graph, count, np.random.default_rng(0)))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
def test_every_example_is_recorded_and_gives_the_same_on_a_gpus_path(request, monkeypatch, example, device):
    graph = graph_of(example.text)
    if graph.type_of(graph.outputs[0]).kind == "metric":
        return
    weights, batch = (
        random_weights(graph),
        pack(graph.inputs, example_rows(example, graph, 5, np.random.default_rng(0))),
    )
    want = outputs_and_gradients(Network(graph, weights, optimize=False).eval(), batch)
    if device == "cpu":
        request.getfixturevalue("gpu_path")
        monkeypatch.setattr("pipeline.backends.torch.recurrent.passes_self_test", lambda *given, **more: True)
    network = Network(graph, weights).to(device).eval()
    prepared = network.prepare(batch, graph.outputs)
    assert prepared.program.graph is not None or any(each in example.text for each in WITH_CUSTOM_GRADIENTS)
    with matmul_precision("float32"):
        torch.testing.assert_close(outputs_and_gradients(network, prepared), want, atol=1e-4, rtol=1e-4)


def graph_that_computes(compute):
    class Direct(Layer):
        input: Ref

        def forward(self, ops, weights, input):
            return input.with_data(compute(input.data))

    graph = graph_of("{op: scale, input: x, by: 2}")
    return replace(graph, nodes={"out": replace(graph.nodes["out"], layer=Direct(input="x"))})


@pytest.mark.parametrize(
    "compute",
    [
        lambda x: x.sin(),
        lambda x: torch.sin(x),
        lambda x: x[:, [1, 0, 2, 3, 4, 5]],
        lambda x: x * (x == 0),
        lambda x: x + torch.ones(6),
        lambda x: x * len(x),
        lambda x: x if (x > 9).sum() else -x,
        lambda x: torch.ones(6) + torch.cat([x]),
        lambda x: torch.nn.functional.gelu(abs(x)),
        lambda x: torch.stack(list(x)),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_layer_that_calls_torch_itself_is_run_unrecorded(compute):
    graph = graph_that_computes(compute)
    x = torch.arange(12.0).view(2, 6)
    assert Network(graph).prepare({"x": x}, ["out"]).program.graph is None
    torch.testing.assert_close(Network(graph)({"x": x})["out"], compute(x))


def test_any_other_failure_to_record_is_a_warning_with_its_cause():
    x = torch.arange(12.0).view(2, 6)
    with pytest.warns(RuntimeWarning, match="layer by layer.*does not support ufuncs"):
        found = Network(graph_that_computes(lambda x: torch.as_tensor(np.sin(x))))({"x": x})
    torch.testing.assert_close(found["out"], x.sin())
    with pytest.warns(RuntimeWarning, match="layer by layer"), pytest.raises(TypeError, match="NoneType"):
        Network(graph_that_computes(lambda x: x * (1 + None)))({"x": x})


@pytest.mark.parametrize("lengths", [[2, 2], [6, -1]])
def test_lengths_that_do_not_fit_the_steps_are_refused(lengths):
    network = Network(graph_of("{op: lstm, input: xs, size: 3}"))
    with pytest.raises(ValueError, match="`xs` are negative, or do not add up to its 5"):
        network({"xs": torch.ones(5, 6), "xs.lengths": torch.tensor(lengths)})


def test_a_batch_prepared_for_another_purpose_is_prepared_again():
    graph = graph_of("h: {op: fc, input: x, size: 40, dropout: 0.5}\nout: {op: sum_loss, input: h}")
    network, batch = Network(graph), batch_of(graph)
    for_training = network.prepare(batch)
    assert network.eval().loss(for_training) == network.loss(batch)
    torch.testing.assert_close(network(for_training, ["h"]), network(batch, ["h"]))


def test_stacked_parameters_give_the_same_gradients():
    graph = graph_of(TOWERS)
    weights, batch = random_weights(graph), batch_of(graph)
    apart, stacked = Network(graph, weights), Network(graph, weights)
    stacked.stack_parameters(key=lambda name: name == "states_2.bias")
    names = stacked.parameter_names()
    assert {("states_1.weight", "states_2.weight", "states_3.weight"), ("states_1.bias",), ("road",)} < {
        *names.values()
    }
    assert set(names) == set(stacked.parameters())
    for network in (apart, stacked):
        (network.loss(batch) + network(batch, ["last_2"])["last_2"].sum()).backward()
    for parameter, members in names.items():
        want = torch.stack([apart.tensors()[name].grad for name in members])
        torch.testing.assert_close(parameter.grad, want.view_as(parameter))
    np.testing.assert_equal(stacked.arrays(), weights)


def test_it_is_an_ordinary_module():
    graph = graph_of(TOWERS)
    network, batch = Network(graph, random_weights(graph)), batch_of(graph)
    want = network(batch)
    for other in (copy.deepcopy(network), pickle.loads(pickle.dumps(network))):
        torch.testing.assert_close(other(batch), want)
    torch.testing.assert_close(torch.func.functional_call(Network(graph), network.state_dict(), (batch,)), want)


def test_prefetch_keeps_the_order_runs_ahead_and_raises_in_place():
    threads, ran_ahead = set(), threading.Event()

    def items():
        threads.add(threading.current_thread())
        yield from (None, 1)
        ran_ahead.set()
        raise KeyError("third")

    coming = prefetch(items())
    assert next(coming) is None and ran_ahead.wait(30) and next(coming) == 1
    with pytest.raises(KeyError, match="third"):
        next(coming)
    assert threading.current_thread() not in threads and list(prefetch(range(5))) == [0, 1, 2, 3, 4]


class DeviceWork(TorchDispatchMode):
    """Counts the operators that write a device tensor. One that also reads a host tensor is a copy."""

    launches = copies = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        name = operator.overloadpacket.__name__
        is_free = operator.is_view or "empty" in name or name in ("_unsafe_view", "detach")
        if not is_free and any(getattr(each, "is_meta", False) for each in tree_leaves(result)):
            if any(getattr(each, "is_cpu", False) and each.ndim for each in tree_leaves(args)):
                self.copies += 1
            else:
                self.launches += 1
        return result


LAUNCHES = {
    "flights_towers": 40, "digits": 58, "flights_fm": 110, "definitions": 140, "flights_horizons": 100, "tagger": 100,
    "spelling": 1000,
}  # fmt: skip


@pytest.mark.parametrize(("name", "most"), LAUNCHES.items())
def test_what_a_step_of_each_example_asks_of_a_device(name, most):
    """A meta tensor has no values, so a step that waited for one would fail."""
    module = pipeline.torch_module(SPECS / f"{name}.yaml")
    batch = next(module.batches()).arrays
    module.to("meta").prepare(batch)
    with DeviceWork() as work:
        module.loss(batch).backward()
    assert all(each.grad.is_meta for each in module.parameters())
    assert 10 < work.launches <= most and 1 <= work.copies <= 3


def test_a_device_that_torch_does_not_know_is_refused():
    with pytest.raises(PipelineError, match="auto, cpu or cuda, not `gpu`"):
        choose_device("gpu")
