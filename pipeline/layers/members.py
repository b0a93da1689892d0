"""Layers that run several independent networks side by side, and the ensemble of their answers.

Their rows are [members, ...], and each of their weights has the members as its first axis.
"""

import functools
import operator
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from pipeline.ir.layer import Layer, Weights
from pipeline.ir.ops import Ops
from pipeline.ir.ops.activations import RowActivation, activate
from pipeline.ir.options import Fraction, Refs, Size
from pipeline.ir.parameters import ONES, ZEROS, Bias, Weight, fan_in
from pipeline.ir.scope import Scope
from pipeline.ir.sizes import same_shape
from pipeline.ir.sparse import densify, project
from pipeline.ir.traits import PURE, Traits
from pipeline.ir.types import Type, dense
from pipeline.ir.values import Tensor, Value
from pipeline.layers.losses import safe_log
from pipeline.layers.matrices import MatrixForEachInput

WIDEST_ONE_HOT = 1024  # up to this width, a dense product is faster than looking up the rows of sparse ids


class MemberLayer(Layer):
    """A layer with separate weights for each member."""

    members: Size = 1
    """How many independent copies to compute. They are the first axis of the result."""


def has_members(type: Type) -> bool:
    return len(type.shape) > 1


class MemberFullyConnected(MatrixForEachInput, MemberLayer, op="member_fc", traits=PURE):
    """An `fc` for each member of an ensemble, as one batched product. The result is `[members, size]`.

    All members read an input that is a vector, sparse rows or ids. Any other input is `[members, features, ...]`.
    """

    size: Size
    bias: Bias = True
    feature_scale: Bias = False
    """Learn a factor on each feature or id, for each member. With an `l1` penalty, useless features fade out."""
    act: RowActivation = "identity"
    """The activation, for each member."""
    dropout: Fraction = 0.0
    """Dropout on the result."""

    @property
    def traits(self) -> Traits:
        return super().traits | Traits(random_in_training=bool(self.dropout))

    def infer(self, scope: Scope, input: list[Type]) -> Type:
        self.check_keys(scope)
        for each in filter(has_members, input):
            if each.shape[0] != self.members:
                message = f"has {self.members} members, but the first axis of `{each.name}` has {each.shape[0]}"
                fix = "Give both the same `members`. For all members to read the whole value, `reshape` it to a vector."
                raise scope.problem(message, each, fix=fix, code="size")
        widths = [each.size // self.members if has_members(each) else each.size for each in input]
        for each, width, (_, role, options) in zip(input, widths, self.matrices, strict=True):
            scope.parameter(role, (self.members, width, self.size), options, fan_in(sum(widths)))
            features = each.shape[1] if has_members(each) else width
            scope.bias((self.members, features), self.feature_scale, _scale_role(role), ONES)
        scope.bias((self.members, self.size), self.bias)
        return dense(self.members, self.size, levels=scope.same_steps(*input))

    def forward(self, ops: Ops, weights: Weights, input: list[Value]) -> Value:
        matrices = [
            self._scaled_matrix(ops, weights, role, each.type)
            for each, (_, role, _) in zip(input, self.matrices, strict=True)
        ]
        total = functools.reduce(operator.add, self._products(ops, input, matrices))
        if self.bias:
            total = total + ops.unsqueeze(weights["bias"], 1)
        total = activate(ops, self.act, total)
        if self.dropout and ops.training:
            # The members do not meet in training, so one mask serves them all.
            total = total * ops.dropout(ops.full([ops.size(total, 1), self.size], 1), self.dropout)
        return input[0].with_data(ops.transpose(total, [1, 0, 2]))

    def _scaled_matrix(self, ops: Ops, weights: Weights, role: str, input: Type) -> Tensor:
        """Scaling a matrix's rows is the same as scaling the features, and also works for sparse ones."""
        if not self.feature_scale:
            return weights[role]
        features = input.shape[1] if has_members(input) else input.size
        by_feature = ops.reshape(weights[role], [self.members, features, -1])
        scaled = by_feature * ops.unsqueeze(weights[_scale_role(role)], 2)
        return ops.reshape(scaled, [self.members, -1, self.size])

    def _products(self, ops: Ops, inputs: list[Value], matrices: list[Tensor]) -> Iterator[Tensor]:
        """Terms of [members, rows, size]. The dense inputs that all members read share one product."""
        shared_rows, shared_matrices = [], []
        for input, matrix in zip(inputs, matrices, strict=True):
            width = input.type.size
            if has_members(input.type):
                rows = ops.reshape(input.data, [-1, self.members, width // self.members])
                yield ops.transpose(rows, [1, 0, 2]) @ matrix
            elif input.type.kind == "dense" or width <= WIDEST_ONE_HOT:
                shared_rows.append(densify(ops, input))
                shared_matrices.append(matrix)
            else:
                table = ops.reshape(ops.transpose(matrix, [1, 0, 2]), [width, -1])
                sums = ops.reshape(project(ops, input, table), [-1, self.members, self.size])
                yield ops.transpose(sums, [1, 0, 2])
        if shared_rows:
            rows = ops.concat(shared_rows, 1)
            for_each_member = ops.broadcast(rows, [self.members, ops.size(rows), ops.size(rows, 1)])
            yield for_each_member @ ops.concat(shared_matrices, 1)


def _scale_role(matrix_role: str) -> str:
    return matrix_role.replace("weight", "feature_scale", 1)


class Ensemble(Layer, op="ensemble", traits=Traits(has_state=True)):
    """The mean answer of members that are trained by cross-validation. Losses read it as they would one network.

    `run` deals the training rows into a fold for each member. A member learns from the other folds, and keeps the
    weights that did best on its own. Several inputs are then mixed in the shares that do best out of fold.
    """

    input: Refs
    """Groups of members, each `[members, size]`."""
    act: Literal["identity", "softmax", "sigmoid"] = "identity"
    """The activation of each member's answer."""
    shares: Weight | None = None
    """The logarithm of each input's share, up to a constant."""

    def infer(self, scope: Scope, input: list[Type]) -> Type:
        scope.require_dense(*input)
        first = input[0]
        if len(first.shape) != 2 or first.shape[0] == 1:
            fix = "End each group with a `member_fc` that has 2 or more `members`."
            raise scope.problem(f"needs [members, size], but `{first.name}` is {first}", first, fix=fix, code="size")
        for other in input:
            if not same_shape(other.shape, first.shape):
                message = f"needs inputs of one shape, but `{first.name}` is {first} and `{other.name}` is {other}"
                raise scope.problem(message, other, first, code="size")
        scope.parameter("shares", [len(input)], self.shares, ZEROS, statistic=True)
        return dense(first.shape[1], levels=scope.same_steps(*input))

    def forward(self, ops: Ops, weights: Weights, input: list[Value]) -> Value:
        return self.mix(ops, weights, input, 1 / input[0].type.shape[0])

    def mix(self, ops: Ops, weights: Weights, input: list[Value], member_shares: Tensor | float) -> Value:
        """`member_shares` is a number, or [rows, members, 1]. They sum to 1 within a group."""
        groups = [ops.reduce("sum", activate(ops, self.act, each.data) * member_shares, 1, True) for each in input]
        shares = ops.unsqueeze(ops.softmax(weights["shares"]), 1)
        mixed = input[0].with_data(ops.reduce("sum", ops.concat(groups, 1) * shares, 1))
        if self.act != "softmax":
            return mixed
        return replace(mixed, logits=safe_log(ops, mixed.data), activation="softmax")
