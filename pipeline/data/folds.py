"""Deals rows into random splits and folds. Where a row goes depends on no seed, only on its place or its group."""

import hashlib
from collections import Counter

import numpy as np

from pipeline.compiler.schema.data import Split
from pipeline.data.chunk import Chunk
from pipeline.data.encoders.vocabulary import usual_spelling
from pipeline.data.series import group_keys

GOLDEN = (5**0.5 - 1) / 2  # its multiples, modulo 1, spread evenly over any run of rows and any stride


def deal_folds(positions: np.ndarray, folds: int) -> np.ndarray:
    """Each run of `folds` positions has every fold once, in an order that keeps step with no cycle in the file."""
    run, place = np.divmod(positions, folds)
    return (place + (run * GOLDEN % 1 * folds).astype(np.int64)) % folds


def _hashed(key: str, start: int, stop: int) -> int:
    return int.from_bytes(hashlib.sha256(key.encode()).digest()[start:stop], "big")


class RandomSplit:
    """A split by `fraction` or by `folds`, over the chunks of one pass."""

    def __init__(self, name: str, rule: Split, seen: Counter[str] | None = None) -> None:
        self.name, self.rule = name, rule
        self.seen: Counter[str] = Counter(seen)  # the rows so far, by stratum

    def holds_out(self, chunk: Chunk) -> np.ndarray:
        """Which rows. For a fraction, each row or group gets a number from 0 to 1, and test takes the lowest."""
        rule = self.rule
        if rule.group:
            keys, indices = _keys(chunk, rule.group)
            if rule.folds:
                return np.array([_hashed(key, 6, 12) % rule.folds + 1 == rule.fold for key in keys], bool)[indices]
            numbers = np.array([_hashed(key, 0, 6) / 2**48 for key in keys])[indices]
        elif rule.folds:
            return deal_folds(self._positions(chunk), rule.folds) + 1 == rule.fold
        else:
            numbers = (self._positions(chunk) + 1) * GOLDEN % 1
        return (numbers if self.name == "test" else 1 - numbers) < rule.fraction

    def _positions(self, chunk: Chunk) -> np.ndarray:
        """Each row's place among those of its stratum."""
        if not self.rule.stratify:
            self.seen[""] += len(chunk)
            return np.arange(self.seen[""] - len(chunk), self.seen[""])
        keys, indices = _keys(chunk, self.rule.stratify)
        counts, starts = np.bincount(indices, minlength=len(keys)), []
        for key, count in zip(keys, counts.tolist(), strict=True):
            # Each stratum starts at a place of its own, or the first rows of all would go to one side.
            starts.append(self.seen[key] + _hashed(key, 0, 2) * (self.rule.folds or 1))
            self.seen[key] += count
        rank = np.argsort(np.argsort(indices, kind="stable"))
        return rank + (np.array(starts, np.int64) - counts.cumsum() + counts)[indices]


def _keys(chunk: Chunk, columns: list[str]) -> tuple[list[str], np.ndarray]:
    """The distinct values of some columns together, and each row's index among them."""
    encoded, numbers = group_keys(chunk, columns).dictionary_encode(), dict[str, int]()
    merged = [numbers.setdefault(usual_spelling(key), len(numbers)) for key in encoded.dictionary.to_pylist()]
    return list(numbers), np.array(merged, np.int64)[encoded.indices.to_numpy()]
