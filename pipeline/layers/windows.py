"""Layers that look at each step's neighbours."""

from pipeline.ir.layer import Weights
from pipeline.ir.ops import Ops
from pipeline.ir.options import Ref, Size
from pipeline.ir.parameters import Bias, Weight, fan_in
from pipeline.ir.scope import Scope
from pipeline.ir.segments import flat, positions, repeat_rows
from pipeline.ir.traits import PURE
from pipeline.ir.types import Type, dense
from pipeline.ir.values import Tensor, Value
from pipeline.layers.sequences import SequenceLayer


def _overhang(start: int, length: int) -> tuple[int, int]:
    """How far a window can stick out before and after a sequence."""
    return max(0, -start), max(0, start + length - 1)


def _windows(ops: Ops, x: Tensor, lengths: Tensor, start: int, length: int, padding: Tensor | None = None) -> Tensor:
    """[steps, length, size]. Beyond the ends lie zeros, or the rows of `padding`."""
    before, after = _overhang(start, length)
    steps, offsets = ops.size(x), ops.arange(length) + start
    wanted = ops.unsqueeze(positions(ops, lengths), 1) + offsets  # [steps, length], within the sequence
    past_end = wanted - ops.unsqueeze(repeat_rows(ops, lengths, lengths), 1)
    rows = ops.unsqueeze(ops.arange(steps), 1) + offsets
    rows = ops.where(past_end >= 0, past_end + before + steps, rows)
    rows = ops.where(wanted < 0, wanted + before + steps, rows)
    return ops.gather(ops.pad(x, 0, before + after) if padding is None else ops.concat([x, padding]), rows)


class ContextWindow(SequenceLayer, op="context_window", traits=PURE):
    """At each step, `length` neighbouring steps side by side. With an `fc` after it, a convolution over time."""

    input: Ref
    length: Size
    """The number of steps in the window."""
    start: int | None = None
    """The offset of the first step in the window. By default `-(length // 2)`."""
    padding: Bias = False
    """Learn what lies beyond the ends, in place of zeros: rows before the start, then rows past the end."""

    @property
    def offset(self) -> int:
        return -(self.length // 2) if self.start is None else self.start

    def infer(self, scope: Scope, input: Type) -> Type:
        self.require_steps(scope, input)
        scope.require_dense(input)
        if rows := sum(_overhang(self.offset, self.length)):
            scope.bias([rows, input.size], self.padding, "padding")
        else:
            scope.unused("padding", "the window never reaches past the ends")
        return dense(input.size * self.length, levels=input.levels)

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        _, lengths = self.sequences(ops, input)
        windows = _windows(ops, flat(ops, input), lengths, self.offset, self.length, weights.get("padding"))
        return input.with_data(ops.reshape(windows, [-1, input.type.size * self.length]))


class RowConv(SequenceLayer, op="row_conv", traits=PURE):
    """A convolution over time of each feature by itself: `out[t]` is the sum of `weight[j] * input[t + start + j]`."""

    input: Ref
    length: Size
    """The number of steps in the window. Beyond the ends lie zeros."""
    start: int = 0
    """The offset of the first of them. 0 looks ahead only, and `1 - length` back only."""
    weight: Weight | None = None

    def infer(self, scope: Scope, input: Type) -> Type:
        self.require_steps(scope, input)
        scope.require_dense(input)
        scope.parameter("weight", (self.length, input.size), self.weight, fan_in(self.length))
        return dense(input.size, levels=input.levels)

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        _, lengths = self.sequences(ops, input)
        windows = _windows(ops, flat(ops, input), lengths, self.start, self.length)
        return input.with_data(ops.reduce("sum", windows * weights["weight"], 1))
