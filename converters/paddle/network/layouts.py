"""Keep one tensor for each of legacy's parameters, where layers or configs must agree on its name and layout."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from converters.core.recording import SourceParameter, WeightView
from converters.paddle.network.attributes import Softmax
from converters.paddle.network.layer import Layer

_GATE_ORDERS = {"lstm": "cifo", "gru": "urc"}  # legacy's


def share_across_layouts(layers: Sequence[Layer]) -> None:
    """Keep legacy's layout for each parameter that its layers would store in different layouts."""
    layouts = defaultdict(set)
    for layer in layers:
        for weight in layer.weights:
            if not _is_part(weight):
                layouts[weight.parameter].add(weight.steps)
    shared = {name for name, each in layouts.items() if len(each) > 1}
    for layer in layers:
        _keep_layout(layer, ("input_weight", "weight", "bias"), shared)


def match_generation_configs(layers: Sequence[Layer], parameters: dict[str, SourceParameter]) -> None:
    """Keep legacy's parameter names in a network that generates, or whose weights a generation config may load.

    The two configs share only those names. One may also have a whole-sequence layer where the other has a step's.
    """

    def is_softmax(layer: Layer) -> bool:
        return isinstance(layer.activation, Softmax)

    def can_generate(layer: Layer) -> bool:
        named = any(parameters[weight.parameter].named for weight in layer.weights)
        return layer.op == "beam_search" or (is_softmax(layer) and bool(layer.scope or (layer.levels and named)))

    if not any(map(can_generate, layers)):
        return
    reachable_from_a_step = {name for name, each in parameters.items() if each.named or "@" in name}
    for layer in layers:
        # A `gru_cell` stores its weight and bias as a `gru` does.
        roles = ("input_weight", "weight", "bias") if layer.op == "lstm" else ("input_weight",)
        _keep_layout(layer, roles, reachable_from_a_step)
    for each in parameters.values():
        each.named = True


def _is_part(weight: WeightView) -> bool:
    return any(function is np.take for function, _ in weight.steps)


def _keep_layout(layer: Layer, roles: Sequence[str], parameters: Collection[str]) -> None:
    """Have a recurrent layer reorder its gates when it runs, and not when its weights are converted."""
    for role in roles if layer.op in _GATE_ORDERS else ():
        weight = layer.options.get(role)
        if isinstance(weight, WeightView) and weight.parameter in parameters and weight.steps and not _is_part(weight):
            layer.options[role] = replace(weight, steps=())
            layer.options["gate_order"] = _GATE_ORDERS[layer.op or ""]
            layer.options.setdefault("in_gate_order", []).append(role)
            layer.set(split_weight=True if (layer.op, role) == ("gru", "weight") else None)
