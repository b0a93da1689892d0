"""Run a source once and store its rows beside the spec."""

import sys
import time
from pathlib import Path

from converters.paddle import child, notes
from converters.paddle.dataset.columns import RowError, RowWriter
from converters.paddle.dataset.sources import LegacyRows
from converters.paddle.notes import ConfigError
from converters.paddle.runtime import failures
from converters.paddle.runtime.capture import captured
from converters.paddle.selection import LegacyRecording

_PROGRESS_SECONDS = 10


def convert(split: str, source: LegacyRows, recording: LegacyRecording, path: Path, seconds: float) -> int:
    """Write the split to `path`, and count its rows. One that cannot be read in full leaves no file, and gives 0."""
    path.parent.mkdir(exist_ok=True)
    writer = RowWriter(path, {name: type for name, type in recording.types.items() if name in source.names})
    try:
        with child.time_limit(seconds):
            _copy(split, source, writer)
        rows = writer.rows
    except failures.FAILURES as error:
        rows, note = 0, failures.explain(error, source.origin)
        failures.report(note, f"the {split} data is not converted: ", isinstance(error, failures.NOT_ON_THIS_MACHINE))
    else:
        if not rows and not captured.downloads:
            notes.warn(f"the {split} data has no rows, so it is left out", origin=source.origin)
    writer.file.close()
    if not rows:
        path.unlink()
    return rows


def _copy(split: str, source: LegacyRows, writer: RowWriter) -> None:
    skipped: list[str] = []
    reported = time.monotonic()
    for number, row in enumerate(source.rows(), 1):
        try:
            writer.add(row)
        except RowError as error:
            if not source.skips_bad_rows:
                raise ConfigError(f"in row {number}, {error}", origin=source.code or source.origin) from None
            skipped = skipped or [f"The first is row {number}, where {error}."]
        if time.monotonic() > reported + _PROGRESS_SECONDS:
            reported = time.monotonic()
            print(f"{split} data: {number:,} rows so far", file=sys.stderr)
    writer.flush()
    if skipped:
        message = f"{number - writer.rows} {split} rows that do not fit their types are left out, as the provider asks"
        notes.warn(message, *skipped, origin=source.code)
