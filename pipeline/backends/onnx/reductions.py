"""The rows that a `ReduceRows` node sums for each sample, or takes the maximum of. The passes choose how."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from pipeline.backends.onnx.builder import Symbol
from pipeline.backends.onnx.tensors import OnnxTensorOps


@dataclass(frozen=True)
class DenseRows:
    """The rows of one tensor."""

    x: Symbol
    lengths: tuple[Symbol]
    how: Literal["sum", "max"]

    @property
    def dtypes(self) -> list[np.dtype]:
        return [self.x.dtype]

    @property
    def neutral(self) -> float:
        """The result for a sample without rows."""
        return 0 if self.how == "sum" else -math.inf if self.x.dtype.kind == "f" else -(2**63)

    def packed(self, ops: OnnxTensorOps) -> list[Symbol]:
        """The tensors to reduce, each [rows, ...]."""
        return [self.x]

    def row_shape(self, ops: OnnxTensorOps) -> Symbol:
        return ops.shape(self.x, start=1)

    def reduce_all(self, ops: OnnxTensorOps) -> list[Symbol]:
        """The results for a batch of one sample."""
        x = self.x if self.how == "sum" else ops.pad(self.x, 0, 1, value=self.neutral)  # old ReduceMax needs a row
        return [ops.reduce(self.how, x, 0, keep=True)]

    def reduce_padded(self, ops: OnnxTensorOps, places: Symbol) -> list[Symbol]:
        """The results, from the places of each sample's rows: [samples, most], padded with -1."""
        filled = ops.pad(self.x, 0, 1, value=self.neutral)  # with the row that -1 reads
        return [ops.reduce(self.how, ops.gather(filled, places), 1)]


@dataclass(frozen=True)
class TableRows:
    """The rows of each table that a sparse value selects. Its methods are those of `DenseRows`.

    A table gives a sum and, if wanted, the sum of its terms' squares.
    """

    how: ClassVar[Literal["sum"]] = "sum"
    neutral: ClassVar[float] = 0

    ids: Symbol
    lengths: tuple[Symbol, ...]  # the counts of each part of the value; the parts lie end to end
    values: Symbol | None
    tables: tuple[Symbol, ...]
    with_squares: tuple[bool, ...]

    @property
    def dtypes(self) -> list[np.dtype]:
        return [self.tables[0].dtype] * (len(self.tables) + sum(self.with_squares))

    def _terms(self, ops: OnnxTensorOps, table: Symbol) -> Symbol:
        terms = ops.gather(table, self.ids)
        return terms if self.values is None else terms * ops.unsqueeze(self.values, 1)

    def packed(self, ops: OnnxTensorOps) -> list[Symbol]:
        results = []
        for table, squares in zip(self.tables, self.with_squares, strict=True):
            terms = self._terms(ops, table)
            results += [terms, _sum_of_squares(ops, terms, table)] if squares else [terms]
        return results

    def row_shape(self, ops: OnnxTensorOps) -> Symbol:
        return ops.node("Max", *(ops.shape(_first_row(ops, table), start=1) for table in self.tables))

    def reduce_all(self, ops: OnnxTensorOps) -> list[Symbol]:
        results = []
        for table, squares in zip(self.tables, self.with_squares, strict=True):
            terms = self._terms(ops, table)
            results.append(ops.reduce("sum", terms, 0, keep=True))
            results += [ops.node("ReduceSumSquare", terms)] if squares else []
        return results

    def reduce_padded(self, ops: OnnxTensorOps, places: Symbol) -> list[Symbol]:
        def padded(x: Symbol) -> Symbol:
            flat = ops.gather_along(ops.pad(x, 0, 1), ops.reshape(places, [-1]), 0)  # Gather is slow on single numbers
            return ops.node("Reshape", flat, ops.shape(places))

        ids, results = padded(self.ids), []
        factors = ops.unsqueeze(ops.cast(places >= 0, "float") if self.values is None else padded(self.values), 1)
        for table, squares in zip(self.tables, self.with_squares, strict=True):
            terms = ops.gather(table, ids)
            results.append(factors @ terms)
            results += [(factors * factors) @ _sum_of_squares(ops, terms, table)] if squares else []
        return [ops.squeeze(each, 1) for each in results]


Rows = DenseRows | TableRows


def _first_row(ops: OnnxTensorOps, table: Symbol) -> Symbol:
    """A row to read the width from. The table's own shape would make onnxruntime widen all of a quantized table."""
    return ops.gather(table, ops.literal([0]))


def _sum_of_squares(ops: OnnxTensorOps, terms: Symbol, table: Symbol) -> Symbol:
    return (terms * terms) @ ops.full([ops.size(_first_row(ops, table), 1), 1], 1)
