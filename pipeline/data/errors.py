"""Errors in data files, and the log of rows that were skipped."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from pipeline.syntax.diagnostics import Diagnostic, Location, PipelineError, Source

EXAMPLES = 3
SHOWN_CHARACTERS = 40


class CellError(Exception):
    """Some items of an array are wrong. The message is about the first of them."""

    def __init__(self, items: np.ndarray, message: str, fix: str | None = None) -> None:
        super().__init__(message)
        self.items, self.message, self.fix = items, message, fix


def refuse_any(wrong: np.ndarray, describe: Callable[[int], str], fix: str | None = None) -> None:
    if wrong.any():
        items = np.flatnonzero(wrong)
        raise CellError(items, describe(int(items[0])), fix)


@contextmanager
def in_lists(*lengths: np.ndarray) -> Iterator[None]:
    """Map a `CellError`'s item indices to row indices, through these list lengths (outermost first)."""
    try:
        yield
    except CellError as error:
        for each in reversed(lengths):
            error.items = np.searchsorted(np.cumsum(each), error.items, side="right")
        raise


@contextmanager
def error_subject(subject: str) -> Iterator[None]:
    """Prefix a `CellError`'s message with what it is about."""
    try:
        yield
    except CellError as error:
        error.message = f"{subject} {error.message}"
        raise


def quoted(value: object) -> str:
    """A cell, short and on one line."""
    text = "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(value)[: SHOWN_CHARACTERS + 1])
    return f"`{text[:SHOWN_CHARACTERS]}...`" if len(text) > SHOWN_CHARACTERS else f"`{text}`"


def in_file(path: Path, line: int = 0) -> Location:
    return Location(Source(str(path)), line)


def file_error(path: Path, message: str, fix: str | None = None, line: int = 0) -> PipelineError:
    return PipelineError(Diagnostic(message, in_file(path, line), fix=fix))


@dataclass
class RowLog:
    """The rows that one pass over some files has read and left out."""

    budget: float | None = None  # as `data.bad_rows`; None where no row may be left out
    read: int = 0
    bad: int = 0
    examples: list[Diagnostic] = field(default_factory=list)
    dropped: dict[str, int] = field(default_factory=dict)  # rows left out as the spec asks, by reason

    def refuse(self, problem: Diagnostic, count: int = 1) -> None:
        """`count` rows have this problem, or one like it."""
        if not self.budget:
            more = (f"At least {count - 1:,} more rows have the same problem.",) * (count > 2)
            hint = "To leave out a few wrong rows, set `data.bad_rows`." if self.budget == 0 else None
            raise PipelineError(replace(problem, notes=(*problem.notes, *more), fix=problem.fix or hint))
        self.bad += count
        self.examples += [problem][: EXAMPLES - len(self.examples)]
        if 1 <= self.budget < self.bad:
            raise self._over_budget()

    def drop(self, reason: str, count: int) -> None:
        if count:
            self.dropped[reason] = self.dropped.get(reason, 0) + count

    def close(self) -> list[Diagnostic]:
        """The notes and warnings of the pass. A `bad_rows` that is a fraction is checked here, at the end."""
        if self.budget and self.budget < 1 and self.bad > self.budget * self.read:
            raise self._over_budget()
        told = [Diagnostic(f"left out {_rows(count)} {why}", severity="note") for why, count in self.dropped.items()]
        if self.bad:
            message = f"left out {_rows(self.bad, 'bad ')} of {self.read:,}, as `data.bad_rows` allows"
            told.append(Diagnostic(message, notes=self._listed(), severity="warning"))
        return told

    def _listed(self) -> tuple[str, ...]:
        return tuple(f"{each.at}: {each.message}" for each in self.examples)

    def _over_budget(self) -> PipelineError:
        message = f"{_rows(self.bad, 'bad ')} in {self.read:,}: more than `data.bad_rows: {self.budget:g}` allows"
        return PipelineError(Diagnostic(message, notes=self._listed(), fix=self.examples[0].fix))


def _rows(count: int, kind: str = "") -> str:
    return f"{count:,} {kind}row{'s' * (count != 1)}"
