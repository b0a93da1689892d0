"""Reduces over an axis of reshaped rows, if every sample is known to have the same count of them."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

from pipeline.backends.onnx.builder import Symbol
from pipeline.backends.onnx.ops import OnnxOps
from pipeline.backends.onnx.passes.rewriting import rule
from pipeline.backends.onnx.reductions import Rows


@rule("ReduceRows")
def reduce_fixed_lengths(ops: OnnxOps, rows: Rows) -> list[Symbol] | None:
    widths = [each.fill for each in rows.lengths]
    return reduce_by_reshape(ops, rows, widths) if all(widths) else None


def reduce_by_reshape(ops: OnnxOps, rows: Rows, widths: Sequence[Any]) -> list[Symbol]:
    """Each sample has `widths[i]` rows in part `i`."""
    samples, results = ops.size(rows.lengths[0]), []
    for x in rows.packed(ops):
        parts = ops.nodes("Split", [x, ops.extents(widths) * samples], [x.dtype] * len(widths)) if widths[1:] else [x]
        shapes = (ops.concat([ops.extents([samples, width]), ops.shape(x, start=1)]) for width in widths)
        blocks = (ops.node("Reshape", *each, allowzero=1) for each in zip(parts, shapes, strict=True))
        reduced = (ops.reduce(rows.how, each, 1) for each in blocks)
        results.append(functools.reduce(operator.add, reduced))  # only sums have several parts
    return results
