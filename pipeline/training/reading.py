"""How the processes of a run read the data: each reads a share of the files, and all get the encoded rows."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, TypeVar

import torch.distributed as dist

from pipeline.compiler.spec import Spec
from pipeline.data import Dataset, Encoders, Splits, open_splits
from pipeline.data.shares.local import local_helpers
from pipeline.data.shares.passes import Readers, can_share
from pipeline.data.shares.tasks import FileTask, Worker
from pipeline.data.splits import SPLITS, files_of
from pipeline.data.spool import Spool
from pipeline.ir.graph import Graph
from pipeline.syntax.diagnostics import PipelineError
from pipeline.syntax.urls import ObjectPath
from pipeline.training.distributed import ProcessGroup

T = TypeVar("T")
PIECE_BYTES = 16 << 20  # of a file, in one message


@dataclass
class _Peer:
    """Another process of the group. To the main process, it is a `Helper`."""

    rank: int
    process_group: ProcessGroup
    is_busy: bool = False

    def send(self, value: Any) -> None:
        dist.send_object_list([value], self.rank, self.process_group.waiting_group)

    def receive(self) -> Any:
        values = [None]
        dist.recv_object_list(values, self.rank, self.process_group.waiting_group)
        return values[0]

    def start(self, task: FileTask) -> None:
        self.send(task)
        self.is_busy = True

    def finish(self) -> IO[bytes]:
        file = _received_file(self.receive)
        self.is_busy = False
        return file


@dataclass(frozen=True)
class SharedReading:
    """The main process fits the encoders and opens the splits, and hands the others files to read."""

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
        """The same splits in every process."""
        splits, group = self.on_main(lambda: open_splits(spec, encoders, graph, limit)), self.process_group
        if splits:
            datasets = {name: rows for name in SPLITS if (rows := getattr(splits, name))}
            indexes = {name: replace(rows, spool=rows.spool.blocks) for name, rows in datasets.items()}
            if group.size > 1:
                group.broadcast_object(replace(splits, **indexes))
                for rows in datasets.values():
                    _send_file(rows.spool.file, group.broadcast_object)
            return splits
        indexed = group.broadcast_object(None)
        received: dict[str, Dataset] = {}
        for name in SPLITS:
            if rows := getattr(indexed, name):
                file = _received_file(lambda: group.broadcast_object(None))
                received[name] = replace(rows, spool=Spool(graph.inputs, file, rows.spool))
        return replace(indexed, **received)

    def _serve(self, main: _Peer) -> None:
        while isinstance(order := main.receive(), FileTask):
            with tempfile.TemporaryFile(prefix="pipeline-") as file:
                self.readers.own.run(order, file)
                _send_file(file, main.send)
        if order:
            raise order

    def _dismiss(self, error: PipelineError | None) -> None:
        for peer in self.peers:
            if peer.is_busy:
                peer.finish().close()
            peer.send(error)


@contextmanager
def shared_reading(spec: Spec, limit: int | None, process_group: ProcessGroup) -> Iterator[SharedReading]:
    """A single process gets helpers on its machine's other cores."""
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="pipeline-reading-")))
        peers = [_Peer(rank, process_group) for rank in range(process_group.size) if rank != process_group.rank]
        helpers: list[Any] = []
        if can_share(spec, limit) and (paths := process_group.broadcast_object(_files(spec, process_group))):
            if not peers:
                helpers = cleanup.enter_context(local_helpers(spec, folder))
            else:
                sees_all = all(isinstance(path, ObjectPath) or path.is_file() for path in paths)
                by_rank = process_group.all_gather_object(sees_all)
                helpers = [peer for peer in peers if by_rank[peer.rank]]
        yield SharedReading(process_group, Readers(Worker(folder), helpers), peers)


def _files(spec: Spec, process_group: ProcessGroup) -> list[Path]:
    """The data files, as the main process names them."""
    return [path for split in SPLITS for path in files_of(spec, split)] if process_group.is_main else []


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
