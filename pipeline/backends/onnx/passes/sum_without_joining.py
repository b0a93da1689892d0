"""Sums a table's rows over the parts of a joined sparse value, since a sum does not depend on the entries' order."""

from dataclasses import replace

from pipeline.backends.onnx.builder import Symbol
from pipeline.backends.onnx.ops import OnnxOps
from pipeline.backends.onnx.passes.rewriting import rule
from pipeline.backends.onnx.reductions import Rows, TableRows
from pipeline.ir.ops.network import Entries
from pipeline.ir.sparse import entry_values


@rule("ReduceRows")
def sum_without_joining(ops: OnnxOps, rows: Rows) -> list[Symbol] | None:
    if not isinstance(rows, TableRows):
        return None
    parts = _parts(Entries(rows.ids, rows.lengths[0], rows.values))
    ids = ops.concat([part.data for part in parts])
    values = None if rows.values is None else ops.concat([entry_values(ops, part) for part in parts])
    return ops.reduce_rows(replace(rows, ids=ids, lengths=tuple(part.counts for part in parts), values=values))


def _parts(entries: Entries) -> list[Entries]:
    """The parts that were joined, unless a layer has changed the result since."""
    join = entries.data.source
    if join is not None and join.op == "JoinEntries":
        valued = any(part.values is not None for part in join.arguments)
        if [each.source for each in entries if each is not None] == [join] * (2 + valued):
            return [inner for part in join.arguments for inner in _parts(part)]
    return [entries]
