"""The base of every op: its options, its type rule and its computation, in one class."""

from dataclasses import replace
from typing import Any, ClassVar, Literal

from pipeline.ir.node import Computation
from pipeline.ir.node import Weights as Weights
from pipeline.ir.ops import Ops
from pipeline.ir.ops.activations import Activation, activate
from pipeline.ir.options import Abbreviated, Fraction, Positive
from pipeline.ir.scope import Scope
from pipeline.ir.segments import flat, segment_softmax, shaped
from pipeline.ir.traits import Traits
from pipeline.ir.types import Type
from pipeline.ir.values import Value

REGISTRY: dict[str, type["Layer"]] = {}
UNCONVERTED = "unconverted"  # the op that a converter writes for a layer that it reports as wrong or unsupported


class Layer(Computation):
    """Subclass it with `op="name"` to register an op, and write `infer` and `forward`.

    Both take one keyword argument for each `Ref` field that is set: its `Type` in `infer`, and its `Value` in
    `forward`. A list of refs gives a list. The mypy plugin `pipeline.mypy_plugin` checks that they do.
    """

    naming: ClassVar[tuple[str, ...]] = ()  # the options whose text, or whose keys, are new names in the spec

    def __init_subclass__(cls, op: str | None = None, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if op:
            if op in REGISTRY:
                raise TypeError(f"the op `{op}` is already defined by {REGISTRY[op].__module__}")
            cls.op = op
            REGISTRY[op] = cls

    def infer(self, scope: Scope, /, *_: Any, **inputs: Any) -> Type:
        """Check the inputs, declare the parameters, and return the type of the result."""
        raise NotImplementedError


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
        dropped = ops.dropout(value.data, self.rate)
        return value.with_data(dropped if self.scale == "training" else dropped * kept)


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
        if self.clip_gradient:
            value = value.with_data(ops.clip_gradient(value.data, self.clip_gradient))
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
