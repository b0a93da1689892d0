"""Products of one row with another."""

import math

from pipeline.ir.layer import Activated, Weights
from pipeline.ir.ops import Ops
from pipeline.ir.options import NonNegative, Ref, Size
from pipeline.ir.parameters import Bias, Weight, fan_in
from pipeline.ir.scope import Scope
from pipeline.ir.segments import flat
from pipeline.ir.sizes import at_least, divisible, same_size
from pipeline.ir.traits import PURE
from pipeline.ir.types import Type, dense
from pipeline.ir.values import Value
from pipeline.layers.combine import plus_bias


class Matmul(Activated, op="matmul", traits=PURE):
    """For each row, `a @ b`, where each is a vector or a matrix. Two vectors give their dot product."""

    a: Ref
    b: Ref

    def infer(self, scope: Scope, a: Type, b: Type) -> Type:
        scope.require_dense(a, b)
        if max(len(a.shape), len(b.shape)) > 2 or not same_size(a.shape[-1], b.shape[0]):
            message = f"cannot multiply `{a.name}`, which is {list(a.shape)}, by `{b.name}`, which is {list(b.shape)}"
            fix = "Each is a vector or a matrix, and the last size of `a` is the first of `b`; `reshape` can see to it."
            raise scope.problem(message, a, b, fix=fix, code="size")
        return dense(*(a.shape[:-1] + b.shape[1:] or (1,)), levels=scope.same_steps(a, b))

    def forward(self, ops: Ops, weights: Weights, a: Value, b: Value) -> Value:
        if len(b.type.shape) == 1:
            if len(a.type.shape) == 1:
                return a.with_data(ops.reduce("sum", a.data * b.data, 1, keep=True))
            return a.with_data(ops.reduce("sum", a.data * ops.unsqueeze(b.data, 1), 2))
        if len(a.type.shape) == 1:
            return a.with_data(ops.squeeze(ops.unsqueeze(a.data, 1) @ b.data, 1))
        return a.with_data(a.data @ b.data)


class PairwiseDot(Activated, op="pairwise_dot", traits=PURE):
    """The dot product of each row of a matrix with each earlier one: (1, 0), (2, 0), (2, 1), (3, 0) and so on."""

    input: Ref

    def infer(self, scope: Scope, input: Type) -> Type:
        scope.require_dense(input)
        if len(input.shape) != 2 or not at_least(input.shape[0], 2):
            message = f"needs a matrix of two or more vectors, but `{input.name}` is {list(input.shape)}"
            raise scope.problem(message, input, fix="`reshape` it to `[vectors, size]`.", code="size")
        return dense(math.comb(input.shape[0], 2), levels=input.levels)

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        count = input.type.shape[0]
        products = ops.reshape(input.data @ ops.transpose(input.data, [0, 2, 1]), [-1, count * count])
        below_diagonal = [row * count + column for row in range(count) for column in range(row)]
        return input.with_data(ops.gather(products, ops.constant(below_diagonal, "int"), 1))


class Bilinear(Activated, op="bilinear", traits=PURE):
    """`a @ weight[k] @ b + bias[k]` for each `k` below `size`."""

    a: Ref
    b: Ref
    size: Size
    weight: Weight | None = None
    """Stored `[size, size of a, size of b]`."""
    bias: Bias = True

    def infer(self, scope: Scope, a: Type, b: Type) -> Type:
        scope.require_dense(a, b)
        scope.parameter("weight", (self.size, a.size, b.size), self.weight, fan_in(a.size))
        scope.bias([self.size], self.bias)
        return dense(self.size, levels=scope.same_steps(a, b))

    def forward(self, ops: Ops, weights: Weights, a: Value, b: Value) -> Value:
        matrix = ops.transpose(ops.reshape(weights["weight"], [-1, b.type.size]), [1, 0])
        right = ops.reshape(ops.linear(flat(ops, b), matrix), [-1, self.size, a.type.size])
        products = ops.reduce("sum", right * ops.unsqueeze(flat(ops, a), 1), 2)
        return a.with_data(plus_bias(products, weights))


class Cosine(Activated, op="cosine", traits=PURE):
    """The cosine of the angle between `a` and `b`. If `b` is several times as wide, one for each of its parts."""

    a: Ref
    b: Ref
    scale: float = 1.0
    """A factor on the result."""
    epsilon: NonNegative = 1e-16
    """The least that the product of the squared lengths counts as, so that a zero vector gives 0."""

    def infer(self, scope: Scope, a: Type, b: Type) -> Type:
        scope.require_dense(a, b)
        if not divisible(b.size, a.size):
            message = f"needs the size of `{b.name}`, {b.size}, to be {a.size} or a multiple of it"
            raise scope.problem(message, b, a, code="size")
        return dense(b.size // a.size, levels=scope.same_steps(a, b))

    def forward(self, ops: Ops, weights: Weights, a: Value, b: Value) -> Value:
        one = ops.unsqueeze(flat(ops, a), 1)
        parts = ops.reshape(b.data, [-1, b.type.size // a.type.size, a.type.size])
        squares = ops.reduce("sum", one * one, 2) * ops.reduce("sum", parts * parts, 2)
        lengths = ops.apply("sqrt", ops.maximum(squares, self.epsilon))
        return a.with_data(ops.reduce("sum", one * parts, 2) * self.scale / lengths)
