"""Common subexpression elimination: pure layers with equal options, inputs and weights are computed once."""

from collections.abc import Hashable
from dataclasses import replace

from pipeline.compiler.passes.rewriting import signature
from pipeline.ir.graph import Graph
from pipeline.ir.node import Computation, Node, Weights
from pipeline.ir.ops import Ops
from pipeline.ir.options import Ref
from pipeline.ir.traits import PURE
from pipeline.ir.values import Value


class Alias(Computation, traits=PURE):
    """Passes its input on unchanged, under another name."""

    op = "same"
    takes_dense_parts = True

    input: Ref

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        return input


def share_repeated_work(graph: Graph) -> Graph:
    first: dict[Hashable, str] = {}
    original: dict[str, str] = {}
    nodes = dict(graph.nodes)
    for name, node in graph.nodes.items():
        if node.layer.traits.is_pure and not (node.layer.is_loss or node.type.kind == "metric"):
            computed = signature(node, lambda ref: original.get(ref, ref))
            key = computed, tuple(node.parameters.values())
            if (same := first.setdefault(key, name)) != name:
                original[name] = same
                nodes[name] = Node(name, Alias.model_construct(input=Ref(same)), node.type, {}, (same,), node.at)
    return replace(graph, nodes=nodes)
