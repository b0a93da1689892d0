"""Ranking losses, over the steps of a sequence."""

import math
from typing import Literal

from pipeline.ir.layer import Weights
from pipeline.ir.objectives import Loss
from pipeline.ir.ops import Ops
from pipeline.ir.options import Ref, Refs, Size
from pipeline.ir.scope import Scope
from pipeline.ir.segments import (
    count_where,
    gather_or_zero,
    interleave,
    repeat_rows,
    segment_log_sum_exp,
    spans,
    starts,
    steps_per_sample,
)
from pipeline.ir.traits import PURE
from pipeline.ir.types import Level, Type
from pipeline.ir.values import Tensor, Value
from pipeline.layers.selection import check_positions, count_per_row, masked_select, read_positions, require_scores


def check_grades(scope: Scope, label: Type) -> None:
    """Require one number for each row: an id, or a dense value."""
    scope.require_kind(label, "dense", "ids")
    if label.kind == "dense":
        scope.require_size(label, 1)


class LambdaRank(Loss, op="lambda_rank", traits=PURE):
    """The logistic loss of each pair of a sample's steps, weighted by how much swapping the two changes NDCG.

    The gain of a grade is `2^grade - 1`. A sample with no gain costs nothing.
    """

    input: Ref
    """A score for each step."""
    label: Ref
    """Its grade, as a number or an id. Higher is better."""
    k: Size | None = None
    """How many of the first places count in NDCG. By default, all."""
    places: Size | None = None
    """How many of the first places count in a pair's weight. By default, all."""
    order: Literal["input", "label"] = "input"
    """What gives the steps their places in a pair's weight."""
    report: Literal["pairs", "ndcg"] = "pairs"
    """`ndcg` reports the sample's NDCG at each step, which rises in training. The gradient is the same."""

    def check(self, scope: Scope, input: Type, label: Type) -> tuple[Level, ...]:
        require_scores(scope, input)
        check_grades(scope, label)
        return scope.same_steps(input, label)

    def cost(self, ops: Ops, weights: Weights, input: Value, label: Value) -> Value:
        lengths = steps_per_sample(ops, input)
        scores, grades = ops.reshape(input.data, [-1]), ops.reshape(ops.cast(label.data, "float"), [-1])
        gains = ops.apply("exp", ops.stop_gradient(grades) * math.log(2)) - 1
        # Each step is paired with every step of its sample.
        pairs = repeat_rows(ops, lengths, lengths)
        this, other = ops.segment_ids(pairs), spans(ops, repeat_rows(ops, starts(ops, lengths), lengths), pairs)

        def pair_difference(x: Tensor) -> Tensor:
            return ops.gather(x, this) - ops.gather(x, other)

        def places_by(key: Tensor) -> Tensor:
            """From 0 for the highest. Equal keys keep their order."""
            margin = pair_difference(ops.stop_gradient(key))
            return count_where(ops, ops.where(other < this, margin <= 0, margin < 0), pairs)

        def discounts(places: Tensor, counted: int | None) -> Tensor:
            found = 1 / ops.apply("log", ops.cast(places, "float") + 2)
            return ops.where(places < counted, found, 0) if counted else found

        def dcg(places: Tensor) -> Tensor:
            """[steps]: that of each step's sample."""
            return repeat_rows(ops, ops.segment_reduce("sum", gains * discounts(places, self.k), lengths), lengths)

        predicted, ideal = places_by(scores), places_by(grades)
        best = dcg(ideal)
        best = ops.where(best > 0, best, math.inf)
        places = predicted if self.order == "input" else ideal
        swap = ops.apply("abs", pair_difference(discounts(places, self.places)))
        delta_ndcg = ops.apply("relu", pair_difference(gains)) * swap
        each_pair = delta_ndcg * ops.apply("softplus", -pair_difference(scores))
        costs = ops.segment_reduce("sum", each_pair, pairs) / best
        return input.with_data(costs if self.report == "pairs" else ops.with_gradient_of(dcg(predicted) / best, costs))


class BeamCrossEntropy(Loss, op="beam_cross_entropy", traits=PURE):
    """Cross entropy over the paths of a search in stages, such as for a sentence and then for a word in it.

    Each option lists one value for each stage. A path's score is the sum of its choices' scores. The softmax is over
    the paths kept at the last stage or, if the right path is dropped, over it and those kept at that stage.
    """

    input: Refs
    """The candidates' scores: first a sequence, then nested ones, with a sub-sequence for each path kept so far."""
    kept: Refs
    """The positions kept in each sequence or sub-sequence, as `top_steps` gives them."""
    labels: Refs
    """The right position, one id for each sample. A sample whose label is past the end costs nothing."""

    def check(self, scope: Scope, input: list[Type], kept: list[Type], labels: list[Type]) -> tuple[Level, ...]:
        if not len(input) == len(kept) == len(labels):
            counts = f"{len(input)}, {len(kept)} and {len(labels)}"
            message = f"needs an entry of `input`, `kept` and `labels` for each stage, but has {counts}"
            raise scope.problem(message, code="stages")
        for stage, (scores, positions, right) in enumerate(zip(input, kept, labels, strict=True)):
            require_scores(scope, scores)
            scope.require_depth(scores, 2 if stage else 1)
            check_positions(scope, positions, scores, scores.levels[:-1])
            scope.require_kind(right, "ids")
            scope.require_depth(right, 0)
        return ()

    def cost(self, ops: Ops, weights: Weights, input: list[Value], kept: list[Value], labels: list[Value]) -> Value:
        samples = ops.size(labels[0].data)
        # The paths so far: how many each sample has, their scores, which is the right one, and whether that is kept.
        paths, path_scores = ops.full([samples], 1, "int"), ops.full([samples], 0)
        right_path, on_beam, costs = ops.arange(samples), paths > 0, ops.full([samples], 0)
        for stage, (scores, positions, right) in enumerate(zip(input, kept, labels, strict=True)):
            if stage:
                message = f"the paths kept in `{self.kept[stage - 1]}` and `{self.input[stage]}` meet step by step"
                ops.require_equal(paths, scores.lengths[0], message)
            lengths, wanted, choice = scores.lengths[-1], read_positions(ops, positions), ops.to_host(right.data)
            first = starts(ops, lengths)
            extended = ops.reshape(scores.data, [-1]) + repeat_rows(ops, path_scores, lengths)
            exists = (wanted >= 0) & (wanted < ops.unsqueeze(lengths, 1))
            chosen = masked_select(ops, wanted + ops.unsqueeze(first, 1), exists)  # among the candidates of the batch
            paths = ops.segment_reduce("sum", count_per_row(ops, exists), paths)
            path_scores = ops.gather(extended, chosen)

            possible = choice < gather_or_zero(ops, lengths, right_path, on_beam)
            right_candidate = ops.where(possible, gather_or_zero(ops, first, right_path, on_beam) + choice, -1)
            right_score = gather_or_zero(ops, extended, right_candidate, possible)
            is_right = ops.equal(chosen, repeat_rows(ops, right_candidate, paths))
            cost = _path_cross_entropy(ops, right_score, path_scores, paths, is_right)
            costs = ops.where(on_beam, ops.where(possible, cost, 0), costs)
            on_beam = count_where(ops, is_right, paths) > 0
            right_path = ops.segment_reduce("max", ops.where(is_right, ops.arange(ops.size(chosen)), 0), paths)
        return Value(input[0].type, costs)


def _path_cross_entropy(ops: Ops, right: Tensor, scores: Tensor, counts: Tensor, is_right: Tensor) -> Tensor:
    """[samples]: minus the log of the right path's share of a softmax over it and the sample's other paths."""
    order, lengths = interleave(ops, [counts, counts * 0 + 1])
    together = ops.gather(ops.concat([ops.where(is_right, -math.inf, scores), right]), order)
    return segment_log_sum_exp(ops, together, lengths) - right
