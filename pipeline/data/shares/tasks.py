"""What a process does with one part of a file."""

import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np

from pipeline.compiler.schema.data import Split
from pipeline.data.batch import Batch
from pipeline.data.chunk import Chunk
from pipeline.data.encoders import Encoders
from pipeline.data.errors import EXAMPLES, RowLog
from pipeline.data.files.parts import Cursor, FilePart
from pipeline.data.folds import RandomSplit
from pipeline.data.notation import Conventions
from pipeline.data.reader import Reader
from pipeline.data.shares.pages import PageCache
from pipeline.data.splits import split_chunks
from pipeline.data.spool import Spool
from pipeline.syntax.diagnostics import PipelineError
from pipeline.syntax.urls import ObjectPath

Chunks = Iterator[tuple[str, Chunk]]  # each with the name of its split
Results = Iterator[tuple[str, Any]]  # likewise
Convert = Callable[[Reader, Chunks, RowLog], Results]  # a function of a module, so that it can be pickled


@dataclass(frozen=True)
class Task:
    """What a pass does with a split's files: read them, split their rows and convert those."""

    reader: Reader
    convert: Convert
    split: str = "train"  # of the rows that no rule holds out
    rules: Mapping[str, Split] = field(default_factory=dict)
    starts: Mapping[str, float] = field(default_factory=dict)  # of the rules that are by time
    columns: Sequence[str] = ()  # to read beside the inputs' and the rules'
    budget: float | None = None  # of bad rows
    limit: int | None = None
    only_counts: bool = False  # it reads none of the inputs, and only the cursors are wanted
    caches: bool = False  # whether to keep on disk what an object store sends

    def run(self, sources: Sequence[Path | FilePart], cursor: Cursor, log: RowLog) -> Results:
        columns = [*self.columns, *(name for rule in self.rules.values() for name in rule.columns)]
        last = {name: rule.last for name, rule in self.rules.items() if rule.last}
        random = {name: RandomSplit(name, rule, cursor.dealt(name)) for name, rule in self.rules.items()}
        cursor.positions = {name: each.seen for name, each in random.items()}
        chunks = self.reader.chunks(sources, log, self.limit, columns, last=last, with_inputs=not self.only_counts)
        splits = split_chunks(chunks, self.rules, self.starts, random, log)
        named = ((self.split if split == "train" else split, chunk) for split, chunk in splits)
        return self.convert(self.reader, named, log)

    @property
    def conventions(self) -> dict[str, Conventions]:
        """What the start of the data has shown of the columns that it reads."""
        names = set() if self.only_counts else {column.name for column in self.reader.columns}
        return {name: each for name, each in self.reader.encoders.conventions.items() if name in names}

    def pickled(self) -> bytes:
        reader = self.reader.encoders.to_json(), list(self.reader.inputs), self.reader.pairings
        return pickle.dumps(vars(self) | {"reader": reader})

    @classmethod
    def unpickled(cls, pickled: bytes) -> "Task":
        fields = pickle.loads(pickled)
        encoders, inputs, pairings = fields.pop("reader")
        return cls(Reader(Encoders.from_json(encoders), inputs, pairings), **fields)


@dataclass(frozen=True)
class Order:
    """A part for a helper to read."""

    part: FilePart
    task: bytes | None  # only with the helper's first part of a pass, since vocabularies can be large


@dataclass(frozen=True)
class Outcome:
    """How a helper has read a part. It started before the earlier parts were done, so `start` was a guess."""

    start: Cursor
    end: Cursor
    log: RowLog

    def is_valid(self, task: Task, cursor: Cursor, log: RowLog) -> bool:
        """Whether the part gives the same from its true cursor, after the log of the earlier parts."""
        adds_example = self.log.examples and len(log.examples) < EXAMPLES
        names_a_row = adds_example or self.log.first_dropped.keys() - log.first_dropped.keys()
        return (
            self.start.reads_as(cursor)
            and (task.only_counts or self.start.splits_as(cursor, self.end))
            and (self.start.numbers_as(cursor) or not names_a_row)
            and log.allows(log.bad + self.log.bad)
        )


@dataclass(frozen=True)
class RemoteBlocks:
    """Training rows that stay in the spool of the process that encoded them."""

    rank: int
    blocks: np.ndarray  # as `Spool.index`


class PartReader:
    """Reads one process's parts. A `spool` keeps their encoded training rows, and a `folder` what a store sends."""

    _task: Task

    def __init__(self, folder: Path | None = None, rank: int = 0) -> None:
        self.folder, self.rank = folder, rank
        self.spool: Spool | None = None
        self._caches: dict[str, PageCache] = {}

    def results(self, task: Task, part: FilePart, log: RowLog) -> Results:
        if self.folder and isinstance(path := part.path, ObjectPath):
            if task.caches and str(path) not in self._caches:
                self._caches[str(path)] = PageCache(path.open_native(), self.folder / f"object-{len(self._caches)}")
            if cache := self._caches.get(str(path)):
                path.open_cached = cache.open
        return task.run([part], part.cursor, log)

    def run(self, order: Order, file: IO[bytes]) -> Outcome | None:
        """Pickle the part's results into the file. The main process reads a part that fails again, to report it."""
        if order.task:
            self._task = Task.unpickled(order.task)
        cursor, log = order.part.cursor, RowLog(self._task.budget)
        start = cursor.with_seen(cursor.seen)
        try:
            for split, result in self.results(self._task, order.part, log):
                if self.spool and split == "train" and isinstance(result, Batch):
                    result = RemoteBlocks(self.rank, self.spool.add(result))
                pickle.dump((split, result), file, pickle.HIGHEST_PROTOCOL)
        except PipelineError:
            return None
        pickle.dump(None, file)
        file.flush()
        return Outcome(start, cursor, log)
