"""The base of every op: its options, its type rule and its computation, in one class."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeVar

from pipeline.ir.activations import Activation, activate
from pipeline.ir.ops import Ops
from pipeline.ir.options import Abbreviated, Fraction, Options, Positive, Ref
from pipeline.ir.segments import flat, segment_softmax, shaped
from pipeline.ir.traits import UNDECLARED, Traits
from pipeline.ir.values import Tensor, Value

if TYPE_CHECKING:
    from pipeline.ir.graph import Node

Bound = TypeVar("Bound")
Weights = Mapping[str, Tensor]  # a layer's parameters, by the roles that `infer` gave them

REGISTRY: dict[str, type["Layer"]] = {}


class Layer(Options):
    """Subclass it with `op="name"` to register an op.

    `infer` and `forward` take one keyword argument for each `Ref` field that is set: its `Type` in `infer`, and its
    `Value` in `forward`. A list of refs gives a list.

    `traits=PURE`, or other `Traits`, lets passes merge it or move it out of a loop. A subclass does not inherit them.
    """

    op: ClassVar[str]
    class_traits: ClassVar[Traits] = UNDECLARED
    takes_dense_parts: ClassVar[bool] = False  # it reads `Value.dense_parts`; other layers get them merged
    naming: ClassVar[tuple[str, ...]] = ()  # the options whose text, or whose keys, are new names in the spec

    def __init_subclass__(cls, op: str | None = None, traits: Traits = UNDECLARED, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        cls.class_traits = traits
        if op:
            if op in REGISTRY:
                raise TypeError(f"the op `{op}` is already defined by {REGISTRY[op].__module__}")
            cls.op = op
            REGISTRY[op] = cls

    def infer(self, *scope: Any, **types: Any) -> Any:
        """`(scope: Scope, **types) -> Type`. Checks the inputs, declares parameters, and types the result."""
        raise NotImplementedError

    def forward(self, *ops_and_weights: Any, **values: Any) -> Any:
        """`(ops: Ops, weights: Weights, **values) -> Value`."""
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
        """Its node, without what serves only those of its further results that are not needed."""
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

    def bind(self, known: Mapping[str, Bound]) -> dict[str, Bound | list[Bound]]:
        """The keyword arguments of `infer` or `forward`."""
        bound: dict[str, Bound | list[Bound]] = {}
        for field, given in self.__dict__.items():
            if isinstance(given, Ref):
                bound[field] = known[given]
            elif isinstance(given, list) and given and isinstance(given[0], Ref):
                bound[field] = [known[each] for each in given]
        return bound


class Dropout(Abbreviated):
    """A number alone is the `rate`."""

    main_key = "rate"

    rate: Fraction
    """The share of values that training sets to zero."""
    scale: Literal["training", "inference"] = "training"
    """Divide by `1 - rate` in training, or multiply by it at inference."""

    def apply(self, ops: Ops, value: Value) -> Value:
        kept = 1 - self.rate
        if kept == 1 or (not ops.training and self.scale == "training"):
            return value
        if not ops.training:
            return value.with_data(value.data * kept)
        mask = ops.cast(ops.uniform([ops.size(value.data), *value.type.shape]) < kept, "float")
        return value.with_data(value.data * (mask / kept if self.scale == "training" else mask))


class Hidden(Layer):
    """A layer whose dense result can be dropped out, and have its gradient clipped."""

    dropout: Dropout | None = None
    """Dropout on the result."""
    clip_gradient: Positive | None = None
    """Clamp each element of the gradient that reaches the result."""

    @property
    def traits(self) -> Traits:
        return super().traits | Traits(random_in_training=bool(self.dropout), clips_gradient=bool(self.clip_gradient))

    def finish(self, ops: Ops, value: Value) -> Value:
        if self.dropout:
            value = self.dropout.apply(ops, value)
        if limit := self.clip_gradient:
            value = value.with_data(ops.custom_gradient(value.data, lambda grad: ops.clip(grad, -limit, limit)))
        return value


class Activated(Hidden):
    """A layer whose dense result goes through an activation first."""

    act: Activation = "identity"
    """The activation."""

    def finish(self, ops: Ops, value: Value) -> Value:
        if self.act == "sequence_softmax":
            value = value.with_data(segment_softmax(ops, value.data, value.lengths[-1]))
        elif self.act.endswith("softmax") or self.act == "sigmoid":
            logits = flat(ops, value)
            value = value.with_data(shaped(ops, activate(ops, self.act, logits), value.type.shape))
            if self.act in ("softmax", "sigmoid"):
                value = replace(value, logits=logits, activation=self.act)
        elif self.act != "identity":
            value = value.with_data(activate(ops, self.act, value.data))
        return super().finish(ops, value)
