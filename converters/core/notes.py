"""A converter's errors and warnings, each at a line of the source model."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Severity = Literal["error", "unsupported", "warning", "note"]


@dataclass(frozen=True)
class Origin:
    """A line of a file that is being converted."""

    file: str
    line: int


@dataclass(frozen=True)
class Note:
    """One message. `hints` are further lines, with the fix last."""

    severity: Severity
    message: str
    origin: Origin | None = None
    hints: tuple[str, ...] = ()

    @property
    def fails(self) -> bool:
        return self.severity in ("error", "unsupported")


class ConversionError(Exception):
    """A mistake that ends the conversion. Where it can go on, call `Notes.error` instead."""

    def __init__(self, message: str, *hints: str, origin: Origin | None = None) -> None:
        super().__init__(message)
        self.note = Note("error", message, origin, hints)


class Notes(list[Note]):
    """The messages of one conversion."""

    def add(self, note: Note) -> None:
        if note not in self:
            self.append(note)

    def error(self, message: str, *hints: str, origin: Origin | None = None) -> None:
        """Report a mistake in the model. The conversion goes on, so that independent mistakes are found in one run."""
        self.add(Note("error", message, origin, hints))

    def unsupported(self, message: str, *hints: str, origin: Origin | None = None) -> None:
        """Report something that the source framework could do and the converter cannot."""
        self.add(Note("unsupported", message, origin, hints))

    def warn(self, message: str, *hints: str, origin: Origin | None = None) -> None:
        """Report that the spec differs from what the source seems to say, or rests on a guess."""
        self.add(Note("warning", message, origin, hints))

    def inform(self, message: str, *hints: str, origin: Origin | None = None) -> None:
        """Report something that has no effect on the numbers."""
        self.add(Note("note", message, origin, hints))

    @property
    def failed(self) -> bool:
        return any(note.fails for note in self)

    def render(self) -> str:
        """The notes as text, failures last. Those at one line that differ only in numbers are shown once."""
        repeats: dict[object, list[Note]] = defaultdict(list)
        for note in self:
            pattern = re.sub(r"\d+", "", note.message) if note.origin else note
            repeats[note.severity, note.origin, pattern].append(note)
        ordered = sorted(repeats.values(), key=lambda same: same[0].fails)
        return "\n".join(_render(same[0], len(set(same)) - 1) for same in ordered)


def _render(note: Note, more: int) -> str:
    again = f" (and {more} more like it at this line)" if more else ""
    lines = [f"{note.severity}: {note.message}{again}"]
    if note.origin:
        path, number = Path(note.origin.file), note.origin.line
        shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
        lines[0] = f"{shown}:{number}: {lines[0]}"
        source = path.read_bytes().splitlines() if path.is_file() else []
        lines += [f"{number:>5} | {text.decode(errors='replace').strip()}" for text in source[number - 1 : number]]
    return "\n".join([*lines, *(f"  {hint}" for hint in note.hints)])
