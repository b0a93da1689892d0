"""Runs a graph's layers in order, with each group of sibling layers as one layer over their rows laid end to end."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from pipeline.backends.torch.ops import TorchOps
from pipeline.backends.torch.recurrent import fits_cudnn
from pipeline.compiler.passes import optimized
from pipeline.compiler.passes.bidirectional import fuse_directions
from pipeline.compiler.passes.siblings import sibling_groups
from pipeline.ir.graph import Graph, Node, run_node
from pipeline.ir.segments import sample_count
from pipeline.ir.sparse import merged
from pipeline.ir.values import Value, from_ports, ports

Names = tuple[str, ...]


class Plan:
    """The layers that a graph's outputs need, after the passes, in the order in which they run."""

    def __init__(self, graph: Graph, optimize: bool, on_gpu: bool) -> None:
        if optimize:
            graph = optimized(graph)
        if optimize and on_gpu:
            alone = [members[0] for members in sibling_groups(graph) if len(members) == 1]
            graph = fuse_directions(graph, [node for node in alone if fits_cudnn(node)])
        single = [(node,) for node in graph.nodes.values() if node.type.kind != "metric"]
        self.graph = graph
        self.groups = [SiblingGroup(members) for members in (sibling_groups(graph) if optimize else single)]
        self.ports = [port for name, type in graph.inputs.items() for port in ports(name, type)]
        self.id_ports = {name if type.kind == "ids" else f"{name}.ids" for name, type in graph.inputs.items()}

    def outputs(self, ops: TorchOps, inputs: Mapping[str, Tensor], weights: Mapping[Names, Tensor]) -> list[Value]:
        """The outputs' values. `inputs` are by port, and `weights` by the names of those that each tensor stacks."""
        known = self._run(ops, inputs, weights)
        return [merged(ops, known[name]) for name in self.graph.outputs]

    def total(self, ops: TorchOps, inputs: Mapping[str, Tensor], weights: Mapping[Names, Tensor]) -> Tensor:
        """The sum of all values of all outputs."""
        parts = self._run(ops, inputs, weights).rows_of(self.graph.outputs)
        return ops.run(torch.sum, ops.concat(parts) if parts[1:] else parts[0])

    def _run(self, ops: TorchOps, inputs: Mapping[str, Tensor], weights: Mapping[Names, Tensor]) -> "StackedValues":
        given = {name: from_ports(name, type, inputs) for name, type in self.graph.inputs.items()}
        for name, value in given.items():
            _check_layout(ops, name, value)
        known, stored = StackedValues(ops, given), StackedWeights(ops, weights)
        samples = sample_count(ops, next(iter(given.values()))) if given else None
        for group in self.groups:
            result = group.run(ops, known, stored)
            if result.counts is None and result.lengths:
                ops.declare_rows(result.data, ops.number(ops.reduce("sum", result.lengths[-1], 0)))
            elif result.counts is None and samples is not None:
                ops.declare_rows(result.data, samples * len(group.names))
        return known


def _check_layout(ops: TorchOps, name: str, value: Value) -> None:
    """Check that each level's counts add up to the items of the next, because the kernels check no bounds."""
    levels = [*value.lengths, *([] if value.counts is None else [value.counts]), value.data]
    for counts, items in pairwise(levels):
        ops.check(_require_total, name, counts, ops.size(items))


def _require_total(name: str, counts: Tensor, items: int) -> None:
    array = counts.numpy()
    if array.sum() != items or array.min(initial=0) < 0:
        raise ValueError(f"the lengths or counts of `{name}` are negative, or do not add up to its {items} items")


class StackedWeights(dict[str, Tensor]):
    """Weights by name, from stored tensors that may each stack several."""

    def __init__(self, ops: TorchOps, stored: Mapping[Names, Tensor]) -> None:
        super().__init__({names[0]: tensor for names, tensor in stored.items() if len(names) == 1})
        self.ops, self.stored = ops, stored
        self.stack_of = {name: names for names in stored for name in names}

    def __missing__(self, name: str) -> Tensor:
        names = self.stack_of[name]
        members = self.ops.unpack(self.ops.run(torch.unbind, self.stored[names]), len(names))
        self.update(zip(names, members, strict=True))
        return self[name]

    def stacked(self, names: Names) -> Tensor:
        if names in self.stored:
            return self.stored[names]
        if len(set(names)) == 1:
            return self.ops.run(_repeated, self[names[0]], len(names))
        return self.ops.run(torch.stack, [self[name] for name in names])


class StackedValues(dict[str, Value]):
    """Values by name. A stack is cut up only if something needs its members one by one."""

    def __init__(self, ops: TorchOps, inputs: Mapping[str, Value]) -> None:
        super().__init__(inputs)
        self.ops = ops
        self.stacks: dict[Names, Value] = {}
        self.stack_of: dict[str, Names] = {}

    def __missing__(self, name: str) -> Value:
        names, ops = self.stack_of[name], self.ops
        stack, count = self.stacks[names], len(names)
        lengths = tuple(ops.slice(each, 0, ops.size(each) // count) for each in stack.lengths)
        data, logits = (
            [None] * count if rows is None else ops.unpack(ops.run(_equal_parts, rows, count), count)
            for rows in (stack.data, stack.logits)
        )
        for each, rows, scores in zip(names, data, logits, strict=True):
            ops.declare_rows(rows, ops.size(stack.data) // count)
            self[each] = Value(stack.type, rows, lengths, logits=scores, activation=stack.activation)
        return self[name]

    def stacked(self, names: Names) -> Value:
        if names not in self.stacks:
            members, ops = [self[name] for name in names], self.ops
            first = members[0]
            lengths = tuple(ops.run(torch.tile, each, [len(names)]) for each in first.lengths)
            stack = Value(first.type, ops.concat([each.data for each in members]), lengths)
            ops.declare_rows(stack.data, ops.size(first.data) * len(names))
            if first.activation and all(each.activation == first.activation for each in members):
                logits: list[Any] = [each.logits for each in members]
                stack = replace(stack, logits=ops.concat(logits), activation=first.activation)
            self.stacks[names] = stack
        return self.stacks[names]

    def rows_of(self, names: Sequence[str]) -> list[Tensor]:
        """The data of these values, with a stack in place of its members where all of them are wanted."""
        wanted = set(names)
        whole = [group for group in dict.fromkeys(self.stack_of.values()) if wanted.issuperset(group)]
        wanted.difference_update(*whole)
        return [self.stacks[group].data for group in whole] + [self[name].data for name in names if name in wanted]


def _repeated(weight: Tensor, count: int) -> Tensor:
    return weight.expand(count, *weight.shape)


def _equal_parts(rows: Tensor, count: int) -> tuple[Tensor, ...]:
    return rows.unflatten(0, (count, -1)).unbind()


class SiblingGroup:
    """Sibling layers, with what each reads and stores lined up under the names that the first one uses."""

    def __init__(self, members: Sequence[Node]) -> None:
        self.first, self.names = members[0], tuple(node.name for node in members)
        refs = zip(*([str(ref) for _, ref in node.layer.references()] for node in members), strict=True)
        self.reads = {column[0]: column for column in refs}
        stored = zip(*(node.parameters.values() for node in members), strict=True)
        self.weights = {column[0]: column for column in stored}

    def run(self, ops: TorchOps, known: StackedValues, weights: StackedWeights) -> Value:
        ops.towers = len(self.names)
        if ops.towers == 1:
            result = known[self.first.name] = run_node(self.first, ops, known, weights)
            return result
        read = {name: known.stacked(column) for name, column in self.reads.items()}
        stacked = {name: weights.stacked(column) for name, column in self.weights.items()}
        result = known.stacks[self.names] = run_node(self.first, ops, read, stacked)
        known.stack_of.update(dict.fromkeys(self.names, self.names))
        return result
