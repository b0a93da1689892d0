"""Streaming statistics of the training rows, in bounded memory. Those of two parts of the rows can be merged."""

from collections.abc import Sequence
from typing import Any, Protocol, Self

import numpy as np
import pyarrow as pa

SAMPLED_VALUES = 4_000_000
SAMPLED_ROWS = 100_000
COUNTED_WORDS = 1_000_000
WAITING_WORDS = 10_000  # at least so many counts are added up at once
_WORDS = pa.schema({"word": pa.large_string(), "count": pa.int64()})


class Summary(Protocol):
    """A statistic of some rows, which can be pickled."""

    def merge(self, other: Any) -> None:
        """Take in the same statistic of later rows."""


class RunningMoments:
    """The mean and standard deviation of each column, without its NaNs."""

    def __init__(self, width: int) -> None:
        self.count, self.mean, self._squares = np.zeros((3, width))

    def add(self, rows: np.ndarray) -> None:
        rows = rows.astype(np.float64)
        count = (~np.isnan(rows)).sum(0)
        mean = np.nansum(rows, 0) / np.maximum(count, 1)
        self._include(count, mean, np.nansum((rows - mean) ** 2, 0))

    def merge(self, other: Self) -> None:
        self._include(other.count, other.mean, other._squares)

    def _include(self, count: np.ndarray, mean: np.ndarray, squares: np.ndarray) -> None:
        shift, share = mean - self.mean, count / np.maximum(self.count + count, 1)
        self._squares = self._squares + squares + shift**2 * self.count * share
        self.mean, self.count = self.mean + shift * share, self.count + count

    @property
    def deviation(self) -> np.ndarray:
        """1 for a column that never changes."""
        deviation = np.sqrt(self._squares / np.maximum(self.count, 1))
        return np.where(deviation > np.maximum(1e-9 * np.abs(self.mean), 1e-30), deviation, 1)


class Reservoir:
    """A uniform sample of rows (all of them while they are few) that does not depend on the chunk size."""

    def __init__(self, width: int) -> None:
        self.rows = np.zeros((0, width))
        self._most = max(1000, min(SAMPLED_ROWS, SAMPLED_VALUES // width))
        self._tickets = np.zeros(0)
        self._random = np.random.default_rng(0)
        self._cutoff = 1.0

    def add(self, rows: np.ndarray) -> None:
        self._include(rows, self._random.random(len(rows)))

    def merge(self, other: Self) -> None:
        """The other's tickets are drawn anew, so that to merge a sample of all rows is to add them."""
        if other._cutoff < self._cutoff:
            self._lower_cutoff(other._cutoff)
        self._include(other.rows, self._random.random(len(other.rows)) * other._cutoff)

    def _include(self, rows: np.ndarray, tickets: np.ndarray) -> None:
        self.rows = np.concatenate([self.rows, rows[tickets < self._cutoff]])
        self._tickets = np.concatenate([self._tickets, tickets[tickets < self._cutoff]])
        while len(self.rows) > self._most:
            self._lower_cutoff(self._cutoff * 0.8)

    def _lower_cutoff(self, cutoff: float) -> None:
        kept = self._tickets < cutoff
        self.rows, self._tickets, self._cutoff = self.rows[kept], self._tickets[kept], cutoff

    def column(self, index: int) -> np.ndarray:
        """Sorted, without NaNs."""
        values = self.rows[:, index]
        return np.sort(values[~np.isnan(values)])


class CategorySums(dict[str, np.ndarray]):
    """For each category: the count of its values, their sum, and the sum of their squares."""

    def add(self, category: str, sums: np.ndarray) -> None:
        self[category] = self.get(category, 0) + sums

    def merge(self, other: Self) -> None:
        for category, sums in other.items():
            self.add(category, sums)


class WordCounts:
    """Word frequencies. Past a million different words, or four times the number wanted, the rarest are dropped."""

    def __init__(self, wanted: int | None) -> None:
        self._wanted = wanted
        self._most = max(COUNTED_WORDS, 4 * (wanted or 0))
        self._tables = [_WORDS.empty_table()]  # the first has each word once; the others are still to be added to it
        self._waiting_rows = 0

    def add(self, words: pa.Array | Sequence[str], counts: pa.Array | Sequence[int]) -> None:
        self._tables.append(pa.table([words, counts], schema=_WORDS))
        self._waiting_rows += len(words)
        if self._waiting_rows > max(len(self._tables[0]), WAITING_WORDS):
            self._add_up()

    def merge(self, other: Self) -> None:
        for table in other._tables:
            self.add(*table.columns)

    def _add_up(self) -> None:
        table = pa.concat_tables(self._tables)
        distinct = table["word"].combine_chunks().dictionary_encode()
        counts = np.bincount(distinct.indices.to_numpy(), table["count"].to_numpy())
        table = pa.table([distinct.dictionary, counts.astype(np.int64)], schema=_WORDS)
        if len(table) > self._most:
            table = table.take(np.argsort(-counts, kind="stable")[: self._most // 2])
        self._tables, self._waiting_rows = [table], 0

    def commonest(self, min_count: int) -> list[str]:
        """The most frequent words. Ties are in alphabetical order, so the order of the rows does not matter."""
        self._add_up()
        [table] = self._tables
        frequent = table.filter(table["count"].to_numpy() >= min_count)
        ranked = frequent.sort_by([("count", "descending"), ("word", "ascending")])
        return list(filter(None, ranked["word"].to_pylist()))[: self._wanted]
