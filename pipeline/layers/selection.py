"""Layers that find steps of a sequence, and that keep some of them.

Positions count from 0. They are one id, or a dense row of several, in which a negative number ends the list.
"""

import math
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from pipeline.ir.layer import Activated, Weights
from pipeline.ir.ops import Ops
from pipeline.ir.options import Ref, Size
from pipeline.ir.parameters import Bias
from pipeline.ir.samples import take_samples
from pipeline.ir.scope import Scope
from pipeline.ir.segments import flat, spans, starts, take_rows, to_padded
from pipeline.ir.traits import PURE
from pipeline.ir.types import Level, Type, dense
from pipeline.ir.values import Tensor, Value
from pipeline.layers.combine import plus_bias
from pipeline.layers.sequences import SequenceLayer, declare_bias

# Tried in this order, so that a negative number is refused and not taken for a name.
Position = Annotated[Annotated[int, Field(strict=True)] | Ref, Field(union_mode="left_to_right")]


def require_scores(scope: Scope, input: Type) -> None:
    """Require a sequence with one number at each step."""
    scope.require_sequence(input)
    scope.require_dense(input)
    scope.require_size(input, 1, fix=f"To score each step, add:  score: {{op: fc, input: {input.name}, size: 1}}")


def check_positions(scope: Scope, positions: Type, like: Type, levels: tuple[Level, ...]) -> int:
    """Require a row of positions for each row of `levels`, the outer ones of `like`. Gives how many a row has."""
    scope.require_kind(positions, "dense", "ids")
    if positions.depth != len(levels):
        message = (
            f"needs a row of positions for each {'sub-sequence' if levels else 'sample'} of `{like.name}`, "
            f"but `{positions.name}` is {positions.extent}"
        )
        raise scope.problem(message, positions, like, code="depth")
    scope.pair(positions, like)
    return positions.size if positions.kind == "dense" else 1


def read_positions(ops: Ops, positions: Value) -> Tensor:
    """[rows, count] integers on the host, all -1 from the end of a row's list on."""
    if positions.type.kind == "ids":
        return ops.unsqueeze(ops.to_host(positions.data), 1)
    given = ops.to_host(ops.cast(flat(ops, positions), "int"))
    return ops.where(ops.cumsum(ops.cast(given < 0, "int"), 1) > 0, -1, given)


def masked_select(ops: Ops, table: Tensor, kept: Tensor) -> Tensor:
    """As `torch.masked_select`, for a mask of the table's own shape."""
    return ops.gather(ops.reshape(table, [-1]), ops.nonzero(ops.reshape(kept, [-1])))


def count_per_row(ops: Ops, kept: Tensor) -> Tensor:
    """[rows]: the number of true values in each row of a mask."""
    return ops.reduce("sum", ops.cast(kept, "int"), 1)


class TopSteps(SequenceLayer, op="top_steps", traits=PURE):
    """The positions of the `k` highest scores of each sequence, best first. A short sequence is filled up with -1."""

    input: Ref
    """One score at each step."""
    k: Size = 1
    """How many positions to give."""

    def infer(self, scope: Scope, input: Type) -> Type:
        require_scores(scope, input)
        self.check_level(scope, input)
        scope.unused("clip_gradient", "positions have no gradient")
        return dense(self.k, levels=self.outer_levels(input))

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        outer, lengths = self.sequences(ops, input)
        scores, _ = to_padded(ops, ops.reshape(ops.stop_gradient(input.data), [-1]), lengths, fill=-math.inf)
        # onnxruntime's TopK cannot take a table with no rows, and no pass guards it within a search. So add one.
        padded = ops.pad(ops.pad(scores, 0, self.k, 1, -math.inf), 0, 1)
        places = ops.slice(ops.top_k(padded, self.k)[1], 0, ops.size(lengths))
        found = ops.where(ops.arange(self.k) < ops.unsqueeze(lengths, 1), places, -1)
        return Value(input.type, ops.cast(found, "float"), outer)


class PickSteps(Activated, op="pick_steps", traits=PURE):
    """The listed steps of a sequence, or sub-sequences of a nested one, in the listed order."""

    input: Ref
    positions: Ref
    """For each sample, an id or a row such as `top_steps` gives. Positions past the end are passed over."""

    def infer(self, scope: Scope, input: Type, positions: Type) -> Type:
        scope.require_sequence(input)
        check_positions(scope, positions, input, ())
        inner = [scope.new_level(1, level.length) for level in input.levels[1:]]
        return input.with_levels((scope.new_level(), *inner))

    def forward(self, ops: Ops, weights: Weights, input: Value, positions: Value) -> Value:
        lengths, wanted = input.lengths[0], read_positions(ops, positions)
        kept = (wanted >= 0) & (wanted < ops.unsqueeze(lengths, 1))
        picked = masked_select(ops, wanted + ops.unsqueeze(starts(ops, lengths), 1), kept)
        taken = take_samples(ops, input.with_lengths(*input.lengths[1:]), picked)  # with each step as a sample
        return taken.with_lengths(count_per_row(ops, kept), *taken.lengths)


class SliceSteps(SequenceLayer, op="slice_steps", traits=PURE):
    """A span of each sequence, cut short where the sequence ends.

    Each bound is a number, or names a value with a row for each sequence. Rows of several positions give several
    spans, as the sub-sequences of a nested sequence.
    """

    input: Ref
    first: Position = 0
    """The position of the span's first step."""
    last: Position | None = None
    """The position of its last step, which is included. By default, the sequence's last."""
    length: Position | None = None
    """Its number of steps, in place of `last`."""
    bias: Bias = False

    def infer(self, scope: Scope, input: Type, **bounds: Type) -> Type:
        self.require_steps(scope, input)
        if self.last is not None and self.length is not None:
            raise scope.problem("has both `last` and `length`", option="length", fix="Give one of them.")
        for option in ("first", "last", "length"):
            if isinstance(given := getattr(self, option), int) and given < 0:
                raise scope.problem(f"has a negative `{option}`", option=option, fix="Positions count from 0.")
        counts = {check_positions(scope, each, input, self.outer_levels(input)) for each in bounds.values()}
        if len(counts) > 1:
            message = f"needs as many positions for one bound as for the other, but has {min(counts)} and {max(counts)}"
            raise scope.problem(message, *bounds.values(), code="size")
        declare_bias(scope, input, self.bias)
        rows = replace(input, scored=False)
        if self._lists_spans(input, list(bounds.values())):
            return rows.with_levels((scope.new_level(0), scope.new_level(1)))
        return rows.with_levels(self.with_new_lengths(scope, input))

    def _lists_spans(self, input: Type, bounds: list[Type]) -> bool:
        """Whether the number of spans varies. Otherwise each sequence has one, which a negative bound leaves empty."""
        return any(each.kind == "dense" and (each.size > 1 or bool(self.outer_levels(input))) for each in bounds)

    def forward(self, ops: Ops, weights: Weights, input: Value, **bounds: Value) -> Value:
        outer, lengths = self.sequences(ops, input)
        whole = ops.unsqueeze(lengths, 1)

        def bound(option: str) -> Tensor:
            """[sequences, spans], or [sequences, 1]."""
            return read_positions(ops, bounds[option]) if option in bounds else whole * 0 + getattr(self, option)

        first = bound("first")
        kept, stop = first >= 0, whole
        if self.last is not None or self.length is not None:
            end = bound("length" if self.last is None else "last")
            kept, stop = kept & (end >= 0), ops.minimum(end + (first if self.last is None else 1), whole)
        sizes = ops.where(kept, ops.maximum(stop - first, 0), 0)
        rows = first + ops.unsqueeze(starts(ops, lengths), 1) + sizes * 0
        if self._lists_spans(input.type, [each.type for each in bounds.values()]):
            counts = count_per_row(ops, kept)
            outer = (ops.segment_reduce("sum", counts, *outer) if outer else counts,)
            rows, sizes = masked_select(ops, rows, kept), masked_select(ops, sizes, kept)
        else:
            rows, sizes = ops.squeeze(rows, 1), ops.squeeze(sizes, 1)
        cut = take_rows(ops, input, spans(ops, rows, sizes), *outer, sizes)
        return replace(cut, data=plus_bias(cut.data, weights))
