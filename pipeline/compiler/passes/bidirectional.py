"""Joins two recurrent layers that read one input in opposite directions, so that cuDNN runs both in one call."""

from collections.abc import Hashable, Iterable
from dataclasses import replace

from pipeline.compiler.passes.final_state import FinalState
from pipeline.ir.graph import Graph
from pipeline.ir.node import Computation, Node, Weights
from pipeline.ir.ops import Ops
from pipeline.ir.options import Ref
from pipeline.ir.segments import steps_per_sample
from pipeline.ir.values import Value
from pipeline.layers.recurrent import Recurrent

DIRECTIONS = ("forward", "reverse")


class Bidirectional(Computation):
    """Runs a forward and a backward recurrent layer at once, as two parts. Its weights' roles are `DIRECTION.ROLE`."""

    op = "bidirectional"

    input: Ref
    recurrent: Recurrent  # either of the two

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        x, first = self.recurrent.operands(ops, weights_of(DIRECTIONS[0], weights), input)
        _, second = self.recurrent.operands(ops, weights_of(DIRECTIONS[1], weights), input)
        states = ops.recur_bidirectional(self.recurrent.formula, x, steps_per_sample(ops, input), first, second)
        parts = {direction: input.with_data(each) for direction, each in zip(DIRECTIONS, states, strict=True)}
        return replace(parts["forward"], parts=parts)


class Direction(Computation):
    """Selects the forward or the backward result of a `Bidirectional` node."""

    op = "direction"

    input: Ref
    original: Recurrent | FinalState
    reverse: bool

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        states = input.parts[DIRECTIONS[self.reverse]]
        if not isinstance(self.original, FinalState):
            return states
        lengths = steps_per_sample(ops, states)
        return Value(states.type, ops.segment_reduce("first" if self.reverse else "last", states.data, lengths))

    def finish(self, ops: Ops, value: Value) -> Value:
        return self.original.finish(ops, value)


def weights_of(direction: str, weights: Weights) -> Weights:
    prefix = f"{direction}."
    return {role.removeprefix(prefix): each for role, each in weights.items() if role.startswith(prefix)}


def recurrent_layer(node: Node) -> Recurrent | None:
    """The recurrent layer that a node runs, if any."""
    layer = node.layer.recurrent if isinstance(node.layer, FinalState | Bidirectional) else node.layer
    return layer if isinstance(layer, Recurrent) and layer.class_traits.is_pure else None


def fuse_directions(graph: Graph, candidates: Iterable[Node]) -> Graph:
    """Join pairs among `candidates` that differ only in their direction and their weights' values."""
    found: dict[Hashable, dict[bool, Node]] = {}
    for node in candidates:
        if (layer := recurrent_layer(node)) and graph.type_of(layer.input).kind == "dense":
            found.setdefault((layer.input, layer.formula, tuple(node.parameters)), {})[layer.reverse] = node
    pair_of = {node.name: pair for pair in found.values() if len(pair) == 2 for node in pair.values()}
    nodes: dict[str, Node] = {}
    for name, node in graph.nodes.items():
        if name not in pair_of:
            nodes[name] = node
            continue
        both = _joined(graph, pair_of[name][False], pair_of[name][True])
        nodes.setdefault(both.name, both)
        reverse = pair_of[name][True].name == name
        half = Direction.model_construct(input=Ref(both.name), original=node.layer, reverse=reverse)
        nodes[name] = replace(node, layer=half, parameters={}, reads=(both.name,))
    return replace(graph, nodes=nodes)


def _joined(graph: Graph, forward: Node, reverse: Node) -> Node:
    layer = recurrent_layer(forward)
    assert layer is not None
    parameters = {
        f"{direction}.{role}": name
        for direction, node in zip(DIRECTIONS, (forward, reverse), strict=True)
        for role, name in node.parameters.items()
    }
    both = Bidirectional.model_construct(input=layer.input, recurrent=layer)
    type = forward.type.with_levels(graph.type_of(layer.input).levels)
    return Node(f"{forward.name} and {reverse.name}", both, type, parameters, forward.reads, forward.at)
