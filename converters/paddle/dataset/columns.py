"""Rows to Parquet, a row group at a time. Each value is checked against its input's type as it arrives."""

from array import array
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from converters.paddle.input_types import InputType
from converters.paddle.python2 import strings

_GROUP_BYTES = 1 << 25
_INTEGERS = (int, np.integer)


class RowError(Exception):
    """A row does not hold what its input's type says."""


def _sequence(value: Any, wanted: str) -> Any:
    if isinstance(value, str | dict) or not hasattr(value, "__iter__"):
        raise RowError(f"should be {wanted}, but is {value!r:.60}")
    return value if hasattr(value, "__len__") else list(value)


def _numbers(value: Any, wanted: str) -> np.ndarray:
    try:
        numbers = np.asarray(value)
    except ValueError:  # ragged
        numbers = np.asarray(None)
    if numbers.dtype.kind not in "biuf":
        raise RowError(f"should be {wanted}, but is {value!r:.60}")
    return numbers


class _Column:
    """One input's values, flat, with the lengths of each level of lists around them, outermost first."""

    def __init__(self, type: InputType) -> None:
        self.type = type
        lists = type.depth + {"ids": 0, "dense": 1, "sparse_binary": 1, "sparse_float": 2}[type.kind]
        self.lengths = [array("q") for _ in range(lists)]
        # Doubles hold an id exactly beside its value.
        self.values: array[Any] = array({"dense": "f", "sparse_float": "d"}.get(type.kind, "q"))

    def buffers(self) -> list["array[Any]"]:
        return [self.values, *self.lengths]

    def add(self, value: Any, level: int = 0) -> None:
        kind, depth = self.type.kind, self.type.depth
        if kind == "ids" and level == depth:
            self.add_id(value)
        elif (kind == "ids" and level == depth - 1) or (kind == "sparse_binary" and level == depth):
            ids = _numbers(_sequence(value, "a list of ids"), "a list of ids")
            if ids.size != len(ids):
                raise RowError(f"should be a list of ids, but is {value!r:.60}")
            self.extend(self.checked_ids(ids), level, len(ids))
        elif level < depth:
            steps = _sequence(value, "a sequence")
            self.lengths[level].append(len(steps))
            for step in steps:
                self.add(step, level + 1)
        elif kind == "dense":
            numbers = _numbers(value, f"{self.type.size} numbers")
            if numbers.size != self.type.size:
                raise RowError(f"should be {self.type.size} numbers, but has {numbers.size}")
            self.extend(numbers, level, numbers.size)
        else:
            pairs = _numbers(_sequence(value, "a list of (id, value) pairs"), "a list of (id, value) pairs")
            if len(pairs) and pairs.shape[1:] != (2,):
                raise RowError(f"should be a list of (id, value) pairs, but is {value!r:.60}")
            self.checked_ids(pairs.reshape(-1, 2)[:, 0])
            self.extend(pairs, level, len(pairs))
            self.lengths[level + 1].extend([2] * len(pairs))

    def add_id(self, value: Any) -> None:
        if not (isinstance(value, _INTEGERS) and 0 <= value < self.type.size):
            ids = _numbers(value, "an id")
            if ids.size != 1:
                raise RowError(f"should be one id, but is {value!r:.60}")
            value = self.checked_ids(ids).item()
        self.values.append(int(value))

    def checked_ids(self, ids: np.ndarray) -> np.ndarray:
        wrong = (ids < 0) | (ids >= self.type.size)
        if ids.dtype.kind == "f":
            wrong |= ids != np.floor(ids)
        if wrong.any():
            raise RowError(f"holds {ids[wrong].flat[0]}, but its ids are the whole numbers 0 to {self.type.size - 1}")
        return ids

    def extend(self, numbers: np.ndarray, level: int, length: int) -> None:
        self.values.frombytes(numbers.astype(self.values.typecode).tobytes())
        self.lengths[level].append(length)

    def to_arrow(self) -> pa.Array:
        # From buffers, since `pa.array` would import pandas to see whether it was handed a Series.
        kind = pa.from_numpy_dtype(np.dtype(self.values.typecode))
        column = pa.Array.from_buffers(kind, len(self.values), [None, pa.py_buffer(self.values)])
        for lengths in reversed(self.lengths):
            offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
            buffers = [None, pa.py_buffer(offsets)]
            column = pa.Array.from_buffers(pa.list_(column.type), len(lengths), buffers, children=[column])
        return column


class RowWriter:
    """Appends rows to a Parquet file that has one column an input."""

    def __init__(self, path: Path, types: Mapping[str, InputType]) -> None:
        self.types = types
        self.rows = 0
        self.start_group()
        self.file = pq.ParquetWriter(path, self.table().schema, compression="zstd")
        self.start_group()

    def start_group(self) -> None:
        self.columns = {name: _Column(type) for name, type in self.types.items()}
        self.buffers = [buffer for column in self.columns.values() for buffer in column.buffers()]

    def table(self) -> pa.Table:
        columns = [column.to_arrow() for column in self.columns.values()]
        return pa.Table.from_arrays(columns, names=[strings.to_text(name) for name in self.columns])

    def add(self, row: Mapping[str, Any]) -> None:
        """Add a row, or raise RowError and add none of it."""
        before = [len(buffer) for buffer in self.buffers]
        for name, column in self.columns.items():
            try:
                if row.get(name) is None:
                    raise RowError("is missing")
                column.add(row[name])
            except RowError as error:
                for buffer, length in zip(self.buffers, before, strict=True):
                    del buffer[length:]
                raise RowError(f"`{name}` {error}") from None
        self.rows += 1
        if 8 * sum(before) > _GROUP_BYTES:
            self.flush()

    def flush(self) -> None:
        if (group := self.table()).num_rows:
            self.file.write_table(group)
        self.start_group()
