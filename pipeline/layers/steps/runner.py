"""Runs a scheduled step over packed sequences. A sequence leaves the batch when it ends."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from pipeline.ir.graph import Node, run_node
from pipeline.ir.layer import Weights
from pipeline.ir.ops import Ops
from pipeline.ir.ops.control import Iteration, RaggedRows
from pipeline.ir.samples import cut_samples, first_samples, take_samples, tensors_of, with_tensors
from pipeline.ir.segments import longest, positions, repeat_rows, starts
from pipeline.ir.sparse import merged
from pipeline.ir.values import Tensor, Value
from pipeline.layers.selection import count_per_row, masked_select
from pipeline.layers.steps.schedule import StepSchedule


def run_nodes(ops: Ops, weights: Weights, nodes: Iterable[Node], known: dict[str, Value]) -> dict[str, Value]:
    for node in nodes:
        known[node.name] = run_node(node, ops, known, weights)
    return known


class StepRunner:
    """Runs a step network on one batch. `fixed` holds the values per sequence, and `steps` the values per step."""

    def __init__(self, ops: Ops, weights: Weights, plan: StepSchedule, lengths: Tensor, reverse: bool) -> None:
        self.ops, self.weights, self.plan, self.lengths, self.reverse = ops, weights, plan, lengths, reverse
        self.fixed: dict[str, Value] = {}
        self.steps: dict[str, Value] = {}

    def run(self, outer: Mapping[str, Value], steps: Mapping[str, Value]) -> dict[str, Value]:
        """The outputs of the body, with a sample for each step."""
        self.fixed = run_nodes(self.ops, self.weights, self.plan.fixed, dict(outer))
        self.steps = dict(steps)
        self._run_batched(self.plan.early)
        if self.plan.loop_gives:
            self._loop()
        self._run_batched(self.plan.late)
        return {name: merged(self.ops, self._at_steps(name)) for name in self.plan.body.graph.outputs}

    def _at_steps(self, name: str) -> Value:
        if name in self.steps:
            return self.steps[name]
        return take_samples(self.ops, self.fixed[name], self.ops.segment_ids(self.lengths))

    def _first(self, memory: str) -> Value:
        return self.plan.body.first(self.ops, self.weights, memory, self.fixed, self.ops.size(self.lengths))

    def _run_batched(self, work: Iterable[Node | str]) -> None:
        for each in work:
            if isinstance(each, str):
                self.steps[each] = self._shifted(each)
            else:
                read = {name: self._at_steps(name) for name in each.reads}
                self.steps[each.name] = run_node(each, self.ops, read, self.weights)

    def _shifted(self, memory: str) -> Value:
        """A memory of a value that is known at every step: that value, shifted by one step."""
        ops, body, lengths = self.ops, self.plan.body, self.lengths
        previous = str(body.memories[memory].previous)
        held = body.following(ops, memory, {previous: self._at_steps(previous)})
        position = positions(ops, lengths)
        steps = ops.size(position)
        first = ops.equal(position, repeat_rows(ops, lengths, lengths) - 1 if self.reverse else 0)
        rows = ops.where(first, ops.segment_ids(lengths) + steps, ops.arange(steps) + (1 if self.reverse else -1))
        return held.with_data(ops.gather(ops.concat([held.data, self._first(memory).data]), rows))

    def _time_major(self) -> tuple[Tensor, Tensor, Tensor]:
        """The sequences, longest first; the steps in time-major order; and the batch size at each time."""
        ops = self.ops
        lengths, sequences = ops.top_k(self.lengths, ops.size(self.lengths))
        time = ops.unsqueeze(ops.arange(longest(ops, lengths)), 1)
        live = time < lengths  # [time, sequences]
        steps = ops.gather(starts(ops, self.lengths), sequences) + (lengths - 1 - time if self.reverse else time)
        return sequences, masked_select(ops, steps, live), count_per_row(ops, live)

    def _loop(self) -> None:
        ops, plan = self.ops, self.plan
        sequences, order, counts = self._time_major()
        reads, gives = plan.loop_reads, plan.loop_gives
        stepped = [name for name in reads if name in self.steps]
        at_time = cut_samples(ops, [take_samples(ops, self.steps[name], order) for name in stepped], counts)
        fixed = {name: take_samples(ops, self.fixed[name], sequences) for name in reads if name not in self.steps}
        first = [take_samples(ops, self._first(name), sequences) for name in plan.memories]
        layouts: list[Value] = []

        def advance(index: Tensor, state: Sequence[Tensor]) -> Iteration:
            live = ops.gather(counts, index)
            carried = fixed | dict(zip(plan.memories, with_tensors(first, state), strict=True))
            known = {name: first_samples(ops, value, live) for name, value in carried.items()}
            known.update(zip(stepped, at_time(index), strict=True))
            run_nodes(ops, self.weights, plan.loop, known)
            layouts[:] = [known[name] for name in gives]
            following = tensors_of(plan.body.following(ops, name, known) for name in plan.memories)
            most = ops.size(sequences)
            emitted = [RaggedRows(tensor, None if axis else most) for tensor, axis in tensors_of(layouts)]
            return Iteration([tensor for tensor, _ in following], emitted)

        _, joined = ops.while_loop(ops.size(counts), advance, [tensor for tensor, _ in tensors_of(first)])
        back = ops.scatter_add(ops.arange(ops.size(order)), order, ops.size(order))
        for name, value in zip(gives, with_tensors(layouts, joined), strict=True):
            self.steps[name] = take_samples(ops, value, back)


def steps_as_samples(value: Value) -> Value:
    """A sequence without its outer level."""
    type = replace(value.type, levels=value.type.levels[1:], scored=False)
    return replace(value, type=type, lengths=value.lengths[1:], scores=None)
