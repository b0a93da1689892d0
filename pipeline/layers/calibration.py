"""Layers that a run fits on the validation rows after training: a calibration, and a decision threshold."""

from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from pipeline.ir.layer import Layer, Weights
from pipeline.ir.ops import Ops
from pipeline.ir.options import Ref
from pipeline.ir.parameters import ONES, ZEROS, constant
from pipeline.ir.scope import Scope
from pipeline.ir.segments import flat
from pipeline.ir.sizes import same_size
from pipeline.ir.traits import PURE
from pipeline.ir.types import Type, dense, ids
from pipeline.ir.values import Tensor, Value
from pipeline.layers.classes import ClassChoice, require_class
from pipeline.layers.losses import check_label, require_probabilities, safe_log
from pipeline.syntax.diagnostics import suggest

LARGEST_LOGIT = 15.0  # beyond it, float32 can hardly tell one probability from 1

Target = Annotated[float, Field(gt=0, le=1)]


def probabilities(ops: Ops, value: Value) -> Tensor:
    """[rows, size]: the value, after its softmax or sigmoid if a loss takes it as raw scores."""
    rows = flat(ops, value)
    if not value.type.logits_of:
        return rows
    return ops.softmax(rows) if value.type.logits_of == "softmax" else ops.apply("sigmoid", rows)


class FittedAfterTraining(Layer):
    """A layer whose weights are fitted on the validation rows, and not by the optimiser."""

    input: Ref
    """A probability for each class, or one of class 1."""
    label: str
    """The input that has the true classes. Only fitting reads it, so predicting needs no label."""

    def label_type(self, scope: Scope, input: Type) -> Type:
        if self.label not in scope.context.declared_at:
            fix = suggest(self.label, scope.context.declared_at)
            raise scope.problem(f"needs an input as its label, and `{self.label}` is none", option="label", fix=fix)
        label = scope.context.types[self.label]
        scope.require_kind(label, "ids")
        scope.require_depth(input, 0)
        check_label(scope, input, label, binary=True)
        return label


class Calibrate(FittedAfterTraining, op="calibrate", traits=PURE):
    """Calibrated probabilities: `softmax(scale * log(input) + bias)`.

    For two classes this is Platt scaling. `run` fits it on the validation rows, and until then it changes nothing.
    """

    def infer(self, scope: Scope, input: Type) -> Type:
        self.label_type(scope, input)
        require_probabilities(scope, input, "sigmoid" if input.size == 1 else "softmax")
        scope.parameter("scale", [1], None, ONES, statistic=True)
        scope.parameter("bias", [input.size], None, ZEROS, statistic=True)
        return dense(input.size)

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        probs = probabilities(ops, input)
        if input.type.size != 1:
            logits = safe_log(ops, probs) * weights["scale"] + weights["bias"]
            return replace(input.with_data(ops.softmax(logits)), logits=logits, activation="softmax")
        logits = input.logits if input.activation == "sigmoid" else safe_log(ops, probs) - safe_log(ops, 1 - probs)
        logits = ops.clip(logits, -LARGEST_LOGIT, LARGEST_LOGIT) * weights["scale"] + weights["bias"]
        return replace(input.with_data(ops.apply("sigmoid", logits)), logits=logits, activation="sigmoid")


class Threshold(FittedAfterTraining, op="threshold", traits=PURE):
    """A decision between two classes: class 1 if its probability is above a cut.

    `run` fits the cut on the validation rows, and until then it is 0.5.
    """

    positive: ClassChoice | None = None
    """The class that F1, `precision` and `recall` are of: its name, or its id. The default is class 1."""
    maximize: Literal["f1", "accuracy", "balanced_accuracy"] | None = None
    """What the cut should make best. The default is `f1`."""
    precision: Target | None = None
    """In place of `maximize`: the most recall with at least this precision."""
    recall: Target | None = None
    """In place of `maximize`: the most precision with at least this recall."""

    @model_validator(mode="after")
    def _has_one_aim(self) -> Self:
        if sum(each is not None for each in (self.maximize, self.precision, self.recall)) > 1:
            raise ValueError("takes only one of `maximize`, `precision` and `recall`")
        return self

    def infer(self, scope: Scope, input: Type) -> Type:
        label = self.label_type(scope, input)
        if not same_size(label.size, 2):
            message = f"decides between two classes, but `{label.name}` is {label}"
            raise scope.problem(message, label, option="label", fix="Use `argmax`.", code="size")
        if self.maximize in ("accuracy", "balanced_accuracy"):
            scope.unused("positive", f"{self.maximize} treats both classes alike")
        elif self.positive is not None:
            require_class(scope, label, self.positive)
        scope.parameter("cut", [1], None, constant(0.5), statistic=True)
        return ids(2)

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        probability = ops.squeeze(ops.slice(probabilities(ops, input), input.type.size - 1, None, 1), 1)
        return input.with_data(ops.cast(probability > weights["cut"], "int"))
