"""Training on tables in memory. They are saved with the run, so that it can be resumed, evaluated and repeated."""

import hashlib
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.api.specs import load
from pipeline.compiler.spec import Spec
from pipeline.data.cells.scalars import is_text
from pipeline.data.files import open_table
from pipeline.data.files.memory import Frame, Tables, source_of
from pipeline.data.splits import SPLITS, files_of
from pipeline.store.files import write_bytes, write_text
from pipeline.store.folder import LOCK
from pipeline.syntax.diagnostics import PipelineError
from pipeline.syntax.templates import escaped

SAVED_TABLES = "tables"  # the subfolder


@contextmanager
def with_tables(spec: Spec, given: Mapping[str, Tables | None], folder: Path) -> Iterator[Spec]:
    """The spec with these paths or tables as its splits. A failure that leaves no run in `folder` leaves no table."""
    is_new, paths = not folder.exists(), {}
    try:
        for split, data in given.items():
            if data is not None:
                source = source_of(data)
                paths[split] = _saved(source, spec, folder / SAVED_TABLES) if isinstance(source, Frame) else source
        yield load(spec, overrides={f"data.{split}": escaped(str(path)) for split, path in paths.items()})
    except PipelineError:
        if is_new and {each.name for each in folder.glob("*")} - {LOCK} == {SAVED_TABLES}:
            shutil.rmtree(folder)
        raise


def make_relative(spec_file: Path, folder: Path) -> None:
    """Name a run's own tables by relative paths. A run in an object store has absolute paths for all else."""
    text, prefix = spec_file.read_text("utf-8"), escaped(f"{(folder / SAVED_TABLES).absolute()}{os.sep}")
    if prefix in text:
        write_text(spec_file, text.replace(prefix, f"{SAVED_TABLES}/"))


def _saved(frame: Frame, spec: Spec, folder: Path) -> Path:
    """Save a table as Parquet. The file is named after its contents, so it never replaces an earlier run's."""
    table, buffer = frame.to_arrow(), pa.BufferOutputStream()
    images = {column for name, each in spec.inputs.items() if each.image for column in each.column_names(name)}
    for at, name in enumerate(table.column_names):
        if name in images and is_text(table[at]):  # in a file, they would be relative to it
            paths = [each and str(Path(each).absolute()) for each in table[at].to_pylist()]
            table = table.set_column(at, name, pa.array(paths, pa.string()))
    try:
        pq.write_table(table, buffer)
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
        raise PipelineError(f"cannot save the table as Parquet: {error}") from None
    content = memoryview(buffer.getvalue())
    path = folder / f"{hashlib.sha256(content).hexdigest()[:12]}.parquet"
    if not path.exists():
        write_bytes(path, content.tobytes())
    return path


def require_columns(spec: Spec, columns: Sequence[str]) -> None:
    """Refuse a misspelt column before training, and not after it."""
    for paths in (files_of(spec, split) for split in SPLITS) if columns else ():
        if paths and (table := open_table(paths[0], spec.data.reading, columns)).names:
            table.positions(columns)
