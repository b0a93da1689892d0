"""Layers that join or cut rows."""

import functools
import itertools
import operator
from collections.abc import Sized
from dataclasses import replace

from pipeline.ir.layer import Activated, Weights
from pipeline.ir.ops import Ops
from pipeline.ir.options import Ref, Refs
from pipeline.ir.parameters import Bias
from pipeline.ir.scope import Scope
from pipeline.ir.segments import flat, shaped
from pipeline.ir.sizes import at_least, same_size
from pipeline.ir.sparse import as_sparse, densify, join
from pipeline.ir.traits import PURE, STACKABLE
from pipeline.ir.types import Type, dense
from pipeline.ir.values import Tensor, Value
from pipeline.layers.axes import Count, Sizes, per_axis, require_axis


def plus_bias(data: Tensor, weights: Weights) -> Tensor:
    return data + weights["bias"] if "bias" in weights else data


def in_common_shape(ops: Ops, values: list[Value]) -> list[Tensor]:
    """The data of values that passed `Scope.same_shape`."""
    shape = max((each.type.shape for each in values), key=len)
    return [each.data if each.type.shape == shape else shaped(ops, each.data, shape) for each in values]


class Concat(Activated, op="concat", traits=STACKABLE):
    """Rows side by side. Images of one height and width join their channels. Sparse or ids inputs stay sparse."""

    takes_dense_parts = True

    input: Refs
    bias: Bias = False

    def infer(self, scope: Scope, input: list[Type]) -> Type:
        levels, width = scope.same_steps(*input), sum(each.size for each in input)
        if all(each.kind == "dense" for each in input):
            alike = len({each.shape[1:] for each in input}) == 1
            shape = (sum(each.shape[0] for each in input), *input[0].shape[1:]) if alike else (width,)
            scope.bias(shape, self.bias)
            return dense(*shape, levels=levels)
        if self.bias:
            raise scope.problem("gives sparse rows, which cannot have a bias", option="bias", code="gives-sparse")
        parts = []
        for offset, each in zip(_offsets(input), input, strict=True):
            own = ((0, each.size),) if each.kind == "dense" else each.dense_parts
            parts += [(offset + start, size) for start, size in own]
        valued = bool(parts) or any(each.valued for each in input)
        spaces = tuple(space for each in input for space in each.id_spaces)
        return Type("sparse", (width,), levels, valued, tuple(parts), id_spaces=spaces)

    def forward(self, ops: Ops, weights: Weights, input: list[Value]) -> Value:
        types = [each.type for each in input]
        if all(each.kind == "dense" for each in types):
            alike = len({each.shape[1:] for each in types}) == 1
            joined = ops.concat([each.data if alike else flat(ops, each) for each in input], 1)
            return input[0].with_data(plus_bias(joined, weights))
        sparse, parts = [], []
        for offset, each in zip(_offsets(types), input, strict=True):
            if each.type.kind == "dense":
                parts.append(flat(ops, each))
            else:
                sparse.append((offset, as_sparse(ops, each)))
                parts += each.dense_parts
        return replace(join(ops, sparse), dense_parts=tuple(parts))


def _offsets(types: list[Type]) -> list[int]:
    return list(itertools.accumulate((each.size for each in types[:-1]), initial=0))


class Add(Activated, op="add", traits=STACKABLE):
    """The sum of values of one shape."""

    input: Refs
    bias: Bias = False

    def infer(self, scope: Scope, input: list[Type]) -> Type:
        shape = scope.same_shape(*input)
        scope.bias(shape, self.bias)
        return dense(*shape, levels=scope.same_steps(*input))

    def forward(self, ops: Ops, weights: Weights, input: list[Value]) -> Value:
        return input[0].with_data(plus_bias(functools.reduce(operator.add, in_common_shape(ops, input)), weights))


class Multiply(Activated, op="multiply", traits=STACKABLE):
    """The product, element by element, of values of one shape. A value of size 1 scales the whole row."""

    input: Refs

    def infer(self, scope: Scope, input: list[Type]) -> Type:
        scope.require_dense(*input)
        shape = scope.same_shape(*([each for each in input if each.size != 1] or input))
        return dense(*shape, levels=scope.same_steps(*input))

    def forward(self, ops: Ops, weights: Weights, input: list[Value]) -> Value:
        widest = max((each.type for each in input), key=lambda type: (type.size, len(type.shape)))
        product = functools.reduce(operator.mul, (flat(ops, each) for each in input))
        return input[0].with_data(shaped(ops, product, widest.shape))


class Choose(Activated, op="choose", traits=PURE):
    """For each row, one of several values of one shape, or a weighted sum of them."""

    input: Refs
    by: Ref
    """An id that picks one input; or a weight for each; or, for two inputs, the share of the first."""

    def infer(self, scope: Scope, input: list[Type], by: Type) -> Type:
        scope.require_kind(by, "dense", "ids")
        fits = at_least(len(input), by.size) if by.kind == "ids" else same_size(by.size, len(input))
        if not fits and not _is_share(by, input):
            message = f"has {len(input)} inputs to choose from, but `{by.name}` is {by}"
            fix = f"Give `{by.name}` `size: {len(input)}`."
            raise scope.problem(message, by, fix=fix, code="size", resize=len(input))
        return dense(*scope.same_shape(*input), levels=scope.same_steps(*input, by))

    def forward(self, ops: Ops, weights: Weights, input: list[Value], by: Value) -> Value:
        shape, rows = max((each.type.shape for each in input), key=len), [flat(ops, each) for each in input]
        if by.type.kind == "ids":
            count = ops.size(by.data)
            chosen = ops.gather(ops.concat(rows), by.data * count + ops.to_device(ops.arange(count)))
        elif _is_share(by.type, input):
            chosen = rows[0] * flat(ops, by) + rows[1] * (1 - flat(ops, by))
        else:
            terms = (each * ops.slice(flat(ops, by), index, index + 1, 1) for index, each in enumerate(rows))
            chosen = functools.reduce(operator.add, terms)
        return by.with_data(shaped(ops, chosen, shape))


def _is_share(by: Type, inputs: Sized) -> bool:
    return by.size == 1 and len(inputs) == 2


class Slice(Activated, op="slice", traits=STACKABLE):
    """A run of a row's values or of an image's channels; with lists, a box cut from an image."""

    input: Ref
    start: Count | list[Count] = 0
    """Where to start on the first axis, or a list for the first few."""
    size: Sizes | None = None
    """How many to take, in the same way. By default, all from `start` on."""

    def box(self, input: Type) -> list[tuple[int, int]]:
        """The start and the size on each axis."""
        starts = dict(enumerate(per_axis(self.start, 1)))
        sizes = dict(enumerate(per_axis(self.size, 1) if self.size else []))
        first = [starts.get(axis, 0) for axis in range(len(input.shape))]
        return [(at, sizes.get(axis, input.shape[axis] - at)) for axis, at in enumerate(first)]

    def infer(self, scope: Scope, input: Type) -> Type:
        scope.require_dense(input)
        for option in ("start", "size"):
            require_axis(scope, input, len(per_axis(getattr(self, option), 1)) - 1, option)
        for axis, ((start, size), width) in enumerate(zip(self.box(input), input.shape, strict=True)):
            if not (at_least(size, 1) and at_least(width, start + size)):
                place = f" on axis {axis}" if input.shape[1:] else ""
                needed = start + (size if at_least(size, 1) else 1)
                message = f"needs at least {needed} values{place}, but `{input.name}` has {width}"
                raise scope.problem(message, input, option="start", code="size")
        return dense(*(size for _, size in self.box(input)), levels=input.levels)

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        data = input.data
        for axis, (start, size) in enumerate(self.box(input.type)):
            if size != input.type.shape[axis]:
                data = ops.slice(data, start, start + size, axis + 1)
        return input.with_data(data)


class TakeColumns(Activated, op="take_columns", traits=PURE):
    """The values of a row at the ids of a sparse row, as a sequence with one value at each step."""

    input: Ref
    columns: Ref

    def infer(self, scope: Scope, input: Type, columns: Type) -> Type:
        scope.require_dense(input)
        scope.require_kind(columns, "sparse")
        scope.require_size(columns, input.size)
        scope.require_depth(input, 0, 1)
        return dense(1, levels=(*scope.same_steps(input, columns), scope.new_level(input.depth)))

    def forward(self, ops: Ops, weights: Weights, input: Value, columns: Value) -> Value:
        cells = ops.to_device(ops.segment_ids(columns.counts)) * input.type.size + columns.data
        taken = input.with_data(ops.gather(ops.reshape(input.data, [-1, 1]), cells))
        return taken.with_lengths(*input.lengths, columns.counts)


class ToDense(Activated, op="to_dense", traits=PURE):
    """Sparse rows written out in full, or ids as one-hot rows. Only for small widths."""

    input: Ref

    def infer(self, scope: Scope, input: Type) -> Type:
        return dense(input.size, levels=input.levels)

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        return input.with_data(densify(ops, input))
