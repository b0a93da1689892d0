"""The passes that turn an emitted model into standard ONNX, in their order. docs/onnx-backend.md describes each."""

from collections.abc import Collection

import onnx_ir as ir
from onnx_ir.passes import common

from pipeline.backends.onnx.passes.branch_on_lengths import branch_on_lengths
from pipeline.backends.onnx.passes.copy_constants_into_subgraphs import copy_constants_into_subgraphs
from pipeline.backends.onnx.passes.gather_before_widening import gather_before_widening
from pipeline.backends.onnx.passes.guard_empty_top_k import guard_empty_top_k
from pipeline.backends.onnx.passes.guard_negative_axes import guard_negative_axes
from pipeline.backends.onnx.passes.hoist_loop_invariants import hoist_loop_invariants
from pipeline.backends.onnx.passes.join_fixed_counts import join_fixed_counts
from pipeline.backends.onnx.passes.keep_reduced_axes import keep_reduced_axes
from pipeline.backends.onnx.passes.lower_composites import lower_composites
from pipeline.backends.onnx.passes.merge_sparse_sums import merge_sparse_sums
from pipeline.backends.onnx.passes.pad_earlier import pad_earlier
from pipeline.backends.onnx.passes.pad_integers_by_concat import pad_integers_by_concat
from pipeline.backends.onnx.passes.read_sizes_from_shape import read_sizes_from_shape
from pipeline.backends.onnx.passes.recompute_sizes_in_loops import recompute_sizes_in_loops
from pipeline.backends.onnx.passes.reduce_fixed_lengths import reduce_fixed_lengths
from pipeline.backends.onnx.passes.reshape_fixed_lengths import reshape_fixed_lengths
from pipeline.backends.onnx.passes.rewriting import Pass
from pipeline.backends.onnx.passes.score_one_sample_by_pairs import score_one_sample_by_pairs
from pipeline.backends.onnx.passes.skip_padding_one_sequence import skip_padding_one_sequence
from pipeline.backends.onnx.passes.sum_without_joining import sum_without_joining
from pipeline.backends.onnx.passes.use_recurrent_operators import use_recurrent_operators


def simplify(model: ir.Model) -> None:
    """Removes dead nodes and common subexpressions. `onnx_ir` looks for the latter in one graph at a time."""
    common.RemoveUnusedNodesPass()(model)
    for graph in list(model.graphs()):
        common.CommonSubexpressionEliminationPass()(ir.Model(graph, ir_version=model.ir_version))


PASSES: list[Pass] = [
    simplify,
    join_fixed_counts,
    sum_without_joining,
    reduce_fixed_lengths,
    score_one_sample_by_pairs,
    use_recurrent_operators,
    pad_earlier,
    simplify,
    reshape_fixed_lengths,
    skip_padding_one_sequence,
    merge_sparse_sums,
    branch_on_lengths,
    lower_composites,
    gather_before_widening,
    guard_empty_top_k,
    guard_negative_axes,
    keep_reduced_axes,
    pad_integers_by_concat,
    read_sizes_from_shape,
    hoist_loop_invariants,
    recompute_sizes_in_loops,
    simplify,
    copy_constants_into_subgraphs,
]
NOT_FOR = {
    "cpu": {keep_reduced_axes, pad_integers_by_concat, recompute_sizes_in_loops},
    # A branch would make the host wait for the device.
    "cuda": {score_one_sample_by_pairs, skip_padding_one_sequence, merge_sparse_sums, branch_on_lengths},
}
REQUIRED = {lower_composites, guard_empty_top_k, guard_negative_axes, keep_reduced_axes}
OPTIONAL = {each.__name__ for each in PASSES if each not in REQUIRED}


def run_passes(model: ir.Model, skip: Collection[str] = ()) -> ir.Model:
    """Runs the passes for the model's target in place, but for those named in `skip`."""
    for each in PASSES:
        if each.__name__ not in skip and each not in NOT_FOR[model.meta["target"]]:
            each(model)
    common.RemoveUnusedNodesPass()(model)
    common.IdentityEliminationPass()(model)
    common.RemoveUnusedOpsetsPass()(model)
    return model
