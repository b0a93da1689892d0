"""Streaming statistics of the training rows, in bounded memory."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

SAMPLED_VALUES = 4_000_000
SAMPLED_ROWS = 100_000
COUNTED_WORDS = 1_000_000


class RunningMoments:
    """The mean and standard deviation of each column, without its NaNs."""

    def __init__(self, width: int) -> None:
        self.count, self.mean, self._squares = np.zeros((3, width))

    def add(self, rows: np.ndarray) -> None:
        rows = rows.astype(np.float64)
        count = (~np.isnan(rows)).sum(0)
        mean = np.nansum(rows, 0) / np.maximum(count, 1)
        shift, share = mean - self.mean, count / np.maximum(self.count + count, 1)
        self._squares = self._squares + np.nansum((rows - mean) ** 2, 0) + shift**2 * self.count * share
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
        tickets = self._random.random(len(rows))
        self.rows = np.concatenate([self.rows, rows[tickets < self._cutoff]])
        self._tickets = np.concatenate([self._tickets, tickets[tickets < self._cutoff]])
        while len(self.rows) > self._most:
            self._cutoff *= 0.8
            kept = self._tickets < self._cutoff
            self.rows, self._tickets = self.rows[kept], self._tickets[kept]

    def column(self, index: int) -> np.ndarray:
        """Sorted, without NaNs."""
        values = self.rows[:, index]
        return np.sort(values[~np.isnan(values)])


class WordCounts:
    """Word frequencies. Past a million different words, or four times the number wanted, the rarest are dropped."""

    def __init__(self, wanted: int | None) -> None:
        self._counts: Counter[str] = Counter()
        self._wanted = wanted
        self._most = max(COUNTED_WORDS, 4 * (wanted or 0))

    def add(self, words: Iterable[str], counts: Iterable[int]) -> None:
        for word, count in zip(words, counts, strict=True):
            self._counts[word] += count
        if len(self._counts) > self._most:
            self._counts = Counter(dict(self._counts.most_common(self._most // 2)))

    def commonest(self, min_count: int) -> list[str]:
        """The most frequent words. Ties are in alphabetical order, so the order of the rows does not matter."""
        ranked = sorted((-count, word) for word, count in self._counts.items() if count >= min_count and word)
        return [word for _, word in ranked[: self._wanted]]
