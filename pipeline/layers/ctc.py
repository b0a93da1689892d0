"""Connectionist temporal classification: a sequence of frames is read as a shorter one of symbols.

A path takes one class at each frame. It spells what is left when repeats are merged and then blanks are dropped.
"""

from pydantic import NonNegativeInt

from pipeline.ir.layer import Layer, Weights
from pipeline.ir.ops import Ops
from pipeline.ir.options import Ref
from pipeline.ir.scope import Scope
from pipeline.ir.segments import count_where, flat, positions, previous, steps_per_sample
from pipeline.ir.sizes import as_option, at_least, same_size
from pipeline.ir.traits import PURE
from pipeline.ir.types import Level, Type, ids
from pipeline.ir.values import Tensor, Value
from pipeline.layers.losses import Likelihood


class CtcLayer(Layer):
    blank: NonNegativeInt | None = None
    """The class that spells nothing. By default, the last."""

    def blank_of(self, input: Type) -> int:
        return input.size - 1 if self.blank is None else self.blank

    def check_frames(self, scope: Scope, input: Type) -> None:
        scope.require_sequence(input)
        scope.require_dense(input)
        if not at_least(input.size, 2):
            message = f"needs a class for the blank and at least one more, but `{input.name}` has 1"
            raise scope.problem(message, input, code="size")
        if not at_least(input.size - 1, self.blank_of(input)):
            message = f"has the blank {self.blank}, but `{input.name}` has only {input.size} classes"
            raise scope.problem(message, input, option="blank", fix=f"The last class is {input.size - 1}.")


def _repeats(ops: Ops, symbols: Tensor, lengths: Tensor) -> Tensor:
    """[steps]: whether each id is the same as the one before it in its sequence."""
    return ops.equal(symbols, previous(ops, symbols)) & (positions(ops, lengths) > 0)


def _select_steps(ops: Ops, symbols: Tensor, lengths: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    return ops.gather(symbols, ops.nonzero(kept)), count_where(ops, kept, lengths)


class Ctc(CtcLayer, Likelihood, op="ctc", traits=PURE):
    """Minus the log of the probability of all the paths that spell the label. A sample too short to do so costs 0."""

    label: Ref
    """A sequence of classes. Blanks in it are passed over."""
    average_gradient: bool = False
    """Divide a sample's gradient, but not its loss, by its number of frames."""

    def check(self, scope: Scope, input: Type, label: Type) -> tuple[Level, ...]:
        self.check_frames(scope, input)
        scope.require_sequence(label)
        scope.require_kind(label, "ids")
        # The label's range may leave out the blank only if that is the last class, and must, if no blank is named.
        fitting = [input.size - 1] if self.blank is None else [input.size]
        if self.blank is not None and same_size(self.blank, input.size - 1):
            fitting.append(input.size - 1)
        if not any(same_size(label.size, each) for each in fitting):
            message = f"reads `{input.name}`, of size {input.size}, as `{label.name}`, which has {label.size} symbols"
            if self.blank is None:
                size = as_option(label.size + 1)
                fix = f"Give `{input.name}` `size: {size}`: a class for each symbol, and one for the blank."
            else:
                fix = f"The blank {self.blank} is one of the label's ids, so give both one size; or leave out `blank`."
            resize = label.size + 1 if self.blank is None else None
            raise scope.problem(message, input, label, fix=fix, code="size", resize=resize)
        self.require_probabilities(scope, input, "softmax")
        return ()

    def cost(self, ops: Ops, weights: Weights, input: Value, label: Value) -> Value:
        logs, blank = self.log_probabilities(ops, input), self.blank_of(input.type)
        frames, given = steps_per_sample(ops, input), ops.to_host(label.data)
        symbols, lengths = _select_steps(ops, given, steps_per_sample(ops, label), ~ops.equal(given, blank))
        needed = lengths + count_where(ops, _repeats(ops, symbols, lengths), lengths)  # a blank between equal symbols
        costs = ops.where(frames >= needed, ops.ctc(logs, frames, symbols, lengths, blank), 0)
        if self.average_gradient:
            costs = ops.with_gradient_of(costs, costs / ops.cast(ops.maximum(frames, 1), "float"))
        return Value(input.type, costs)


class CtcDecode(CtcLayer, op="ctc_decode", traits=PURE):
    """The ids that the best class of each frame spells."""

    input: Ref
    """Scores or probabilities."""

    def infer(self, scope: Scope, input: Type) -> Type:
        self.check_frames(scope, input)
        symbols = input.size - 1 if self.blank_of(input) == input.size - 1 else input.size
        return ids(symbols, (scope.new_level(),))

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        best, frames = ops.to_host(ops.argmax(flat(ops, input), 1)), steps_per_sample(ops, input)
        dropped = _repeats(ops, best, frames) | ops.equal(best, self.blank_of(input.type))
        symbols, lengths = _select_steps(ops, best, frames, ~dropped)
        return Value(input.type, ops.to_device(symbols), (lengths,))
