"""Dense inputs: columns side by side, then clipped, logged, filled, and standardised or ranked."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pipeline.compiler.schema.inputs import Input
from pipeline.data.columns import Column
from pipeline.data.encoders.base import Encoder
from pipeline.data.encoders.calendar import date_parts
from pipeline.data.encoders.ops import NUMPY, EncoderOps
from pipeline.data.encoders.quantiles import interquartile_range, quantile_edges, ranks, softly_clipped
from pipeline.data.encoders.statistics import Reservoir, RunningMoments
from pipeline.ir.values import Tensor, Value


def rescaled(ops: EncoderOps, x: Tensor, declared: Input, missing: Sequence[float] | None = None) -> Tensor:
    """`clip`, then `log`. NaN stays NaN, and the numbers that stand for a missing one become it."""
    for mark in missing or ():
        x = ops.where(ops.equal(x, mark), math.nan, x)
    found = ops.clip(x, *declared.clip) if declared.clip and declared.clip != (None, None) else x
    if declared.log:
        # Runtimes differ in the last bit of a logarithm, which rounding from float64 takes off.
        wide = ops.convert(found, np.float64)
        found = ops.cast(ops.apply("sign", wide) * ops.apply("log", ops.apply("abs", wide) + 1), "float")
    return x if found is x else ops.where(ops.equal(x, x), found, x)


class Numbers(Encoder):
    @cached_property
    def columns(self) -> tuple[Column, ...]:
        declared = self.declared
        optional = declared.fill is not None
        if declared.date:
            return self.columns_as("text", date=True, optional=optional)
        if len(self.column_names) == self.size and not declared.image:
            return self.columns_as("number", optional=optional)
        return self.columns_as("dense", shape=self.type.shape, optional=optional, image=declared.image)

    @property
    def size(self) -> int:
        return self.declared.width or len(self.column_names) * len(self.declared.date or [""])

    @property
    def needs_rows(self) -> bool:
        learns = self.declared.standardize or self.declared.fill == "mean" or self._needs_sample
        return bool(learns) and self.fitted.mean is None

    @property
    def _needs_sample(self) -> bool:
        declared = self.declared
        return declared.fill == "median" or declared.standardize == "robust" or bool(declared.quantiles)

    @property
    def _features(self) -> int:
        """How many means there are: one for each channel of an image, and otherwise one for each value."""
        return self.type.shape[0] if len(self.type.shape) == 3 else self.size

    @cached_property
    def summaries(self) -> tuple[RunningMoments, Reservoir]:
        return RunningMoments(self._features), Reservoir(self._features)

    def observe(self, raw: Sequence[Value]) -> None:
        rows = self._table(NUMPY, raw).transpose(0, 2, 1).reshape(-1, self._features)
        moments, sample = self.summaries
        moments.add(rows)
        if self._needs_sample:
            sample.add(rows)

    def fit(self) -> Encoder:
        moments, sample = self.summaries
        declared, columns = self.declared, [sample.column(index) for index in range(self._features)]
        means, medians = moments.mean.tolist(), list(map(median, columns))
        is_robust = declared.standardize == "robust"
        return self.with_fitted(
            fill=means if declared.fill == "mean" else medians if declared.fill == "median" else None,
            mean=means,
            deviation=moments.deviation.tolist(),
            median=medians if is_robust else None,
            spread=list(map(interquartile_range, columns)) if is_robust else None,
            edges=[quantile_edges(each, declared.quantiles) for each in columns] if declared.quantiles else None,
        )

    def encode(self, ops: EncoderOps, raw: Sequence[Value]) -> Value:
        def for_each_feature(values: Sequence[float] | None) -> Tensor:
            return ops.constant(np.reshape(np.array(values), (-1, 1)))

        rows = self._table(ops, raw)
        if self.declared.fill == "indicator":
            rows = 1 - ops.cast(ops.equal(rows, rows), "float")
        elif self.declared.fill is not None:
            fill = self.fitted.fill or given_fill(self.declared)
            rows = ops.where(ops.equal(rows, rows), rows, for_each_feature(fill))
        if self.fitted.edges:
            rows = ranks(ops, rows, self.fitted.edges)
        elif self.declared.standardize == "robust":
            centred = rows - for_each_feature(self.fitted.median)
            rows = softly_clipped(ops, centred / for_each_feature(self.fitted.spread))
        elif self.declared.standardize:
            rows = (rows - for_each_feature(self.fitted.mean)) / for_each_feature(self.fitted.deviation)
        return Value(self.type, ops.reshape(rows, [-1, *self.type.shape]), raw[0].lengths)

    def _table(self, ops: EncoderOps, raw: Sequence[Value]) -> Tensor:
        """[rows, features, values of each], NaN where missing."""
        parts = [each.data for each in raw]
        if self.declared.date:
            dates = [date_parts(ops, each, self.declared.date) for each in raw]
            parts = [ops.where(valid, ops.cast(part, "float"), math.nan) for found, valid in dates for part in found]
        rows = ops.concat([ops.unsqueeze(part, 1) for part in parts], 1) if len(parts) > 1 else parts[0]
        rows = ops.reshape(rows, [-1, self._features, self.size // self._features])
        return rescaled(ops, rows, self.declared, self.fitted.missing)


def given_fill(declared: Input) -> list[float]:
    """A `fill` that is a number is in the column's own units."""
    return rescaled(NUMPY, np.array([declared.fill], np.float32), declared).tolist()


def median(values: np.ndarray) -> float:
    return float(np.median(values)) if len(values) else 0.0
