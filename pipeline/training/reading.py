"""How the processes of a run read the data: each reads its parts of the files, and keeps their training rows."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
import torch.distributed as dist

from pipeline.compiler.spec import Spec
from pipeline.data import Dataset, Encoders, Splits, open_splits
from pipeline.data.shares.local import LocalHelper, local_helpers
from pipeline.data.shares.passes import Helper, Readers, Reply, can_share
from pipeline.data.shares.tasks import Order, PartReader
from pipeline.data.splits import SPLITS, files_of
from pipeline.data.spool import Spool
from pipeline.ir.graph import Graph
from pipeline.syntax.diagnostics import PipelineError
from pipeline.syntax.urls import ObjectPath
from pipeline.training.distributed import ProcessGroup
from pipeline.training.distributed_dataset import DistributedDataset

T = TypeVar("T")
PIECE_BYTES = 16 << 20  # of a file, in one message


@dataclass(frozen=True)
class _Peer:
    """Another process of the group. To the main process, it is a `Helper`."""

    rank: int
    process_group: ProcessGroup

    def send(self, value: Any) -> None:
        dist.send_object_list([value], self.rank, self.process_group.waiting_group)

    def receive(self) -> Any:
        values = [None]
        dist.recv_object_list(values, self.rank, self.process_group.waiting_group)
        return values[0]

    def start(self, order: Order) -> None:
        self.send(order)

    def finish(self) -> Reply:
        return self.receive(), _received_file(self.receive)


@dataclass(frozen=True)
class SharedReading:
    """The main process fits the encoders and opens the splits, and hands the others parts to read."""

    process_group: ProcessGroup
    readers: Readers
    peers: list[_Peer]

    def on_main(self, read: Callable[[], T]) -> T | None:
        """All processes call it, and all raise its error. Only the main one runs `read`, and gets the result."""
        if not self.process_group.is_main:
            self._serve(_Peer(self.process_group.main_rank, self.process_group))
            return None
        try:
            with self.readers.in_use():
                result = read()
        except PipelineError as error:
            self._dismiss(error)
            raise
        self._dismiss(None)
        return result

    def open_splits(self, spec: Spec, encoders: Encoders, graph: Graph, limit: int | None) -> Splits:
        """Every process gets all held-out rows. The training rows stay spread over the processes."""
        group, spool = self.process_group, Spool(graph.inputs)
        self.readers.own.spool = None if spec.data.cache else spool  # a cache holds all rows
        splits = self.on_main(lambda: open_splits(spec, encoders, graph, limit))
        if splits and group.size == 1:
            return splits
        spool.finish()
        index = group.broadcast_object(splits and _block_index(splits, group.rank))
        train = DistributedDataset(
            splits.train.spool if splits else spool, spec.data.bucket_by_length, index=index, process_group=group
        )
        validation = self._broadcast_rows(splits.validation if splits else None, graph)
        test = self._broadcast_rows(splits.test if splits else None, graph)
        notes = group.broadcast_object(splits and (splits.warnings, splits.bad_rows, splits.profile))
        return Splits(train, validation, test, *notes)

    def _broadcast_rows(self, rows: Dataset | None, graph: Graph) -> Dataset | None:
        broadcast = self.process_group.broadcast_object
        blocks = broadcast(rows and rows.spool.blocks)
        if rows:
            _send_file(rows.spool.file, broadcast)
        elif blocks is not None:
            rows = Dataset(Spool(graph.inputs, _received_file(lambda: broadcast(None)), blocks))
        return rows

    def _serve(self, main: _Peer) -> None:
        while isinstance(order := main.receive(), Order):
            with tempfile.TemporaryFile(prefix="pipeline-") as file:
                main.send(self.readers.own.run(order, file))
                _send_file(file, main.send)
        if order:
            raise order

    def _dismiss(self, error: PipelineError | None) -> None:
        if self.peers:  # local helpers are ended instead, which is quicker
            self.readers.wait()
        for peer in self.peers:
            peer.send(error)


@contextmanager
def shared_reading(
    spec: Spec, limit: int | None, process_group: ProcessGroup, started: list[LocalHelper] | None = None
) -> Iterator[SharedReading]:
    """The helpers are the other processes. A single process gets helpers on its machine's other cores.

    Those may have been `started` already. They end with the reading all the same, so that training has their memory.
    """
    own = PartReader(rank=process_group.rank)
    peers = [_Peer(rank, process_group) for rank in range(process_group.size) if rank != process_group.rank]
    if not can_share(spec, limit):
        yield SharedReading(process_group, Readers(own), peers)
        return
    paths = process_group.broadcast_object(_files(spec) if process_group.is_main else None)
    with ExitStack() as cleanup:
        for helper in started or ():
            cleanup.callback(helper.end)
        helpers: Sequence[Helper]
        if peers:
            sizes = process_group.all_gather_object([_local_size(path) for path in paths])
            helpers = [peer for peer in peers if sizes[peer.rank] == sizes[process_group.main_rank]]
        else:
            helpers = started or cleanup.enter_context(local_helpers(spec, limit))
        if (peers or helpers) and any(isinstance(path, ObjectPath) for path in paths):
            own.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="pipeline-reading-")))
        yield SharedReading(process_group, Readers(own, helpers), peers)


def _block_index(splits: Splits, rank: int) -> np.ndarray:
    """The `index` of a `DistributedDataset`, from the main process's own blocks and the others'."""
    own = np.insert(splits.train.spool.index, 0, rank, axis=1)
    pieces, taken = [], 0
    for before, remote in splits.remote:
        pieces += [own[taken:before], np.insert(remote.blocks, 0, remote.rank, axis=1)]
        taken = before
    return np.concatenate([*pieces, own[taken:]])


def _files(spec: Spec) -> list[Path]:
    return [path for split in SPLITS for path in files_of(spec, split)]


def _local_size(path: Path) -> int | None:
    """Another machine may lack the file, or have another under its name."""
    return path.stat().st_size if not isinstance(path, ObjectPath) and path.is_file() else None


def _send_file(file: IO[bytes], send: Callable[[bytes], object]) -> None:
    file.seek(0)
    while piece := file.read(PIECE_BYTES):
        send(piece)
    send(b"")


def _received_file(receive: Callable[[], bytes]) -> IO[bytes]:
    file = tempfile.TemporaryFile(prefix="pipeline-")  # noqa: SIM115
    while piece := receive():
        file.write(piece)
    file.seek(0)
    return file
