"""Inputs that give each category the mean and the standard deviation of a column over its training rows."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from pipeline.data.columns import Column
from pipeline.data.encoders.base import Encoder
from pipeline.data.encoders.ops import EncoderOps
from pipeline.data.encoders.statistics import CategorySums
from pipeline.data.encoders.vocabulary import VocabularyIds, usual_spelling
from pipeline.ir.values import Value

LEAST_RELATIVE_VARIANCE = 1e-13  # float64 sums cannot tell less from rounding


class CategoryMoments(VocabularyIds):
    """Looks up [mean, deviation]. A category that no training row has gets those of all rows."""

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        """The column of numbers is read only for fitting."""
        numbers = [Column(self.declared.moments_of or "", "number", optional=True)] * self.needs_rows
        return *self.columns_as("category", optional=True), *numbers

    @property
    def size(self) -> int:
        return 2

    @property
    def names(self) -> tuple[str, ...]:
        return ()

    @cached_property
    def unknown_ids(self) -> tuple[int, ...]:
        return ()

    @cached_property
    def _table(self) -> np.ndarray:
        return np.column_stack([self.fitted.mean or [], self.fitted.deviation or []]).astype(np.float32)

    def count_unknown(self, value: Value) -> list[tuple[int, int]]:
        is_fallback = (value.data == self._table[-1]).all(1)
        is_also_known = (self._table[:-1] == self._table[-1]).all(1).any()  # as when there is only one category
        return [] if is_also_known else [(int(is_fallback.sum()), len(is_fallback))]

    @cached_property
    def summaries(self) -> tuple[CategorySums]:
        return (CategorySums(),)

    def observe(self, raw: Sequence[Value]) -> None:
        values = raw[1].data.astype(np.float64)
        present = ~np.isnan(values)
        categories = raw[0].data.filter(pa.array(present)).dictionary_encode()
        sums = [np.bincount(categories.indices.to_numpy(), values[present] ** power) for power in range(3)]
        for word, each in zip(categories.dictionary.to_pylist(), np.transpose(sums), strict=True):
            self.summaries[0].add(usual_spelling(word), each)

    def fit(self) -> Encoder:
        [sums] = self.summaries
        words = sorted(filter(None, sums))
        overall = sum(sums.values(), np.zeros(3))
        count, total, squares = np.transpose([*(sums[word] for word in words), overall])
        mean = total / np.maximum(count, 1)
        variance = squares / np.maximum(count, 1) - mean**2
        deviation = np.sqrt(np.where(variance > LEAST_RELATIVE_VARIANCE * mean**2, variance, 1))
        return self.with_fitted(words=[words], mean=mean.tolist(), deviation=deviation.tolist())

    def encode(self, ops: EncoderOps, raw: Sequence[Value]) -> Value:
        ids = ops.translate(raw[0].data, self.tables[0], len(self._table) - 1)
        return Value(self.type, ops.gather(ops.constant(self._table), ids))
