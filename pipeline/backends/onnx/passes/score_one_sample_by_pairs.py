"""Scores a single sample of a fused factorization machine as the sum of its rows' dot products over all pairs.

For one sample the count of nodes is all the cost, and this takes fewer. The table's last two rows join the pairs:
their products with the others make the linear term and its bias.
"""

from dataclasses import replace

from pipeline.backends.onnx.builder import Symbol
from pipeline.backends.onnx.ops import OnnxOps
from pipeline.backends.onnx.passes.branch_on_lengths import is_one_sample, reduce_batch
from pipeline.backends.onnx.passes.fuse_factorization_machine import score_sums
from pipeline.backends.onnx.passes.rewriting import rule


@rule("ScoreSums")
def score_one_sample_by_pairs(
    ops: OnnxOps, sums: Symbol, factors: int, offset: float, sigmoid: bool
) -> list[Symbol] | None:
    if sums.source is None or sums.source.op != "ReduceRows":
        return None
    [rows] = sums.source.arguments
    # Both branches read the one list of ids, as each tensor that a branch reads from outside costs time.
    join = rows.ids.source
    parts = join.arguments if join is not None and join.op == "Concat" else [rows.ids]
    ids = ops.concat([*parts, ops.literal([-2, -1])])

    def one() -> list[Symbol]:
        vectors = ops.gather(rows.tables[0], ids)
        before = ops.node("CumSum", vectors, ops.literal(0), exclusive=1)
        total = ops.node("Gemm", *(ops.node("Flatten", each, axis=0) for each in (before, vectors)), transB=1)
        return [ops.apply("sigmoid", total) if sigmoid else total]

    def several() -> list[Symbol]:
        [totals] = reduce_batch(ops, replace(rows, ids=ops.slice(ids, 0, -2)))
        return [score_sums(ops, totals, factors, offset, sigmoid)]

    return ops.cond(is_one_sample(ops, rows.lengths[0]), one, several)
