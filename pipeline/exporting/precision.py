"""Storing weights in fewer bits: as float16, or as int8 with scales."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pipeline.exporting.options import Storage
from pipeline.ir.graph import Graph
from pipeline.ir.parameters import Parameter

SMALLEST = 256  # values; a smaller tensor saves less than the nodes that widen it take
SHORTEST_ROW = 8  # with fewer values, a scale for each row would take up most of the saving


@dataclass(frozen=True)
class QuantizedWeight:
    """A weight as `values`, times `scale` if it has one."""

    values: np.ndarray
    scale: np.ndarray | None = None  # of the same rank

    def dequantized(self) -> np.ndarray:
        wide = self.values.astype(np.float32)
        return wide if self.scale is None else np.multiply(wide, self.scale, out=wide)


def _to_int8(parameter: Parameter, array: np.ndarray) -> QuantizedWeight:
    """Quantize with a scale for each row of a table, filter of a convolution, or column of a matrix."""
    per_row = (parameter.by_row or array.ndim > 2) and array[0].size >= SHORTEST_ROW
    axes = tuple(range(1, array.ndim)) if per_row else (0,)
    largest = np.maximum(array.max(axes, keepdims=True), -array.min(axes, keepdims=True))
    scale = np.maximum(largest / np.float32(127), np.finfo(np.float32).tiny)
    steps = array / scale
    return QuantizedWeight(np.rint(steps, out=steps).astype(np.int8), scale)


def quantize(graph: Graph, weights: Mapping[str, np.ndarray], storage: Storage) -> dict[str, QuantizedWeight]:
    """The matrices and tables in fewer bits. It leaves out vectors, statistics, and weights that would overflow."""
    if storage == "fp32":
        return {}
    found, limit = {}, np.finfo(np.float16 if storage == "fp16" else np.float32).max
    for name, parameter in graph.parameters.items():
        array = weights[name]
        if array.ndim < 2 or array.size < SMALLEST or parameter.statistic:
            continue
        if max(array.max(), -array.min()) <= limit:
            found[name] = QuantizedWeight(array.astype(np.float16)) if storage == "fp16" else _to_int8(parameter, array)
    return found
