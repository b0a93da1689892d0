"""Passes that compute a file's matrix products in the type that its weights are stored in.

All else stays float32: encoders, masks, sums and softmaxes need its range.
"""

import itertools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from pipeline.backends.onnx.builder import FLOAT, INT, OpCall, Symbol
from pipeline.backends.onnx.ops import OnnxOps

HALF_OPS = {"MatMul", "Gemm", "Conv", "ConvTranspose", "LSTM", "GRU", "RNN"}
CELL_LENGTHS = 4  # the position of a cell's one integer input

# Activations get 7 bits. With 8, a CPU without VNNI overflows the 16-bit sum of two products.
LARGEST_STEP, ZERO_POINT = 63, 64
# Of a matrix. With less, quantising the activations takes longer than the integer product saves.
SHORTEST_SIDE, FEWEST_VALUES = 128, 65_536


class _NodeReplacer(OnnxOps):
    """Emits the nodes that are to take one node's place, in a model that has been through all its passes."""

    def literal(self, values: Any, dtype: Any = INT) -> Symbol:
        """A `Constant` node, so that a loop's body has its own."""
        return self.node("Constant", dtype=dtype, value=ir.tensor(np.asarray(values, dtype)))

    def replace(self, old: ir.Node, results: list[Symbol]) -> None:
        """Also drops the nodes that nothing reads any more, such as the widening of a weight."""
        for before, after in zip(old.outputs, (each.value for each in results), strict=True):
            after.name, after.type, after.shape = before.name, before.type, before.shape
            before.replace_all_uses_with(after, replace_graph_outputs=True)
        _drop_if_unread(old)


def rewrite(source: Path, destination: Path, apply: Callable[[ir.Model], int]) -> int:
    """Apply a pass, and give its count of changed products. Both files are in one folder, and share external data."""
    model = ir.load(source, "protobuf")
    model.meta["numbers"] = (f"narrow{number}" for number in itertools.count())  # for names that the file lacks
    count = apply(model)
    ir.save(model, destination, "protobuf")
    return count


def compute_in_fp16(model: ir.Model, emulate: bool = False) -> int:
    """Cast the operands of each product with an fp16 weight to fp16, and its results back, as autocast does.

    onnxruntime's CPU provider drops those casts. With `emulate`, the product is in float32 between values that are
    rounded to fp16, which shows on a CPU what a GPU would give.
    """
    constants = set(model.graph.initializers.values())
    weights = {value for value in constants if value.dtype == ir.DataType.FLOAT16}
    products = []
    for node in model.graph.all_nodes():
        inputs = {value for value in node.inputs if value is not None}
        if inputs <= constants:  # onnxruntime folds it, as it does the reordering of a cell's gates
            constants.update(node.outputs)
            weights.update(node.outputs if inputs & weights else ())
        elif node.op_type in HALF_OPS and inputs & weights:
            products.append(node)
    for node in products:
        _replace_in_fp16(_NodeReplacer(model, node), node, emulate)
    return len(products)


def _replace_in_fp16(ops: _NodeReplacer, node: ir.Node, emulate: bool) -> None:
    computed_in = FLOAT if emulate else np.float16

    def operand(x: Symbol) -> Symbol:
        stored = _stored(x, np.float16)
        half = ops.convert(x, np.float16) if stored is None else stored
        return ops.convert(half, computed_in)

    def result(x: Symbol) -> Symbol:
        return ops.convert(ops.convert(x, np.float16), FLOAT)

    op, inputs, attributes = ops.read(node)
    operands = [each if each is None or at == CELL_LENGTHS else operand(each) for at, each in enumerate(inputs)]
    results = ops.nodes(op, operands, [computed_in] * len(node.outputs), **attributes)
    # An output with no name is one that a cell is not to write.
    ops.replace(node, [result(each) if old.name else each for old, each in zip(node.outputs, results, strict=True)])


def compute_in_int8(model: ir.Model) -> int:
    """Replace each product with a large int8 matrix by `MatMulInteger`.

    Each row of activations gets a scale of its own. onnxruntime's dynamic quantisation takes one for the whole batch,
    which would make a row's answer depend on its neighbours.
    """
    count = 0
    for node in [each for each in model.graph.all_nodes() if each.op_type == "MatMul"]:
        ops = _NodeReplacer(model, node)
        rows, weight = ops.read(node).arguments
        if not (found := _int8_matrix(weight)):
            continue
        matrix, column_scales = found
        largest = ops.node("ReduceMax", ops.apply("abs", rows), ops.literal([-1]))
        row_scales = ops.maximum(largest / LARGEST_STEP, float(np.finfo(np.float32).tiny))
        scaled = rows / row_scales
        steps = ops.node("QuantizeLinear", scaled, ops.constant(1), ops.literal(ZERO_POINT, np.uint8), dtype=np.uint8)
        sums = ops.node("MatMulInteger", steps, matrix, ops.literal(ZERO_POINT, np.uint8), dtype=np.int32)
        ops.replace(node, [ops.convert(sums, FLOAT) * column_scales * row_scales])
        count += 1
    return count


def _int8_matrix(weight: Symbol) -> tuple[Symbol, Symbol] | None:
    """The bytes and the scales of `Mul(Cast(bytes), scales)`, if it is large enough and is scaled by column."""
    match weight.source:
        case OpCall("Mul", [widened, scales]) if (matrix := _stored(widened, np.int8)) is not None:
            shape = _constant_shape(matrix)
            is_large = math.prod(shape) >= FEWEST_VALUES and min(shape) >= SHORTEST_SIDE
            return (matrix, scales) if is_large and _constant_shape(scales) == (1, *shape[1:]) else None
    return None


def _constant_shape(x: Symbol) -> tuple[int, ...]:
    tensor = ir.convenience.get_const_tensor(x.value)
    return () if tensor is None else tensor.numpy().shape


def _stored(x: Symbol, dtype: Any) -> Symbol | None:
    """The initializer of this type that x is a cast of, if there is one."""
    match x.source:
        case OpCall("Cast", [source]) if source.value.is_initializer() and source.dtype == dtype:
            return source
    return None


def _drop_if_unread(node: ir.Node | None) -> None:
    """onnx-ir's own pass would also drop the nodes that check a batch, whose results nothing reads."""
    if node is None or node.graph is None or any(each.uses() or each.is_graph_output() for each in node.outputs):
        return
    sources = node.predecessors()
    node.graph.remove(node, safe=True)
    for source in sources:
        _drop_if_unread(source)
