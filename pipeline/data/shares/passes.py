"""A pass over a split's files, whose parts are dealt in turn to this process and its helpers."""

import pickle
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import IO, Protocol

from pipeline.compiler.schema.data import Split
from pipeline.compiler.spec import Spec
from pipeline.data.encoders.statistics import Reservoir
from pipeline.data.errors import RowLog
from pipeline.data.files import open_table
from pipeline.data.files.parts import Cursor, FilePart
from pipeline.data.files.text import TextTable
from pipeline.data.reader import Reader
from pipeline.data.shares.tasks import Chunks, Convert, Order, Outcome, PartReader, Results, Task
from pipeline.data.splits import files_of, held_out_starts, split_training_files, valid_times

PART_BYTES = 4 << 20  # the least size that a file is cut into
MOST_PARTS = 1024  # past this many, parts grow, so that the main process has few statistics to merge


class Helper(Protocol):
    """Another process, which reads one part at a time."""

    def start(self, order: Order) -> None: ...

    def finish(self) -> tuple[Outcome, IO[bytes]]:
        """Wait for what its `PartReader.run` returns and writes."""


@dataclass
class Readers:
    """This process and its helpers. Part `i` goes to reader `i % count` in every pass, and reader 0 is this one."""

    own: PartReader
    helpers: Sequence[Helper] = ()
    cuts_text: bool = True  # false keeps the row order of a run that began before text files had parts
    _parts: dict[str, list[FilePart]] = field(default_factory=dict)  # with their cursors, if they had to be counted
    _starts: dict[str, dict[str, float]] = field(default_factory=dict)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Within it, `converted_rows` shares its work."""
        token = _READERS.set(self)
        try:
            yield
        finally:
            _READERS.reset(token)

    def convert(self, spec: Spec, task: Task, log: RowLog) -> Results:
        """Run a task on all parts of its split. What the parts must know first is found once, for all passes."""
        paths, counter = files_of(spec, task.split), Reader(task.reader.encoders, ())
        key = repr([paths, task.rules])
        if key not in self._parts:
            parts = parts_of(spec, paths, self.cuts_text)
            sampled_times = partial(self._sampled_times, counter, parts)
            starts = held_out_starts(spec, counter, None, sampled_times) if task.rules else {}
            by_position = any(not (rule.is_by_time or rule.where or rule.group) for rule in task.rules.values())
            if self.helpers and len(parts) > 1 and (by_position or any(part.start for part in parts)):
                parts = self._counted(Task(counter, _nothing, task.split, task.rules, starts, caches=True), parts)
            self._parts[key], self._starts[key] = parts, starts
        return self._results(replace(task, starts=self._starts[key]), self._parts[key], log)

    def _sampled_times(self, reader: Reader, parts: list[FilePart], rule: Split) -> Reservoir:
        task = Task(reader, partial(_times, rule), columns=[rule.time or ""], caches=bool(self.helpers))
        sample = Reservoir(1)
        for _, times in self._results(task, parts, RowLog(task.budget)):
            sample.add(times)
        return sample

    def _counted(self, task: Task, parts: list[FilePart]) -> list[FilePart]:
        """The parts with their true cursors. Wrong rows are reported by the pass that follows."""
        counted: list[FilePart] = []
        deque(self._results(task, parts, RowLog(task.budget), counted), maxlen=0)
        return counted

    def _results(
        self, task: Task, parts: list[FilePart], log: RowLog, counted: list[FilePart] | None = None
    ) -> Results:
        """A helper starts before the earlier parts are done, so its cursor is a guess.

        If that turns out wrong, or the part fails, this process reads the part itself.
        """
        count, cursor = len(self.helpers) + 1, Cursor()
        pickled = task.pickled() if self.helpers and parts[1:] else None
        guesses: dict[int, Cursor] = {}

        def start(index: int) -> None:
            if index < len(parts):
                part = parts[index]
                guesses[index] = replace(part.cursor, seen=deepcopy(cursor.seen) if part.start else {})
                order = Order(replace(part, cursor=guesses[index]), pickled if index < count else None)
                self.helpers[index % count - 1].start(order)

        for index in range(1, count):
            start(index)
        for index, part in enumerate(parts):
            outcome, file = self.helpers[index % count - 1].finish() if index % count else (None, None)
            if file:
                start(index + count)
            if not part.start:
                cursor = Cursor(positions=cursor.positions)
            if counted is not None:
                counted.append(replace(part, cursor=deepcopy(cursor)))
            with file or nullcontext():
                if file and outcome and guesses[index].reads_as(cursor) and log.allows(log.bad + outcome[1].bad):
                    cursor.advance(guesses.pop(index), outcome[0])
                    log.merge(outcome[1])
                    yield from iter(partial(pickle.load, file), None)
                else:
                    yield from self.own.results(task, replace(part, cursor=cursor), log)


_READERS: ContextVar[Readers | None] = ContextVar("readers", default=None)


def parts_of(spec: Spec, paths: Sequence[Path], cuts_text: bool = True) -> list[FilePart]:
    sizes = [path.stat().st_size for path in paths]
    part_bytes = max(PART_BYTES, sum(sizes) // MOST_PARTS)
    parts = []
    for path, size in zip(paths, sizes, strict=True):
        table = open_table(path, spec.data.reading, ()) if size >= 2 * part_bytes else None
        cuts = table.cuts(part_bytes) if table and (cuts_text or not isinstance(table, TextTable)) else []
        parts += [FilePart(path, start or 0, stop) for start, stop in pairwise([None, *cuts, None])]
    return parts


def _nothing(reader: Reader, chunks: Chunks, log: RowLog) -> Results:
    deque(chunks, maxlen=0)
    return iter(())


def _times(rule: Split, reader: Reader, chunks: Chunks, log: RowLog) -> Results:
    return ((split, valid_times(chunk, rule, log)) for split, chunk in chunks)


def can_share(spec: Spec, limit: int | None) -> bool:
    """A time series is sorted across its files, and `limit` counts across them."""
    return limit is None and not spec.data.series


def converted_rows(spec: Spec, split: str, reader: Reader, convert: Convert, log: RowLog, limit: int | None) -> Results:
    """What `convert` gives for each part of a split's files, in file order."""
    if not (paths := files_of(spec, split)):
        return iter(())
    if can_share(spec, limit):
        rules = spec.data.held_out if split == "train" else {}
        readers = _READERS.get() or Readers(PartReader(Path()))
        return readers.convert(spec, Task(reader, convert, split, rules, budget=log.budget), log)
    if split == "train":
        return convert(reader, split_training_files(spec, reader, log, limit), log)
    return convert(reader, ((split, chunk) for chunk in reader.chunks(paths, log, limit)), log)
