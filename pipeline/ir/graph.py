"""The typed graph that the checker makes, and running it on any backend."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from pipeline.ir.node import Node
from pipeline.ir.ops import Ops
from pipeline.ir.parameters import Parameter
from pipeline.ir.sizes import is_known
from pipeline.ir.sparse import merged
from pipeline.ir.types import Level, Type
from pipeline.ir.values import Tensor, Value
from pipeline.syntax.diagnostics import Diagnostic, PipelineError, suggest


@dataclass(frozen=True)
class Pairing:
    """Two sequence levels that meet step by step in `layer`, so their lengths must be equal in every sample."""

    a: Level
    b: Level
    layer: str
    through: str | None = None  # where `layer` has layers of its own: the value inside it that needs this


@dataclass(frozen=True)
class Graph:
    inputs: Mapping[str, Type]
    nodes: Mapping[str, Node]  # each after all that it reads
    outputs: tuple[str, ...]
    parameters: Mapping[str, Parameter]
    pairings: tuple[Pairing, ...] = ()
    warnings: tuple[Diagnostic, ...] = field(default=(), compare=False)

    @property
    def losses(self) -> list[str]:
        return [name for name, node in self.nodes.items() if node.layer.is_loss]

    @property
    def metrics(self) -> list[str]:
        return [name for name, node in self.nodes.items() if node.type.kind == "metric"]

    @property
    def parameter_count(self) -> int | None:
        """Stored values, shared ones once; None while a size is symbolic."""
        sizes = [parameter.size for parameter in self.parameters.values()]
        return sum(sizes) if is_known(*sizes) else None

    @property
    def mixes_rows(self) -> bool:
        return any(node.layer.traits.mixes_rows for node in self.nodes.values())

    def type_of(self, name: str) -> Type:
        return self.inputs[name] if name in self.inputs else self.nodes[name].type

    def ancestors(self, names: Iterable[str]) -> set[str]:
        """The given inputs and layers, and all that they are computed from."""
        found, pending = set[str](), list(names)
        while pending:
            name = pending.pop()
            if name not in found and name in self.nodes:
                pending += self.nodes[name].reads
            found.add(name)
        return found

    def select(self, outputs: Iterable[str]) -> "Graph":
        """The graph with these outputs, and only the inputs, layers and parameters that they need."""
        wanted = tuple(dict.fromkeys(outputs))
        kept, backwards = set(wanted), []
        for node in reversed(list(self.nodes.values())):
            if node.name in kept:
                backwards.append(node.layer.narrowed(node, kept))
                kept.update(backwards[-1].reads)
        nodes = {node.name: node for node in reversed(backwards)}
        used = {name for node in nodes.values() for name in node.parameters.values()}
        return replace(
            self,
            inputs={name: type for name, type in self.inputs.items() if name in kept},
            nodes=nodes,
            outputs=wanted,
            parameters={name: each for name, each in self.parameters.items() if name in used},
            pairings=tuple(
                each
                for each in self.pairings
                if each.layer in nodes and (each.through is None or each.through in nodes[each.layer].layer.within)
            ),
        )

    def with_inputs(self, layers: Collection[str]) -> "Graph":
        """The graph in which these layers' values are given, and not computed."""
        inputs = {**self.inputs, **{name: self.type_of(name) for name in layers}}
        return replace(self, inputs=inputs, nodes={name: self.nodes[name] for name in self.nodes if name not in layers})

    def for_inference(self, outputs: Iterable[str] | None = None) -> "Graph":
        """`select` for names that a user gave; by default, the spec's outputs."""
        wanted = list(self.outputs if outputs is None else outputs)
        if not wanted:
            raise PipelineError(Diagnostic("there is nothing to predict", fix="Name some layers under `outputs`."))
        for name in wanted:
            if name not in self.nodes:
                what = "an input, not a layer" if name in self.inputs else "not a layer"
                raise PipelineError(Diagnostic(f"the output `{name}` is {what}", fix=suggest(name, self.nodes)))
            if self.nodes[name].type.kind == "metric":
                raise PipelineError(f"`{name}` is a metric, which has no value for a row; `pipeline evaluate` gives it")
        return self.select(wanted)


def run_node(node: Node, ops: Ops, known: Mapping[str, Value], parameters: Mapping[str, Tensor]) -> Value:
    layer = node.layer
    for a, b in node.paired:
        for left, right in zip(known[a].lengths, known[b].lengths, strict=False):
            ops.require_equal(left, right, f"`{a}` and `{b}` meet step by step in `{node.name}`")
    read = known if layer.takes_dense_parts else {name: merged(ops, known[name]) for name in node.reads}
    weights = {role: parameters[name] for role, name in node.parameters.items()}
    result = layer.forward(ops, weights, **layer.bind(read))
    finished = layer.finish(ops, replace(result, type=node.type))
    return replace(finished, parts=result.parts) if result.parts else finished


def run_graph(
    graph: Graph, ops: Ops, inputs: Mapping[str, Value], parameters: Mapping[str, Tensor]
) -> dict[str, Value]:
    """The value of every input and layer but the metrics. Use `Graph.select` to compute less."""
    known = dict(inputs)
    for node in graph.nodes.values():
        if node.type.kind != "metric":
            known[node.name] = run_node(node, ops, known, parameters)
    for name in graph.outputs:
        if name in known:
            known[name] = merged(ops, known[name])
    return known
