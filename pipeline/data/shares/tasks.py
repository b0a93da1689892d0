"""What a process does with one file of its share."""

import pickle
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, cast

from pipeline.compiler.schema.data import Split
from pipeline.data.chunk import Chunk
from pipeline.data.encoders import Encoders
from pipeline.data.errors import RowLog
from pipeline.data.folds import RandomSplit
from pipeline.data.reader import Reader
from pipeline.data.splits import split_chunks
from pipeline.syntax.diagnostics import PipelineError
from pipeline.syntax.urls import ObjectPath

Positions = dict[str, Counter[str]]  # for each random split: how many rows it has dealt, by stratum
Convert = Callable[[Reader, str, Chunk, RowLog], Iterator[Any]]  # a function of a module, so that it can be pickled
Event = tuple[str, str, Any]  # whom it is for, a method or a split, and the arguments or the value


@dataclass(frozen=True)
class FileTask:
    """Read one file, split its rows and convert them. Without `convert`, only count them."""

    path: Path
    reader: bytes  # from `pickled_reader`
    convert: Convert | None
    split: str  # of the rows that no rule holds out
    rules: Mapping[str, Split]
    starts: dict[str, float]
    positions: Positions = field(default_factory=dict)  # after the files before it

    def run(self, replay: "Replay") -> Iterator[tuple[str, Any]]:
        """Each split's name with a result. The count of rows is a single result: the file's `Positions`."""
        reader, log = _reader(self.reader), replay.log
        random = {name: RandomSplit(name, rule, self.positions.get(name)) for name, rule in self.rules.items()}
        chunks = reader.chunks([self.path], log, None, [name for rule in self.rules.values() for name in rule.columns])
        for split, chunk in split_chunks(chunks, self.rules, self.starts, random, log):
            split = self.split if split == "train" else split
            replay.enter(split)
            for result in self.convert(reader, split, chunk, log) if self.convert else ():
                yield split, result
        if not self.convert:
            yield self.split, {name: each.seen for name, each in random.items()}


def pickled_reader(reader: Reader) -> bytes:
    return pickle.dumps((reader.encoders.to_json(), list(reader.inputs), reader.pairings))


@lru_cache(maxsize=1)
def _reader(pickled: bytes) -> Reader:
    encoders, inputs, pairings = pickle.loads(pickled)
    return Reader(Encoders.from_json(encoders), inputs, pairings)


@dataclass
class Replay:
    """The log of a pass, and each split's counts. It takes another process's calls as if they were made here."""

    log: RowLog
    counts: Mapping[str, Any] = field(default_factory=dict)

    def enter(self, split: str) -> None:
        self.log.counts = self.counts.get(split, self.log.counts)

    def results(self, file: IO[bytes]) -> Iterator[tuple[str, Any]]:
        """Play what `Worker.run` wrote."""
        with file:
            while (events := pickle.load(file)) is not None:
                for target, name, arguments in events:
                    if target == "result":
                        yield name, arguments
                    elif target == "error":
                        raise arguments
                    elif target == "read":
                        self.log.read += arguments
                    else:
                        getattr({"pass": self, "log": self.log, "counts": self.log.counts}[target], name)(*arguments)


class _Recorder:
    """Stands in for an object whose methods return nothing, and notes the calls."""

    def __init__(self, target: str, events: list[Event], **attributes: Any) -> None:
        vars(self).update(attributes, _target=target, _events=events)

    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *arguments: self._events.append((self._target, name, arguments))  # type: ignore[attr-defined]

    def __setattr__(self, name: str, increase: int) -> None:
        """For `log.read += rows`, which stays 0 here."""
        self._events.append((name, name, increase))  # type: ignore[attr-defined]


class Worker:
    """Runs one process's tasks. An object that it counts is kept on disk, so that the store sends it only once."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._copies: dict[str, Path] = {}

    def results(self, task: FileTask, replay: Replay) -> Iterator[tuple[str, Any]]:
        if isinstance(task.path, ObjectPath):
            if not task.convert and str(task.path) not in self._copies:
                self._copies[str(task.path)] = Path(tempfile.mkdtemp(dir=self.folder), task.path.name)
                task.path.download(self._copies[str(task.path)])
            task.path.local = self._copies.get(str(task.path))
        return task.run(replay)

    def run(self, task: FileTask, file: IO[bytes]) -> None:
        """Write the task's results, its calls to the log and any error, for `Replay.results`."""
        events: list[Event] = []
        log = _Recorder("log", events, read=0, counts=_Recorder("counts", events))
        try:
            for split, result in self.results(task, cast(Replay, _Recorder("pass", events, log=log))):
                events.append(("result", split, result))
                pickle.dump(events, file, pickle.HIGHEST_PROTOCOL)
                events.clear()
        except PipelineError as error:
            events.append(("error", "", error))
        pickle.dump(events, file, pickle.HIGHEST_PROTOCOL)
        pickle.dump(None, file)
        file.flush()
