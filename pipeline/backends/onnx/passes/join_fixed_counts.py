"""Joins sparse values as the columns of a matrix, if each has a fixed count of entries in a row."""

from pipeline.backends.onnx.builder import Symbol
from pipeline.backends.onnx.ops import OnnxOps
from pipeline.backends.onnx.passes.rewriting import rule
from pipeline.ir.ops.network import Entries
from pipeline.ir.sparse import entry_values


@rule("JoinEntries")
def join_fixed_counts(ops: OnnxOps, *parts: Entries) -> list[Symbol] | None:
    counts = [part.counts.fill for part in parts]
    if not all(counts):
        return None

    def joined(tensors: list[Symbol]) -> Symbol:
        matrices = [ops.reshape(each, [-1, count]) for each, count in zip(tensors, counts, strict=True)]
        return ops.reshape(ops.concat(matrices, 1), [-1])

    total = ops.full([ops.size(parts[0].counts)], sum(counts), "int")
    return [joined([part.data for part in parts]), total, joined([entry_values(ops, part) for part in parts])]
