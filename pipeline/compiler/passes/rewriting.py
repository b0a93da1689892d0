"""Helpers for graph passes."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from pipeline.ir.graph import Graph
from pipeline.ir.node import Node
from pipeline.ir.options import Ref
from pipeline.ir.parameters import Parameter, Weight
from pipeline.layers.linear import is_transposed


def only_read_once(graph: Graph) -> set[str]:
    """The layers that one other layer reads, and that are not outputs."""
    readers = Counter(name for node in graph.nodes.values() for name in node.reads)
    return {name for name in graph.nodes if readers[name] == 1} - set(graph.outputs)


def rewritten(graph: Graph, nodes: Mapping[str, Node], parameters: Mapping[str, Parameter]) -> Graph:
    """The graph with new nodes, less those no longer read. Pairings stay, even of layers that were folded away."""
    return replace(replace(graph, nodes=nodes, parameters=parameters).select(graph.outputs), pairings=graph.pairings)


def signature(node: Node, of_ref: Callable[[str], Hashable]) -> Hashable:
    """What a layer computes, without the names and training settings of its weights."""

    def frozen(value: Any) -> Hashable:
        if isinstance(value, Ref):
            return of_ref(value)
        if isinstance(value, Weight):
            return "transposed" if is_transposed(value) else True
        if isinstance(value, BaseModel):
            return type(value), *(frozen(getattr(value, key)) for key in type(value).model_fields)
        if isinstance(value, dict):
            return tuple((str(key), frozen(each)) for key, each in value.items())
        return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value

    return frozen(node.layer)
