"""Gives a cell a batch of one sequence as it is, which spares some twenty nodes of index arithmetic.

Towers over the same lengths are left alone: they share that arithmetic, and branches could not.
"""

from pipeline.backends.onnx.builder import BOOL, Symbol
from pipeline.backends.onnx.ops import OnnxOps
from pipeline.backends.onnx.passes.branch_on_lengths import is_one_sample
from pipeline.backends.onnx.passes.rewriting import rule


@rule("PadSteps", "PackSteps")
def skip_padding_one_sequence(
    ops: OnnxOps, x: Symbol, lengths: Symbol, reverse: bool, *width: int
) -> list[Symbol] | None:
    op = "PackSteps" if width else "PadSteps"
    directions = [ops.read(node).arguments[2] for node in lengths.value.consumers() if node.op_type == op]
    if lengths.fill or directions.count(reverse) > 1:
        return None

    def in_order(steps: Symbol) -> Symbol:
        return ops.node("Slice", steps, *(ops.literal([each]) for each in (-1, -(2**63), 0, -1))) if reverse else steps

    def alone() -> list[Symbol]:
        return [in_order(ops.squeeze(x, 1)) if width else ops.unsqueeze(in_order(x), 1)]

    has_steps = ops.convert(ops.node("ReduceSum", lengths, keepdims=0), BOOL)
    single = is_one_sample(ops, lengths) & has_steps
    return ops.cond(single, alone, lambda: ops.composite(op, [x.dtype], x, lengths, reverse, *width))
