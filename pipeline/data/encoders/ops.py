"""The operations that encoders are written against, and their numpy form.

Each encoder is written once. On numpy it encodes training data; on the ONNX builder it becomes part of the exported
graph. It uses only operations that give the same bits in both.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, cast

import numpy as np
import pyarrow as pa

from pipeline.ir.ops import Ops
from pipeline.ir.values import Tensor

_DTYPES = {"float": np.float32, "int": np.int64, "bool": np.bool_}


class EncoderOps(Ops, Protocol):
    def convert(self, x: Tensor, dtype: Any) -> Tensor:
        """`cast` to any numpy type."""

    def translate(self, x: Tensor, table: Mapping[Any, int], default: int) -> Tensor:
        """Look up each string or integer in a table."""


class _NumpyOps:
    """The part of `Ops` that encoders and `ir.segments` use."""

    arange = staticmethod(np.arange)
    clip = staticmethod(np.clip)
    concat = staticmethod(np.concatenate)
    cumsum = staticmethod(np.cumsum)
    equal = staticmethod(np.equal)
    maximum = staticmethod(np.maximum)
    minimum = staticmethod(np.minimum)
    nonzero = staticmethod(np.flatnonzero)
    reshape = staticmethod(np.reshape)
    size = staticmethod(len)
    transpose = staticmethod(np.transpose)
    unsqueeze = staticmethod(np.expand_dims)
    where = staticmethod(np.where)

    def constant(self, values: Any, dtype: str = "float") -> np.ndarray:
        return np.asarray(values, _DTYPES[dtype])

    def full(self, shape: Sequence[int], value: float, dtype: str = "float") -> np.ndarray:
        return np.full(shape, value, _DTYPES[dtype])

    def cast(self, x: np.ndarray, dtype: str) -> np.ndarray:
        return self.convert(x, _DTYPES[dtype])

    def convert(self, x: np.ndarray, dtype: Any) -> np.ndarray:
        return x.astype(dtype, copy=False)

    def slice(self, x: np.ndarray, start: int, stop: int | None) -> np.ndarray:
        return x[start:stop]

    def pad(self, x: np.ndarray, before: int, after: int, value: float = 0) -> np.ndarray:
        return np.concatenate([np.full(before, value, x.dtype), x, np.full(after, value, x.dtype)])

    def gather(self, x: np.ndarray | pa.Array, indices: np.ndarray, axis: int = 0) -> np.ndarray:
        return x.take(indices) if isinstance(x, pa.Array) else x.take(indices, axis)

    def scatter_add(self, x: np.ndarray, indices: np.ndarray, count: int) -> np.ndarray:
        sums = np.zeros(count, x.dtype)
        np.add.at(sums, indices, x)
        return sums

    def apply(self, function: str, x: np.ndarray) -> np.ndarray:
        return getattr(np, function)(x)

    def reduce(self, how: str, x: np.ndarray, axis: int) -> np.ndarray:
        return getattr(x, how)(axis)

    def segment_ids(self, lengths: np.ndarray) -> np.ndarray:
        return np.repeat(np.arange(len(lengths)), lengths)

    def translate(self, x: np.ndarray | pa.Array, table: Mapping[Any, int], default: int) -> np.ndarray:
        distinct = pa.array(x).dictionary_encode()
        found = np.array([table.get(key, default) for key in distinct.dictionary.to_pylist()], np.int64)
        return found[distinct.indices.to_numpy()]


NUMPY = cast(EncoderOps, _NumpyOps())
