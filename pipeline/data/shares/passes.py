"""A pass over a split's files, which are dealt in turn to this process and its helpers."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import IO, Any, Protocol

from pipeline.compiler.spec import Spec
from pipeline.data.errors import RowLog
from pipeline.data.reader import Reader
from pipeline.data.shares.tasks import Convert, FileTask, Positions, Replay, Worker, pickled_reader
from pipeline.data.splits import files_of, held_out_starts, split_training_files


class Helper(Protocol):
    """Another process, which does one task at a time."""

    def start(self, task: FileTask) -> None: ...

    def finish(self) -> IO[bytes]:
        """Wait for what its `Worker.run` writes."""


@dataclass
class Readers:
    """This process and its helpers. File `i` goes to reader `i % count` in every pass, and reader 0 is this one."""

    own: Worker
    helpers: Sequence[Helper]
    _positions: dict[str, list[Positions]] = field(default_factory=dict)  # by the files and rules that they are for

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Within it, `converted_rows` shares its work."""
        token = _READERS.set(self)
        try:
            yield
        finally:
            _READERS.reset(token)

    def results(self, tasks: Sequence[FileTask], replay: Replay) -> Iterator[tuple[str, Any]]:
        count = len(self.helpers) + 1
        for helper, task in zip(self.helpers, tasks[1:], strict=False):
            helper.start(task)
        for index, task in enumerate(tasks):
            if index % count == 0:
                yield from self.own.results(task, replay)
                continue
            helper = self.helpers[index % count - 1]
            file = helper.finish()
            if index + count < len(tasks):
                helper.start(tasks[index + count])
            yield from replay.results(file)

    def with_positions(self, tasks: Sequence[FileTask], reader: Reader) -> list[FileTask]:
        """For a split that goes by a row's position, the rows of all files are counted first."""
        key = repr([(task.path, task.rules) for task in tasks])
        if key not in self._positions:
            no_inputs = pickled_reader(Reader(reader.encoders, ()))
            counting = [replace(task, reader=no_inputs, convert=None) for task in tasks]
            totals: list[Positions] = [{}]
            # Wrong rows are reported by the pass that follows, in their order among its own.
            for _, found in self.results(counting, Replay(RowLog(budget=float("inf")))):
                totals.append({name: totals[-1].get(name, Counter()) + each for name, each in found.items()})
            self._positions[key] = totals
        return [replace(task, positions=each) for task, each in zip(tasks, self._positions[key], strict=False)]


_READERS: ContextVar[Readers | None] = ContextVar("readers", default=None)


def can_share(spec: Spec, limit: int | None) -> bool:
    """A time series is sorted across its files, and `limit` counts across them."""
    return limit is None and not spec.data.series


def converted_rows(
    spec: Spec,
    split: str,
    reader: Reader,
    convert: Convert,
    log: RowLog,
    limit: int | None,
    counts: Mapping[str, Any] | None = None,
) -> Iterator[tuple[str, Any]]:
    """What `convert` gives for each chunk of a split's files, with the name of the split that its rows are in.

    While a split's rows are converted, its entry in `counts` is the log's.
    """
    paths, readers, replay = files_of(spec, split), _READERS.get(), Replay(log, counts or {})
    if readers and readers.helpers and len(paths) > 1 and can_share(spec, limit):
        rules = spec.data.held_out if split == "train" else {}
        starts, pickled = held_out_starts(spec, reader, limit) if rules else {}, pickled_reader(reader)
        tasks = [FileTask(path, pickled, convert, split, rules, starts) for path in paths]
        if any(name not in starts and not rule.where and not rule.group for name, rule in rules.items()):
            tasks = readers.with_positions(tasks, reader)
        yield from readers.results(tasks, replay)
        return
    if split == "train":
        chunks = split_training_files(spec, reader, log, limit)
    else:
        chunks = ((split, chunk) for chunk in (reader.chunks(paths, log, limit) if paths else ()))
    for name, chunk in chunks:
        replay.enter(name)
        yield from ((name, result) for result in convert(reader, name, chunk, log))
