"""The body of a step network or a beam search: its layers and memories, and their type rule."""

import operator
from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

from pydantic import Field, NonNegativeInt, PrivateAttr, model_validator

from pipeline.ir.graph import Graph
from pipeline.ir.layer import Layer, Weights
from pipeline.ir.nested import Nested
from pipeline.ir.node import Node
from pipeline.ir.objectives import Loss, Metric
from pipeline.ir.ops import Ops
from pipeline.ir.ops.activations import RowActivation, activate
from pipeline.ir.ops.tensors import Extent
from pipeline.ir.options import Abbreviated, Ref, Size
from pipeline.ir.parameters import ZEROS, Bias
from pipeline.ir.scope import Scope
from pipeline.ir.sizes import SymbolicSize, as_option, at_least, same_size, symbolic
from pipeline.ir.sparse import merged
from pipeline.ir.traits import Traits
from pipeline.ir.types import Level, Type, dense, ids
from pipeline.ir.values import Value
from pipeline.layers.matrices import named
from pipeline.syntax.diagnostics import PipelineError


class Memory(Abbreviated):
    """A value from the step before. A name alone is `previous`. At the first step it is zeros, unless it has a boot."""

    main_key = "previous"

    previous: Ref
    """The layer, step or other memory whose value it holds."""
    size: Size | None = None
    """By default that of `boot`, or the `size` of `previous`."""
    boot: Ref | None = None
    """A layer outside that gives its first value. If that is a sequence, the memory holds a sequence."""
    boot_id: NonNegativeInt | None = None
    """Its first value, if it holds an id."""
    boot_bias: Bias = False
    """Learn its first value."""
    boot_act: RowActivation = "identity"
    """The activation of `boot_bias`."""

    @model_validator(mode="after")
    def _one_boot(self) -> Self:
        if (self.boot is not None) + (self.boot_id is not None) + bool(self.boot_bias) > 1:
            raise ValueError("should have only one of `boot`, `boot_id` and `boot_bias`")
        if self.boot_act != "identity" and not self.boot_bias:
            raise ValueError("has a `boot_act`, which applies only to a `boot_bias`")
        return self


def _boot_role(memory: str) -> str:
    return f"{memory}.boot_bias"


@dataclass(frozen=True)
class Body:
    """The typed graph of one step. Its inputs are the step's own values, the memories, and values from outside."""

    graph: Graph
    memories: Mapping[str, Memory]

    def select(self, outputs: Iterable[str]) -> "Body":
        """The body with only what these outputs need, in this step or through a memory."""
        wanted, memories = tuple(outputs), dict[str, Memory]()
        while True:
            graph = self.graph.select([*wanted, *(str(each.previous) for each in memories.values())])
            used = {name: each for name, each in self.memories.items() if name in graph.inputs}
            if len(used) == len(memories):
                return Body(replace(graph, outputs=wanted), used)
            memories = used

    def first(self, ops: Ops, weights: Weights, name: str, outer: Mapping[str, Value], samples: Extent) -> Value:
        """A memory's value at the first step."""
        memory, type = self.memories[name], self.graph.inputs[name]
        if memory.boot:
            return replace(outer[memory.boot], type=type)
        if type.kind == "ids":
            return Value(type, ops.to_device(ops.full([samples], memory.boot_id or 0, "int")))
        if not memory.boot_bias:
            return Value(type, ops.full([samples, *type.shape], 0))
        row = ops.reshape(activate(ops, memory.boot_act, weights[_boot_role(name)]), [1, *type.shape])
        return Value(type, ops.broadcast(row, [samples, *type.shape]))

    def following(self, ops: Ops, name: str, known: Mapping[str, Value]) -> Value:
        """A memory's value at the step after the one that `known` holds."""
        type, previous = self.graph.inputs[name], str(self.memories[name].previous)
        value = merged(ops, known[previous])
        if type.kind == "dense" and self.graph.type_of(previous).shape != type.shape:
            value = value.with_data(ops.reshape(value.data, [-1, *type.shape]))
        return replace(value, type=type)


class LoopLayer(Nested):
    """The base of the ops that repeat a step."""

    memories: dict[str, Memory] = {}
    """Values from the step before, under the names by which the layers read them."""
    layers: dict[str, Any] = Field(min_length=1)
    """The layers of one step. They can also read any input or layer outside, which is the same at every step."""
    output: Ref | None = None
    """The layer that is its result. By default the last that is no loss or metric."""

    _body: Body | None = PrivateAttr(None)

    @property
    def body(self) -> Body:
        assert self._body, "the checker sets it"
        return self._body

    @property
    def given(self) -> Collection[str]:
        """The names of the values that each step is given."""
        raise NotImplementedError

    def own_references(self) -> Iterator[tuple[str, Ref]]:
        """What it reads from outside by options of its own."""
        raise NotImplementedError

    @property
    def result(self) -> str:
        values = [name for name, each in self.inner.items() if not isinstance(each.layer, Loss | Metric)]
        return str(self.output or (values or list(self.inner))[-1])

    @property
    def traits(self) -> Traits:
        inner = reduce(operator.or_, (node.layer.traits for node in self.body.graph.nodes.values()), self.class_traits)
        return replace(inner, stackable=False, stacks_weights=False)

    @property
    def mixes_rows(self) -> bool:
        return self.traits.mixes_rows

    @property
    def is_random(self) -> bool:
        return self.traits.random_at_inference

    @property
    def within(self) -> Collection[str]:
        graph = self.body.graph
        return {*graph.inputs, *graph.nodes, *(name for node in graph.nodes.values() for name in node.layer.within)}

    def producers(self) -> dict[str, Layer | None]:
        """For each name that is defined inside it, the layer that defines it."""
        found: dict[str, Layer | None] = {}
        for name, written in self.inner.items():
            found |= {name: written.layer} | declared_by(written.layer)
        return found

    def references(self) -> Iterator[tuple[str, Ref]]:
        yield from self.own_references()
        memories = self._body.memories if self._body else self.memories
        yield from (("memories", each.boot) for each in memories.values() if each.boot)
        if self._body:
            read: Iterable[str] = self._body.graph.inputs
            own = {*self.given, *memories}
        else:
            read, own = self.inner_references(), {*self.given, *memories, *self.producers()}
            yield from (("memories", each.previous) for each in memories.values() if each.previous not in own)
        yield from (("layers", Ref(name)) for name in read if name not in own)

    def with_body(self, body: Body) -> Self:
        copy = self.model_copy()
        copy._body = body
        return copy

    def node_for(self, node: Node) -> Node:
        """Its node, reading and storing only what its body needs."""
        boots = {role: node.parameters[role] for role in map(_boot_role, self.body.memories) if role in node.parameters}
        parameters = {name: name for name in self.body.graph.parameters} | boots
        return replace(node, layer=self, reads=self.names_read(), parameters=parameters)

    def size_of(self, name: str, known: Mapping[str, Type], seen: Collection[str] = ()) -> int | None:
        """A value's size, as far as the spec says it before the layers are checked. `seen` stops circles."""
        if name in known and name not in self.memories:
            return known[name].size
        if name in seen:
            return None
        seen, producers = {*seen, name}, self.producers()
        if memory := self.memories.get(name):
            size: int | None = memory.size or symbolic(str(memory.boot or memory.previous))
        elif name in producers and producers[name] is None:
            raise PipelineError  # that layer's options have been reported
        elif isinstance(producer := producers.get(name), LoopLayer):
            return producer.size_of(producer.result, known, seen - {name})
        else:
            size = getattr(producer, "size", None)
        if not isinstance(size, SymbolicSize):
            return size
        sources = {each: self.size_of(each, known, seen) for each in size.variables}
        return None if None in sources.values() else size.evaluate(sources.get)

    def check_body(self, scope: Scope, known: Mapping[str, Type]) -> Body:
        """Check the step's layers. `known` has the types of the step's own values, and of those outside."""
        types = {name: replace(self._memory_type(scope, name, known), name=name) for name in self.memories}
        while True:
            graph = scope.check_inner({**known, **types})
            held = {name: self._check_memory(scope, name, graph) for name in self.memories}
            # A sequence whose lengths can change from step to step does not keep those of its boot.
            own = {name: tuple(Level(name, axis) for axis in range(type.depth)) for name, type in types.items()}
            changing = [name for name, type in types.items() if type.levels not in (held[name].levels, own[name])]
            if not changing:
                break
            types |= {name: types[name].with_levels(own[name]) for name in changing}
        names = {*graph.nodes, *self.memories, *self.given}
        if self.result not in names or graph.type_of(self.result).kind == "metric":
            message = f"has `{self.result}` as its result, which is none of its layers that give a value"
            raise scope.problem(message, option="output", fix=f"Its layers are: {', '.join(self.inner)}.")
        return Body(graph, self.memories)

    def _memory_type(self, scope: Scope, name: str, known: Mapping[str, Type]) -> Type:
        memory, at = self.memories[name], ("memories", name)
        if memory.boot:
            boot = known[memory.boot]
            if memory.size and not same_size(memory.size, boot.size):
                message = (
                    f"has the memory `{name}` of size {memory.size}, but its boot `{boot.name}` has size {boot.size}"
                )
                fix = "Give both one size."
                raise scope.problem(message, boot, option=at, fix=fix, code="memory-boot", memory=name)
            return boot
        size = self.size_of(name, ChainMap(dict(known), scope.context.types))
        if size is None:
            message = f"cannot tell the size of its memory `{name}`, since `{memory.previous}` has no `size` option"
            fix = f"Write:  {name}: {{previous: {memory.previous}, size: 16}}"
            raise scope.problem(message, option=at, fix=fix, code="memory-size", memory=name)
        if memory.boot_id is not None:
            if not at_least(size - 1, memory.boot_id):
                message = f"boots `{name}` with the id {memory.boot_id}, but its ids end at {size - 1}"
                raise scope.problem(message, option=(*at, "boot_id"))
            return ids(size)
        if memory.boot_bias:
            # Named after the memory alone, so that a search finds the weight that a step network trained.
            scope.parameter(_boot_role(name), [size], named(memory.boot_bias, _boot_role(name)), ZEROS)
        return dense(size)

    def _check_memory(self, scope: Scope, name: str, graph: Graph) -> Type:
        """Check a memory against the value that it will hold, and return that value's type."""
        memory, at, type = self.memories[name], ("memories", name), graph.inputs[name]
        if memory.previous not in {*graph.inputs, *graph.nodes}:
            raise scope.problem(f"has the memory `{name}` of `{memory.previous}`, which a step cannot read", option=at)
        held = graph.type_of(memory.previous)
        alike = all(getattr(held, key) == getattr(type, key) for key in ("kind", "depth", "valued", "scored"))
        if alike and same_size(held.size, type.size):
            return held
        if memory.boot:
            fix = f"Give `{memory.boot}` and `{memory.previous}` one type."
        elif held.depth or held.kind == "sparse":
            fix = "Give the memory a `boot` of that type."
        elif held.kind != type.kind:
            fix = "Give the memory a `boot_id`." if held.kind == "ids" else "Leave out `boot_id`."
        else:
            fix = f"Give the memory `size: {as_option(held.size)}`."
        message = (
            f"has the memory `{name}`, which starts as {type}, but then holds `{memory.previous}`, which is {held}"
        )
        raise scope.problem(message, option=at, fix=fix, code="memory-type", memory=name, starts=type, holds=held)


def declared_by(layer: Layer | None) -> dict[str, Layer | None]:
    """The names that a layer defines besides its own, each with the layer that gives its value."""
    if isinstance(layer, LoopLayer):
        return dict.fromkeys([*layer.memories, *layer.given], layer) | layer.producers()
    return {getattr(layer, key): layer for key in layer.naming if getattr(layer, key)} if layer else {}
