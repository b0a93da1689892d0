"""A recurrent network whose step is made of ordinary layers."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from pydantic import Field, PrivateAttr

from pipeline.ir.layer import Weights
from pipeline.ir.node import Node
from pipeline.ir.objectives import Goal, Metric, Tally
from pipeline.ir.ops import Ops
from pipeline.ir.options import Ref
from pipeline.ir.scope import Scope
from pipeline.ir.traits import PURE
from pipeline.ir.types import METRIC, Level, Type
from pipeline.ir.values import Tensor, Value
from pipeline.layers.steps.body import Body, LoopLayer, declared_by
from pipeline.layers.steps.runner import StepRunner, steps_as_samples
from pipeline.layers.steps.schedule import StepSchedule, schedule

MOST_LEVELS = 2


class StepMetric(Metric):
    """A metric inside a step network, which counts each step as a sample."""

    op = "step_metric"

    input: list[Ref]  # the parts that hold `names`
    names: list[str]
    metric: Metric

    def goal_of(self, figure: str) -> Goal:
        return self.metric.goal_of(figure)

    def tally(self, input: list[Value]) -> Tally:
        return self.metric.tally(**self.metric.bind(dict(zip(self.names, map(steps_as_samples, input), strict=True))))

    def result(self, tally: Any) -> float | dict[str, float]:
        return self.metric.result(tally)


class StepNetwork(LoopLayer, op="step_network", traits=PURE):
    """Runs its layers once for each step of a sequence, with memories of the step before.

    Outside, the name of any of its layers is the sequence of that layer's values. Losses and metrics may be inside.
    """

    naming = ("each", "memories", "layers")

    each: dict[str, Ref] = Field(min_length=1)
    """The sequences to step through together, under the names by which the layers read one step of them.

    A step of a nested sequence is a sub-sequence.
    """
    reverse: bool = False
    """Run from the last step to the first. Results stay in the input's order."""

    _leader: str | None = PrivateAttr(None)  # the step whose sequence gives the lengths
    _parts: Mapping[str, str] = PrivateAttr()  # for each extra output, the value of a step that it holds
    _plan: StepSchedule = PrivateAttr()

    @property
    def given(self) -> Collection[str]:
        return self.each.keys()

    @property
    def walked(self) -> dict[str, Ref]:
        """The entries of `each` that are needed."""
        if not self._leader:
            return self.each
        return {name: ref for name, ref in self.each.items() if name in (self._leader, *self.body.graph.inputs)}

    def own_references(self) -> Iterator[tuple[str, Ref]]:
        return (("each", ref) for ref in self.walked.values())

    def needed_for(self, output: str, without: str) -> set[str]:
        """The names that `output` depends on in the spec, other than through `without`."""
        reads = {name: [each.previous] for name, each in self.memories.items()}
        for name, written in self.inner.items():
            reads[name] = [ref for _, ref in written.layer.references()] if written.layer else []
            reads |= {inner: [Ref(name)] for inner in declared_by(written.layer)}
        needed, pending = {without}, [output]
        while pending:
            if (name := pending.pop()) not in needed:
                needed.add(name)
                pending += reads.get(name, [])
        return needed - {without}

    def infer(self, scope: Scope, outer: Mapping[str, Type]) -> Type:
        steps, context = {}, scope.context
        for name, source in self.each.items():
            scope.require_sequence(outer[source])
            steps[name] = replace(outer[source], levels=outer[source].levels[1:], scored=False, name=name)
            context.aliases[name] = context.original(source)
        body = self.check_body(scope, {**outer, **steps})
        if not self.memories:
            scope.unused("reverse", "without `memories`, no step depends on another")
        # The result must not wait for a sequence that it does not read, such as the labels of a loss.
        read = body.select([self.result]).graph.inputs
        leader = next((name for name in self.each if name in read), next(iter(self.each)))
        level = outer[self.each[leader]].levels[0]
        self._pair(scope, body, outer, level)
        brought = {each for type in steps.values() for each in type.levels}
        names = (*body.graph.inputs, *body.graph.nodes)
        outside = {name: _type_outside(body.graph.type_of(name), level, brought, scope.name) for name in names}
        checked = scope.layer = self.with_body(body)
        checked._leader, checked._parts = leader, self._declare_parts(scope, body, outside)
        for alias, name in {scope.name: self.result, **checked._parts}.items():
            context.aliases[alias] = context.original(name)
        return outside[self.result]

    def _pair(self, scope: Scope, body: Body, outer: Mapping[str, Type], level: Level) -> None:
        for name, source in self.each.items():
            if scope.pair_levels(outer[source].with_levels(outer[source].levels[:1]), [level]):
                scope.pairings[-1] = replace(scope.pairings[-1], through=name)
        # A reader compares two levels sample by sample, which it cannot do if only one of them is repeated.
        stepped = {each for source in self.each.values() for each in outer[source].levels[1:]}
        for pairing in body.graph.pairings:
            if (pairing.a in stepped) == (pairing.b in stepped):
                scope.pairings.append(replace(pairing, layer=scope.name, through=pairing.through or pairing.layer))

    def _declare_parts(self, scope: Scope, body: Body, outside: Mapping[str, Type]) -> dict[str, str]:
        nodes = body.graph.nodes
        metrics = [nodes[name] for name in body.graph.metrics]
        parts = {name: name for name in (*self.each, *self.memories, *nodes) if name not in body.graph.metrics}
        measured = [name for node in metrics for name in node.reads]
        parts |= {f"{scope.name}.{name}": name for name in measured if name not in parts}
        for name in (self.result, *body.graph.losses, *measured):
            if outside[name].depth > MOST_LEVELS or (name in measured and outside[name].scored):
                message = f"cannot give `{name}` at each step: it is already {body.graph.type_of(name).extent} in one"
                raise scope.problem(message, option=("layers", name), fix="Pool it inside the step.")
        parts = {part: name for part, name in parts.items() if outside[name].depth <= MOST_LEVELS}
        for part, name in parts.items():
            scope.part(part, outside[name], nodes.get(name))
        part_of = {name: Ref(part) for part, name in parts.items()}
        for node in metrics:
            reads = [part_of[name] for name in node.reads]
            metric = StepMetric.model_construct(input=reads, names=list(node.reads), metric=node.layer)
            type = replace(METRIC, name=node.name)
            follower = Node(node.name, metric, type, {}, tuple(map(str, reads)), node.at, origin=node.written)
            scope.followers.append(follower)
        return parts

    def narrowed(self, node: Node, needed: Collection[str]) -> Node:
        parts = {part: name for part, name in self._parts.items() if part in needed}
        narrow = self.with_body(self.body.select(dict.fromkeys([self.result, *parts.values()])))
        narrow._parts, narrow._plan = parts, schedule(narrow.body, self.each)
        return narrow.node_for(node)

    def forward(self, ops: Ops, weights: Weights, outer: Mapping[str, Value]) -> Value:
        leader = self.each[str(self._leader)]
        lengths, steps = outer[leader].lengths[0], {}
        for name, source in self.walked.items():
            ops.require_equal(lengths, outer[source].lengths[0], f"`{leader}` and `{source}` are walked together")
            steps[name] = steps_as_samples(outer[source])
        found = StepRunner(ops, weights, self._plan, lengths, self.reverse).run(outer, steps)
        sequences = {name: _value_outside(ops, value, lengths) for name, value in found.items()}
        return replace(sequences[self.result], parts={part: sequences[name] for part, name in self._parts.items()})


def _type_outside(type: Type, level: Level, brought: Collection[Level], network: str) -> Type:
    """The type of a step's value at all the steps of `level`. `brought` holds the levels that steps come with."""
    levels = tuple(
        each if each in brought else Level(f"{each.origin} in {network}", axis, each.length)
        for axis, each in enumerate(type.levels, 0 if type.scored else 1)
    )
    return replace(type, levels=levels if type.scored else (level, *levels), dense_parts=())


def _value_outside(ops: Ops, value: Value, lengths: Tensor) -> Value:
    if value.scores is None:
        return value.with_lengths(lengths, *value.lengths)
    # Beams have no level to spare, so those of a sample's steps follow each other.
    return value.with_lengths(ops.segment_reduce("sum", value.lengths[0], lengths), value.lengths[1])
