"""What another package needs to define a layer, a loss, a metric or an encoder. See docs/architecture.md.

It has every name that the shipped layers take from `pipeline.ir`. Most layers need about ten of them.
"""

from pipeline.data.columns import Column
from pipeline.data.encoders.base import Encoder, Fitted
from pipeline.data.encoders.ops import EncoderOps
from pipeline.ir.boxes import decode, encode, overlaps
from pipeline.ir.chains import TRANSITIONS, best_path, path_score
from pipeline.ir.distributions import USUAL_LEVELS, Distribution
from pipeline.ir.graph import Graph, run_node
from pipeline.ir.layer import Activated, Dropout, Hidden, Layer, Weights
from pipeline.ir.nested import Nested, ParsedLayer
from pipeline.ir.node import Computation, Node
from pipeline.ir.objectives import Goal, Loss, Metric, Tally, WeightedMetric, ratio
from pipeline.ir.ops import Ops
from pipeline.ir.ops.activations import Activation, RowActivation, activate
from pipeline.ir.ops.cells import Cell, CellWeights, GruCell, LstmCell
from pipeline.ir.ops.control import Iteration, RaggedRows
from pipeline.ir.ops.images import POOLING_FILL, ImagePooling
from pipeline.ir.ops.tensors import Extent, Fused
from pipeline.ir.options import Abbreviated, Fraction, NonNegative, OneOrMore, Options, Positive, Ref, Refs, Size
from pipeline.ir.parameters import DEFAULT, ONES, ZEROS, Bias, Init, Matrix, Weight, constant, fan_in, normal
from pipeline.ir.parts import Part
from pipeline.ir.samples import cut_samples, first_samples, take_samples, tensors_of, with_tensors
from pipeline.ir.scope import ONE_VOCABULARY, Scope
from pipeline.ir.segments import (
    count_where,
    flat,
    from_padded,
    gather_or_zero,
    interleave,
    longest,
    positions,
    previous,
    repeat_rows,
    row_count,
    sample_count,
    segment_log_sum_exp,
    segment_softmax,
    shaped,
    spans,
    spread,
    starts,
    steps_per_sample,
    take_rows,
    to_padded,
)
from pipeline.ir.sizes import SymbolicSize, as_option, at_least, divisible, is_known, same_shape, same_size, symbolic
from pipeline.ir.sparse import as_sparse, dense_part_rows, densify, entry_values, join, merged, project
from pipeline.ir.traits import PURE, STACKABLE, STACKABLE_WITH_WEIGHTS, Traits
from pipeline.ir.types import METRIC, Level, Type, dense, ids
from pipeline.ir.values import Tensor, Value
from pipeline.ir.windows import Window, WindowAxis, extent, output_table, pixel_table
from pipeline.syntax.diagnostics import PipelineError, suggest

__all__ = [
    "DEFAULT", "METRIC", "ONES", "ONE_VOCABULARY", "POOLING_FILL", "PURE", "STACKABLE", "STACKABLE_WITH_WEIGHTS",
    "TRANSITIONS", "USUAL_LEVELS", "ZEROS", "Abbreviated", "Activated", "Activation", "Bias", "Cell", "CellWeights",
    "Column", "Computation", "Distribution", "Dropout", "Encoder", "EncoderOps", "Extent", "Fitted", "Fraction",
    "Fused", "Goal", "Graph", "GruCell", "Hidden", "ImagePooling", "Init", "Iteration", "Layer", "Level", "Loss",
    "LstmCell", "Matrix", "Metric", "Nested", "Node", "NonNegative", "OneOrMore", "Ops", "Options", "ParsedLayer",
    "Part", "PipelineError", "Positive", "RaggedRows", "Ref", "Refs", "RowActivation", "Scope", "Size", "SymbolicSize",
    "Tally", "Tensor", "Traits", "Type", "Value", "Weight", "WeightedMetric", "Weights", "Window", "WindowAxis",
    "activate", "as_option", "as_sparse", "at_least", "best_path", "constant", "count_where", "cut_samples", "decode",
    "dense", "dense_part_rows", "densify", "divisible", "encode", "entry_values", "extent", "fan_in", "first_samples",
    "flat", "from_padded", "gather_or_zero", "ids", "interleave", "is_known", "join", "longest", "merged", "normal",
    "output_table", "overlaps", "path_score", "pixel_table", "positions", "previous", "project", "ratio", "repeat_rows",
    "row_count", "run_node", "same_shape", "same_size", "sample_count", "segment_log_sum_exp", "segment_softmax",
    "shaped", "spans", "spread", "starts", "steps_per_sample", "suggest", "symbolic", "take_rows", "take_samples",
    "tensors_of", "to_padded", "with_tensors",
]  # fmt: skip
