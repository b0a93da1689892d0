"""Batches of encoded rows, in file order or shuffled, in memory that does not grow with the data."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.data.batch import Batch, concatenate, offsets_of
from pipeline.data.drift import ColumnDrift
from pipeline.data.prefetch import prefetch
from pipeline.data.spool import Spool
from pipeline.syntax.diagnostics import Diagnostic

RESIDENT_BYTES = 80 << 20  # up to here, rows stay in memory between epochs and are shuffled as a whole
WINDOW_BYTES = 16 << 20  # more are shuffled within a window, which has blocks from all over the files
PIECE_BYTES = 2 << 20  # of rows that are read in file order, or put in random order, at a time
BUCKET_BATCHES = 50  # how many batches' rows are sorted by length together


@dataclass(frozen=True)
class Dataset:
    spool: Spool
    bucket_by_length: bool = False
    bad_rows: int = 0
    warnings: tuple[Diagnostic, ...] = ()
    drift: tuple[ColumnDrift, ...] = ()  # of rows to score, against the training rows

    @property
    def rows(self) -> int:
        return int(self.spool.blocks[:, 0].sum())

    def batches(self, size: int, seed: int | None = None, epoch: int = 0, skip: int = 0) -> Iterator[Batch]:
        """Batches of `size` samples (the last may be smaller), shuffled if there is a seed, less the first `skip`."""
        return _cut(self._pieces(size, seed, epoch, skip * size), size)

    @cached_property
    def _whole(self) -> Batch:
        return self.spool.read(np.arange(len(self.spool.blocks)))

    def _pieces(self, size: int, seed: int | None, epoch: int, skipped: int) -> Iterator[Batch]:
        spool = self.spool
        blocks = np.arange(len(spool.blocks))
        is_resident = seed is not None and spool.block_bytes.sum() <= RESIDENT_BYTES
        if seed is None:
            windows = _windows(blocks, spool.block_bytes, PIECE_BYTES)
        else:
            np.random.default_rng([seed, epoch]).shuffle(blocks)
            windows = [blocks] if is_resident else _windows(blocks, spool.block_bytes, WINDOW_BYTES)
        starts = offsets_of(np.array([spool.blocks[window, 0].sum() for window in windows], np.int64)).tolist()
        passed = bisect_right(starts[1:], skipped)
        # The thread only reads. Shuffling there would take a core from torch's threads.
        read = [self._whole] * (1 - passed) if is_resident else prefetch(map(spool.read, windows[passed:]), ahead=1)
        for number, rows in enumerate(read, passed):
            before = starts[number]
            first = max(0, skipped - before)
            if seed is None:
                yield rows.slice(first, rows.samples)
                continue
            random = np.random.default_rng([seed, epoch, number + 1])
            order = random.permutation(rows.samples)
            if self.bucket_by_length:
                _bucket(order[-before % size :], rows.steps(), size, random)
            # Pieces end where batches do, so that few batches have to be joined from two.
            rows_per_piece = PIECE_BYTES * rows.samples // max(1, rows.nbytes)
            stride = size * max(1, rows_per_piece // size)
            next_batch = first + -(before + first) % size
            ends = [*range(next_batch + stride, rows.samples, stride), rows.samples]
            for start, stop in zip([first, *ends], ends, strict=False):
                yield rows.take(order[start:stop])


def _windows(blocks: np.ndarray, block_bytes: np.ndarray, most: int) -> list[np.ndarray]:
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
