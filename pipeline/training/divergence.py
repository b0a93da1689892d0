"""Finds where a loss that is not a finite number began."""

from collections.abc import Mapping
from typing import Any

import torch

from pipeline.backends.torch.module import Network
from pipeline.ir.graph import Graph
from pipeline.syntax.diagnostics import Diagnostic, Location, PipelineError
from pipeline.training.distributed import ProcessGroup
from pipeline.training.schedule import Position
from pipeline.training.sharding import serving_other_processes

SMALLER_STEPS = "Lower `train.optimizer.learning_rate`, or set `train.optimizer.clip_norm`."


class Diverged(PipelineError):
    """The loss or the weights are no longer finite."""


def explain_divergence(
    network: Network, batch: Mapping[str, Any] | None, done: Position, process_group: ProcessGroup
) -> Diverged:
    """The error that names the first layer whose values are not finite. Call it before the weights are updated."""
    with torch.no_grad(), serving_other_processes(network):
        own = None if batch is None else _first_bad_layer(network, batch)
    causes = process_group.all_gather_object(own)
    cause, at = next(filter(None, causes), ("Each row's loss is finite, but their sum is too large.", None))
    fix = SMALLER_STEPS if done.steps else "No weight has changed yet: look at what that layer reads, and at its scale."
    message = f"the loss is not finite at step {done.steps + 1} (epoch {done.epochs + 1})"
    return Diverged(Diagnostic(message, at, (cause,), fix))


def require_finite_weights(network: Network, done: Position, process_group: ProcessGroup) -> None:
    """Raise in every process if any weight is not finite, as only one may hold the bad shard."""
    graph, tensors = network.graph, network.tensors()
    faults = ((name, cause) for name in graph.nodes if (cause := _bad_weight(graph, name, tensors)))
    for name, cause in filter(None, process_group.all_gather_object(next(faults, None))):
        message = f"the weights are not finite after step {done.steps}"
        raise Diverged(Diagnostic(message, graph.nodes[name].at, (cause,), SMALLER_STEPS))


def _bad_weight(graph: Graph, layer: str, tensors: Mapping[str, torch.Tensor]) -> str | None:
    node = graph.nodes[layer]
    for name in node.parameters.values():
        if graph.parameters[name].trained and (fault := _fault(tensors[name])):
            return f"The first bad layer is `{layer}` ({node.layer.op}): its weight `{name}` holds {fault}."
    return None


def _first_bad_layer(network: Network, batch: Mapping[str, Any]) -> tuple[str, Location | None] | None:
    graph, tensors = network.graph.select(network.graph.losses), network.tensors()
    values = network.compute(batch, [*graph.inputs, *graph.nodes])
    for name, value in values.items():
        if fault := _fault(value.data if value.values is None else value.values):
            if name in graph.inputs:
                return f"The input `{name}` holds {fault}.", None
            node = graph.nodes[name]
            own = f"The first bad layer is `{name}` ({node.layer.op}): it gives {fault}, from finite inputs."
            return _bad_weight(graph, name, tensors) or own, node.at
    return None


def _fault(tensor: torch.Tensor) -> str | None:
    if not tensor.is_floating_point() or not tensor.numel():
        return None
    ends = torch.stack(tensor.detach().aminmax())  # allocates nothing of a table's size, and passes NaN on
    if ends.isfinite().all():
        return None
    return "NaN" if ends.isnan().any() else "infinity"
