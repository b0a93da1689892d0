"""Layers that reshape sequences, or join them end to end."""

import math
from dataclasses import replace

from pipeline.ir.layer import Weights
from pipeline.ir.ops import Ops
from pipeline.ir.options import Ref, Refs, Size
from pipeline.ir.parameters import Bias, Weight, normal
from pipeline.ir.scope import ONE_VOCABULARY, Scope
from pipeline.ir.segments import (
    flat,
    gather_or_zero,
    interleave,
    positions,
    repeat_rows,
    row_count,
    spans,
    starts,
    take_rows,
)
from pipeline.ir.sparse import entry_values
from pipeline.ir.traits import PURE
from pipeline.ir.types import Type, dense
from pipeline.ir.values import Tensor, Value
from pipeline.layers.combine import in_common_shape, plus_bias
from pipeline.layers.sequences import SequenceLayer, ceil_divide, declare_bias


class ReshapeSteps(SequenceLayer, op="reshape_steps", traits=PURE):
    """The values of each sequence, cut again into steps of `width`. Zeros fill up the last step."""

    input: Ref
    width: Size | None = None
    """By default the steps stay as they are, which makes a nested sequence a plain one."""
    bias: Bias = False

    def infer(self, scope: Scope, input: Type) -> Type:
        self.require_steps(scope, input)
        scope.require_dense(input)
        width, length = self.width or input.size, self.fixed_length(input)
        scope.bias([width], self.bias)
        steps = length and ceil_divide(length * input.size, width)
        return dense(width, levels=self.with_new_lengths(scope, input, steps))

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        outer, lengths = self.sequences(ops, input)
        size, data = input.type.size, input.data
        width = self.width or size
        steps = ceil_divide(lengths * size, width)
        if size % width:
            piece = math.gcd(size, width)  # so many values always move together
            had, wanted = lengths * (size // piece), steps * (width // piece)
            exists = positions(ops, wanted) < repeat_rows(ops, had, wanted)
            data = gather_or_zero(ops, ops.reshape(data, [-1, piece]), spans(ops, starts(ops, had), wanted), exists)
        return Value(input.type, plus_bias(ops.reshape(data, [-1, width]), weights), (*outer, steps))


class ConcatSteps(SequenceLayer, op="concat_steps", traits=PURE):
    """Sequences one after another, within each sample. A value with one row per sequence counts as one step."""

    input: Refs
    bias: Bias = False

    def infer(self, scope: Scope, input: list[Type]) -> Type:
        deep = max(input, key=lambda each: each.depth)
        outer = self.outer_levels(deep)
        self.check_level(scope, deep)
        for each in input:
            scope.require_kind(each, input[0].kind)
            if each.kind != "dense":
                fix = ONE_VOCABULARY if each.id_spaces else "Give both one `size`."
                scope.require_size(each, input[0].size, fix)
                scope.same_vocabulary(input[0], each, "one sequence")
            if outer:
                scope.require_sequence(each)
                scope.pair(each.with_levels(each.levels[:1]), deep.with_levels(outer))
        shape = scope.same_shape(*input) if deep.kind == "dense" else deep.shape
        joined = replace(deep, shape=shape, valued=any(each.valued for each in input), scored=False)
        declare_bias(scope, joined, self.bias)
        return joined.with_levels(self.with_new_lengths(scope, deep))

    def forward(self, ops: Ops, weights: Weights, input: list[Value]) -> Value:
        deep = max(input, key=lambda each: each.type.depth)
        outer = deep.lengths[: len(self.outer_levels(deep.type))]

        def step_counts(value: Value) -> Tensor:
            is_sequence = len(value.lengths) > len(outer)
            return self.sequences(ops, value)[1] if is_sequence else ops.full([row_count(ops, value)], 1, "int")

        order, lengths = interleave(ops, [step_counts(each) for each in input])
        joined = take_rows(ops, _stacked(ops, input), order, *outer, lengths)
        return replace(joined, data=plus_bias(joined.data, weights))


class ClassToken(SequenceLayer, op="class_token", traits=PURE):
    """Puts a learned vector before the first step of each sequence, as a vision transformer does."""

    input: Ref
    weight: Weight | None = None

    def infer(self, scope: Scope, input: Type) -> Type:
        self.require_steps(scope, input)
        scope.require_dense(input)
        scope.parameter("weight", (1, input.size), self.weight, normal(0.02))
        length = self.fixed_length(input)
        return dense(input.size, levels=self.with_new_lengths(scope, input, length and length + 1))

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        outer, lengths = self.sequences(ops, input)
        table = ops.concat([weights["weight"], flat(ops, input)])
        rows = spans(ops, starts(ops, lengths), lengths + 1)
        rows = ops.where(positions(ops, lengths + 1) > 0, rows, 0)
        return Value(input.type, ops.gather(table, rows), (*outer, lengths + 1))


def _stacked(ops: Ops, parts: list[Value]) -> Value:
    """All rows of the first value, then all of the second, and so on."""
    type = parts[0].type
    data = ops.concat(in_common_shape(ops, parts) if type.kind == "dense" else [each.data for each in parts])
    if type.kind != "sparse":
        return Value(type, data)
    is_valued = any(each.type.valued for each in parts)
    values = ops.concat([entry_values(ops, each) for each in parts]) if is_valued else None
    return Value(type, data, (), ops.concat([each.counts for each in parts]), values)
