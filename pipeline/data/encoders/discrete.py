"""Inputs of ids, from buckets, dates or hashes. The ids of several columns are shifted apart."""

import itertools
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pipeline.compiler.schema.inputs import DATE_RANGES
from pipeline.data.columns import Column
from pipeline.data.encoders.base import Encoder
from pipeline.data.encoders.calendar import date_parts
from pipeline.data.encoders.numbers import given_fill, median, rescaled
from pipeline.data.encoders.ops import NUMPY, EncoderOps
from pipeline.data.encoders.statistics import Reservoir
from pipeline.data.encoders.text import fingerprints, salted, tokens
from pipeline.ir.segments import interleave
from pipeline.ir.values import Tensor, Value

Part = tuple[Tensor, Tensor | None]  # ids, and how many each row has if that is not one


class IdEncoder(Encoder):
    @property
    def part_sizes(self) -> list[int]:
        return self.declared.ids_per_part() * len(self.column_names)

    @property
    def size(self) -> int:
        return sum(self.part_sizes)

    def _parts(self, ops: EncoderOps, raw: Sequence[Value]) -> list[Part]:
        raise NotImplementedError

    def _shifts(self) -> list[int]:
        return [0, *itertools.accumulate(self.part_sizes[:-1])]

    def encode(self, ops: EncoderOps, raw: Sequence[Value]) -> Value:
        parts = self._parts(ops, raw)
        shifted = [ids + shift if shift else ids for (ids, _), shift in zip(parts, self._shifts(), strict=True)]
        ids, counts = shifted[0], parts[0][1]
        if counts is None:
            counts = ops.full([ops.size(ids)], len(parts), "int")
            ids = ops.reshape(ops.concat([ops.unsqueeze(each, 1) for each in shifted], 1), [-1])
        elif len(parts) > 1:
            order, counts = interleave(ops, [each for _, each in parts])
            ids = ops.gather(ops.concat(shifted), order)
        if self.declared.type == "sparse":
            return Value(self.type, ids, raw[0].lengths, counts)
        return Value(self.type, ids, (*raw[0].lengths, *[counts] * self.declared.adds_level))

    def _text_columns(self) -> tuple[Column, ...]:
        return self.columns_as("text", optional=True, separator=self.declared.split or " ")


class HashedIds(IdEncoder):
    """Hashes categories or tokens. All columns share one range of ids."""

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self._text_columns()

    @property
    def size(self) -> int:
        return self.declared.hash or 0

    def _shifts(self) -> list[int]:
        return [0] * len(self.columns)

    def _parts(self, ops: EncoderOps, raw: Sequence[Value]) -> list[Part]:
        found = [tokens(ops, text, self.declared) for text in raw]
        return [(salted(fingerprints(ops, each), column) % self.size, each.counts) for column, each in enumerate(found)]


class DateIds(IdEncoder):
    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.columns_as("text", optional=True, date=True)

    def _parts(self, ops: EncoderOps, raw: Sequence[Value]) -> list[Part]:
        names, parts = self.declared.date or [], list[Part]()
        for text in raw:
            numbers, valid = date_parts(ops, text, names)
            for name, number in zip(names, numbers, strict=True):
                least, count = DATE_RANGES[name]
                parts.append((ops.where(valid, number - least, count), None))
        return parts


class BucketIds(IdEncoder):
    """Bins numbers by a list of edges, which are in the units that `clip` and `log` give."""

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.columns_as("number", optional=self.declared.fill is not None)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.fitted.words[0]) if self.fitted.words else ()

    @property
    def needs_rows(self) -> bool:
        learns = isinstance(self.declared.buckets, int) or isinstance(self.declared.fill, str)
        return learns and self.fitted.edges is None

    @cached_property
    def summaries(self) -> tuple[Reservoir]:
        return (Reservoir(len(self.columns)),)

    def observe(self, raw: Sequence[Value]) -> None:
        [sample] = self.summaries
        sample.add(rescaled(NUMPY, np.stack([each.data for each in raw], 1), self.declared))

    def fit(self) -> Encoder:
        buckets, fill = self.declared.buckets, self.declared.fill
        [sample] = self.summaries
        columns = [sample.column(index) for index in range(len(self.columns))]
        columns = [values if len(values) else np.zeros(1) for values in columns]
        edges = [_equal_shares(values, buckets) if isinstance(buckets, int) else buckets for values in columns]
        fills = [median(values) if fill == "median" else float(values.mean()) for values in columns]
        return self.with_fitted(edges=edges, fill=fills if isinstance(fill, str) else None)

    def _parts(self, ops: EncoderOps, raw: Sequence[Value]) -> list[Part]:
        parts = list[Part]()
        for index, column in enumerate(raw):
            x = rescaled(ops, column.data, self.declared, self.fitted.missing)
            if self.declared.fill is not None:
                fill = self.fitted.fill[index] if self.fitted.fill else given_fill(self.declared)[0]
                x = ops.where(ops.equal(x, x), x, fill)
            edges = ops.constant(self.fitted.edges[index] if self.fitted.edges else self.declared.buckets)
            parts.append((ops.reduce("sum", ops.cast(ops.unsqueeze(x, 1) >= edges, "int"), 1), None))
        return parts


def _equal_shares(ordered: np.ndarray, count: int) -> list[float]:
    """Edges for `count` buckets. A value that fills several shares, as 0 often does, gets one bucket to itself."""
    edges, edge = [], ordered[0]
    for share in range(1, count):
        above = min(int(np.searchsorted(ordered, edge, side="right")), len(ordered) - 1)
        edge = ordered[max(above, len(ordered) * share // count)]
        edges.append(float(edge))
    return edges
