"""Errors and warnings about a user's files: one type, with a place, an excerpt and a fix."""

import difflib
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

EXCERPT_WIDTH = 140


@dataclass(frozen=True)
class Source:
    """The text of a file, and the name that messages show for it."""

    name: str
    text: str = field(default="", repr=False, compare=False)

    @cached_property
    def lines(self) -> list[str]:
        return self.text.splitlines()


@dataclass(frozen=True, slots=True)
class Location:
    """A span within one line. Lines and columns count from 1; 0 means the whole file or line."""

    source: Source
    line: int = 0
    column: int = 0
    width: int = 1

    def __str__(self) -> str:
        return ":".join([self.source.name, *(str(n) for n in (self.line, self.column) if n)])

    @property
    def text(self) -> str:
        return self.source.lines[self.line - 1][self.column - 1 :][: self.width] if self.line else ""

    def excerpt(self) -> list[str]:
        if not 0 < self.line <= len(self.source.lines):
            return []
        skipped = max(0, self.column - EXCERPT_WIDTH + 20)
        text = self.source.lines[self.line - 1].replace("\t", " ")[skipped : skipped + EXCERPT_WIDTH]
        lines = [f"{self.line:>5} | {text}"]
        if self.column:
            indent = self.column - 1 - skipped
            lines.append(f"      | {' ' * indent}{'^' * max(1, min(self.width, len(text) - indent))}")
        return lines


@dataclass(frozen=True)
class Diagnostic:
    """An error, a warning or a note. `notes` give the facts, and `fix` says what to write instead.

    The texts are for people. A program reads `code`, which names the kind of problem, and its data: `layer`,
    `subjects` (the values concerned, then the root cause) and `fields`. `Scope.problem` lists a layer's fields.
    """

    message: str
    at: Location | None = None
    notes: tuple[str, ...] = ()
    fix: str | None = None
    severity: Literal["error", "warning", "note"] = "error"
    code: str | None = None
    layer: str | None = None
    subjects: tuple[str, ...] = ()
    fields: Mapping[str, Any] = field(default_factory=dict, compare=False)

    def __str__(self) -> str:
        head = f"{self.at}: " if self.at else ""
        lines = [f"{head}{self.severity}: {self.message}", *(self.at.excerpt() if self.at else [])]
        return "\n".join(lines + [f"  {line}" for line in (*self.notes, self.fix) if line])


class PipelineError(Exception):
    """The user's spec, config or data is wrong. Commands print it and exit with 1."""

    def __init__(self, *problems: Diagnostic | str) -> None:
        self.diagnostics = [Diagnostic(each) if isinstance(each, str) else each for each in problems]
        super().__init__(*self.diagnostics)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics))


def closest(word: str, known: Iterable[str]) -> str | None:
    """The known word that `word` most likely stands for."""
    folded = {each.casefold(): each for each in known}
    matches = difflib.get_close_matches(word.casefold(), folded, n=1, cutoff=0.6)
    return folded[matches[0]] if matches else None


def suggest(word: str, known: Iterable[str], most: int = 20) -> str | None:
    """A "did you mean" sentence or, without a close match, the choices if they are few."""
    choices = list(known)
    if match := closest(word, choices):
        return f"Did you mean `{match}`?"
    return f"Choose from: {', '.join(choices)}." if 0 < len(choices) <= most else None


def print_to_stderr(*messages: object) -> None:
    """Print diagnostics or progress notes, one to a line."""
    for message in messages:
        print(message, file=sys.stderr)
