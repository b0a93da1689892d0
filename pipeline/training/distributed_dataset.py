"""Training rows that stay with the process that encoded them, until a batch needs them."""

import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from pipeline.data import Batch, Dataset
from pipeline.data.batch import concatenate, offsets_of
from pipeline.data.dataset import ShuffleWindow, T
from pipeline.data.spool import Spool
from pipeline.training.distributed import ProcessGroup
from pipeline.training.evaluation import first_rows

RANK, NUMBER, SAMPLES, BYTES = range(4)
MAPPED_BLOCKS = 16  # read at a time by `map_shares`


@dataclass(frozen=True)
class _Placed:
    """Rows, with their positions in the epoch."""

    rows: Batch
    positions: np.ndarray

    @staticmethod
    def in_order(pieces: list["_Placed"]) -> "_Placed":
        positions = np.concatenate([each.positions for each in pieces])
        order = np.argsort(positions, kind="stable")
        return _Placed(concatenate([each.rows for each in pieces]).take(order), positions[order])

    def between(self, low: int, high: int) -> "_Placed":
        start, stop = np.searchsorted(self.positions, [low, high]).tolist()
        return _Placed(self.rows.slice(start, stop), self.positions[start:stop])


@dataclass(frozen=True, kw_only=True)
class DistributedDataset(Dataset):
    """`spool` holds this process's blocks. All processes must make the same calls, in the same order and thread."""

    index: np.ndarray  # [blocks, 4], in file order: which process has the block, its number there, samples and bytes
    process_group: ProcessGroup

    @property
    def block_samples(self) -> np.ndarray:
        return self.index[:, SAMPLES]

    @property
    def block_bytes(self) -> np.ndarray:
        return self.index[:, BYTES]

    def shards(self, size: int, seed: int | None, epoch: int, skip: int) -> Iterator[list[tuple[Batch, int]]]:
        """This process's shard of each of `batches`, with the whole batch's size. Each list takes one all-to-all."""
        start, total = skip * size, self.rows  # `start` is the position of the first batch that is still to come
        windows = self._windows(seed, epoch, start)
        # So many windows at once that the process with the most rows sends about one window's worth.
        count = round(total / np.bincount(self.index[:, RANK], self.block_samples).max())
        waiting: list[_Placed] = []  # the rows of a batch that is not whole yet
        for first in range(0, len(windows), count):
            some = windows[first : first + count]
            outgoing = self._by_receiver(some, size, seed, epoch, start)
            received = _Placed.in_order([*waiting, *_all_to_all(outgoing, self.process_group)])
            stop = total if some[-1].stop == total else some[-1].stop // size * size
            edges = [*range(start, stop, size), stop]
            yield [(received.between(low, high).rows, high - low) for low, high in itertools.pairwise(edges)]
            start, waiting = stop, [received.between(stop, total)]

    def _by_receiver(
        self, windows: list[ShuffleWindow], size: int, seed: int | None, epoch: int, start: int
    ) -> list[_Placed]:
        """This process's rows of consecutive windows, from the position `start` on, by whose shard they are in."""
        group, offset = self.process_group, windows[0].start
        blocks = self.index[np.concatenate([window.blocks for window in windows])]
        is_own_block = blocks[:, RANK] == group.rank
        is_own = np.repeat(is_own_block, blocks[:, SAMPLES])
        rows = self.spool.read(blocks[is_own_block, NUMBER])

        order = np.arange(len(is_own))
        if seed is not None:
            steps = self._all_steps(rows, is_own) if self.bucket_by_length else None
            for window in windows:
                span = slice(window.start - offset, window.stop - offset)
                order[span] = span.start + window.order(size, seed, epoch, None if steps is None else steps[span])
        own_places = np.flatnonzero(is_own[order])
        indices = np.searchsorted(np.flatnonzero(is_own), order[own_places])  # into `rows`
        positions = offset + own_places

        batch_sizes = np.minimum(size, self.rows - positions // size * size)
        receivers = ((positions % size + 1) * group.size - 1) // batch_sizes  # the inverse of `group.shard`
        receivers[positions < start] = -1
        chosen = (receivers == rank for rank in range(group.size))
        return [_Placed(rows.take(indices[each]), positions[each]) for each in chosen]

    def _all_steps(self, rows: Batch, is_own: np.ndarray) -> np.ndarray:
        steps = np.zeros(len(is_own), np.int64)
        steps[is_own] = rows.steps()
        self.process_group.all_reduce([torch.from_numpy(steps)])
        return steps

    def _read(self, windows: list[ShuffleWindow], is_shuffled: bool) -> Iterable[Batch]:
        """For `batches`, which gives every process every row."""
        for window in windows:
            pieces = []
            for rank, blocks in itertools.groupby(self.index[window.blocks].tolist(), key=lambda block: block[RANK]):
                sender = replace(self.process_group, main_rank=rank)
                rows = self.spool.read([block[NUMBER] for block in blocks]) if sender.is_main else None
                pieces.append(sender.broadcast_object(rows))
            yield concatenate(pieces)

    def replicated(self, rows: int | None = None) -> Dataset:
        spool = Spool(self.spool.types)
        for batch in first_rows(self._read(self._windows(None, 0, 0), is_shuffled=False), rows):
            spool.add(batch)
        spool.finish()
        return Dataset(spool, self.bucket_by_length)

    def map_shares(self, function: Callable[[Iterator[tuple[int, Batch]]], T]) -> list[T]:
        own, starts = np.flatnonzero(self.index[:, RANK] == self.process_group.rank), offsets_of(self.block_samples)
        is_cut = (np.diff(own) > 1) | (own[1:] % MAPPED_BLOCKS == 0)
        runs = np.split(own, np.flatnonzero(is_cut) + 1) if len(own) else []
        batches = ((int(starts[run[0]]), self.spool.read(self.index[run, NUMBER])) for run in runs)
        return self.process_group.all_gather_object(function(batches))


def _all_to_all(values: list[Any], process_group: ProcessGroup) -> list[Any]:
    """Send each process its value, and get one from each."""
    pickles = [pickle.dumps(value, pickle.HIGHEST_PROTOCOL) for value in values]
    sent_sizes = torch.tensor([len(each) for each in pickles])
    sizes = torch.empty_like(sent_sizes)
    dist.all_to_all_single(sizes, sent_sizes, group=process_group.group)
    sent = torch.frombuffer(bytearray().join(pickles), dtype=torch.uint8)
    received = torch.empty(int(sizes.sum()), dtype=torch.uint8)
    dist.all_to_all_single(received, sent, sizes.tolist(), sent_sizes.tolist(), process_group.group)
    return [pickle.loads(each.numpy().data) for each in received.split(sizes.tolist())]
