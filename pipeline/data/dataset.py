"""Batches of encoded rows, in file order or shuffled, in memory that does not grow with the data."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from pipeline.data.batch import Batch, concatenate, offsets_of
from pipeline.data.checksums import checksums_of_runs, joined_checksums
from pipeline.data.drift import ColumnDrift
from pipeline.data.prefetch import prefetch
from pipeline.data.spool import Spool
from pipeline.syntax.diagnostics import Diagnostic

RESIDENT_BYTES = 80 << 20  # up to here, rows stay in memory between epochs and are shuffled as a whole
WINDOW_BYTES = 16 << 20  # more are shuffled within a window, which has blocks from all over the files
PIECE_BYTES = 2 << 20  # of rows that are read in file order, or put in random order, at a time
BUCKET_BATCHES = 50  # how many batches' rows are sorted by length together
MAPPED_ROWS = 4096  # in a batch of `map_shares`

T = TypeVar("T")


@dataclass(frozen=True)
class ShuffleWindow:
    """Blocks whose rows are read, and shuffled, together."""

    number: int
    blocks: np.ndarray
    start: int  # the place of its rows in the epoch
    stop: int

    def order(self, size: int, seed: int, epoch: int, steps: np.ndarray | None) -> np.ndarray:
        """The shuffled order of its rows. Given their `steps`, each batch of `size` gets rows of similar length."""
        random = np.random.default_rng([seed, epoch, self.number + 1])
        order = random.permutation(self.stop - self.start)
        if steps is not None:
            _bucket(order[-self.start % size :], steps, size, random)
        return order


@dataclass(frozen=True)
class Dataset:
    spool: Spool
    bucket_by_length: bool = False
    warnings: tuple[Diagnostic, ...] = ()
    drift: tuple[ColumnDrift, ...] = ()  # of rows to score, against the training rows

    @property
    def block_samples(self) -> np.ndarray:
        return self.spool.blocks[:, 0]

    @property
    def block_bytes(self) -> np.ndarray:
        return self.spool.block_bytes

    @property
    def rows(self) -> int:
        return int(self.block_samples.sum())

    def batches(self, size: int, seed: int | None = None, epoch: int = 0, skip: int = 0) -> Iterator[Batch]:
        """Batches of `size` samples (the last may be smaller), shuffled if there is a seed, less the first `skip`."""
        return _cut(self._pieces(size, seed, epoch, skip * size), size)

    def map_shares(self, function: Callable[[Iterator[tuple[int, Batch]]], T]) -> list[T]:
        """The function's result for each process's rows. It gets them in batches, each after its first row's number."""
        return [function(zip(itertools.count(0, MAPPED_ROWS), self.batches(MAPPED_ROWS)))]

    def replicated(self, rows: int | None = None) -> "Dataset":
        """At least the first `rows` rows, or all, in a form that this process can read alone."""
        return self

    def count_ids(self, port: str, size: int) -> np.ndarray:
        """[size]: how often each id occurs."""

        def count(batches: Iterator[tuple[int, Batch]]) -> np.ndarray:
            counts = np.zeros(size, np.int64)
            for _, batch in batches:
                np.add.at(counts, batch.arrays[port], 1)
            return counts

        return np.sum(self.map_shares(count), 0)

    @cached_property
    def checksums(self) -> dict[str, int]:
        """The CRC-32 of each port's bytes."""
        return joined_checksums(run for share in self.map_shares(checksums_of_runs) for run in share)

    @cached_property
    def _whole(self) -> Batch:
        return self.spool.read(np.arange(len(self.spool.blocks)))

    @property
    def _is_small(self) -> bool:
        return self.block_bytes.sum() <= RESIDENT_BYTES

    def _windows(self, seed: int | None, epoch: int, skipped: int) -> list[ShuffleWindow]:
        """Those of an epoch that have rows after the first `skipped`."""
        blocks = np.arange(len(self.block_bytes))
        if seed is None:
            runs = _even_runs(blocks, self.block_bytes, PIECE_BYTES)
        elif self._is_small:
            runs = [blocks]
        else:
            np.random.default_rng([seed, epoch]).shuffle(blocks)
            runs = _even_runs(blocks, self.block_bytes, WINDOW_BYTES)
        starts = offsets_of(np.array([self.block_samples[run].sum() for run in runs], np.int64)).tolist()
        windows = [ShuffleWindow(number, run, *starts[number : number + 2]) for number, run in enumerate(runs)]
        return [window for window in windows if window.stop > skipped]

    def _read(self, windows: list[ShuffleWindow], is_shuffled: bool) -> Iterable[Batch]:
        if is_shuffled and self._is_small:
            return [self._whole for _ in windows]
        # The thread only reads. Shuffling there would take a core from torch's threads.
        return prefetch((self.spool.read(window.blocks) for window in windows), ahead=1)

    def _pieces(self, size: int, seed: int | None, epoch: int, skipped: int) -> Iterator[Batch]:
        windows = self._windows(seed, epoch, skipped)
        for window, rows in zip(windows, self._read(windows, seed is not None), strict=True):
            first = max(0, skipped - window.start)
            if seed is None:
                yield rows.slice(first, rows.samples)
                continue
            order = window.order(size, seed, epoch, rows.steps() if self.bucket_by_length else None)
            # Pieces end where batches do, so that few batches have to be joined from two.
            rows_per_piece = PIECE_BYTES * rows.samples // max(1, rows.nbytes)
            stride = size * max(1, rows_per_piece // size)
            next_batch = first + -(window.start + first) % size
            ends = [*range(next_batch + stride, rows.samples, stride), rows.samples]
            for start, stop in zip([first, *ends], ends, strict=False):
                yield rows.take(order[start:stop])


def _even_runs(blocks: np.ndarray, block_bytes: np.ndarray, most: int) -> list[np.ndarray]:
    """Runs of blocks of about equal size. Each is in file order, which is quicker to read."""
    offsets = offsets_of(block_bytes[blocks])
    cuts = np.linspace(0, offsets[-1], -(-offsets[-1] // most) + 1)[1:-1]
    return [np.sort(window) for window in np.split(blocks, np.searchsorted(offsets[:-1], cuts)) if len(window)]


def _bucket(order: np.ndarray, steps: np.ndarray, size: int, random: np.random.Generator) -> None:
    """In place: give each whole batch rows of similar length, and put the batches in random order."""
    whole = order[: len(order) // size * size]
    for start in range(0, len(whole), size * BUCKET_BATCHES):
        pool = whole[start : start + size * BUCKET_BATCHES]
        pool[:] = pool[np.argsort(steps[pool], kind="stable")]
    whole[:] = random.permutation(whole.reshape(-1, size)).ravel()


def _cut(pieces: Iterable[Batch], size: int) -> Iterator[Batch]:
    parts: list[Batch] = []
    wanted = size
    for piece in pieces:
        start = 0
        while start < piece.samples:
            parts.append(piece.slice(start, start + wanted))
            start, wanted = start + wanted, wanted - parts[-1].samples
            if not wanted:
                yield concatenate(parts)
                parts, wanted = [], size
    if parts:
        yield concatenate(parts)
