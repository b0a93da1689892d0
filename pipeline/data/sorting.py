"""Sorting more rows than memory holds."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.data.chunk import CHUNK_BYTES, Chunk, File
from pipeline.syntax.diagnostics import PipelineError

MEMORY = "128MB"
_PLACES = ["file", "row", "line"]


def sorted_chunks(chunks: Iterable[Chunk], keys: Sequence[str]) -> Iterator[Chunk]:
    """Sort rows by the columns `keys`, then by file order. All chunks must have the same column types."""
    import duckdb

    rest = (chunk for chunk in chunks if len(chunk))
    if (first := next(rest, None)) is None:
        return
    # SQL sees no name that a user wrote.
    aliases = {name: f"c{position}" for position, name in enumerate(first.cells)}
    order = ", ".join([*(aliases[key] for key in keys), *(f'"{name}"' for name in _PLACES)])
    rows_at_once = max(1, CHUNK_BYTES * len(first) // sum(array.nbytes + 1 for array in first.cells.values()))
    with tempfile.TemporaryDirectory(prefix="pipeline-") as folder:
        spilled = Path(folder, "rows.parquet")
        files = _spill(itertools.chain([first], rest), aliases, spilled)
        with duckdb.connect(config={"memory_limit": MEMORY, "threads": 1, "temp_directory": folder}) as database:
            try:
                for rows in database.read_parquet(str(spilled)).order(order).to_arrow_reader(rows_at_once):
                    cells = {name: rows[alias] for name, alias in aliases.items()}
                    yield Chunk(cells, np.stack([rows[name].to_numpy() for name in _PLACES], axis=1), files)
            except (duckdb.OutOfMemoryException, duckdb.IOException) as error:
                raise PipelineError(f"cannot sort the time series: {str(error).splitlines()[0]}") from None


def _spill(chunks: Iterable[Chunk], aliases: dict[str, str], path: Path) -> tuple[File, ...]:
    """Write the chunks to one Parquet file. Returns the source files, which its `file` column indexes."""
    files: dict[Path, tuple[int, File]] = {}
    writer = None
    for chunk in chunks:
        numbers = np.array([files.setdefault(file.path, (len(files), file))[0] for file in chunk.files])
        columns = [*(chunk.cells[name] for name in aliases), numbers[chunk.places[:, 0]], *chunk.places.T[1:]]
        table = pa.table(columns, names=[*aliases.values(), *_PLACES])
        writer = writer or pq.ParquetWriter(path, table.schema)
        writer.write_table(table)
    if writer:
        writer.close()
    return tuple(file for _, file in files.values())
