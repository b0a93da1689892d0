"""Files of any format to chunks of rows."""

import glob
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from pipeline.compiler.schema.data import ENDINGS, Reading, file_ending
from pipeline.data.cells.dates import shows_day_first
from pipeline.data.chunk import Chunk
from pipeline.data.errors import RowLog, file_error
from pipeline.data.files.delimited import Delimited
from pipeline.data.files.json_lines import JsonLines
from pipeline.data.files.libsvm import Libsvm
from pipeline.data.files.parquet import Parquet
from pipeline.data.files.table import Table
from pipeline.syntax.diagnostics import Diagnostic, Location, PipelineError, suggest

FORMATS: dict[str, type[Table]] = {"csv": Delimited, "jsonl": JsonLines, "parquet": Parquet, "libsvm": Libsvm}
UNREAD_ENDINGS = (".xlsx", ".xls", ".ods", ".zip", ".tar", ".pkl", ".npy", ".npz")


def find_files(pattern: Path, at: Location | None = None) -> list[Path]:
    """The file itself, a folder's data files, or what a pattern matches; `part-2` comes before `part-10`."""
    if pattern.is_dir():
        found = [path for path in pattern.rglob("*") if file_ending(path) in ENDINGS and path.name[0] not in "._"]
    elif pattern.exists():
        return [pattern]
    else:
        # Folders that exist are taken as they are, though their names have brackets.
        root = next((parent for parent in pattern.parents if parent.is_dir()), Path())
        matches = glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
        found = [root / match for match in matches]
    if not (found := [path for path in found if path.is_file()]):
        beside = [path.name for path in itertools.islice(pattern.parent.glob("*"), 1000) if path != pattern]
        raise PipelineError(
            Diagnostic(f"there is no data file at `{pattern}`", at, fix=suggest(pattern.name, beside, 0))
        )
    return sorted(found, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))


def open_table(path: Path, reading: Reading, expected: Iterable[str]) -> Table:
    """`expected` names some columns, by which a header is told from a title."""
    if file_ending(path) in UNREAD_ENDINGS:
        raise file_error(path, f"`{file_ending(path)}` files are not read", "Save it as CSV, Parquet or JSON Lines.")
    if not path.is_file():
        raise file_error(path, "data is read from files, not from pipes or devices", "Save it to a file first.")
    format = ENDINGS.get(file_ending(path)) or reading.format or "csv"
    return FORMATS[format](path, reading.model_copy(update={"format": format}), list(expected))


def read_chunks(paths: Sequence[Path], reading: Reading, columns: Sequence[str], log: RowLog) -> Iterator[Chunk]:
    for path in paths:
        day_first = None
        for chunk in open_table(path, reading, columns).read(columns, log):
            log.read += len(chunk)
            day_first = shows_day_first(chunk.cells.values()) if day_first is None else day_first
            if len(chunk):
                yield replace(chunk, files=(replace(chunk.file, day_first=day_first),))
        pa.default_memory_pool().release_unused()
