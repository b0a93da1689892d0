"""Keeps a batch of no rows from `TopK`. Before 1.31, onnxruntime divides by their count, and the process dies."""

import functools
import operator

import onnx_ir as ir

from pipeline.backends.onnx.builder import INT, Symbol
from pipeline.backends.onnx.ops import OnnxOps
from pipeline.backends.onnx.passes.rewriting import apply_rules


def guard_empty_top_k(model: ir.Model) -> None:
    searches = [node for node in model.graph.all_nodes() if node.op_type == "Loop" and _is_search(node)]
    for loop in searches:  # not to start is cheaper than a guard in each iteration
        ops = OnnxOps(model, before=loop)
        sizes = (ops.node("Size", each, dtype=INT) for each in ops.read(loop).arguments[2:])
        loop.replace_input_with(1, (functools.reduce(operator.add, sizes) > 0).value)
    bodies = [loop.attributes["body"].value for loop in searches]

    def guarded(ops: OnnxOps, x: Symbol, k: Symbol, **_: int) -> list[Symbol] | None:
        if ops.graph in bodies:
            return None
        results = ops.nodes("TopK", [ops.at_least_one_row(x), k], [x.dtype, INT], axis=-1)
        return [ops.slice(each, 0, ops.size(x)) for each in results]

    apply_rules(model, {"TopK": guarded})


def _is_search(loop: ir.Node) -> bool:
    """Whether it has a `TopK`, and gives nothing but the tensors that it carries."""
    tensors = [each for each in loop.outputs if isinstance(each.type, ir.TensorType)]
    only_state = len(tensors) == len(loop.outputs) == len(loop.inputs) - 2
    return only_state and any(node.op_type == "TopK" for node in loop.attributes["body"].value)
