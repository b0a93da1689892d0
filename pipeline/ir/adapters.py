"""LoRA: a weight stays frozen, and training learns two thin matrices whose product is added to it."""

import math
from dataclasses import replace

from pipeline.ir.graph import Graph
from pipeline.ir.parameters import ZEROS, Parameter, fan_in


def adapter_names(weight: str) -> tuple[str, str]:
    return f"{weight}.lora_a", f"{weight}.lora_b"


def with_adapters(graph: Graph) -> Graph:
    """The graph for training. A weight of more than two axes counts as a matrix of [first, all the others]."""
    parameters = dict(graph.parameters)
    for name, weight in graph.parameters.items():
        if not (weight.trained and weight.options.lora):
            continue
        rows, rank, columns = weight.shape[0], weight.options.lora.rank, math.prod(weight.shape[1:])
        options = weight.options.model_copy(update={"lora": None, "update": "exact"})
        a, b = adapter_names(name)
        parameters[a] = Parameter(a, (rows, rank), fan_in(rank if weight.by_row else rows), options, adapts=name)
        parameters[b] = Parameter(b, (rank, columns), ZEROS, options, adapts=name)
        parameters[name] = replace(weight, options=weight.options.model_copy(update={"frozen": True}))
    return replace(graph, parameters=parameters)
