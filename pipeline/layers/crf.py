"""A linear-chain conditional random field: its loss, and its best path."""

from pipeline.ir.chains import TRANSITIONS, best_path, path_score
from pipeline.ir.layer import Layer, Weights
from pipeline.ir.objectives import Loss
from pipeline.ir.ops import Ops
from pipeline.ir.options import Ref
from pipeline.ir.parameters import ZEROS, Weight
from pipeline.ir.scope import Scope
from pipeline.ir.segments import flat, steps_per_sample
from pipeline.ir.traits import PURE
from pipeline.ir.types import Level, Type, ids
from pipeline.ir.values import Value
from pipeline.layers.losses import check_label
from pipeline.layers.matrices import named


class CrfLayer(Layer):
    input: Ref
    """A raw score for each tag at each step."""
    weight: Weight | None = None
    """`[tags + 2, tags]`: scores for starting on each tag, for ending on it, and for each transition `[from, to]`.

    By default it is named `INPUT.transitions`, so a `crf` and a `viterbi` that read one input share it.
    """

    def declare_transitions(self, scope: Scope, input: Type) -> None:
        scope.require_sequence(input)
        scope.require_dense(input)
        options = named(self.weight, f"{input.name}.transitions")
        scope.parameter("weight", (input.size + TRANSITIONS, input.size), options, ZEROS)


class Crf(CrfLayer, Loss, op="crf", traits=PURE):
    """Minus the log of the probability of a sample's whole sequence of tags. `viterbi` gives the best sequence."""

    label: Ref
    """The right tag at each step."""

    def check(self, scope: Scope, input: Type, label: Type) -> tuple[Level, ...]:
        self.declare_transitions(scope, input)
        scope.require_sequence(label)
        scope.require_kind(label, "ids")
        check_label(scope, input, label)
        return ()

    def cost(self, ops: Ops, weights: Weights, input: Value, label: Value) -> Value:
        chain = flat(ops, input), steps_per_sample(ops, input), weights["weight"]
        return Value(input.type, ops.log_partition(*chain) - path_score(ops, *chain, label.data))


class Viterbi(CrfLayer, op="viterbi", traits=PURE):
    """The sequence of tags to which a `crf` gives the highest probability."""

    def infer(self, scope: Scope, input: Type) -> Type:
        self.declare_transitions(scope, input)
        return ids(input.size, input.levels)

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        return input.with_data(best_path(ops, flat(ops, input), steps_per_sample(ops, input), weights["weight"]))
