"""`TensorOps` as ONNX nodes (opset 18)."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from pipeline.backends.onnx.builder import BOOL, DTYPES, INT, Builder, Symbol
from pipeline.ir.ops.tensors import Extent, Function, Reduction, TensorOps
from pipeline.ir.values import DType

END = np.iinfo(np.int64).max


class OnnxTensorOps(Builder, TensorOps):
    training = False

    def extent(self, size: Extent) -> Symbol:
        return size if isinstance(size, Symbol) else self.literal(size)

    def extents(self, sizes: Sequence[Extent]) -> Symbol:
        """Numbers and scalars as one vector."""
        if not any(isinstance(each, Symbol) for each in sizes):
            return self.literal(list(sizes))
        parts = [self.unsqueeze(each, 0) if isinstance(each, Symbol) else self.literal([each]) for each in sizes]
        return self.concat(parts)

    def convert(self, x: Symbol, dtype: Any) -> Symbol:
        """`cast` to any numpy type."""
        wanted = np.dtype(dtype)
        return x if x.dtype == wanted else self.node("Cast", x, dtype=wanted, to=ir.DataType.from_numpy(wanted))

    def shape(self, x: Symbol, **axes: int) -> Symbol:
        """The sizes as a vector. `start` and `end` choose the axes."""
        return self.node("Shape", x, dtype=INT, **axes)

    def shape_with(self, x: Symbol, axis: int, sizes: Sequence[Extent]) -> Symbol:
        """The shape of x, with `sizes` in place of one axis."""
        before = [self.shape(x, start=0, end=axis)] if axis else []
        after = [self.shape(x, start=axis + 1)] if axis != -1 else []
        return self.concat([*before, self.extents(sizes), *after])

    def constant(self, values: Any, dtype: DType = "float") -> Symbol:
        return self.literal(values, DTYPES[dtype])

    def full(self, shape: Sequence[Extent], value: float, dtype: DType = "float") -> Symbol:
        return self.broadcast(self.constant(value, dtype), shape)

    def arange(self, count: Extent) -> Symbol:
        return self.node("Range", self.literal(0), self.extent(count), self.literal(1))

    def uniform(self, shape: Sequence[Extent]) -> Symbol:
        return self.node("RandomUniformLike", self.full(shape, 0))

    def cast(self, x: Symbol, dtype: DType) -> Symbol:
        return self.convert(self.extent(x), DTYPES[dtype])

    def size(self, x: Symbol, axis: int = 0) -> Symbol:
        return self.node("Gather", self.shape(x), self.literal(axis))

    def reshape(self, x: Symbol, shape: Sequence[Extent]) -> Symbol:
        inferred = any(isinstance(each, int) and each == -1 for each in shape)
        return self.node("Reshape", x, self.extents(shape), allowzero=int(not inferred))

    def transpose(self, x: Symbol, axes: Sequence[int]) -> Symbol:
        return self.node("Transpose", x, perm=list(axes))

    def unsqueeze(self, x: Symbol, axis: int) -> Symbol:
        return self.node("Unsqueeze", x, self.literal([axis]))

    def squeeze(self, x: Symbol, axis: int) -> Symbol:
        return self.node("Squeeze", x, self.literal([axis]))

    def broadcast(self, x: Symbol, shape: Sequence[Extent]) -> Symbol:
        return self.node("Expand", x, self.extents(shape))

    def concat(self, parts: Sequence[Symbol], axis: int = 0) -> Symbol:
        return self.node("Concat", *parts, axis=axis) if len(parts) > 1 else parts[0]

    def slice(self, x: Symbol, start: Extent, stop: Extent | None, axis: int = 0) -> Symbol:
        bounds = self.extents([start]), self.extents([END if stop is None else stop])
        return self.node("Slice", x, *bounds, self.literal([axis]))

    def pad(self, x: Symbol, before: int, after: int, axis: int = 0, value: float = 0) -> Symbol:
        return self.node("Pad", x, self.literal([before, after]), self.like(value, x), self.literal([axis]))

    def gather(self, x: Symbol, indices: Symbol, axis: int = 0) -> Symbol:
        return self.node("Gather", x, self.extent(indices), axis=axis)

    def gather_along(self, x: Symbol, indices: Symbol, axis: int) -> Symbol:
        return self.node("GatherElements", x, indices, axis=axis)

    def scatter(self, reduction: str, x: Symbol, indices: Symbol, count: Extent, fill: float) -> Symbol:
        """Reduce rows by index, with ScatterElements, because ScatterND races on repeated indices."""
        rows = self.node("Flatten", x, axis=1)
        start = self.broadcast(self.like(fill, x), [count, self.size(rows, 1)])
        cells = self.node("Expand", self.unsqueeze(indices, 1), self.shape(rows))
        filled = self.node("ScatterElements", start, cells, rows, axis=0, reduction=reduction)
        return self.node("Reshape", filled, self.concat([self.extents([count]), self.shape(x, start=1)]), allowzero=1)

    def scatter_add(self, x: Symbol, indices: Symbol, count: Extent) -> Symbol:
        return self.scatter("add", x, indices, count, 0)

    def nonzero(self, mask: Symbol) -> Symbol:
        return self.squeeze(self.node("NonZero", mask, dtype=INT), 0)

    def apply(self, function: Function, x: Symbol) -> Symbol:
        return self.node(function.capitalize(), x)

    def power(self, x: Symbol, exponent: Symbol | float) -> Symbol:
        return self.node("Pow", x, self.like(exponent, x))

    def maximum(self, a: Symbol, b: Symbol | float) -> Symbol:
        return self.node("Max", a, self.like(b, a))

    def minimum(self, a: Symbol, b: Symbol | float) -> Symbol:
        return self.node("Min", a, self.like(b, a))

    def clip(self, x: Symbol, low: float | None, high: float | None) -> Symbol:
        return self.node("Clip", x, *(None if bound is None else self.like(bound, x) for bound in (low, high)))

    def equal(self, a: Symbol, b: Symbol | float) -> Symbol:
        return self.node("Equal", a, self.like(b, a), dtype=BOOL)

    def where(self, mask: Symbol, a: Symbol | float, b: Symbol | float) -> Symbol:
        model = next(each for each in (a, b) if isinstance(each, Symbol))
        a, b = self.like(a, model), self.like(b, model)
        if model.dtype == BOOL:  # onnxruntime has no Where for booleans
            return (mask & a) | (~mask & b)
        return self.node("Where", mask, a, b, dtype=model.dtype)

    def reduce(self, how: Reduction, x: Symbol, axis: int, keep: bool = False) -> Symbol:
        op = "ReduceLogSumExp" if how == "logsumexp" else f"Reduce{how.capitalize()}"
        return self.node(op, x, self.literal([axis]), keepdims=int(keep))

    def cumsum(self, x: Symbol, axis: int = 0) -> Symbol:
        return self.node("CumSum", x, self.literal(axis))

    def argmax(self, x: Symbol, axis: int = -1) -> Symbol:
        return self.node("ArgMax", x, dtype=INT, axis=axis, keepdims=0)

    def top_k(self, x: Symbol, k: Extent) -> tuple[Symbol, Symbol]:
        values, places = self.nodes("TopK", [x, self.extents([k])], [x.dtype, INT], axis=-1)
        return values, places

    def softmax(self, x: Symbol, axis: int = -1) -> Symbol:
        return self.node("Softmax", x, axis=axis)

    def log_softmax(self, x: Symbol, axis: int = -1) -> Symbol:
        return self.node("LogSoftmax", x, axis=axis)

    def layer_norm(self, x: Symbol, weight: Symbol, bias: Symbol | None, epsilon: float) -> Symbol:
        return self.node("LayerNormalization", x, weight, bias, epsilon=epsilon)

    def translate(self, x: Symbol, table: Mapping[Any, int], default: int) -> Symbol:
        """The number that a table has for each string or integer."""
        keys = "keys_int64s" if x.dtype == INT else "keys_strings"
        # An attribute cannot be an empty list.
        table = table or {0 if x.dtype == INT else "": default}
        attributes = {keys: list(table), "values_int64s": list(table.values()), "default_int64": default}
        return self.node("LabelEncoder", x, dtype=INT, domain="ai.onnx.ml", **attributes)
