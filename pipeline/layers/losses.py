"""Losses for classification and regression. Each is summed over the values of a row and the steps of a sample."""

from typing import Literal

from pipeline.ir.layer import Activated, Weights
from pipeline.ir.objectives import Loss
from pipeline.ir.ops import Ops
from pipeline.ir.options import NonNegative, Positive, Ref
from pipeline.ir.scope import Scope
from pipeline.ir.segments import flat
from pipeline.ir.sizes import as_option, same_size
from pipeline.ir.sparse import densify
from pipeline.ir.traits import PURE, STACKABLE
from pipeline.ir.types import Level, Type
from pipeline.ir.values import Tensor, Value
from pipeline.layers.linear import FullyConnected, hidden_activation, is_transposed

TINY = 1e-37  # keeps the logarithm of a probability that has underflowed finite
# Activations whose values lie outside 0 to 1, and ops that pass on the range of the values that they read.
NOT_PROBABILITIES = (
    "log_softmax", "log", "tanh", "scaled_tanh", "softsign", "relu", "gelu", "gelu_tanh", "silu", "leaky_relu",
)  # fmt: skip
PASSING_ON = ("add", "dropout", "ensemble", "expand", "image_pool", "pool", "reshape")


def check_label(scope: Scope, input: Type, label: Type, *, binary: bool = False) -> tuple[Level, ...]:
    """Require a label with a class or value for each of the input's. `binary` lets one score judge two classes."""
    scope.require_dense(input)
    levels = scope.same_steps(input, label)
    if not same_size(input.size, label.size) and not (binary and is_binary(input, label)):
        noun = "classes" if label.kind == "ids" else "values"
        message = f"compares `{input.name}`, of size {input.size}, with `{label.name}`, which has {label.size} {noun}"
        fix = f"Give `{input.name}` `size: {as_option(label.size)}`."
        raise scope.problem(message, input, label, fix=fix, code="size", resize=label.size)
    if isinstance(producer := scope.producer(input), FullyConnected):  # it may be tied to an embedding
        for _, _, options in producer.matrices:
            if options and options.name and is_transposed(options):
                scope.share_table(options.name, label)
    return levels


def is_binary(input: Type, label: Type) -> bool:
    return input.size == 1 and label.kind == "ids" and same_size(label.size, 2)


def targets(ops: Ops, input: Value, label: Value) -> Tensor:
    """The label as [rows, input size]."""
    if is_binary(input.type, label.type):
        return ops.unsqueeze(ops.cast(label.data, "float"), 1)
    return densify(ops, label)


def safe_log(ops: Ops, x: Tensor) -> Tensor:
    return ops.apply("log", ops.maximum(x, TINY))


def require_probabilities(scope: Scope, input: Type, act: str, alternative: str = "") -> None:
    """Refuse an `fc` whose activation cannot give probabilities. `act` is the one that would."""
    if given := hidden_activation(scope.producer(input)):
        message = f"needs probabilities, but the activation of `{input.name}` is {given}"
        fix = f"Give `{input.name}` `act: {act}`{alternative}."
        raise scope.problem(message, input, fix=fix, code="needs-probabilities", activation=act)
    if source := _raw_source(scope, input):
        message = f"needs probabilities, but `{source}` gives values outside 0 to 1"
        scope.warn(message, input, fix=f"End in a layer with `act: {act}`{alternative}.")


def _raw_source(scope: Scope, input: Type) -> str | None:
    """The layer that a value takes its range from, if that is not a range of probabilities."""
    node = scope.context.nodes.get(input.name)
    while node and node.written.op in PASSING_ON and getattr(node.written, "act", "identity") == "identity":
        node = scope.context.nodes.get(node.reads[0])
    if node is None:
        return None
    act = getattr(node.written, "act", None)
    return node.name if act in NOT_PROBABILITIES or (act == "identity" and node.parameters) else None


class Likelihood(Loss):
    input: Ref
    """Probabilities. From a softmax or sigmoid layer, the loss is computed exactly, from its logits."""
    label: Ref
    logits: bool | None = None
    """True if the input holds raw scores. False takes it as probabilities, whatever its activation."""

    def require_probabilities(self, scope: Scope, input: Type, act: str) -> None:
        given = producer.act if isinstance(producer := scope.producer(input), Activated) else None
        if self.logits is None:
            require_probabilities(scope, input, act, ", or set `logits: true` here")
            if (given, act) == ("sigmoid", "softmax"):
                message = f"needs probabilities that sum to 1, and the sigmoid of `{input.name}` can make them all 1"
                scope.warn(message, input, fix=f"Give `{input.name}` `act: softmax`.")
        if self.logits:
            scope.context.logits[input.name] = act
        if self.logits and given == act:
            message = f"has `logits: true`, but `{input.name}` already applies a {act}"
            raise scope.problem(message, input, option="logits", fix="Leave out `logits`.")

    def scores(self, ops: Ops, input: Value, act: str) -> Tensor | None:
        """The input before `act`, where that is known."""
        if self.logits:
            return flat(ops, input)
        return input.logits if input.activation == act else None

    def log_probabilities(self, ops: Ops, input: Value) -> Tensor:
        scores = self.scores(ops, input, "softmax")
        return safe_log(ops, flat(ops, input)) if scores is None else ops.log_softmax(scores)

    def binary_entropies(self, ops: Ops, input: Value, label: Value) -> Tensor:
        """[rows, size]: the cross entropy of each yes-or-no answer."""
        wanted, scores = targets(ops, input, label), self.scores(ops, input, "sigmoid")
        if scores is not None:
            return ops.apply("softplus", scores) - scores * wanted
        probability = flat(ops, input)
        return -(wanted * safe_log(ops, probability) + (1 - wanted) * safe_log(ops, 1 - probability))


class CrossEntropy(Likelihood, op="cross_entropy", traits=STACKABLE):
    """Minus the log of the probability of the label, which is a class id or a row of probabilities."""

    normalizer_penalty: NonNegative | None = None
    """The input need not sum to 1: it is divided by its sum `Z`, and this factor times `log(Z)²` is added."""

    def check(self, scope: Scope, input: Type, label: Type) -> tuple[Level, ...]:
        if is_binary(input, label):
            fix = f"Give `{input.name}` `size: 2`, or use `binary_cross_entropy` with `act: sigmoid`."
            message = f"needs a probability for each class, but `{input.name}` has size 1"
            raise scope.problem(message, input, fix=fix, code="needs-two-classes")
        if label.kind == "dense" and label.size == 1 and input.size != 1:
            scope.require_kind(label, "ids")
        levels = check_label(scope, input, label)
        if self.normalizer_penalty is None:
            self.require_probabilities(scope, input, "softmax")
        elif isinstance(producer := scope.producer(input), Activated) and producer.act == "softmax" and not self.logits:
            scope.unused("normalizer_penalty", f"the softmax of `{input.name}` already sums to 1")
        return levels

    def cost(self, ops: Ops, weights: Weights, input: Value, label: Value) -> Value:
        logs, penalty = self.log_probabilities(ops, input), None
        if self.normalizer_penalty is not None:
            total = ops.reduce("logsumexp", flat(ops, input) if self.logits else logs, 1, keep=True)
            logs = logs if self.logits else logs - total
            penalty = total * total * self.normalizer_penalty
        if label.type.kind == "ids":
            loss = ops.nll_loss(logs, label.data)
        else:
            loss = -ops.reduce("sum", logs * densify(ops, label), 1, keep=True)
        return input.with_data(loss if penalty is None else loss + penalty)


class BinaryCrossEntropy(Likelihood, op="binary_cross_entropy", traits=STACKABLE):
    """Cross entropy of independent yes-or-no answers. The label is dense, sparse, or an id (0 or 1 for size 1)."""

    def check(self, scope: Scope, input: Type, label: Type) -> tuple[Level, ...]:
        levels = check_label(scope, input, label, binary=True)
        self.require_probabilities(scope, input, "sigmoid")
        return levels

    def cost(self, ops: Ops, weights: Weights, input: Value, label: Value) -> Value:
        return input.with_data(ops.reduce("sum", self.binary_entropies(ops, input, label), 1))


class FocalLoss(Likelihood, op="focal_loss", traits=STACKABLE):
    """Cross entropy times `(1 - p) ** gamma`, where `p` is the label's probability, so that easy rows count for less.

    With a dense or sparse label, or an input of size 1, each column is a yes-or-no answer of its own.
    """

    gamma: NonNegative = 2.0
    """0 gives plain cross entropy."""

    def check(self, scope: Scope, input: Type, label: Type) -> tuple[Level, ...]:
        levels = check_label(scope, input, label, binary=True)
        self.require_probabilities(scope, input, "softmax" if label.kind == "ids" and input.size != 1 else "sigmoid")
        return levels

    def cost(self, ops: Ops, weights: Weights, input: Value, label: Value) -> Value:
        if label.type.kind == "ids" and input.type.size != 1:
            entropy = ops.nll_loss(self.log_probabilities(ops, input), label.data)
        else:
            entropy = self.binary_entropies(ops, input, label)
        missed = ops.maximum(1 - ops.apply("exp", -entropy), 1e-12)  # at 0, a gamma below 1 has no gradient
        return input.with_data(ops.reduce("sum", ops.power(missed, self.gamma) * entropy, 1))


class SquaredError(Loss, op="squared_error", traits=STACKABLE):
    """The sum of the squared differences."""

    input: Ref
    label: Ref

    def check(self, scope: Scope, input: Type, label: Type) -> tuple[Level, ...]:
        return check_label(scope, input, label, binary=True)

    def cost(self, ops: Ops, weights: Weights, input: Value, label: Value) -> Value:
        difference = flat(ops, input) - targets(ops, input, label)
        return input.with_data(ops.reduce("sum", difference * difference, 1))


class AbsoluteError(SquaredError, op="absolute_error", traits=STACKABLE):
    """The sum of the absolute differences. The best answer under it is the median."""

    def cost(self, ops: Ops, weights: Weights, input: Value, label: Value) -> Value:
        difference = flat(ops, input) - targets(ops, input, label)
        return input.with_data(ops.reduce("sum", ops.apply("abs", difference), 1))


class PoissonLoss(Loss, op="poisson_loss", traits=STACKABLE):
    """Half the Poisson deviance, `rate - label + label * log(label / rate)`, which is 0 for a perfect answer."""

    input: Ref
    """The expected count, which must be positive, as from `act: exp` or `softplus`."""
    label: Ref
    """Counts, or other amounts that are never negative."""

    def check(self, scope: Scope, input: Type, label: Type) -> tuple[Level, ...]:
        scope.require_kind(label, "dense", "sparse")
        if act := hidden_activation(scope.producer(input)):
            message = f"needs a positive rate, but the activation of `{input.name}` is {act}"
            raise scope.problem(message, input, fix=f"Give `{input.name}` `act: exp` or `act: softplus`.")
        return check_label(scope, input, label)

    def cost(self, ops: Ops, weights: Weights, input: Value, label: Value) -> Value:
        rate, count = flat(ops, input), densify(ops, label)
        each = rate - count + count * (safe_log(ops, count) - safe_log(ops, rate))
        return input.with_data(ops.reduce("sum", each, 1))


def huber(ops: Ops, difference: Tensor, delta: float) -> Tensor:
    size = ops.apply("abs", difference)
    return ops.where(size <= delta, difference * difference * 0.5, (size - delta / 2) * delta)


class Huber(SquaredError, op="huber", traits=PURE):
    """Half the squared difference up to `delta`, and a straight line beyond, so that outliers count for less."""

    delta: Positive = 1.0

    def cost(self, ops: Ops, weights: Weights, input: Value, label: Value) -> Value:
        difference = flat(ops, input) - targets(ops, input, label)
        return input.with_data(ops.reduce("sum", huber(ops, difference, self.delta), 1))


class Hinge(Loss, op="hinge", traits=PURE):
    """`max(0, 1 - margin)`. The margin is a raw score where the label is 1, and minus the score where it is 0."""

    input: Ref
    label: Ref
    """Dense, sparse, or an id (0 or 1 for size 1)."""
    form: Literal["plain", "squared", "huber"] = "plain"
    """`huber` is squared down to a margin of -1, and `-4 * margin` below."""

    def check(self, scope: Scope, input: Type, label: Type) -> tuple[Level, ...]:
        scope.context.logits[input.name] = "sigmoid"  # its sign is the answer
        return check_label(scope, input, label, binary=True)

    def cost(self, ops: Ops, weights: Weights, input: Value, label: Value) -> Value:
        short = ops.apply("relu", 1 - flat(ops, input) * (targets(ops, input, label) * 2 - 1))
        if self.form != "plain":
            short = short * short if self.form == "squared" else huber(ops, short, 2.0) * 2
        return input.with_data(ops.reduce("sum", short, 1))


class SumLoss(Loss, op="sum_loss", traits=PURE):
    """Makes any value a loss: the sum of each row."""

    input: Ref

    def check(self, scope: Scope, input: Type) -> tuple[Level, ...]:
        scope.require_dense(input)
        return input.levels

    def cost(self, ops: Ops, weights: Weights, input: Value) -> Value:
        return input.with_data(ops.reduce("sum", flat(ops, input), 1))
