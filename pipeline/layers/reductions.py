"""Layers that reduce or normalise a row, or one of its axes."""

from typing import Literal

from pipeline.ir.layer import Activated, Weights
from pipeline.ir.ops import Ops
from pipeline.ir.options import NonNegative, Ref
from pipeline.ir.scope import Scope
from pipeline.ir.segments import flat, shaped
from pipeline.ir.traits import PURE
from pipeline.ir.types import Type, dense
from pipeline.ir.values import Value
from pipeline.layers.axes import Count, require_axis

LEAST_SQUARE = 1e-30  # keeps the gradient of a length finite at zero


class Reduce(Activated, op="reduce", traits=PURE):
    """One value from a whole row, or from each run along one of its axes."""

    input: Ref
    how: Literal["sum", "mean", "max", "min", "l2"]
    """`l2` is the root of the sum of the squares."""
    axis: Count | None = None
    """The axis that goes, counted from 0 within a row."""

    def infer(self, scope: Scope, input: Type) -> Type:
        scope.require_dense(input)
        require_axis(scope, input, self.axis or 0, "axis")
        if len(input.shape) == 1:
            scope.unused("axis", f"`{input.name}` has only one")
        kept = [size for axis, size in enumerate(input.shape) if self.axis not in (None, axis)]
        return dense(*(kept or [1]), levels=input.levels)

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        whole = self.axis is None or len(input.type.shape) == 1
        x, axis = flat(ops, input) if whole else input.data, 1 + (self.axis or 0)
        if self.how == "l2":
            return input.with_data(ops.apply("sqrt", ops.maximum(ops.reduce("sum", x * x, axis, whole), LEAST_SQUARE)))
        return input.with_data(ops.reduce(self.how, x, axis, whole))


class Normalize(Activated, op="normalize", traits=PURE):
    """Values divided by their length, or by their sum."""

    input: Ref
    by: Literal["l2", "sum"] = "l2"
    over: Literal["row", "channels"] = "row"
    """All values of a row together, or the channels of each pixel."""
    epsilon: NonNegative = 1e-12
    """Added to the sum, or to the sum of the squares, so that zeros stay zeros."""

    def infer(self, scope: Scope, input: Type) -> Type:
        scope.require_dense(input)
        if len(input.shape) == 1:
            scope.unused("over", f"the channels of the vector `{input.name}` are its whole row")
        return input

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        x = flat(ops, input) if self.over == "row" else input.data
        total = ops.reduce("sum", x * x if self.by == "l2" else x, 1, keep=True) + self.epsilon
        divisor = ops.apply("sqrt", total) if self.by == "l2" else total
        return input.with_data(shaped(ops, x / divisor, input.type.shape))
