"""The notes of the process that runs a config. Each is placed at the line of the user's code that is running."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import FrameType

from converters.core.notes import ConversionError, Note, Notes, Origin

# The files that hold the user's code, as their frames name them. Whoever compiles one adds it.
user_files: set[str] = set()

_pinned: list[Origin | None] = []
_layer_names: list[object] = [None]


class ConfigError(ConversionError):
    """A mistake after which the config cannot go on running. Where it can, call `error` instead."""

    def __init__(self, message: str, *hints: str, origin: Origin | None = None) -> None:
        super().__init__(message, *hints, origin=origin)
        self.note = _located(self.note)


class _LocatedNotes(Notes):
    def add(self, note: Note) -> None:
        super().add(_located(note))


collected = _LocatedNotes()
error, unsupported, warn, inform = collected.error, collected.unsupported, collected.warn, collected.inform


def _located(note: Note) -> Note:
    """The note at the running line. An error also names the layer that is being made."""
    name = _layer_names[-1]
    if name and note.severity == "error" and f"`{name}`" not in note.message:
        note = replace(note, message=f"in `{name}`, {note.message}")
    return replace(note, origin=note.origin or here())


def user_frames() -> Iterator[FrameType]:
    """The running frames of the user's code, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code.co_filename in user_files:
            yield frame
        frame = frame.f_back


def here() -> Origin | None:
    """The line of the user's code that is running."""
    if _pinned:
        return _pinned[-1]
    frame = next(user_frames(), None)
    return Origin(frame.f_code.co_filename, frame.f_lineno) if frame else None


@contextmanager
def at(origin: Origin | None) -> Iterator[None]:
    """Within the block, place notes at this line."""
    _pinned.append(origin)
    try:
        yield
    finally:
        _pinned.pop()


@contextmanager
def concerning(name: object) -> Iterator[None]:
    """Within the block, name this layer in errors, if the config gave it a name."""
    _layer_names.append(name)
    try:
        yield
    finally:
        _layer_names.pop()
