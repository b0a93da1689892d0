"""Chooses for each batch how to reduce its rows, because onnxruntime scatters slowly on the CPU.

One sample is reduced whole, and equal lengths are reshaped. Other lengths are padded, unless scattering costs less.
"""

import functools
import operator

from pipeline.backends.onnx.builder import INT, Symbol
from pipeline.backends.onnx.ops import OnnxOps
from pipeline.backends.onnx.passes.lower_composites import reduce_by_scatter
from pipeline.backends.onnx.passes.reduce_fixed_lengths import reduce_by_reshape
from pipeline.backends.onnx.passes.rewriting import rule
from pipeline.backends.onnx.reductions import Rows
from pipeline.ir.segments import longest, starts


@rule("ReduceRows")
def branch_on_lengths(ops: OnnxOps, rows: Rows) -> list[Symbol] | None:
    if rows.dtypes[0].kind != "f":  # integers are lengths and places, one to a row
        return None
    return ops.cond(is_one_sample(ops, rows.lengths[0]), lambda: rows.reduce_all(ops), lambda: reduce_batch(ops, rows))


def is_one_sample(ops: OnnxOps, lengths: Symbol) -> Symbol:
    return ops.equal(ops.node("Size", lengths, dtype=INT), 1)


def reduce_batch(ops: OnnxOps, rows: Rows) -> list[Symbol]:
    widths = [longest(ops, each) for each in rows.lengths]
    real = ops.reduce("sum", ops.concat(rows.lengths), 0)
    padded = ops.size(rows.lengths[0]) * functools.reduce(operator.add, widths)

    def uneven() -> list[Symbol]:
        # The costs as measured. Padding pays for wide rows, and never takes over 8 times the memory.
        values = ops.node("ReduceProd", ops.pad(rows.row_shape(ops), 0, 1, value=1), keepdims=0)
        pays = padded * (values + 20) < real * (values + 2) * 8
        return ops.cond(
            pays, lambda: rows.reduce_padded(ops, _places(ops, rows, widths)), lambda: reduce_by_scatter(ops, rows)
        )

    return ops.cond(ops.equal(padded, real), lambda: reduce_by_reshape(ops, rows, widths), uneven)


def _places(ops: OnnxOps, rows: Rows, widths: list[Symbol]) -> Symbol:
    """[samples, sum(widths)]: where each sample's rows are, padded with -1."""
    places, before = [], ops.literal(0)
    for lengths, width in zip(rows.lengths, widths, strict=True):
        first, step = ops.unsqueeze(starts(ops, lengths) + before, 1), ops.arange(width)
        places.append(ops.where(step < ops.unsqueeze(lengths, 1), first + step, -1))
        before = before + ops.reduce("sum", lengths, 0)
    return ops.concat(places, 1)
