"""Retrieval: losses that train a query's vector to match its item's, and layers that search all items."""

import math
from dataclasses import replace

from pipeline.ir.layer import Layer, Weights
from pipeline.ir.objectives import Loss
from pipeline.ir.ops import Ops
from pipeline.ir.options import NonNegative, Positive, Ref, Size
from pipeline.ir.parameters import ONES, ZEROS, Weight, fan_in
from pipeline.ir.scope import Scope
from pipeline.ir.segments import flat, steps_per_sample
from pipeline.ir.traits import PURE, Traits
from pipeline.ir.types import Level, Type, dense, ids
from pipeline.ir.values import Tensor, Value
from pipeline.layers.many_classes import draw_classes
from pipeline.layers.selection import count_per_row, masked_select

MASKED = -1e30  # a logit that takes no part in a softmax


def _require_item_input(scope: Scope, item: Type, fix: str | None = None) -> None:
    scope.require_kind(item, "ids")
    if item.name not in scope.context.declared_at:
        message = f"looks for its items in the training rows, so `{item.name}` should be an input, not a layer"
        raise scope.problem(message, item, fix=fix)


def _declare_counts(scope: Scope, label: Type, fix: str) -> None:
    """How often each id is a label. `training/items.py` fills it before the first step."""
    _require_item_input(scope, label, fix)
    scope.parameter("counts", [label.size], None, ONES, statistic=True)


def _require_same_size(scope: Scope, input: Type, items: Type) -> None:
    scope.require_dense(input, items)
    scope.require_size(items, input.size, fix="Give the last layers of both towers one `size`.")


def _products(ops: Ops, queries: Tensor, items: Tensor, bias: Tensor | None = None) -> Tensor:
    """[queries, items]."""
    return ops.linear(queries, ops.transpose(items, [1, 0]), bias)


class InBatchSoftmax(Loss, op="in_batch_softmax", traits=Traits(mixes_rows=True, has_state=True)):
    """Cross entropy of each row's own item among the items of its batch, scored by dot products.

    Its value depends on the batch, so judge a model by `retrieval_metrics`.
    """

    input: Ref
    """The query's vector."""
    items: Ref
    """The vector of the row's item."""
    label: Ref
    """The id of the row's item."""
    temperature: Positive = 1.0
    """Divides the scores. Vectors of length 1 need one of about 0.05 to 0.2."""
    log_q: bool = True
    """Subtract the log of each item's count in the training rows, since popular items are negatives more often."""
    mask_duplicates: bool = True
    """Another row that has the same item is not a negative."""

    def check(self, scope: Scope, input: Type, items: Type, label: Type) -> tuple[Level, ...]:
        _require_same_size(scope, input, items)
        scope.require_kind(label, "ids")
        if self.log_q:
            _declare_counts(scope, label, fix="Or set `log_q: false`.")
        return scope.same_steps(input, items, label)

    def cost(self, ops: Ops, weights: Weights, input: Value, items: Value, label: Value) -> Value:
        correction = None
        if self.log_q:
            correction = -ops.apply("log", ops.maximum(ops.gather(weights["counts"], label.data), 1.0))
        logits = _products(ops, flat(ops, input) / self.temperature, flat(ops, items), correction)
        rows = ops.to_device(ops.arange(ops.size(label.data)))
        if self.mask_duplicates:
            is_same_item = ops.equal(ops.unsqueeze(label.data, 1), label.data)
            is_own = ops.equal(ops.unsqueeze(rows, 1), rows)
            logits = ops.where(is_same_item & ~is_own, MASKED, logits)
        return label.with_data(ops.nll_loss(ops.log_softmax(logits), rows))


class SampledSoftmax(Loss, op="sampled_softmax", traits=Traits(random_in_training=True, has_state=True)):
    """Cross entropy of the label among ids drawn at random, scored by dot products with the rows of a table.

    All rows of a batch share one draw. Outside training nothing is drawn: the value is that of the whole softmax.
    """

    input: Ref
    """The query's vector."""
    label: Ref
    negatives: Size = 256
    """How many ids to draw, with replacement."""
    popularity: NonNegative = 0.0
    """Draw each id in proportion to its count in the training rows, to this power. At 0, all are equally likely."""
    temperature: Positive = 1.0
    """Divides the scores."""
    log_q: bool = True
    """Subtract from each score the log of its id's chance to be drawn."""
    mask_duplicates: bool = True
    """A drawn id that is the row's own label is not a negative."""
    weight: Weight | None = None
    """The table, `[ids, size]`. Name it to share it with an `embedding`."""

    def check(self, scope: Scope, input: Type, label: Type) -> tuple[Level, ...]:
        scope.require_dense(input)
        scope.require_kind(label, "ids")
        scope.parameter("weight", (label.size, input.size), self.weight, fan_in(input.size), rows_for=label)
        if self.popularity:
            _declare_counts(scope, label, fix="Or leave out `popularity`.")
        else:
            scope.unused("log_q", "all ids are equally likely to be drawn")
        return scope.same_steps(input, label)

    def cost(self, ops: Ops, weights: Weights, input: Value, label: Value) -> Value:
        queries, table, classes = flat(ops, input) / self.temperature, weights["weight"], label.type.size
        if not ops.training:
            logits = _products(ops, queries, ops.lookup(table, ops.arange(classes)))
            return label.with_data(ops.nll_loss(ops.log_softmax(logits), label.data))
        shares = ops.power(ops.maximum(weights["counts"], 1.0), self.popularity) if self.popularity else None
        drawn = draw_classes(ops, shares, ops.uniform([self.negatives]), classes)
        right = ops.reduce("sum", queries * ops.lookup(table, label.data), 1)
        wrong = _products(ops, queries, ops.lookup(table, drawn))
        if self.popularity and self.log_q:
            right = right - ops.apply("log", ops.gather(shares, label.data))
            wrong = wrong - ops.apply("log", ops.gather(shares, drawn))
        if self.mask_duplicates:
            wrong = ops.where(ops.equal(ops.unsqueeze(label.data, 1), drawn), MASKED, wrong)
        logits = ops.concat([ops.unsqueeze(right, 1), wrong], 1)
        return label.with_data(ops.reduce("logsumexp", logits, 1) - right)


class ItemScores(Layer, op="item_scores", traits=Traits(has_state=True)):
    """The dot product of a query's vector with that of every item: one score for each id.

    Training stores each item's vector in this layer, so prediction needs only the query. The score is minus infinity
    for the unknown id, for an item that no training row has, and for those in `exclude`.
    """

    input: Ref
    """The query's vector."""
    items: Ref
    """The vector of the row's item. It is stored from the first training row that has the item."""
    id: Ref
    """The input with the id of the row's item."""
    exclude: Ref | None = None
    """Ids to leave out, such as the user's history: a sequence of ids, or a sparse row."""

    def infer(self, scope: Scope, input: Type, items: Type, id: Type, exclude: Type | None = None) -> Type:
        _require_same_size(scope, input, items)
        _require_item_input(scope, id)
        for each in (input, items, id):
            scope.require_depth(each, 0)
        if exclude:
            scope.require_kind(exclude, "ids", "sparse")
            scope.require_depth(exclude, *([0] if exclude.kind == "sparse" else [1, 2]))
            scope.same_vocabulary(id, exclude, "one list of items")
            scope.require_size(exclude, id.size, fix=f"Give it `vocabulary: {{of: {id.name}}}`.")
        scope.parameter("vectors", (id.size, input.size), None, ZEROS, statistic=True)
        scope.parameter("has_vector", [id.size], None, ZEROS, statistic=True)
        scope.layer = self.model_copy(update={"items": items.name, "id": id.name})  # plain names are not read
        return replace(dense(id.size), id_spaces=id.id_spaces)

    def forward(self, ops: Ops, weights: Weights, input: Value, exclude: Value | None = None, **_: Value) -> Value:
        has_vector = weights["has_vector"]
        scores = _products(ops, flat(ops, input), weights["vectors"])
        scores = ops.where(has_vector > 0.5, scores, -math.inf)
        if exclude:
            counts = steps_per_sample(ops, exclude) if exclude.counts is None else exclude.counts
            rows, items = ops.size(counts), exclude.type.size
            cells = ops.to_device(ops.segment_ids(counts)) * items + exclude.data
            times = ops.scatter_add(ops.cast(cells >= 0, "float"), cells, rows * items)
            scores = ops.where(ops.reshape(times, [-1, items]) > 0, -math.inf, scores)
        return input.with_data(scores)


class TopK(Layer, op="top_k", traits=PURE):
    """The ids of each row's `k` largest values, best first, as a sequence. Minus infinity is never among them.

    The ids have the names of the items of an `item_scores`, or of the classes of a softmax.
    """

    input: Ref
    k: Size = 10
    scores: str | None = None
    """A name for the values themselves, as a sequence."""

    naming = ("scores",)

    def infer(self, scope: Scope, input: Type) -> Type:
        scope.require_dense(input)
        scope.require_depth(input, 0, 1)
        levels = (*input.levels, scope.new_level(input.depth))
        if self.scores:
            scope.part(self.scores, dense(1, levels=levels))
        return replace(ids(input.size, levels), id_spaces=input.id_spaces)

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        values, places = ops.top_k(flat(ops, input), min(self.k, input.type.size))
        kept = ~(values <= -math.inf)
        lengths = (*input.lengths, ops.to_host(count_per_row(ops, kept)))
        best = Value(input.type, masked_select(ops, places, kept), lengths)
        if not self.scores:
            return best
        return replace(best, parts={self.scores: best.with_data(ops.unsqueeze(masked_select(ops, values, kept), 1))})
