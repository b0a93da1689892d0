"""Losses for very many classes. A training step scores only a few of them, and touches only those rows."""

import functools
import math
import operator
from typing import Literal

from pipeline.ir.layer import Layer, Weights
from pipeline.ir.objectives import Loss
from pipeline.ir.ops import Ops
from pipeline.ir.options import NonNegative, Ref, Size
from pipeline.ir.parameters import Bias, fan_in
from pipeline.ir.scope import Scope
from pipeline.ir.segments import flat, row_count
from pipeline.ir.sizes import at_least, is_known, same_size
from pipeline.ir.sparse import as_sparse, entry_values
from pipeline.ir.traits import PURE, Traits
from pipeline.ir.types import Level, Type, dense
from pipeline.ir.values import Tensor, Value
from pipeline.layers.losses import safe_log
from pipeline.layers.matrices import MatrixForEachInput


def _products(ops: Ops, x: Tensor, table: Tensor, chosen: Tensor) -> Tensor:
    return ops.squeeze(ops.lookup(table, chosen) @ ops.unsqueeze(x, 2), 2)


def _early_products(ops: Ops, x: Tensor, table: Tensor, chosen: Tensor) -> Tensor:
    """For `update: early`: the backward pass reads the table as it is by then, and not the rows that were copied."""
    arrived: list[Tensor] = []  # the gradient of the products

    def keep(gradient: Tensor) -> Tensor:
        arrived[:] = [gradient]
        return gradient

    x = ops.custom_gradient(x, lambda _: ops.reduce("sum", ops.unsqueeze(arrived[0], 2) * ops.gather(table, chosen), 1))
    return ops.custom_gradient(_products(ops, x, table, chosen), keep)


def draw_classes(ops: Ops, shares: Tensor | None, uniform: Tensor, classes: int) -> Tensor:
    """Sample a class for each uniform random number, in proportion to `shares`, or else uniformly."""
    if shares is None:
        return ops.minimum(ops.cast(uniform * classes, "int"), classes - 1)
    ends = ops.cumsum(shares)
    target, found = uniform * ops.gather(ends, classes - 1), ops.cast(uniform * 0, "int")
    for bit in reversed(range(classes.bit_length())):  # a binary search
        further = ops.minimum(found + 2**bit, classes - 1)
        found = ops.where(ops.gather(ends, ops.maximum(further - 1, 0)) <= target, further, found)
    return ops.to_device(found)


class SampledOutputLoss(MatrixForEachInput, Loss):
    """A loss that holds the last `fc` itself. Its matrices are `[out, in]`: an `fc` shares one with `transposed`."""

    label: Ref
    classes: Size | None = None
    """By default, the size of the label."""
    bias: Bias = True

    def count(self, label: Type) -> int:
        return self.classes or label.size

    def declare_rows(self, scope: Scope, input: list[Type], label: Type, rows: int) -> tuple[Level, ...]:
        scope.require_dense(*input)
        if not at_least(self.count(label), label.size):
            message = f"has {self.classes} classes, but `{label.name}` has {label.size}"
            raise scope.problem(message, label, option="classes", fix="Leave out `classes`.", code="size")
        self.check_keys(scope)
        init = fan_in(sum(each.size for each in input))
        for each, (_, role, options) in zip(input, self.matrices, strict=True):
            scope.parameter(role, (rows, each.size), options, init, by_row=True)
        scope.bias([rows], self.bias)
        return scope.same_steps(*input, label)

    def scores(self, ops: Ops, weights: Weights, input: list[Tensor], chosen: Tensor) -> Tensor:
        """[rows, count]: each row's score for each of its own `chosen` rows of the matrices."""
        products = []
        for x, (_, role, options) in zip(input, self.matrices, strict=True):
            multiply = _early_products if options and options.update == "early" else _products
            products.append(multiply(ops, x, weights[role], chosen))
        total = functools.reduce(operator.add, products)
        return total + ops.gather(weights["bias"], chosen) if "bias" in weights else total


class Nce(SampledOutputLoss, op="nce", traits=Traits(random_in_training=True)):
    """Noise-contrastive estimation: tell the label, an id or a sparse row of them, from classes drawn at random.

    Outside training nothing is drawn: the value is the mean over all draws, which costs as much as a softmax.
    """

    negatives: Size = 10
    """How many classes to draw for each row."""
    noise: list[NonNegative] | None = None
    """How often to draw each class, in proportion. By default, all equally."""
    link: Literal["exp", "sigmoid"] = "exp"
    """What turns a score into a probability. With `exp`, a softmax over the scores predicts."""

    def check(self, scope: Scope, input: list[Type], label: Type) -> tuple[Level, ...]:
        scope.require_kind(label, "ids", "sparse")
        classes = self.count(label)
        if self.noise is not None and not same_size(len(self.noise), classes):
            raise scope.problem(f"has {classes} classes, but `noise` lists {len(self.noise)}", label, option="noise")
        if self.noise is not None and not any(self.noise):
            raise scope.problem("can draw no class: `noise` is all zeros", option="noise")
        levels = self.declare_rows(scope, input, label, classes)
        for _, role, _ in self.matrices:
            scope.share_table(scope.parameters[role].name, label)
        return levels

    def cost(self, ops: Ops, weights: Weights, input: list[Value], label: Value) -> Value:
        classes, rows = self.count(label.type), [flat(ops, each) for each in input]
        noise = ops.constant(self.noise) / sum(self.noise) if self.noise else ops.full([classes], 1 / classes)

        def odds(scores: Tensor, of: Tensor) -> Tensor:
            """The log odds that a class is the label, and was not drawn."""
            logs = scores if self.link == "exp" else -ops.apply("softplus", -scores)
            return logs - safe_log(ops, ops.gather(noise, of) * self.negatives)

        entries = as_sparse(ops, label)
        owner, true = ops.segment_ids(entries.counts), ops.unsqueeze(entries.data, 1)
        right = odds(self.scores(ops, weights, [ops.gather(x, owner) for x in rows], true), true)
        label_cost = ops.squeeze(ops.apply("softplus", -right), 1) * entry_values(ops, entries)
        if ops.training:
            uniform = ops.uniform([row_count(ops, label), self.negatives])
            drawn = draw_classes(ops, noise if self.noise else None, uniform, classes)
            noise_cost = ops.apply("softplus", odds(self.scores(ops, weights, rows, drawn), drawn))
        else:
            every = ops.arange(classes)
            noise_cost = ops.apply("softplus", odds(self._all_scores(ops, weights, rows, every), every))
            noise_cost = noise_cost * (noise * self.negatives)
        label_cost = ops.segment_reduce("sum", label_cost, entries.counts)
        return input[0].with_data(label_cost + ops.reduce("sum", noise_cost, 1))

    def _all_scores(self, ops: Ops, weights: Weights, input: list[Tensor], every: Tensor) -> Tensor:
        matrix = ops.concat([ops.lookup(weights[role], every) for _, role, _ in self.matrices], 1)
        return ops.linear(ops.concat(input, 1), ops.transpose(matrix, [1, 0]), weights.get("bias"))


def _paths(ops: Ops, labels: Tensor, classes: int) -> tuple[Tensor, Tensor, Tensor]:
    """[labels, depth] each: each class's ancestors, -1 or 1 for the branch taken, and a mask of real nodes.

    The tree is a heap: node `n` has the children `2n + 1` and `2n + 2`, and class `c` is node `classes - 1 + c`.
    """
    halvings = ops.to_device(ops.constant([2**level for level in range((classes - 1).bit_length())], "int"))
    below = ops.unsqueeze(labels + classes, 1) // halvings  # node numbers, counted from 1
    return ops.maximum(below // 2 - 1, 0), ops.cast(below % 2 * 2 - 1, "float"), below > 1


class HierarchicalSigmoid(SampledOutputLoss, op="hierarchical_sigmoid", traits=PURE):
    """Minus the log of the probability of the label, as a path of yes-or-no choices in a balanced binary tree.

    The matrices have a row for each of the `classes - 1` choices. `tree_softmax` gives all classes' probabilities.
    """

    pad_paths: bool = False
    """Count a path that is shorter than the longest as having one more, even, choice. It adds log 2 to the loss."""

    def check(self, scope: Scope, input: list[Type], label: Type) -> tuple[Level, ...]:
        scope.require_kind(label, "ids")
        classes = self.count(label)
        if not at_least(classes, 2):
            raise scope.problem("needs at least 2 classes", label, option="classes", code="size")
        if is_known(classes) and classes.bit_count() == 1:
            scope.unused("pad_paths", f"with {classes} classes, all paths are equally long")
        return self.declare_rows(scope, input, label, classes - 1)

    def cost(self, ops: Ops, weights: Weights, input: list[Value], label: Value) -> Value:
        nodes, signs, on_path = _paths(ops, label.data, self.count(label.type))
        costs = ops.apply("softplus", -signs * self.scores(ops, weights, [flat(ops, each) for each in input], nodes))
        return label.with_data(ops.reduce("sum", ops.where(on_path, costs, math.log(2) * self.pad_paths), 1))


class TreeSoftmax(Layer, op="tree_softmax", traits=PURE):
    """The probability of each class in the tree of a `hierarchical_sigmoid`."""

    input: Ref
    """The raw score of each choice: an `fc` that shares the loss's bias and, `transposed`, its matrix."""

    def infer(self, scope: Scope, input: Type) -> Type:
        scope.require_dense(input)
        return dense(input.size + 1, levels=input.levels)

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        classes = input.type.size + 1
        nodes, signs, on_path = _paths(ops, ops.to_device(ops.arange(classes)), classes)
        costs = ops.apply("softplus", -signs * ops.gather(flat(ops, input), nodes, 1))
        return input.with_data(ops.apply("exp", -ops.reduce("sum", ops.where(on_path, costs, 0), 2)))
