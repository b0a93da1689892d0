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
    def _header(self, expected: Sequence[str]) -> list[str]:
        with self._open() as file:
            return file.schema_arrow.names

    def _open(self) -> pq.ParquetFile:
        if isinstance(self.path, ObjectPath):  # a request for each few pages would be slow
            return pq.ParquetFile(self.path.open_native(), pre_buffer=True)
        return pq.ParquetFile(self.path, buffer_size=CHUNK_BYTES // 16, pre_buffer=False)

    def _chunks(self, positions: dict[str, int], log: RowLog) -> Iterator[Chunk]:
        names = list(dict.fromkeys(self.names[position] for position in positions.values()))
        with self._open() as file:
            first = 1
            for group in range(file.num_row_groups):
                size = _rows_per_chunk(file.metadata.row_group(group))
                for rows in file.iter_batches(size, [group], names):
                    cells = {name: decoded(rows[self.names[position]]) for name, position in positions.items()}
                    yield Chunk.of(self.file, cells, first + np.arange(len(rows)))
                    first += len(rows)


def _rows_per_chunk(group: pq.RowGroupMetaData) -> int:
    values = sum(group.column(index).num_values for index in range(group.num_columns))
    return max(1, DECODED_BYTES * group.num_rows // max(8 * values, group.total_byte_size, 1))


def decoded(array: pa.Array) -> pa.Array:
    if isinstance(array, pa.ExtensionArray) and array.type.extension_name == "arrow.uuid":
        return pa.array([each and str(each) for each in array.to_pylist()], pa.string())
    if isinstance(array, pa.ExtensionArray):
        return array.storage
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
