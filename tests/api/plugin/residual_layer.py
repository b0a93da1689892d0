"""The layer that docs/architecture.md shows, as another package would ship it."""

from pipeline.extend import PURE, Activated, Ops, Ref, Scope, Type, Value, Weight, Weights, dense, fan_in, flat


class Residual(Activated, op="residual", traits=PURE):
    """The input plus a learned projection of it."""

    input: Ref
    weight: Weight | None = None

    def infer(self, scope: Scope, input: Type) -> Type:
        scope.require_dense(input)
        scope.parameter("weight", (input.size, input.size), self.weight, fan_in(input.size))
        return dense(input.size, levels=input.levels)

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        rows = flat(ops, input)
        return input.with_data(rows + ops.linear(rows, weights["weight"]))
