"""Layers that multiply rows by a matrix."""

from dataclasses import replace

from pipeline.ir.layer import Activated, Hidden, Weights
from pipeline.ir.node import Computation
from pipeline.ir.ops import Ops
from pipeline.ir.ops.tensors import Fused
from pipeline.ir.options import Ref, Size
from pipeline.ir.parameters import Bias, Matrix, Weight, fan_in, normal
from pipeline.ir.scope import Scope
from pipeline.ir.segments import flat
from pipeline.ir.sparse import as_sparse, dense_part_rows, project
from pipeline.ir.traits import PURE, STACKABLE_WITH_WEIGHTS, Traits
from pipeline.ir.types import Type, dense
from pipeline.ir.values import Value
from pipeline.layers.matrices import MatrixForEachInput


def is_transposed(options: Weight | None) -> bool:
    return isinstance(options, Matrix) and options.transposed


class FullyConnected(MatrixForEachInput, Activated, op="fc", traits=STACKABLE_WITH_WEIGHTS):
    """The sum of each input times its own matrix, plus a bias. Inputs may be dense, sparse or ids (as one-hot rows).

    With several inputs, each matrix is named after its input, so their order never matters.
    """

    takes_dense_parts = True

    size: Size
    weight: Matrix | None = None
    weights: dict[Ref, Matrix] = {}
    bias: Bias = True

    @property
    def traits(self) -> Traits:
        transposed = any(is_transposed(options) for _, _, options in self.matrices)
        return replace(super().traits, stacks_weights=False) if transposed else super().traits

    def infer(self, scope: Scope, input: list[Type]) -> Type:
        self.check_keys(scope)
        levels = scope.same_steps(*input)
        init = fan_in(sum(each.size for each in input))
        for each, (_, role, options) in zip(input, self.matrices, strict=True):
            if is_transposed(options):
                scope.parameter(role, (self.size, each.size), options, init)
                scope.share_table(scope.parameters[role].name, each)
            else:
                scope.parameter(role, (each.size, self.size), options, init, rows_for=each)
        scope.bias([self.size], self.bias)
        return dense(self.size, levels=levels)

    @property
    def _fused(self) -> Fused | None:
        """The activation, if the one product applies it."""
        return self.act if self.act in ("tanh", "relu") and not self.input[1:] else None

    def finish(self, ops: Ops, value: Value) -> Value:
        return Hidden.finish(self, ops, value) if self._fused else super().finish(ops, value)

    def forward(self, ops: Ops, weights: Weights, input: list[Value]) -> Value:
        total = None
        for each, (_, role, options) in zip(input, self.matrices, strict=True):
            matrix = ops.transpose(weights[role], [1, 0]) if is_transposed(options) else weights[role]
            if total is None:
                total = project(ops, each, matrix, weights.get("bias"), self._fused)
            else:
                total = total + project(ops, each, matrix)
        return input[0].with_data(total)


def hidden_activation(layer: Computation | None) -> str | None:
    """The activation of an `fc`, if it is one that gives neither probabilities nor positive rates."""
    return layer.act if isinstance(layer, FullyConnected) and layer.act in ("identity", "relu", "tanh") else None


class Embedding(Activated, op="embedding", traits=PURE):
    """A learned vector for each id. For a sparse row, the weighted sum of its ids' vectors."""

    takes_dense_parts = True

    input: Ref
    size: Size
    weight: Weight | None = None

    def infer(self, scope: Scope, input: Type) -> Type:
        scope.require_kind(input, "ids", "sparse")
        scope.parameter("weight", (input.size, self.size), self.weight, normal(1.0), rows_for=input)
        return dense(self.size, levels=input.levels)

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        return input.with_data(project(ops, input, weights["weight"]))


class FactorizationMachine(Activated, op="factorization_machine", traits=PURE):
    """The sum over all pairs of features of `x_i * x_j * dot(v_i, v_j)`. Add an `fc` of size 1 for the linear term."""

    takes_dense_parts = True

    input: Ref
    factors: Size
    """The length of each feature's vector."""
    weight: Weight | None = None

    def infer(self, scope: Scope, input: Type) -> Type:
        scope.parameter("weight", (input.size, self.factors), self.weight, normal(0.01), rows_for=input)
        return dense(1, levels=input.levels)

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        # The sum over pairs is half of (the square of the sum, less the sum of the squares).
        table = weights["weight"]
        if input.type.kind == "dense":
            total, squares, parts = 0.0, 0.0, [(flat(ops, input), table)]
        else:
            entries = as_sparse(ops, input)
            total, squares = ops.sparse_moments(entries.data, entries.counts, entries.values, table)
            parts = dense_part_rows(ops, entries, table)
        for x, rows in parts:
            total = total + x @ rows
            squares = squares + (x * x) @ ops.reduce("sum", rows * rows, 1, keep=True)
        return input.with_data((ops.reduce("sum", total * total, 1, keep=True) - squares) * 0.5)
