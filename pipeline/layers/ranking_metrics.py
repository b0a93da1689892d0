"""Ranking metrics."""

from typing import Self

import numpy as np

from pipeline.ir.objectives import Metric, Tally, WeightedMetric, ratio
from pipeline.ir.options import Ref, Size
from pipeline.ir.scope import Scope
from pipeline.ir.types import Level, Type
from pipeline.ir.values import Value
from pipeline.layers.metrics import class_scores, known_ids
from pipeline.layers.ranking import check_grades
from pipeline.layers.selection import require_scores
from pipeline.layers.sequence_metrics import sample_of_each_step


class Ndcg(Metric, op="ndcg", goal="max"):
    """The mean normalised discounted cumulative gain of the samples that have any. A grade gains `2^grade - 1`."""

    input: Ref
    """A score for each step. Equal scores keep their order."""
    label: Ref
    """Its grade, as a number or an id."""
    k: Size | None = None
    """How many of the first places count. By default, all."""

    def check(self, scope: Scope, input: Type, label: Type) -> None:
        require_scores(scope, input)
        check_grades(scope, label)
        scope.same_steps(input, label)

    def tally(self, input: Value, label: Value) -> Tally:
        sample, gains = sample_of_each_step(input), np.exp2(label.data.reshape(-1).astype(np.float64)) - 1
        place = np.arange(len(sample)) - np.searchsorted(sample, sample)
        discounts = (place < (self.k or len(sample))) / np.log2(place + 2)

        def dcg(order_by: np.ndarray) -> np.ndarray:
            return np.bincount(sample, gains[np.lexsort((-order_by, sample))] * discounts)

        found, ideal = dcg(input.data.reshape(-1)), dcg(gains)
        return Tally([(found[ideal > 0] / ideal[ideal > 0]).sum(), (ideal > 0).sum()])


class RowTally(Tally):
    """Every row so far, for a metric that compares rows of different batches, such as those of one query."""

    def __init__(self, *columns: np.ndarray) -> None:
        self.parts = [columns]

    def merge(self, other: Self) -> None:
        self.parts += other.parts

    def columns(self) -> list[np.ndarray]:
        return [np.concatenate(column) for column in zip(*self.parts, strict=True)]


class PairOrder(WeightedMetric, op="pair_order", goal="max"):
    """How pairs of rows of one query, with different grades, are ordered by their scores.

    `accuracy` is the share in the right order, a tie counting half. `ratio` is right pairs over wrong ones, or over 1
    if there are none. A pair's weight is the mean of its rows'.
    """

    input: Ref
    """Its last column is the score."""
    label: Ref
    """The grade, as a number or an id."""
    query: Ref | None = None
    """The id of each row's query. By default, a query is a sample's sequence."""

    def check(self, scope: Scope, input: Type, label: Type, query: Type | None = None) -> tuple[Level, ...]:
        scope.require_dense(input)
        check_grades(scope, label)
        if query:
            scope.require_kind(query, "ids")
        elif not input.levels:
            message = f"compares the rows of a query, but `{input.name}` is {input.extent}"
            raise scope.problem(message, input, fix="Name an input of ids as its `query`.", code="needs-sequence")
        return scope.same_steps(input, label, *filter(None, [query]))

    def tally(
        self, input: Value, label: Value, query: Value | None = None, sample_weight: Value | None = None
    ) -> Tally:
        scores, grades = class_scores(input)[:, -1], label.data.reshape(-1)
        columns = scores, grades, self.row_weights(input, sample_weight)
        if query:
            is_known = known_ids(query) >= 0  # unknown queries share an id, but are not one query
            return RowTally(*(column[is_known] for column in (query.data, *columns)))
        return Tally(_count_pairs(sample_of_each_step(input), *columns))

    def result(self, tally: Tally) -> dict[str, float]:
        if isinstance(tally, RowTally):
            right, tied, wrong = _count_pairs(*tally.columns())
        else:
            right, tied, wrong = tally.totals
        return {"accuracy": ratio(right + tied / 2, right + tied + wrong), "ratio": ratio(right, wrong, float(right))}


def _count_pairs(queries: np.ndarray, scores: np.ndarray, grades: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weight of the right, tied and wrong pairs, by sorting and not pair by pair.

    Number the grades in order. Each pair is counted at the highest bit in which its two numbers differ.
    """
    query, score, grade = (np.unique(each, return_inverse=True)[1] for each in (queries, scores, grades))
    totals, rows = np.zeros(3), len(query)
    for bit in range(int(grade.max(initial=0)).bit_length()):
        group = np.unique(query * rows + (grade >> (bit + 1)), return_inverse=True)[1] * rows
        key, better = group + score, (grade >> bit) % 2 == 1
        order = np.argsort(key[~better])
        # For each better row: where, among the worse ones, its group starts, its score starts and ends, its group ends.
        marks = np.stack([group, key, key + 1, group + rows])[:, better]
        edges = np.searchsorted(key[~better][order], marks)
        weight_before = np.concatenate([[0], weights[~better][order].cumsum()])
        totals += (np.diff(edges, axis=0) @ weights[better] + np.diff(weight_before[edges], axis=0).sum(1)) / 2
    return totals
