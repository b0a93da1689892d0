"""Report an exception from the user's code at its own line, without the converter's frames."""

import difflib
import traceback
from dataclasses import replace
from pathlib import Path
from types import FrameType

from converters.core.notes import ConversionError, Note, Origin
from converters.paddle import notes
from converters.paddle.child import TimeLimitError
from converters.paddle.python2.missing import MissingModuleError
from converters.paddle.runtime import fragments

# All that the user's code can raise, short of an interrupt. Its mistakes are reported, never raised.
FAILURES = (Exception, SystemExit, TimeLimitError, MissingModuleError)
# These are no mistake in the config.
NOT_ON_THIS_MACHINE = (FileNotFoundError, ModuleNotFoundError, MissingModuleError)


def explain(error: BaseException, fallback: Origin | None = None) -> Note:
    """The error as a note at the innermost line of the user's code, or else at `fallback`."""
    if isinstance(error, SyntaxError) and error.filename in notes.user_files:
        path, line = str(error.filename), error.lineno or 1
        source = Path(path).read_text("utf-8-sig", "replace").splitlines()
        markup = fragments.markup_error(path, source, line)
        return markup or Note("error", f"syntax error: {error.msg}", Origin(path, line))
    frames = [pair for pair in traceback.walk_tb(error.__traceback__) if pair[0].f_code.co_filename in notes.user_files]
    lines = [Origin(frame.f_code.co_filename, line) for frame, line in frames]
    if isinstance(error, ConversionError):
        return replace(error.note, origin=error.note.origin or (lines[-1] if lines else fallback))
    message, hints = _cause(error, frames[-1][0] if frames else None)
    # Only the first line of each other file: enough to find the way there, even out of a deep recursion.
    callers = {origin.file: origin for origin in reversed(lines) if origin.file != lines[-1].file}
    reached = [f"Reached from {Path(origin.file).name}:{origin.line}." for origin in callers.values()]
    return Note("error", message, lines[-1] if lines else fallback, (*reached, *hints))


def report(note: Note, prefix: str = "", harmless: bool = False) -> None:
    (notes.warn if harmless else notes.error)(prefix + note.message, *note.hints, origin=note.origin)


def _cause(error: BaseException, frame: FrameType | None) -> tuple[str, list[str]]:
    match error:
        case TimeLimitError():
            return f"stopped here, {error}", ["If it does end, allow more with --time-limit SECONDS."]
        case MissingModuleError():
            return str(error), [error.absence.fix]
        case SystemExit():
            said = f"with status {error.code}" if isinstance(error.code, int) else f"saying: {error.code}"
            return f"the script exited {said}", ["If it takes arguments, give them after `--`."]
        case FileNotFoundError():
            where = "It was looked for in the working directory and in the config's folder."
            return f"there is no file {error.filename}" if error.filename else str(error), [where]
        case NameError(name=str(name)) if frame:
            known = [*frame.f_locals, *frame.f_globals, *frame.f_builtins]
            statement = fragments.import_for(name)
            return f"`{name}` is not defined", [f"Add:  {statement}"] if statement else _closest(name, known)
        case AttributeError(name=str(name)):
            return f"AttributeError: {error}", _closest(name, dir(error.obj))
        case ImportError():
            return str(error).removesuffix(" (unknown location)"), []
    return f"{type(error).__name__}: {error}".removesuffix(": "), []


def _closest(name: str, known: list[str]) -> list[str]:
    return [f"Did you mean `{match}`?" for match in difflib.get_close_matches(name, known, 1, 0.75)]
