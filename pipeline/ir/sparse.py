"""Sparse rows: joining them, and multiplying any kind of row by a matrix. Nothing is made as wide as a vocabulary."""

from collections.abc import Sequence
from dataclasses import replace

from pipeline.ir.ops import Ops
from pipeline.ir.ops.network import Entries
from pipeline.ir.ops.tensors import Fused
from pipeline.ir.segments import flat, interleave, row_count
from pipeline.ir.types import Type
from pipeline.ir.values import Tensor, Value


def as_sparse(ops: Ops, value: Value) -> Value:
    """An id as a row with one entry, and a dense row as one with every entry."""
    if value.type.kind == "sparse":
        return value
    rows, width = row_count(ops, value), value.type.size
    type = Type("sparse", (width,), value.type.levels, valued=value.type.kind == "dense")
    if value.type.kind == "ids":
        return Value(type, value.data, value.lengths, ops.full([rows], 1, "int"))
    columns = ops.to_device(ops.arange(rows * width) % width)
    return Value(type, columns, value.lengths, ops.full([rows], width, "int"), ops.reshape(value.data, [-1]))


def join(ops: Ops, parts: Sequence[tuple[int, Value]]) -> Value:
    """The entries of several sparse values, row by row, each with its ids shifted by its offset."""
    shifted = [Entries(part.data + offset if offset else part.data, part.counts, part.values) for offset, part in parts]
    ids, counts, values = ops.join_entries(shifted) if len(parts) > 1 else shifted[0]
    _, first = parts[0]
    return Value(first.type, ids, first.lengths, counts, values)


def interleaved(ops: Ops, parts: Sequence[Entries]) -> Entries:
    """`Ops.join_entries` from plain operations."""
    order, counts = interleave(ops, [part.counts for part in parts])
    values = None
    if any(part.values is not None for part in parts):
        values = ops.gather(ops.concat([entry_values(ops, part) for part in parts]), order)
    return Entries(ops.gather(ops.concat([part.data for part in parts]), order), counts, values)


def entry_values(ops: Ops, value: Value | Entries) -> Tensor:
    return ops.full([ops.size(value.data)], 1) if value.values is None else value.values


def merged(ops: Ops, value: Value) -> Value:
    """A value with its dense parts, if any, turned into entries."""
    if not value.dense_parts:
        return value
    parts = [(0, value)]
    for (offset, width), part in zip(value.type.dense_parts, value.dense_parts, strict=True):
        parts.append((offset, as_sparse(ops, Value(Type("dense", (width,)), part))))
    return replace(join(ops, parts), type=replace(value.type, dense_parts=()))


def densify(ops: Ops, value: Value) -> Tensor:
    """[rows, size] for any kind; an id becomes one-hot."""
    if value.type.kind == "dense":
        return flat(ops, value)
    value = merged(ops, as_sparse(ops, value))
    width = value.type.size
    cells = ops.to_device(ops.segment_ids(value.counts)) * width + value.data
    return ops.reshape(ops.scatter_add(entry_values(ops, value), cells, row_count(ops, value) * width), [-1, width])


def dense_part_rows(ops: Ops, value: Value, table: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Each dense part of a sparse value, with the rows of the table that its columns select."""
    return [
        (part, ops.lookup(table, ops.arange(width) + offset))
        for (offset, width), part in zip(value.type.dense_parts, value.dense_parts, strict=True)
    ]


def project(ops: Ops, value: Value, weight: Tensor, bias: Tensor | None = None, act: Fused | None = None) -> Tensor:
    """`act(row @ weight + bias)` for any kind of row."""
    if value.type.kind == "dense":
        return ops.linear(flat(ops, value), weight, bias, act)
    if value.type.kind == "ids":
        total = ops.lookup(weight, value.data)
    else:
        total = ops.sparse_matmul(value.data, value.counts, value.values, weight)
        for part, rows in dense_part_rows(ops, value, weight):
            total = total + ops.linear(part, rows)
    total = total if bias is None else total + bias
    return ops.apply(act, total) if act else total
