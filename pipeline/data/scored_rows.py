"""Reads scored rows again, to get what their batches lack: the raw columns, and columns that no input reads."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from pipeline.compiler.spec import Spec
from pipeline.data.cells.scalars import words
from pipeline.data.chunk import KEPT, Chunk
from pipeline.data.encoders import Encoders
from pipeline.data.errors import RowLog
from pipeline.data.files.memory import DataSource
from pipeline.data.reader import Reader, Rows
from pipeline.data.shares.passes import converted_rows
from pipeline.data.splits import files_of
from pipeline.ir.graph import Graph

FILE, ROW = "(file)", "(row)"  # columns that can be kept: the path of a row's file, and its number there from 1
PIECE_ROWS = 2048


def rows_of_files(
    sources: Sequence[DataSource], encoders: Encoders, graph: Graph, keep: Sequence[str] = (), limit: int | None = None
) -> Iterator[Rows]:
    """The rows that `open_data` has, in its order, with the columns `keep` as text."""
    reader, log = Reader(encoders, graph.inputs, graph.pairings), RowLog(encoders.reading.bad_rows)
    return _rows(reader, reader.chunks(sources, log, limit, also=_in_files(keep)), log, keep)


def rows_of_split(
    spec: Spec, split: str, encoders: Encoders, graph: Graph, keep: Sequence[str] = (), limit: int | None = None
) -> Iterator[Rows]:
    """The rows of a split of `open_splits`, in its order, with the columns `keep` as text."""
    if split != "train" and split not in spec.data.held_out:
        return rows_of_files(files_of(spec, split), encoders, graph, keep, limit)
    reader, log = Reader(encoders, graph.inputs, graph.pairings), RowLog(spec.data.bad_rows)
    chunks = converted_rows(spec, "train", reader, lambda _, chunks, log: chunks, log, limit, also=_in_files(keep))
    return _rows(reader, (chunk for name, chunk in chunks if name == split), log, keep)


def _in_files(keep: Sequence[str]) -> list[str]:
    return [name for name in keep if name not in (FILE, ROW)]


def _rows(reader: Reader, chunks: Iterable[Chunk], log: RowLog, keep: Sequence[str]) -> Iterator[Rows]:
    for chunk in chunks:
        kept = {KEPT + name: _kept(chunk, name) for name in keep}
        yield from reader.rows(replace(chunk, cells=chunk.cells | kept), log, PIECE_ROWS, keep)


def _kept(chunk: Chunk, name: str) -> pa.Array:
    if name == FILE:
        return pa.array([str(file.path) for file in chunk.files]).take(chunk.places[:, 0])
    return pa.array(chunk.places[:, 1]) if name == ROW else words(chunk.cells[name], chunk.notation(name))
