"""`NetworkOps` as ONNX nodes."""

from collections.abc import Callable, Sequence

from pipeline.backends.onnx.builder import Symbol
from pipeline.backends.onnx.recurrent import recur
from pipeline.backends.onnx.segments import Steps
from pipeline.backends.onnx.sparse import SparseSums, joined_evenly
from pipeline.backends.onnx.tensors import OnnxTensorOps
from pipeline.ir.cells import Cell, CellWeights
from pipeline.ir.ops.network import Entries, Fused, NetworkOps, SegmentReduction
from pipeline.ir.segments import gather_or_zero
from pipeline.ir.sparse import interleaved


class OnnxNetworkOps(OnnxTensorOps, NetworkOps):
    target = "cpu"  # or "cuda": the provider that the graph is written for

    def __init__(self) -> None:
        super().__init__()
        # How values came about, so that a later operation can start further back. What it passes over is then dropped.
        self.sums: dict[Entries, SparseSums] = {}
        self.row_by_row: dict[Symbol, tuple[Symbol, Callable[[Symbol], Symbol]]] = {}  # a source, and its function
        self.padded: dict[tuple[Symbol, Symbol, bool], Symbol] = {}  # (steps, lengths, reverse) to their padded form
        self.arranged: set[tuple[Symbol, tuple[str, bool]]] = set()  # lengths, and how they were padded or packed

    def linear(self, x: Symbol, weight: Symbol, bias: Symbol | None = None, act: Fused | None = None) -> Symbol:
        total = x @ weight if bias is None else x @ weight + bias
        result = self.apply(act, total) if act else total
        self.row_by_row[result] = x, lambda rows: self.linear(rows, weight, bias, act)
        return result

    def lookup(self, table: Symbol, ids: Symbol) -> Symbol:
        result = self.gather(table, ids)
        self.row_by_row[result] = ids, lambda rows: self.gather(table, rows)
        return result

    def join_entries(self, parts: Sequence[Entries]) -> Entries:
        if even := joined_evenly(self, parts):
            return even
        whole = interleaved(self, parts)  # type: ignore[arg-type]
        self.sums[whole] = SparseSums(self, [inner for part in parts for inner in self.sums_of(part).parts])
        return whole

    def sparse_matmul(self, ids: Symbol, counts: Symbol, values: Symbol | None, table: Symbol) -> Symbol:
        return self.sums_of(Entries(ids, counts, values)).moments(table, squares=False)[0]

    def sparse_moments(self, ids: Symbol, counts: Symbol, values: Symbol | None, table: Symbol) -> Sequence[Symbol]:
        return self.sums_of(Entries(ids, counts, values)).moments(table, squares=True)

    def sums_of(self, entries: Entries) -> SparseSums:
        return self.sums.setdefault(entries, SparseSums(self, [entries]))

    def segment_ids(self, lengths: Symbol) -> Symbol:
        # Mark the row after each sequence's end. A step's sequence is the number of marks up to it.
        steps = self.reduce("sum", lengths, 0)
        ones = self.full([self.size(lengths)], 1, "int")
        marks = self.node(
            "ScatterElements", self.full([steps + 1], 0, "int"), self.cumsum(lengths), ones, reduction="add"
        )
        return self.slice(self.cumsum(marks), 0, steps)

    def segment_reduce(self, how: SegmentReduction, x: Symbol, lengths: Symbol) -> Symbol:
        if how in ("first", "last"):
            rows = self.cumsum(lengths) - (lengths if how == "first" else 1)
            return gather_or_zero(self, x, rows, lengths > 0)  # type: ignore[arg-type]
        steps = Steps(self, x, lengths, how)
        (result,) = steps.reduce()
        return result if how == "sum" else self.where(self.equal(result, steps.neutral(x)), 0, result)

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
        return recur(self, cell, x, lengths, weights, reverse, final)

    def require_equal(self, a: Symbol, b: Symbol, message: str) -> None:
        """ONNX cannot refuse a batch. Readers and the server check `Graph.pairings` first."""
