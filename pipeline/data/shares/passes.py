"""A pass over a split's files, whose parts are dealt in turn to this process and its helpers."""

import pickle
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import IO, Protocol

from pipeline.compiler.schema.data import Split
from pipeline.compiler.spec import Spec
from pipeline.data.encoders import Encoders
from pipeline.data.encoders.statistics import Reservoir
from pipeline.data.errors import RowLog
from pipeline.data.files import open_table
from pipeline.data.files.parts import Cursor, FilePart
from pipeline.data.files.text import TextTable
from pipeline.data.reader import Reader
from pipeline.data.shares.tasks import Chunks, Convert, Order, Outcome, PartReader, Results, Task
from pipeline.data.splits import files_of, starts_of_splits, valid_times
from pipeline.syntax.diagnostics import PipelineError

PART_BYTES = 4 << 20  # the least size that a file is cut into
MOST_PARTS = 1024  # past this many, parts grow, so that the main process has few statistics to merge

Reply = tuple[Outcome | None, IO[bytes]]  # what `PartReader.run` returns, and the file that it writes


class Helper(Protocol):
    """Another process, which reads one part at a time."""

    def start(self, order: Order) -> None: ...

    def finish(self) -> Reply:
        """Wait until it has read the part."""


@dataclass
class Readers:
    """This process and its helpers. Part `i` goes to reader `i % count` in every pass, and reader 0 is this one."""

    own: PartReader = field(default_factory=PartReader)
    helpers: Sequence[Helper] = ()
    cuts_text: bool = True  # false keeps the row order of a run that began before text files had parts
    _busy: deque[Helper] = field(default_factory=deque)  # in the order of their parts
    _parts: dict[str, list[FilePart]] = field(default_factory=dict)  # by split, with their cursors in the last pass
    _starts: dict[str, float] | None = None

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Within it, `converted_rows` shares its work. All passes must be over one spec's data, with one limit."""
        token = _READERS.set(self)
        try:
            yield
        finally:
            _READERS.reset(token)

    def wait(self) -> None:
        """Wait for the helpers that an error has left busy."""
        while self._busy:
            self._busy.popleft().finish()[1].close()

    def convert(self, spec: Spec, task: Task, log: RowLog) -> Results:
        """Run a task on all files of its split."""
        if not can_share(spec, task.limit):
            return task.run(files_of(spec, task.split), Cursor(), log)
        if task.split not in self._parts:
            self._parts[task.split] = parts_of(spec, files_of(spec, task.split), self.cuts_text)
        parts = self._parts[task.split]
        is_counted = len(parts) == 1 or parts[-1].cursor.positions
        if self.helpers and _splits_by_position(task) and not is_counted:
            self._count(task, parts)
        return self._results(task, parts, log)

    def held_out_starts(self, spec: Spec, encoders: Encoders, limit: int | None) -> dict[str, float]:
        """The first held-out time of each split that is by time."""

        def sampled_times(rule: Split) -> Reservoir:
            task = Task(Reader(encoders, ()), partial(_times, rule), columns=[rule.time or ""], limit=limit)
            sample, log = Reservoir(1), RowLog(spec.data.bad_rows)
            for _, times in self.convert(spec, replace(task, budget=log.budget, caches=True), log):
                sample.add(times)
            return sample

        if self._starts is None:
            self._starts = starts_of_splits(spec, sampled_times)
        return self._starts

    def _count(self, task: Task, parts: list[FilePart]) -> None:
        """A quick pass that finds the parts' cursors, without which a helper cannot split its rows."""
        counting = replace(task, convert=_nothing, only_counts=True, caches=True)
        with suppress(PipelineError):  # the pass that follows reports it, or an earlier error
            deque(self._results(counting, parts, RowLog(task.budget)), maxlen=0)

    def _results(self, task: Task, parts: list[FilePart], log: RowLog) -> Results:
        """The results of all parts, in order. This process reads again a part that a helper got wrong."""
        cursor = Cursor()
        for index, reply in enumerate(self._replies(task, parts, cursor)):
            part = parts[index]
            if not part.start:
                cursor.start_file()
            start = replace(cursor)
            match reply:
                case Outcome() as outcome, file if outcome.is_valid(task, cursor, log):
                    cursor.advance(outcome.start, outcome.end)
                    log.merge(outcome.log)
                    yield from iter(partial(pickle.load, file), None)
                case _:
                    yield from self.own.results(task, replace(part, cursor=cursor), log)
            if self.helpers:
                parts[index] = replace(part, cursor=start.for_part(cursor))

    def _replies(self, task: Task, parts: list[FilePart], cursor: Cursor) -> Iterator[Reply | None]:
        """For each part, its helper's reply, or None if it is this process's. `cursor` moves on meanwhile."""

        def start(helper: Helper, part: FilePart, pickled_task: bytes | None = None) -> None:
            seen = (cursor.seen or task.conventions) if part.start else {}
            helper.start(Order(replace(part, cursor=part.cursor.with_seen(seen)), pickled_task))
            self._busy.append(helper)

        self.wait()
        count = len(self.helpers) + 1
        pickled_task = task.pickled() if self.helpers and parts[1:] else None
        for helper, part in zip(self.helpers, parts[1:], strict=False):
            start(helper, part, pickled_task)
        for index in range(len(parts)):
            if index % count == 0:
                yield None
                continue
            helper = self._busy.popleft()
            outcome, file = helper.finish()
            with file:
                if index + count < len(parts):
                    start(helper, parts[index + count])
                yield outcome, file


_READERS: ContextVar[Readers | None] = ContextVar("readers", default=None)


def current_readers() -> Readers:
    """Those that are in use, or else this process alone."""
    return _READERS.get() or Readers()


def parts_of(spec: Spec, paths: Sequence[Path], cuts_text: bool = True) -> list[FilePart]:
    sizes = [path.stat().st_size for path in paths]
    part_bytes = max(PART_BYTES, sum(sizes) // MOST_PARTS)
    parts = []
    for path, size in zip(paths, sizes, strict=True):
        table = open_table(path, spec.data.reading, ()) if size >= 2 * part_bytes else None
        cuts = table.cuts(part_bytes) if table and (cuts_text or not isinstance(table, TextTable)) else []
        parts += [FilePart(path, start or 0, stop) for start, stop in pairwise([None, *cuts, None])]
    return parts


def _splits_by_position(task: Task) -> bool:
    return any(not (rule.is_by_time or rule.where or rule.group) for rule in task.rules.values())


def _nothing(reader: Reader, chunks: Chunks, log: RowLog) -> Results:
    deque(chunks, maxlen=0)
    return iter(())


def _times(rule: Split, reader: Reader, chunks: Chunks, log: RowLog) -> Results:
    return ((split, valid_times(chunk, rule, log)) for split, chunk in chunks)


def can_share(spec: Spec, limit: int | None) -> bool:
    """A time series is sorted across its files, and `limit` counts across them."""
    return limit is None and not spec.data.series


def converted_rows(
    spec: Spec, split: str, reader: Reader, convert: Convert, log: RowLog, limit: int | None, also: Sequence[str] = ()
) -> Results:
    """What `convert` gives for each part of a split's files, in file order. The chunks have the columns `also` too."""
    if not files_of(spec, split):
        return iter(())
    readers, task = current_readers(), Task(reader, convert, split, columns=also, budget=log.budget, limit=limit)
    if split == "train":
        task = replace(task, rules=spec.data.held_out, starts=readers.held_out_starts(spec, reader.encoders, limit))
    return readers.convert(spec, task, log)
