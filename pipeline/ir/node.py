"""A node of the typed graph, and the computation that it holds."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from pipeline.ir.ops import Ops
from pipeline.ir.options import Options, Ref
from pipeline.ir.traits import UNDECLARED, Traits
from pipeline.ir.types import Type
from pipeline.ir.values import Tensor, Value
from pipeline.syntax.diagnostics import Location

Bound = TypeVar("Bound")
Weights = Mapping[str, Tensor]  # a layer's parameters, by the roles that `infer` gave them


class Computation(Options):
    """What a node computes. `Layer` adds the type rule, which the nodes that passes make do not need.

    Subclass it with `traits=PURE`, or other `Traits`, to let passes merge it or move it out of a loop.
    A subclass does not inherit them.
    """

    op: ClassVar[str]
    class_traits: ClassVar[Traits] = UNDECLARED
    is_loss: ClassVar[bool] = False
    takes_dense_parts: ClassVar[bool] = False  # it reads `Value.dense_parts`; other layers get them merged

    def __init_subclass__(cls, traits: Traits = UNDECLARED, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        cls.class_traits = traits

    def forward(self, ops: Ops, weights: Weights, /, *_: Any, **inputs: Any) -> Value:
        """Compute the result. A subclass takes a `Value` for each of its `Ref` fields, under the field's name."""
        raise NotImplementedError

    def finish(self, ops: Ops, value: Value) -> Value:
        """Apply the options that many layers share to the result of `forward`."""
        return value

    @property
    def traits(self) -> Traits:
        """The traits of its class, and those that its options add. Passes read only these."""
        return self.class_traits | Traits(mixes_rows=self.mixes_rows, random_at_inference=self.is_random)

    @property
    def mixes_rows(self) -> bool:
        """Whether, at inference, a sample's result depends on the rest of its batch."""
        return self.class_traits.mixes_rows

    @property
    def is_random(self) -> bool:
        """Whether it draws random numbers at inference."""
        return self.class_traits.random_at_inference

    def narrowed(self, node: "Node", needed: Collection[str]) -> "Node":
        """Its node, pruned to compute only the extra outputs that are in `needed`."""
        return node

    @property
    def within(self) -> Collection[str]:
        """The names of the values that it computes inside itself."""
        return ()

    def references(self) -> Iterator[tuple[str, Ref]]:
        """Each value that it reads, with the field that names it."""
        for field, given in self.__dict__.items():
            for each in given if isinstance(given, list) else [given]:
                if isinstance(each, Ref):
                    yield field, each

    def names_read(self) -> tuple[str, ...]:
        """The values that it reads, each once."""
        return tuple(dict.fromkeys(str(ref) for _, ref in self.references()))

    def bind(self, known: Mapping[str, Bound]) -> dict[str, Bound | list[Bound]]:
        """The keyword arguments of `infer` or `forward`."""
        bound: dict[str, Bound | list[Bound]] = {}
        for field, given in self.__dict__.items():
            if isinstance(given, Ref):
                bound[field] = known[given]
            elif isinstance(given, list) and given and isinstance(given[0], Ref):
                bound[field] = [known[each] for each in given]
        return bound


@dataclass(frozen=True)
class Node:
    name: str
    layer: Computation
    type: Type
    parameters: Mapping[str, str]  # role to parameter name
    reads: tuple[str, ...]  # the inputs and layers that it uses
    at: Location | None = None
    paired: tuple[tuple[str, str], ...] = ()  # values whose lengths are equal only if the data makes them so
    origin: Computation | None = None  # of an extra output: the layer, inside another, that computes it

    @property
    def written(self) -> Computation:
        """The layer that the spec gives this name."""
        return self.origin or self.layer
