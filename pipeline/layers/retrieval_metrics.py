"""Metrics for recommenders."""

import numpy as np

from pipeline.ir.objectives import Tally, WeightedMetric, ratio
from pipeline.ir.options import OneOrMore, Ref, Size
from pipeline.ir.scope import Scope
from pipeline.ir.types import Level, Type
from pipeline.ir.values import Value
from pipeline.layers.losses import check_label
from pipeline.layers.metrics import class_scores, known_ids, require_binary_label, table
from pipeline.layers.ranking_metrics import RowTally


class RetrievalMetrics(WeightedMetric, op="retrieval_metrics", goal="max"):
    """`recall_K`, `ndcg_K` and `mrr`: means over the rows, from the label's rank among the scores of all ids.

    A label at rank `r` has the reciprocal rank `1 / r` and, if `r` is at most K, the recall 1 and the NDCG
    `1 / log2(r + 1)`. Equal scores rank by id, as in `top_k`. An unknown label, or one with no finite score, is a miss.
    """

    input: Ref
    """A score for each id, as from `item_scores`."""
    label: Ref
    k: OneOrMore[Size] = [10]
    """The cut-offs."""

    def check(self, scope: Scope, input: Type, label: Type) -> tuple[Level, ...]:
        scope.require_kind(label, "ids")
        scope.same_vocabulary(input, label, "one list of scores")
        return check_label(scope, input, label)

    def tally(self, input: Value, label: Value, sample_weight: Value | None = None) -> Tally:
        scores, wanted = table(input), label.data[:, None]
        own = np.take_along_axis(scores, wanted, 1)
        is_ahead = (scores > own) | ((scores == own) & (np.arange(input.type.size) < wanted))
        can_hit = np.isfinite(own[:, 0]) & (known_ids(label) >= 0)
        rank = np.where(can_hit, np.count_nonzero(is_ahead, axis=1) + 1, np.inf)
        recalls = [rank <= k for k in self.k]
        gains = [each / np.log2(rank + 1) for each in recalls]
        weight = self.row_weights(label, sample_weight)
        return Tally([weight.sum(), *(weight @ each for each in (*recalls, *gains, 1 / rank))])

    def result(self, tally: Tally) -> dict[str, float]:
        rows, *sums = tally.totals
        names = [*(f"recall_{k}" for k in self.k), *(f"ndcg_{k}" for k in self.k), "mrr"]
        return {name: ratio(total, rows) for name, total in zip(names, sums, strict=True)}


class GroupAuc(WeightedMetric, op="group_auc", goal="max"):
    """The AUC within each group, such as a user, averaged with each group's number of rows as its weight.

    Groups that have only one class are left out, and so are the rows of unknown groups.
    """

    input: Ref
    """Its last column is the score."""
    label: Ref
    """0 or 1."""
    group: Ref
    """The id of each row's group."""

    def check(self, scope: Scope, input: Type, label: Type, group: Type) -> tuple[Level, ...]:
        require_binary_label(scope, input, label)
        scope.require_kind(group, "ids")
        return scope.same_steps(input, label, group)

    def tally(self, input: Value, label: Value, group: Value, sample_weight: Value | None = None) -> RowTally:
        is_positive, weight = label.data.reshape(-1) > 0.5, self.row_weights(input, sample_weight)
        columns = group.data, class_scores(input)[:, -1], weight * is_positive, weight * ~is_positive
        is_known = known_ids(group) >= 0
        return RowTally(*(column[is_known] for column in columns))

    def result(self, tally: RowTally) -> float:
        groups, scores, positive, negative = tally.columns()
        group, score = (np.unique(each, return_inverse=True)[1] for each in (groups, scores))
        # A tie is the rows of one group with one score. Ties come in the order of their groups, then of their scores.
        keys, tie = np.unique(group * len(score) + score, return_inverse=True)
        owner = keys // max(len(score), 1)
        positives, negatives = np.bincount(group, positive), np.bincount(group, negative)
        tied = np.bincount(tie, negative)
        beaten = tied.cumsum() - tied / 2 - (negatives.cumsum() - negatives)[owner]
        right_pairs = np.bincount(owner, np.bincount(tie, positive) * beaten)
        pairs = positives * negatives
        rows = (positives + negatives)[pairs > 0]
        return ratio(rows @ (right_pairs[pairs > 0] / pairs[pairs > 0]), rows.sum())
