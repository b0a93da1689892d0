"""Attention over packed sequences, and the other layers that a transformer needs."""

import math
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt

from pipeline.ir.layer import Activated, Weights
from pipeline.ir.ops import Ops
from pipeline.ir.ops.activations import RowActivation, activate
from pipeline.ir.ops.tensors import Extent
from pipeline.ir.options import Fraction, Positive, Ref, Size
from pipeline.ir.parameters import ONES, ZEROS, Bias, Weight, fan_in, normal
from pipeline.ir.scope import Scope
from pipeline.ir.segments import (
    flat,
    from_padded,
    positions,
    repeat_rows,
    segment_softmax,
    shaped,
    spans,
    starts,
    to_padded,
)
from pipeline.ir.sizes import divisible
from pipeline.ir.traits import PURE, Traits
from pipeline.ir.types import Type, dense
from pipeline.ir.values import Tensor, Value


def _require_heads(scope: Scope, heads: int, size: int, what: str) -> None:
    if not divisible(size, heads):
        fits = [str(count) for count in range(1, 33) if size % count == 0]
        message = f"cannot share the {size} values of {what} among {heads} heads"
        raise scope.problem(message, option="heads", fix=f"Numbers of heads that fit: {', '.join(fits)}.")


def _to_heads(ops: Ops, rows: Tensor, lengths: Tensor, heads: int, size: int) -> tuple[Tensor, Tensor]:
    """[sequences, heads, longest, size / heads] from [steps, size], and the mask of real steps."""
    padded, real = to_padded(ops, ops.reshape(rows, [-1, heads, size // heads]), lengths)
    return ops.transpose(padded, [0, 2, 1, 3]), real


def _from_heads(ops: Ops, padded: Tensor, lengths: Tensor, size: int) -> Tensor:
    return from_padded(ops, ops.transpose(padded, [0, 2, 1, 3]), lengths, [size])


def _attention_mask(ops: Ops, real: Tensor, causal: bool) -> Tensor:
    """Which keys each query sees: [sequences, 1, 1 or queries, keys]. Only self-attention may be `causal`."""
    mask = ops.unsqueeze(ops.unsqueeze(real, 1), 1)
    if not causal:
        return mask
    steps = ops.to_device(ops.arange(ops.size(real, 1)))
    return ops.to_device(mask) & (steps <= ops.unsqueeze(steps, 1))


def _distance_buckets(buckets: int, max_distance: int) -> list[int]:
    """The bucket of each offset of a key from its query, from `-max_distance` to `max_distance`.

    Each direction has half of the buckets. Half of those hold one distance each, and the rest widen geometrically.
    """
    half, exact = buckets // 2, buckets // 4

    def bucket(distance: int) -> int:
        if distance < exact:
            return distance
        share = math.log(distance / exact) / math.log(max_distance / exact)
        return min(exact + int(share * (half - exact) + 1e-9), half - 1)

    return [bucket(abs(offset)) + half * (offset > 0) for offset in range(-max_distance, max_distance + 1)]


class Attention(Activated, op="attention", traits=PURE):
    """A mean of a sequence's steps, weighted by how well each matches a query; zeros for an empty sequence.

    The query is one row for each sequence, or itself a sequence, which gives a result at each of its steps. Nothing is
    projected: use `fc` layers before and after. Those that do not depend on a step leave a step network's loop.
    """

    input: Ref
    """The sequence to take the mean of."""
    query: Ref
    """What to look for. It has the size of `keys`."""
    keys: Ref | None = None
    """The sequence that the query is matched with. By default `input`."""
    score: Literal["dot", "additive"] = "dot"
    """`dot` is `sum(query * key) * scale`. `additive` is `sum(weight * score_act(query + key))`."""
    heads: Size = 1
    """The number of attention heads. Query, keys and input are each split among them."""
    scale: float | None = None
    """A factor on the scores. For `dot`, by default 1 / sqrt(the size of a head's query)."""
    weight: Bias = False
    """Settings of the vector of `additive`. For `dot`, a learned factor on each head's scores."""
    score_act: RowActivation = "tanh"
    """The activation inside `additive`."""
    alignment: str | None = None
    """A name for the weights of the mean: a sequence with one for each head. Only with one query for each sequence."""

    naming = ("alignment",)

    def infer(self, scope: Scope, input: Type, query: Type, keys: Type | None = None) -> Type:
        keys = keys or input
        scope.require_sequence(input)
        scope.require_dense(input, query, keys)
        scope.same_steps(keys, input)
        scope.require_depth(query, input.depth - 1, input.depth)
        scope.pair_levels(query.with_levels(query.levels[: input.depth - 1]), input.levels)
        scope.require_size(query, keys.size, f"Project it:  {{op: fc, input: {query.name}, size: {keys.size}}}")
        for each in (keys, input):
            _require_heads(scope, self.heads, each.size, f"`{each.name}`")
        if self.score == "additive":
            options = self.weight if isinstance(self.weight, Weight) else None
            scope.parameter("weight", (keys.size, 1), options, fan_in(keys.size // self.heads))
        else:
            scope.bias((self.heads, 1), self.weight, "weight", ONES)
            scope.unused("score_act", "it applies only to `score: additive`")
        if self.alignment:
            if query.depth == input.depth:
                message = f"has no single `alignment`, since `{query.name}` has many queries for each sequence"
                raise scope.problem(message, option="alignment")
            scope.part(self.alignment, dense(self.heads, levels=input.levels))
        return dense(input.size, levels=query.levels)

    def factor(self, size: int) -> float:
        default = 1 / math.sqrt(size // self.heads) if self.score == "dot" else 1.0
        return default if self.scale is None else self.scale

    def forward(self, ops: Ops, weights: Weights, input: Value, query: Value, keys: Value | None = None) -> Value:
        keys, lengths, size = keys or input, input.lengths[-1], query.type.size
        query_rows, key_rows, values = flat(ops, query), flat(ops, keys), flat(ops, input)
        if len(query.lengths) == len(input.lengths):
            if self.score == "dot" and not weights:
                queries, _ = _to_heads(ops, query_rows, query.lengths[-1], self.heads, size)
                key_rows, real = _to_heads(ops, key_rows, lengths, self.heads, size)
                values, _ = _to_heads(ops, values, lengths, self.heads, input.type.size)
                found = ops.attend(queries, key_rows, values, _attention_mask(ops, real, False), self.factor(size), 0)
                return query.with_data(_from_heads(ops, found, query.lengths[-1], input.type.size))
            first, lengths = (repeat_rows(ops, each, query.lengths[-1]) for each in (starts(ops, lengths), lengths))
            rows = spans(ops, first, lengths)  # each query gets its own copy of its sequence
            key_rows, values = ops.gather(key_rows, rows), ops.gather(values, rows)
        scores = self.scores(ops, weights, repeat_rows(ops, query_rows, lengths), key_rows, size)
        alignment = segment_softmax(ops, scores, lengths)
        weighted = ops.reshape(values, [-1, self.heads, input.type.size // self.heads]) * ops.unsqueeze(alignment, 2)
        found = ops.segment_reduce("sum", ops.reshape(weighted, [-1, input.type.size]), lengths)
        parts = {self.alignment: input.with_data(alignment)} if self.alignment else {}
        return replace(query.with_data(found), parts=parts)

    def scores(self, ops: Ops, weights: Weights, queries: Tensor, keys: Tensor, size: int) -> Tensor:
        """[steps, heads] from a query and a key at each step."""
        terms = queries * keys if self.score == "dot" else activate(ops, self.score_act, queries + keys)
        if self.score == "additive" and self.heads == 1:
            scores = terms @ weights["weight"]
        else:
            terms = ops.reshape(terms, [-1, self.heads, size // self.heads])
            if weights:
                terms = terms * ops.reshape(weights["weight"], [self.heads, -1])
            scores = ops.reduce("sum", terms, 2)
        return scores if self.factor(size) == 1 else scores * self.factor(size)


class SelfAttention(Activated, op="self_attention", traits=PURE):
    """Each step attends to the steps of its own sequence, or sub-sequence, as in torch's `MultiheadAttention`."""

    input: Ref
    heads: Size = 1
    """The number of attention heads. It divides `size`."""
    size: Size | None = None
    """Of the queries, keys, values and result. By default the input's."""
    causal: bool = False
    """A step sees only itself and the steps before it."""
    attention_dropout: Fraction = 0.0
    """Dropout on the weights with which the steps are mixed."""
    weight: Weight | None = None
    """The projection to queries, keys and values, side by side."""
    bias: Bias = True
    output_weight: Weight | None = None
    """The projection of the joined heads."""
    output_bias: Bias = True
    """The bias of the result."""
    relative_buckets: Annotated[int, Field(ge=4, le=1024)] | None = None
    """Add to each head's scores a learned bias for the distance from query to key, in this many buckets, as T5 does."""
    max_distance: Annotated[int, Field(gt=0, le=100_000)] = 128
    """Distances from this one on share the last bucket of their direction."""
    relative_bias: Weight | None = None
    """The table of those biases, `[relative_buckets, heads]`. Give it a name to share it between layers."""

    @property
    def traits(self) -> Traits:
        return super().traits | Traits(random_in_training=self.attention_dropout > 0)

    def infer(self, scope: Scope, input: Type) -> Type:
        scope.require_sequence(input)
        scope.require_dense(input)
        size = self.size or input.size
        _require_heads(scope, self.heads, size, "its `size`" if self.size else f"`{input.name}`")
        scope.parameter("weight", (input.size, 3 * size), self.weight, fan_in(input.size))
        scope.bias([3 * size], self.bias)
        scope.parameter("output_weight", (size, size), self.output_weight, fan_in(size))
        scope.bias([size], self.output_bias, "output_bias")
        if not self.relative_buckets:
            for option in ("max_distance", "relative_bias"):
                scope.unused(option, "it applies only with `relative_buckets`")
        elif self.max_distance <= self.relative_buckets // 4:
            message = f"needs a `max_distance` above {self.relative_buckets // 4}, a quarter of its buckets"
            raise scope.problem(message, option="max_distance")
        else:
            scope.parameter("relative_bias", (self.relative_buckets, self.heads), self.relative_bias, ZEROS)
        return dense(size, levels=input.levels)

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        size, heads, lengths = self.size or input.type.size, self.heads, input.lengths[-1]
        projected = ops.linear(flat(ops, input), weights["weight"], weights.get("bias"))
        padded, real = _to_heads(ops, projected, lengths, 3 * heads, 3 * size)
        queries, keys, values = ops.split(padded, [heads] * 3, 1)
        mask = _attention_mask(ops, real, self.causal)
        bias = self._score_bias(ops, weights["relative_bias"], ops.size(real, 1)) if self.relative_buckets else None
        found = ops.attend(queries, keys, values, mask, 1 / math.sqrt(size // heads), self.attention_dropout, bias)
        joined = _from_heads(ops, found, lengths, size)
        return input.with_data(ops.linear(joined, weights["output_weight"], weights.get("output_bias")))

    def _score_bias(self, ops: Ops, table: Tensor, longest: Extent) -> Tensor:
        """[heads, queries, keys]."""
        steps, most = ops.arange(longest), self.max_distance
        offsets = ops.minimum(ops.maximum(steps - ops.unsqueeze(steps, 1), -most), most)
        buckets = ops.constant(_distance_buckets(self.relative_buckets or 0, most), "int")
        by_offset = ops.transpose(ops.gather(table, buckets), [1, 0])
        return ops.gather(by_offset, offsets + most, 1)


class LayerNorm(Activated, op="layer_norm", traits=PURE):
    """Layer normalisation: each row gets mean 0 and variance 1, then a learned scale and shift for each value."""

    input: Ref
    epsilon: Positive = 1e-5
    """Added to the variance."""
    weight: Weight | None = None
    bias: Bias = True

    def infer(self, scope: Scope, input: Type) -> Type:
        scope.require_dense(input)
        scope.parameter("weight", [input.size], self.weight, ONES)
        scope.bias([input.size], self.bias)
        return input

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        rows = ops.layer_norm(flat(ops, input), weights["weight"], weights.get("bias"), self.epsilon)
        return input.with_data(shaped(ops, rows, input.type.shape))


class PositionEmbedding(Activated, op="position_embedding", traits=PURE):
    """Adds to each step a vector that tells its position in its sequence, or sub-sequence."""

    input: Ref
    positions: Size | None = None
    """Learn a vector for each of this many positions; later steps share the last.

    Without it, values 2i and 2i + 1 are the sine and cosine of `position / 10000^(2i / size)`.
    """
    weight: Weight | None = None
    ids: Ref | None = None
    """The ids of the steps, for `padding_id`."""
    padding_id: NonNegativeInt | None = None
    """Count as RoBERTa does: a step with this id has it as its position, and the others count on from it."""

    def infer(self, scope: Scope, input: Type, ids: Type | None = None) -> Type:
        scope.require_sequence(input)
        scope.require_dense(input)
        if (ids is None) != (self.padding_id is None):
            raise scope.problem("needs both `ids` and `padding_id`, or neither", option="ids" if ids else "padding_id")
        if ids:
            scope.require_kind(ids, "ids")
            scope.same_steps(ids, input)
        if self.positions:
            scope.parameter("weight", (self.positions, input.size), self.weight, normal(0.02), by_row=True)
        elif self.weight:
            raise scope.problem("has no weight unless it has `positions`", option="weight")
        return dense(input.size, levels=input.levels)

    def forward(self, ops: Ops, weights: Weights, input: Value, ids: Value | None = None) -> Value:
        lengths, size = input.lengths[-1], input.type.size
        place = positions(ops, lengths)
        if ids and self.padding_id is not None:
            counted = ops.cast(~ops.equal(ids.data, self.padding_id), "int")
            so_far = ops.cumsum(counted)
            first_steps = ops.arange(ops.size(place)) - place
            place = (so_far - ops.gather(so_far - counted, first_steps)) * counted + self.padding_id
        if self.positions:
            vectors = ops.lookup(weights["weight"], ops.minimum(place, self.positions - 1))
            return input.with_data(flat(ops, input) + vectors)
        rates = ops.constant([10_000 ** (-(index - index % 2) / size) for index in range(size)])
        angles = ops.unsqueeze(ops.cast(place, "float"), 1) * rates
        even = ops.constant([index % 2 == 0 for index in range(size)], "bool")
        return input.with_data(flat(ops, input) + ops.where(even, ops.apply("sin", angles), ops.apply("cos", angles)))
