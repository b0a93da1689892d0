"""For inference, folds a batch norm into the `fc` or `conv` before it. The folded weights get new names."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pipeline.compiler.passes.rewriting import only_read_once, rewritten
from pipeline.ir.graph import Graph
from pipeline.ir.parameters import DEFAULT, ZEROS, Parameter
from pipeline.layers.batch_norm import BatchNorm
from pipeline.layers.images.convolution import Convolution
from pipeline.layers.linear import FullyConnected, is_transposed


def fold_batch_norms(graph: Graph, weights: Mapping[str, np.ndarray]) -> tuple[Graph, Mapping[str, np.ndarray]]:
    nodes, parameters, stored = dict(graph.nodes), dict(graph.parameters), dict(weights)
    read_once = only_read_once(graph)
    for name, node in graph.nodes.items():
        norm = node.layer
        if type(norm) is not BatchNorm or norm.traits.mixes_rows or norm.input not in read_once:
            continue
        source = graph.nodes[norm.input]
        linear = source.layer
        if not isinstance(linear, FullyConnected | Convolution) or linear.act != "identity":
            continue
        if linear.traits.random_in_training:  # its dropout may scale at inference
            continue
        if isinstance(linear, Convolution) and linear.weight_from:
            continue
        own = {role: weights[each] for role, each in node.parameters.items()}
        before = {role: weights[each] for role, each in source.parameters.items()}
        scale = own["weight"] / np.sqrt(own["variance"] + np.float32(norm.epsilon))
        folded = _scaled(linear, before, scale)
        folded["bias"] = (before.get("bias", 0) - own["mean"]) * scale + own.get("bias", 0)
        roles = {role: f"{name}.folded.{role}" for role in folded}
        for role, array in folded.items():
            by_row = role in source.parameters and parameters[source.parameters[role]].by_row
            parameters[roles[role]] = Parameter(roles[role], array.shape, ZEROS, DEFAULT, by_row)
            stored[roles[role]] = array
        layer = linear.model_copy(update={"act": norm.act, "dropout": norm.dropout})
        nodes[name] = replace(source, name=name, layer=layer, type=node.type, parameters=roles)
    return rewritten(graph, nodes, parameters), stored


def _scaled(
    layer: FullyConnected | Convolution, weights: Mapping[str, np.ndarray], scale: np.ndarray
) -> dict[str, np.ndarray]:
    """The layer's weights, by role, with each of its results multiplied by a factor."""
    if isinstance(layer, FullyConnected):
        return {
            role: weights[role] * (scale[:, None] if is_transposed(options) else scale)
            for _, role, options in layer.matrices
        }
    kernel, made = weights["weight"], layer.channels // layer.groups
    inputs_before = len(kernel) // layer.groups if layer.transposed else 1
    grouped = kernel.reshape(layer.groups, inputs_before, made, -1) * scale.reshape(layer.groups, 1, made, 1)
    return {"weight": grouped.reshape(kernel.shape)}
