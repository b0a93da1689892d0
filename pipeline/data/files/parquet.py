"""Parquet, read a few pages at a time however large its row groups are."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.data.chunk import CHUNK_BYTES, Chunk
from pipeline.data.errors import RowLog
from pipeline.data.files.table import Table
from pipeline.syntax.urls import ObjectPath

DECODED_BYTES = 4 * CHUNK_BYTES


class Parquet(Table):
    _metadata: pq.FileMetaData | None = None  # so that each part need not read the footer again

    def _header(self, expected: Sequence[str]) -> list[str]:
        with self._open() as file:
            self._metadata = file.metadata
            return file.schema_arrow.names

    def _open(self) -> pq.ParquetFile:
        if isinstance(self.path, ObjectPath):  # a request for each few pages would be slow
            return pq.ParquetFile(self.path.open_native(), metadata=self._metadata, pre_buffer=True)
        return pq.ParquetFile(self.path, metadata=self._metadata, buffer_size=CHUNK_BYTES // 16, pre_buffer=False)

    def cuts(self, part_bytes: int) -> list[int]:
        """Parts of about equally many row groups."""
        assert self._metadata
        groups = self._metadata.num_row_groups
        count = min(groups, self.path.stat().st_size // part_bytes)
        return [groups * index // count for index in range(1, count)]

    def _chunks(self, positions: dict[str, int], log: RowLog) -> Iterator[Chunk]:
        names = list(dict.fromkeys(self.names[position] for position in positions.values()))
        part, cursor = self.part, self.part.cursor
        with self._open() as file:
            for group in range(file.num_row_groups)[part.start : part.stop]:
                size = _rows_per_chunk(file.metadata.row_group(group))
                for rows in file.iter_batches(size, [group], names):
                    cells = {name: decoded(rows[self.names[position]]) for name, position in positions.items()}
                    yield Chunk.of(self.file, cells, cursor.rows + 1 + np.arange(len(rows)))
                    cursor.rows += len(rows)


def _rows_per_chunk(group: pq.RowGroupMetaData) -> int:
    values = sum(group.column(index).num_values for index in range(group.num_columns))
    return max(1, DECODED_BYTES * group.num_rows // max(8 * values, group.total_byte_size, 1))


def decoded(array: pa.Array) -> pa.Array:
    if isinstance(array, pa.ExtensionArray) and array.type.extension_name == "arrow.uuid":
        return pa.array([each and str(each) for each in array.to_pylist()], pa.string())
    if isinstance(array, pa.ExtensionArray):
        return array.storage
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
