"""Replaces each composite node that is left with its general form, in standard operators."""

from collections.abc import Sequence

import onnx_ir as ir

from pipeline.backends.onnx.builder import Symbol
from pipeline.backends.onnx.ops import OnnxOps
from pipeline.backends.onnx.passes.fuse_factorization_machine import score_sums
from pipeline.backends.onnx.passes.rewriting import Rule, apply_rules
from pipeline.backends.onnx.reductions import Rows
from pipeline.ir.ops.cells import Cell, CellWeights
from pipeline.ir.ops.control import Iteration
from pipeline.ir.ops.network import Entries
from pipeline.ir.ops.tensors import TensorOps
from pipeline.ir.segments import from_padded, to_padded
from pipeline.ir.sparse import entry_values, interleaved


def _join_entries(ops: OnnxOps, *parts: Entries) -> list[Symbol]:
    whole = interleaved(ops, parts)
    return [whole.data, whole.counts, entry_values(ops, whole)]


def reduce_by_scatter(ops: OnnxOps, rows: Rows) -> list[Symbol]:
    owners = ops.concat([ops.segment_ids(each) for each in rows.lengths])
    reduction = "add" if rows.how == "sum" else "max"
    return [ops.scatter(reduction, x, owners, ops.size(rows.lengths[0]), rows.neutral) for x in rows.packed(ops)]


def _recur(
    ops: OnnxOps, cell: Cell, x: Symbol, lengths: Symbol, weights: CellWeights, reverse: bool, final: bool
) -> Symbol:
    """A `Loop` over padded steps. Padding comes last, so no real step ever reads it."""
    gates, _ = to_padded(ops, weights.project(ops, x), lengths, time_major=True, reverse=reverse)

    def body(step: Symbol, state: Sequence[Symbol]) -> Iteration:
        after = cell.step(ops, ops.gather(gates, step), state, weights)
        return Iteration(after, after[:1])

    zeros = ops.full([ops.size(lengths), cell.size], 0)
    _, (outputs,) = ops.while_loop(ops.size(gates), body, [zeros] * cell.states)
    states = from_padded(ops, outputs, lengths, [cell.size], time_major=True, reverse=reverse)
    return ops.segment_reduce("first" if reverse else "last", states, lengths) if final else states


def _pad_steps(ops: OnnxOps, x: Symbol, lengths: Symbol, reverse: bool) -> Symbol:
    return to_padded(ops, x, ops.at_least_one_row(lengths), time_major=True, reverse=reverse)[0]


def _pack_steps(ops: OnnxOps, padded: Symbol, lengths: Symbol, reverse: bool, width: int) -> Symbol:
    return from_padded(ops, padded, lengths, [width], time_major=True, reverse=reverse)


GENERAL_FORMS: dict[str, Rule] = {
    "Linear": TensorOps.linear,
    "Lookup": OnnxOps.gather,
    "JoinEntries": _join_entries,
    "ReduceRows": reduce_by_scatter,
    "ScoreSums": score_sums,
    "Recur": _recur,
    "PadSteps": _pad_steps,
    "PackSteps": _pack_steps,
}


def lower_composites(model: ir.Model) -> None:
    while apply_rules(model, GENERAL_FORMS):  # a form may hold other composites
        pass
