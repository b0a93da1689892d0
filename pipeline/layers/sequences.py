"""Layers that make, pool and spread sequences."""

import math
from dataclasses import replace
from typing import Literal

from pipeline.ir.layer import Activated, Weights
from pipeline.ir.ops import Ops
from pipeline.ir.options import Ref, Size
from pipeline.ir.parameters import Bias
from pipeline.ir.scope import Scope
from pipeline.ir.segments import flat, positions, repeat_rows, row_count, shaped, spread, steps_per_sample, take_rows
from pipeline.ir.sizes import divisible
from pipeline.ir.traits import PURE, STACKABLE
from pipeline.ir.types import Level, Type, dense
from pipeline.ir.values import Tensor, Value
from pipeline.layers.combine import plus_bias

Pooling = Literal["max", "mean", "sum", "sqrt", "first", "last"]


class SequenceLayer(Activated):
    """A layer that works on one sequence at a time."""

    level: Literal["all", "inner"] = "all"
    """On a nested sequence: take all of a sample's steps as one sequence, or each sub-sequence by itself."""

    def require_steps(self, scope: Scope, input: Type) -> None:
        scope.require_sequence(input)
        self.check_level(scope, input)

    def check_level(self, scope: Scope, input: Type) -> None:
        if input.depth < 2:
            scope.unused("level", f"`{input.name}` is not a nested sequence")

    def outer_levels(self, input: Type) -> tuple[Level, ...]:
        """The levels of a value that has one row for each of those sequences."""
        return input.levels[:-1] if self.level == "inner" else ()

    def fixed_length(self, input: Type) -> int | None:
        """The length of those sequences, if the spec fixes it."""
        return input.levels[-1].length if input.depth == 1 or self.level == "inner" else None

    def sequences(self, ops: Ops, input: Value) -> tuple[tuple[Tensor, ...], Tensor]:
        """The lengths of the outer levels, and of the sequences themselves."""
        return (input.lengths[:-1], input.lengths[-1]) if self.level == "inner" else ((), steps_per_sample(ops, input))

    def with_new_lengths(self, scope: Scope, input: Type, length: int | None = None) -> tuple[Level, ...]:
        """The levels of a result in which this layer decides the length of each sequence."""
        outer = self.outer_levels(input)
        return *outer, scope.new_level(len(outer), length)


def ceil_divide(total: Tensor, size: int) -> Tensor:
    """`total / size`, rounded up."""
    return (total + (size - 1)) // size


def declare_bias(scope: Scope, type: Type, bias: Bias) -> None:
    """Declare the bias of a layer that otherwise passes on rows of any kind."""
    if bias:
        scope.require_dense(type)
    scope.bias(type.shape, bias)


def pool_rows(ops: Ops, how: Pooling, x: Tensor, lengths: Tensor) -> Tensor:
    """Pool [steps, size] to [sequences, size]."""
    if how not in ("mean", "sqrt"):
        return ops.segment_reduce(how, x, lengths)
    total = ops.segment_reduce("sum", x, lengths)
    count = ops.unsqueeze(ops.cast(ops.maximum(lengths, 1), "float"), 1)
    return total / (count if how == "mean" else ops.apply("sqrt", count))


class ToSequence(Activated, op="to_sequence", traits=PURE):
    """Cuts each row into steps of `width` values. A sequence becomes a nested one."""

    input: Ref
    width: Size = 1
    """The number of values in a step."""

    def infer(self, scope: Scope, input: Type) -> Type:
        scope.require_dense(input)
        scope.require_depth(input, 0, 1)
        if not divisible(input.size, self.width):
            fits = [str(n) for n in range(1, 1001) if input.size % n == 0][:12]
            message = f"cannot cut the {input.size} values of `{input.name}` into steps of {self.width}"
            raise scope.problem(message, input, option="width", fix=f"Widths that fit: {', '.join(fits)}.", code="size")
        return dense(self.width, levels=(*input.levels, scope.new_level(input.depth, input.size // self.width)))

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        lengths = ops.full([row_count(ops, input)], input.type.size // self.width, "int")
        return input.with_data(ops.reshape(input.data, [-1, self.width])).with_lengths(*input.lengths, lengths)


class Pool(SequenceLayer, op="pool", traits=STACKABLE):
    """One row from the steps of each sequence; zeros for an empty one. With `stride`, a shorter sequence."""

    input: Ref
    how: Pooling | Literal["argmax"]
    """`sqrt` is the sum over the root of the length. `argmax` is where each maximum lies among the sample's steps."""
    stride: Size | None = None
    """Pool each run of this many steps."""
    align: Literal["start", "end"] = "start"
    """The end of the sequence from which the runs are counted. The run at the other end may be short."""
    bias: Bias = False

    def infer(self, scope: Scope, input: Type) -> Type:
        if not input.levels and len(input.shape) > 1:
            fix = "To pool over an image's pixels, use `op: image_pool`."
            message = f"needs a sequence, but `{input.name}` is one image per sample"
            raise scope.problem(message, input, fix=fix, code="pools-image")
        self.require_steps(scope, input)
        if input.kind != "ids" or self.how not in ("first", "last"):
            scope.require_dense(input)
        declare_bias(scope, input, self.bias)
        if self.stride:
            length = self.fixed_length(input)
            levels = self.with_new_lengths(scope, input, length and ceil_divide(length, self.stride))
        elif self.align == "end":
            raise scope.problem("has no runs to align", option="align", fix="Give it a `stride`, or leave out `align`.")
        else:
            levels = self.outer_levels(input)
        return replace(input, levels=levels, scored=False)

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        outer, lengths = self.sequences(ops, input)
        if self.stride:
            runs = ceil_divide(lengths, self.stride)
            run = positions(ops, runs)
            if self.align == "end":
                run = repeat_rows(ops, runs, runs) - 1 - run
            outer = *outer, runs
            lengths = ops.minimum(repeat_rows(ops, lengths, runs) - run * self.stride, self.stride)
        x = flat(ops, input)
        if self.how == "argmax":
            pooled = _place_of_maximum(ops, x, lengths, positions(ops, steps_per_sample(ops, input)))
        else:
            pooled = pool_rows(ops, self.how, x, lengths)
        return Value(input.type, plus_bias(shaped(ops, pooled, input.type.shape), weights), outer)


def _place_of_maximum(ops: Ops, x: Tensor, lengths: Tensor, places: Tensor) -> Tensor:
    """[sequences, size]: the least of `places` at which each column of a sequence has its maximum."""
    is_largest = x >= repeat_rows(ops, ops.segment_reduce("max", x, lengths), lengths)
    negated = ops.where(is_largest, ops.unsqueeze(-ops.cast(places, "float"), 1), -math.inf)
    return 0 - ops.segment_reduce("max", negated, lengths)


class Expand(Activated, op="expand", traits=STACKABLE):
    """Repeats a sample's row at every step of another sequence, or a step's row through the matching sub-sequence."""

    input: Ref
    like: Ref
    """The sequence whose lengths are copied."""
    bias: Bias = False

    def infer(self, scope: Scope, input: Type, like: Type) -> Type:
        scope.require_sequence(like)
        scope.require_depth(input, *range(like.depth))
        scope.pair(input, like)
        declare_bias(scope, input, self.bias)
        return input.with_levels(like.levels)

    def forward(self, ops: Ops, weights: Weights, input: Value, like: Value) -> Value:
        steps = like.type.levels[0].length if like.type.depth == 1 else None
        if steps and input.type.kind == "dense" and ops.training:  # its gradient is then a sum, and not a scatter
            shape = input.type.shape
            copies = ops.broadcast(ops.unsqueeze(input.data, 1), [ops.size(input.data), steps, *shape])
            return like.with_data(plus_bias(ops.reshape(copies, [-1, *shape]), weights))
        if input.counts is None:
            return like.with_data(plus_bias(spread(ops, input, like), weights))
        rows = spread(ops, input.with_data(ops.arange(row_count(ops, input))), like)
        return take_rows(ops, input, rows, *like.lengths)
