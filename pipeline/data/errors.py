"""Errors in data files, and the log of rows that were skipped."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path

import numpy as np

from pipeline.data.drift import ColumnCounts
from pipeline.syntax.diagnostics import Diagnostic, Location, PipelineError, Source

EXAMPLES = 3
LISTED_ITEMS = 12
SHOWN_CHARACTERS = 40


class CellError(Exception):
    """Some items of an array are wrong. The message is about the first of them."""

    def __init__(self, items: np.ndarray, message: str, fix: str | None = None) -> None:
        super().__init__(message)
        self.items, self.message, self.fix = items, message, fix


class AmbiguousCell(CellError):
    """A cell can be read in two ways, and its column does not settle which."""


def refuse_any(
    wrong: np.ndarray, describe: Callable[[int], str], fix: str | None = None, error: type[CellError] = CellError
) -> None:
    if wrong.any():
        items = np.flatnonzero(wrong)
        raise error(items, describe(int(items[0])), fix)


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


def listing(items: Sequence[str]) -> str:
    """The first few items, and the count of the others."""
    more = f" and {len(items) - LISTED_ITEMS:,} more" if len(items) > LISTED_ITEMS else ""
    return ", ".join(items[:LISTED_ITEMS]) + more


class Substitution(Enum):
    """The ways in which the model gets a value that the file does not have."""

    MISSING = "missing values were filled, or taken as unknown or empty"
    UNKNOWN = "values that are not in the vocabulary were taken as unknown"
    SKIPPED_STEP = "steps that have no row repeat the step before, in the windows of"
    SHORT_HISTORY = "windows that begin before their series were padded with its first row"
    ABSENT_FUTURE = "future values that the file does not have were replaced by the last known one"
    OPEN_END = "empty cells at the end of a series were replaced by the last known value"


_ALWAYS_WARNED = (Substitution.SHORT_HISTORY, Substitution.ABSENT_FUTURE)
_FIXES = {
    Substitution.MISSING: "The answers do not depend on such a column. Check that it is the right one.",
    Substitution.UNKNOWN: "Compare the column's spelling and case with the training data.",
    Substitution.SHORT_HISTORY: "Include the earlier rows of each series.",
    Substitution.ABSENT_FUTURE: "Add a row for each future step. Its target may be empty.",
}


@dataclass
class RowLog:
    """What one pass over some files has read, left out and filled in."""

    budget: float | None = None  # as `data.bad_rows`; None where no row may be left out
    read: int = 0
    bad: int = 0
    examples: list[Diagnostic] = field(default_factory=list)
    dropped: dict[str, int] = field(default_factory=dict)  # rows left out as the spec asks, by reason
    first_dropped: dict[str, str] = field(default_factory=dict)  # the file and line of the first, by reason
    substituted: dict[tuple[Substitution, str], tuple[int, int]] = field(default_factory=dict)  # count, of how many
    warnings: dict[str, str | None] = field(default_factory=dict)  # each message, and its fix
    counts: ColumnCounts = field(default_factory=ColumnCounts)  # to compare with the training rows

    def refuse(self, problem: Diagnostic, count: int = 1) -> None:
        """`count` rows have this problem, or one like it."""
        if not self.budget:
            more = (f"At least {count - 1:,} more rows have the same problem.",) * (count > 2)
            hint = "To leave out a few wrong rows, set `data.bad_rows`." if self.budget == 0 else None
            raise PipelineError(replace(problem, notes=(*problem.notes, *more), fix=problem.fix or hint))
        self.bad += count
        self.examples += [problem][: EXAMPLES - len(self.examples)]
        if not self.allows(self.bad):
            raise self._over_budget()

    def allows(self, bad: int) -> bool:
        """Whether so many bad rows are within the budget, if that is a count."""
        return not (self.budget and 1 <= self.budget < bad)

    def merge(self, later: "RowLog") -> None:
        """Take in the log of later rows, but for its `counts`."""
        self.read += later.read
        self.bad += later.bad
        self.examples += later.examples[: EXAMPLES - len(self.examples)]
        self.warnings |= later.warnings
        for reason, count in later.dropped.items():
            self.drop(reason, count, later.first_dropped.get(reason))
        for (kind, column), (count, total) in later.substituted.items():
            self.substitute(kind, column, count, total)

    def drop(self, reason: str, count: int, place: str | None = None) -> None:
        if count:
            self.dropped[reason] = self.dropped.get(reason, 0) + count
            if place:
                self.first_dropped.setdefault(reason, place)

    def substitute(self, kind: Substitution, column: str, count: int, total: int) -> None:
        """`count` of `total` more values of a column were replaced."""
        old_count, old_total = self.substituted.get((kind, column), (0, 0))
        self.substituted[kind, column] = old_count + int(count), old_total + int(total)

    def warn(self, message: str, fix: str | None = None) -> None:
        self.warnings[message] = fix

    def close(self) -> list[Diagnostic]:
        """The notes and warnings of the pass. A `bad_rows` that is a fraction is checked here, at the end."""
        if self.budget and self.budget < 1 and self.bad > self.budget * self.read:
            raise self._over_budget()
        told = []
        for reason, count in self.dropped.items():
            first = f", first at {self.first_dropped[reason]}" if reason in self.first_dropped else ""
            told.append(Diagnostic(f"left out {_rows(count)} {reason}{first}", severity="note"))
        if self.bad:
            message = f"left out {_rows(self.bad, 'bad ')} of {self.read:,}, as `data.bad_rows` allows"
            told.append(Diagnostic(message, notes=self._listed(), severity="warning"))
        told += [Diagnostic(message, fix=fix, severity="warning") for message, fix in self.warnings.items()]
        return [*told, *self._substitutions()]

    def _substitutions(self) -> Iterator[Diagnostic]:
        """One line for each kind. It is a warning for columns in which every value was replaced."""
        for kind, is_whole in itertools.product(Substitution, (True, False)):
            found = [
                f"`{column}` ({count:,} of {total:,})"
                for (each, column), (count, total) in self.substituted.items()
                if each is kind and count and (count == total) == is_whole
            ]
            if found:
                message = f"{kind.value}: {listing(found)}"
                yield Diagnostic(
                    message,
                    fix=_FIXES.get(kind) if is_whole else None,
                    severity="warning" if is_whole or kind in _ALWAYS_WARNED else "note",
                )

    def _listed(self) -> tuple[str, ...]:
        return tuple(f"{each.at}: {each.message}" for each in self.examples)

    def _over_budget(self) -> PipelineError:
        message = f"{_rows(self.bad, 'bad ')} in {self.read:,}: more than `data.bad_rows: {self.budget:g}` allows"
        return PipelineError(Diagnostic(message, notes=self._listed(), fix=self.examples[0].fix))


def _rows(count: int, kind: str = "") -> str:
    return f"{count:,} {kind}row{'s' * (count != 1)}"
