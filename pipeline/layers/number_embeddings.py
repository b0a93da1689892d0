"""Layers that give each number of a row a learned vector, so that a network can respond sharply to one column.

They compute with the rows as the last axis, which makes each a few large products in place of many tiny ones.
"""

import math

from pipeline.ir.layer import Weights
from pipeline.ir.ops import Ops
from pipeline.ir.options import Ref, Size
from pipeline.ir.parameters import ZEROS, Init, Weight, fan_in, normal
from pipeline.ir.scope import Scope
from pipeline.ir.segments import flat
from pipeline.ir.traits import PURE
from pipeline.ir.types import Type, dense
from pipeline.ir.values import Tensor, Value
from pipeline.layers.members import MemberLayer


def _columns(ops: Ops, input: Value) -> Tensor:
    """[features, 1, rows]."""
    return ops.unsqueeze(ops.transpose(flat(ops, input), [1, 0]), 1)


class PiecewiseLinear(MemberLayer, op="piecewise_linear", traits=PURE):
    """A learned vector for each number, linear within equal bins from 0 to 1 and constant outside them.

    The result is `[members, features, size]`. With an input that has `quantiles`, the bins are equally full.
    """

    input: Ref
    size: Size
    """The length of each number's vector."""
    bins: Size = 32
    """The number of linear pieces."""
    weight: Weight | None = None
    """How much the vector changes across each bin. It starts at zero."""

    def infer(self, scope: Scope, input: Type) -> Type:
        scope.require_dense(input)
        scope.parameter("weight", (self.members, input.size, self.size, self.bins), self.weight, ZEROS)
        return dense(self.members, input.size, self.size, levels=input.levels)

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        features = input.type.size
        middles = ops.constant([[index + 0.5] for index in range(self.bins)])
        passed = ops.clip(_columns(ops, input) * self.bins - middles, -0.5, 0.5)  # [features, bins, rows]
        changes = ops.reshape(ops.transpose(weights["weight"], [1, 0, 2, 3]), [features, -1, self.bins])
        vectors = ops.reshape(changes @ passed, [features, self.members, self.size, -1])
        return input.with_data(ops.transpose(vectors, [3, 1, 0, 2]))


class Periodic(MemberLayer, op="periodic", traits=PURE):
    """A learned vector for each number `x`: a linear mix of `x` and of waves `cos(2π (frequency * x + phase))`.

    The result is `[members, features, size]`.
    """

    input: Ref
    size: Size
    """The length of each number's vector."""
    waves: Size = 8
    """The number of cosines for each number."""
    frequency: Weight | None = None
    """They start normal, with a standard deviation of 0.5."""
    phase: Weight | None = None
    weight: Weight | None = None
    """The mix of the waves."""
    slope: Weight | None = None
    """The factors on the number itself."""

    def infer(self, scope: Scope, input: Type) -> Type:
        scope.require_dense(input)
        each = (self.members, input.size)
        scope.parameter("frequency", (*each, self.waves, 1), self.frequency, normal(0.5))
        scope.parameter("phase", (*each, self.waves, 1), self.phase, Init.model_construct(min=0.0, max=1.0))
        scope.parameter("weight", (*each, self.size, self.waves), self.weight, fan_in(self.waves))
        scope.parameter("slope", (*each, self.size, 1), self.slope, fan_in(1))
        return dense(*each, self.size, levels=input.levels)

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        x = _columns(ops, input)
        angles = weights["frequency"] * math.tau * x + weights["phase"] * math.tau  # [members, features, waves, rows]
        vectors = weights["weight"] @ ops.apply("cos", angles) + weights["slope"] * x
        return input.with_data(ops.transpose(vectors, [3, 0, 1, 2]))
