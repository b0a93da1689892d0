"""Layers that rearrange the values of a row."""

import math
from typing import Literal

import numpy as np

from pipeline.ir.layer import Activated, Weights
from pipeline.ir.ops import Ops
from pipeline.ir.options import OneOrMore, Ref, Size
from pipeline.ir.scope import Scope
from pipeline.ir.segments import flat, gather_or_zero, starts
from pipeline.ir.sizes import same_size
from pipeline.ir.traits import PURE, Traits
from pipeline.ir.types import Type, dense
from pipeline.ir.values import Value
from pipeline.layers.axes import Count, Margins, margin_pairs, require_axis


class Reshape(Activated, op="reshape", traits=PURE):
    """The same values in another shape, such as a vector as an image. Layers that need a vector flatten it."""

    input: Ref
    shape: OneOrMore[Size | Literal[-1]]
    """The shape of one row, channels first. One size may be -1, for what is left."""

    def shape_for(self, input: Type) -> list[int]:
        given = math.prod(size for size in self.shape if size != -1)
        return [input.size // given if size == -1 else size for size in self.shape]

    def infer(self, scope: Scope, input: Type) -> Type:
        scope.require_dense(input)
        if self.shape.count(-1) > 1:
            raise scope.problem("can work out only one size, but `shape` has -1 twice", option="shape")
        shape = self.shape_for(input)
        if not same_size(math.prod(shape), input.size):
            message = f"cannot put the {input.size} values of `{input.name}` into the shape {self.shape}"
            raise scope.problem(message, input, option="shape", code="size")
        return dense(*shape, levels=input.levels)

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        return input.with_data(ops.reshape(input.data, [-1, *self.shape_for(input.type)]))


class Transpose(Activated, op="transpose", traits=PURE):
    """A row's axes in another order, or reversed. `axes: [0, 2, 1], flip: 2` turns an image clockwise."""

    input: Ref
    axes: list[Count] | None = None
    """The input's axes in their new order, counted from 0 within a row. By default they stay as they are."""
    flip: OneOrMore[Count] | None = None
    """The axes of the result that run backwards."""

    def infer(self, scope: Scope, input: Type) -> Type:
        scope.require_dense(input)
        every = list(range(len(input.shape)))
        if self.axes is None and self.flip is None:
            fix = f"To reverse the order:  axes: {every[::-1]}"
            raise scope.problem("needs `axes` or `flip`", fix=fix, code="missing-key")
        if self.axes is not None and sorted(self.axes) != every:
            message = f"needs each of the axes {every} of `{input.name}` once, but has {self.axes}"
            raise scope.problem(message, input, option="axes", fix="Axes count from 0, within one row.", code="axis")
        require_axis(scope, input, max(self.flip or [0]), "flip")
        return dense(*(input.shape[axis] for axis in self.axes or every), levels=input.levels)

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        data = ops.transpose(input.data, [0, *(axis + 1 for axis in self.axes)]) if self.axes else input.data
        for axis in self.flip or []:
            size = input.type.shape[self.axes[axis] if self.axes else axis]
            data = ops.gather(data, size - 1 - ops.arange(size), axis + 1)
        return input.with_data(data)


class Pad(Activated, op="pad", traits=PURE):
    """A vector or an image with more values at its edges."""

    input: Ref
    padding: Margins
    """One number for every axis but an image's channels; or, for the last few axes, a number or `[before, after]`."""
    how: Literal["zeros", "edge", "reflect", "wrap"] = "zeros"
    """What is added: zeros, the value at the edge, the mirror image about it, or the values from the other end."""

    def margins(self, input: Type) -> list[tuple[int, int]]:
        given = margin_pairs(self.padding, max(len(input.shape) - 1, 1))
        return [(0, 0)] * (len(input.shape) - len(given)) + given

    def infer(self, scope: Scope, input: Type) -> Type:
        scope.require_dense(input)
        margins = self.margins(input)
        require_axis(scope, input, len(margins) - 1, "padding")
        return dense(*(size + sum(each) for size, each in zip(input.shape, margins, strict=True)), levels=input.levels)

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        data = input.data
        for axis, (size, margin) in enumerate(zip(input.type.shape, self.margins(input.type), strict=True), 1):
            if any(margin) and self.how == "zeros":
                data = ops.pad(data, *margin, axis)
            elif any(margin) and self.how != "zeros":
                data = ops.gather(data, ops.constant(np.pad(np.arange(size), margin, self.how), "int"), axis)
        return input.with_data(data)


class Repeat(Activated, op="repeat", traits=PURE):
    """A row's values several times over, as one vector."""

    input: Ref
    times: Size
    each: bool = False
    """Repeat each value, `a a b b`, and not the whole row, `a b a b`."""

    def infer(self, scope: Scope, input: Type) -> Type:
        scope.require_dense(input)
        return dense(input.size * self.times, levels=input.levels)

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        rows, size = flat(ops, input), input.type.size
        shape = [size, self.times] if self.each else [self.times, size]
        copies = ops.broadcast(ops.unsqueeze(rows, 2 if self.each else 1), [ops.size(rows), *shape])
        return input.with_data(ops.reshape(copies, [-1, size * self.times]))


class FromSequence(Activated, op="from_sequence", traits=PURE):
    """The steps of a sequence side by side, as one row: the reverse of `to_sequence`."""

    input: Ref
    length: Size | None = None
    """How many steps, where sequences differ in length. Longer ones are cut, and shorter ones filled with zeros."""

    def infer(self, scope: Scope, input: Type) -> Type:
        scope.require_sequence(input)
        scope.require_dense(input)
        length = self.length or input.levels[-1].length
        if length is None:
            fix = f"Give a `length`, or pool it:  pooled: {{op: pool, input: {input.name}, how: mean}}"
            message = f"makes rows of one size, but the sequences of `{input.name}` vary"
            raise scope.problem(message, input, fix=fix, code="lengths")
        return dense(input.size * length, levels=input.levels[:-1])

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        data, length = input.data, input.type.levels[-1].length or 0
        if self.length:
            lengths, length, step = input.lengths[-1], self.length, ops.arange(self.length)
            rows = ops.unsqueeze(starts(ops, lengths), 1) + step
            data = gather_or_zero(ops, data, rows, step < ops.unsqueeze(lengths, 1))
        return Value(input.type, ops.reshape(data, [-1, input.type.size * length]), input.lengths[:-1])


class TransposeBatch(Activated, op="transpose_batch", traits=Traits(mixes_rows=True)):
    """Swaps rows and columns, in batches of as many rows as a row has values. A row's result depends on the others.

    Any other batch is cut into such squares, and zeros fill the last.
    """

    input: Ref

    def infer(self, scope: Scope, input: Type) -> Type:
        scope.require_dense(input)
        return dense(input.size, levels=input.levels)

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        count, size = ops.size(input.data), input.type.size
        whole = ops.slice(ops.pad(flat(ops, input), 0, size), 0, (count + size - 1) // size * size)
        transposed = ops.transpose(ops.reshape(whole, [-1, size, size]), [0, 2, 1])
        return input.with_data(ops.slice(ops.reshape(transposed, [-1, size]), 0, count))
