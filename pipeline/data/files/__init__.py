"""Files of any format to chunks of rows."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import pyarrow as pa

from pipeline.compiler.schema.data import ENDINGS, Reading, file_ending
from pipeline.data.cells.dates import observe_dates
from pipeline.data.cells.numbers import observe_numbers
from pipeline.data.chunk import KEPT, Chunk, File
from pipeline.data.errors import RowLog, file_error
from pipeline.data.files.delimited import Delimited
from pipeline.data.files.json_lines import JsonLines
from pipeline.data.files.libsvm import Libsvm
from pipeline.data.files.memory import DataSource, Frame, MemoryTable
from pipeline.data.files.parquet import Parquet
from pipeline.data.files.spreadsheet import Spreadsheet
from pipeline.data.files.table import Table
from pipeline.data.notation import ColumnRule
from pipeline.store.files import files_matching
from pipeline.syntax.diagnostics import Diagnostic, Location, PipelineError, suggest
from pipeline.syntax.urls import as_path

FORMATS: dict[str, type[Table]] = {
    "csv": Delimited,
    "jsonl": JsonLines,
    "parquet": Parquet,
    "libsvm": Libsvm,
    "xlsx": Spreadsheet,
}
UNREAD_ENDINGS = (".zip", ".tar", ".pkl", ".npy", ".npz")
_HIDDEN_FOLDER = re.compile(r"\..*|_temporary|_delta_log|_spark_metadata|__MACOSX")


def find_files(pattern: Path, at: Location | None = None) -> list[Path]:
    """The file itself, a folder's data files, or what a pattern matches; `part-2` comes before `part-10`."""
    pattern = as_path(pattern)
    if pattern.is_dir():
        found = _files_under(pattern)
    elif pattern.exists():
        return [pattern]
    else:
        found = list(files_matching(pattern))
    if not (found := [path for path in found if path.is_file()]):
        beside = [path.name for path in itertools.islice(pattern.parent.glob("*"), 1000) if path != pattern]
        raise PipelineError(
            Diagnostic(f"there is no data file at `{pattern}`", at, fix=suggest(pattern.name, beside, 0))
        )
    return sorted(found, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))


def find_sources(source: DataSource) -> Sequence[DataSource]:
    return [source] if isinstance(source, Frame) else find_files(source)


def _files_under(folder: Path) -> list[Path]:
    """Data files that are not hidden, nor in a folder such as `_delta_log`. Spreadsheets count only if alone."""
    found = [path for path in folder.rglob("*") if file_ending(path) in ENDINGS and path.name[0] not in "._~"]
    found = [path for path in found if not any(map(_HIDDEN_FOLDER.fullmatch, path.relative_to(folder).parent.parts))]
    return [path for path in found if ENDINGS[file_ending(path)] != "xlsx"] or found


def open_table(
    path: DataSource, reading: Reading, expected: Iterable[str], rules: Mapping[str, ColumnRule] | None = None
) -> Table:
    """Open a file and find its header. `expected` names some columns, by which a header is told from a title."""
    if isinstance(path, Frame):
        file = File(Path(str(path)), reading.model_copy(update={"format": "jsonl"}), rules or {})
        return MemoryTable(path, file, [name.removeprefix(KEPT) for name in expected])
    if file_ending(path) in UNREAD_ENDINGS:
        raise file_error(path, f"`{file_ending(path)}` files are not read", "Save it as CSV, Parquet or JSON Lines.")
    if not path.is_file():
        raise file_error(path, "data is read from files, not from pipes or devices", "Save it to a file first.")
    format = ENDINGS.get(file_ending(path)) or reading.format or "csv"
    file = File(path, reading.model_copy(update={"format": format}), rules or {})
    return FORMATS[format](file, [name.removeprefix(KEPT) for name in expected])


def read_chunks(
    paths: Iterable[DataSource | Table],
    reading: Reading,
    columns: Sequence[str],
    log: RowLog,
    rules: Mapping[str, ColumnRule] | None = None,
) -> Iterator[Chunk]:
    for path in paths:
        table = path if isinstance(path, Table) else open_table(path, reading, columns, rules)
        for chunk in filter(len, table.read(columns, log)):
            log.read += len(chunk)
            for name, cells in chunk.cells.items():
                notation = chunk.notation(name)
                if notation.rule.is_number:
                    observe_numbers(cells, notation)
                if notation.rule.is_date:
                    observe_dates(cells, notation)
            yield chunk
        for name in table.file.seen if table.part.stop is None else ():
            for message in table.file.notation(name).unit_warnings():
                log.warn(f"{table.path}: {message}")
        pa.default_memory_pool().release_unused()
