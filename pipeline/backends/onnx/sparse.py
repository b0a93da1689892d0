"""Sums of a table's rows for sparse values, whose parts need not be joined for it."""

from collections.abc import Sequence
from typing import Any

from onnx import NodeProto

from pipeline.backends.onnx.builder import INT, Symbol
from pipeline.backends.onnx.segments import Segments
from pipeline.ir.ops.network import Entries
from pipeline.ir.sparse import entry_values

MOST_TABLES = 8  # in one `If`, as each writes it again


def joined_evenly(ops: Any, parts: Sequence[Entries]) -> Entries | None:
    """`Ops.join_entries`, if each part is known to have the same count of entries in every row."""
    counts = [ops.filled_with.get(part.counts) for part in parts]
    if not all(counts):
        return None

    def joined(tensors: Sequence[Symbol]) -> Symbol:
        matrices = [ops.reshape(each, [-1, count]) for each, count in zip(tensors, counts, strict=True)]
        return ops.reshape(ops.concat(matrices, 1), [-1])

    values = joined([entry_values(ops, part) for part in parts]) if _valued(parts) else None
    whole = ops.full([ops.size(parts[0].counts)], sum(counts), "int")
    return Entries(joined([part.data for part in parts]), whole, values)


def _valued(parts: Sequence[Entries]) -> bool:
    return any(part.values is not None for part in parts)


class TableRows(Segments):
    """For each table, the rows that a sparse value selects and, if wanted, the sums of their squares."""

    def __init__(self, ops: Any, lengths: Sequence[Symbol], ids: Symbol, values: Symbol | None = None) -> None:
        super().__init__(ops, lengths)
        self.ids, self.values = ids, values
        self.tables: list[tuple[Symbol, bool]] = []

    def _terms(self, table: Symbol) -> Symbol:
        terms = self.ops.lookup(table, self.ids)
        return terms if self.values is None else terms * self.ops.unsqueeze(self.values, 1)

    def _squares(self, terms: Symbol, table: Symbol) -> Symbol:
        return (terms * terms) @ self.ops.full([self.ops.size(self._row(table), 1), 1], 1)

    def _row(self, table: Symbol) -> Symbol:
        """The table's own shape may not be at hand, as one that is stored in fewer bits is never widened whole."""
        return self.ops.lookup(table, self.ops.literal([0]))

    def row_shape(self) -> Symbol:
        ops = self.ops
        return ops.node("Max", *(ops.node("Shape", self._row(table), dtype=INT, start=1) for table, _ in self.tables))

    def packed(self) -> list[Symbol]:
        results = []
        for table, squares in self.tables:
            terms = self._terms(table)
            results += [terms, self._squares(terms, table)] if squares else [terms]
        return results

    def of_one(self) -> list[Symbol]:
        ops, results = self.ops, []
        for table, squares in self.tables:
            results.append(ops.reduce("sum", terms := self._terms(table), 0, keep=True))
            results += [ops.node("ReduceSumSquare", terms)] if squares else []
        return results

    def of_padded(self, places: Symbol) -> list[Symbol]:
        ops, results = self.ops, []

        def padded(x: Symbol) -> Symbol:
            """`Gather` takes several times as long over single numbers."""
            flat = ops.gather_along(ops.pad(x, 0, 1), ops.reshape(places, [-1]), 0)
            return ops.node("Reshape", flat, ops.node("Shape", places, dtype=INT))

        ids = padded(self.ids)
        factors = ops.unsqueeze(ops.cast(places >= 0, "float") if self.values is None else padded(self.values), 1)
        for table, squares in self.tables:
            results.append(factors @ (terms := ops.lookup(table, ids)))
            results += [(factors * factors) @ self._squares(terms, table)] if squares else []
        return [ops.squeeze(each, 1) for each in results]


class SparseSums:
    """Of one sparse value. Its tables share an `If`, and so the work on the counts."""

    def __init__(self, ops: Any, parts: Sequence[Entries]) -> None:
        self.ops, self.parts, self.frame = ops, parts, ops.frames[-1]
        values = ops.concat([entry_values(ops, part) for part in parts]) if _valued(parts) else None
        self.rows = TableRows(ops, [part.counts for part in parts], ops.concat([part.data for part in parts]), values)
        self.choice: NodeProto | None = None

    def moments(self, table: Symbol, squares: bool) -> Sequence[Symbol]:
        """The results of `Ops.sparse_moments`, or only the first."""
        ops, tables = self.ops, self.rows.tables
        # A table that is computed may not exist yet where the `If` stands.
        shares = self.rows.branches and table.name in ops.initializers and len(tables) < MOST_TABLES
        if ops.frames[-1] is not self.frame or (tables and not shares):
            return SparseSums(ops, self.parts).moments(table, squares)
        tables.append((table, squares))
        results = self.rows.reduce()
        if self.choice is not None:
            earlier = list(self.choice.output)
            self.choice.CopyFrom(self.frame.nodes.pop())
            self.choice.output[: len(earlier)] = earlier
        elif self.rows.branches:
            self.choice = self.frame.nodes[-1]
        return results[-1 - squares :]
