"""`NetworkOps` as ONNX nodes. An operation that has several forms is a composite node, whose form the passes choose."""

from collections.abc import Sequence

from pipeline.backends.onnx.builder import FLOAT, INT, Symbol
from pipeline.backends.onnx.reductions import DenseRows, Rows, TableRows
from pipeline.backends.onnx.tensors import OnnxTensorOps
from pipeline.ir.ops.cells import Cell, CellWeights
from pipeline.ir.ops.network import Entries, NetworkOps, SegmentReduction
from pipeline.ir.ops.tensors import Fused
from pipeline.ir.segments import gather_or_zero


class OnnxNetworkOps(OnnxTensorOps, NetworkOps):
    def linear(self, x: Symbol, weight: Symbol, bias: Symbol | None = None, act: Fused | None = None) -> Symbol:
        return self.composite("Linear", [x.dtype], x, weight, bias, act)[0]

    def lookup(self, table: Symbol, ids: Symbol) -> Symbol:
        return self.composite("Lookup", [table.dtype], table, ids)[0]

    def join_entries(self, parts: Sequence[Entries]) -> Entries:
        ids, counts, values = self.composite("JoinEntries", [INT, INT, FLOAT], *parts)
        return Entries(ids, counts, None if all(part.values is None for part in parts) else values)

    def sparse_matmul(self, ids: Symbol, counts: Symbol, values: Symbol | None, table: Symbol) -> Symbol:
        return self.reduce_rows(TableRows(ids, (counts,), values, (table,), with_squares=(False,)))[0]

    def sparse_moments(self, ids: Symbol, counts: Symbol, values: Symbol | None, table: Symbol) -> Sequence[Symbol]:
        return self.reduce_rows(TableRows(ids, (counts,), values, (table,), with_squares=(True,)))

    def reduce_rows(self, rows: Rows) -> list[Symbol]:
        return self.composite("ReduceRows", rows.dtypes, rows)

    def segment_ids(self, lengths: Symbol) -> Symbol:
        # Mark the row after each sequence's end. A step's sequence is the number of marks up to it.
        zeros = self.node("Expand", self.literal(0), self.reduce("sum", lengths, 0, keep=True) + 1)
        ones = self.node("Expand", self.literal(1), self.shape(lengths))
        marks = self.node("ScatterElements", zeros, self.cumsum(lengths), ones, reduction="add")
        return self.slice(self.cumsum(marks), 0, -1)

    def segment_reduce(self, how: SegmentReduction, x: Symbol, lengths: Symbol) -> Symbol:
        if how in ("first", "last"):
            places = self.cumsum(lengths) - (lengths if how == "first" else 1)
            return gather_or_zero(self, x, places, lengths > 0)  # type: ignore[arg-type]
        rows = DenseRows(x, (lengths,), how)
        [result] = self.reduce_rows(rows)
        return result if how == "sum" else self.where(self.equal(result, rows.neutral), 0, result)

    def batch_norm(
        self,
        x: Symbol,
        weight: Symbol,
        bias: Symbol | None,
        mean: Symbol,
        variance: Symbol,
        epsilon: float,
        momentum: float,
        unbiased: bool,
    ) -> Symbol:
        shift = weight * 0 if bias is None else bias
        return self.node("BatchNormalization", x, weight, shift, mean, variance, epsilon=epsilon)

    def recur(
        self, cell: Cell, x: Symbol, lengths: Symbol, weights: CellWeights, reverse: bool, final: bool = False
    ) -> Symbol:
        return self.composite("Recur", [x.dtype], cell, x, lengths, weights, reverse, final)[0]

    def pad_steps(self, x: Symbol, lengths: Symbol, reverse: bool) -> Symbol:
        """[time, sequences, width], for ONNX's cells. Padding comes last, and may hold anything.

        There is at least one sequence, because onnxruntime's cells abort the process on a batch of none.
        """
        return self.composite("PadSteps", [x.dtype], x, lengths, reverse)[0]

    def pack_steps(self, padded: Symbol, lengths: Symbol, reverse: bool, width: int) -> Symbol:
        """The inverse of `pad_steps`."""
        return self.composite("PackSteps", [padded.dtype], padded, lengths, reverse, width)[0]

    def at_least_one_row(self, x: Symbol) -> Symbol:
        """x, or one row of zeros if it has none."""
        before_and_after = self.maximum(self.literal([0, 1]) - self.shape(x, start=0, end=1), 0)
        return self.node("Pad", x, before_and_after, self.like(0, x), self.literal([0]))

    def require_equal(self, a: Symbol, b: Symbol, message: str) -> None:
        """ONNX cannot refuse a batch. Readers and the server check `Graph.pairings` first."""
