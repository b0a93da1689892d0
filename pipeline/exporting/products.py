"""Passes that compute a file's matrix products in the type that its weights are stored in.

All else stays float32: encoders, masks, sums and softmaxes need its range.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

FLOAT, FLOAT16, INT8 = ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.INT8
HALF_OPS = {"MatMul", "Gemm", "Conv", "ConvTranspose", "LSTM", "GRU", "RNN"}
CELL_LENGTHS = 4  # the position of a cell's one integer input

# Activations get 7 bits. With 8, a CPU without VNNI overflows the 16-bit sum of two products.
LARGEST_STEP, ZERO_POINT = 63, 64
# Of a matrix. With less, quantising the activations takes longer than the integer product saves.
SHORTEST_SIDE, FEWEST_VALUES = 128, 65_536


def rewrite(source: Path, destination: Path, apply: Callable[[ir.Model], int]) -> int:
    """Apply a pass, and give its count of changed products. Both files are in one folder, and share external data."""
    model = ir.load(source, "protobuf")
    count = apply(model)
    ir.save(model, destination, "protobuf")
    return count


def compute_in_fp16(model: ir.Model, emulate: bool = False) -> int:
    """Cast the operands of each product with an fp16 weight to fp16, and its results back, as autocast does.

    onnxruntime's CPU provider drops those casts. With `emulate`, the product is in float32 between values that are
    rounded to fp16, which shows on a CPU what a GPU would give.
    """
    constants = set(model.graph.initializers.values())
    weights = {value for value in constants if value.dtype == FLOAT16}
    products = []
    for node in model.graph.all_nodes():
        inputs = {value for value in node.inputs if value is not None}
        if inputs <= constants:  # onnxruntime folds it, as it does the reordering of a cell's gates
            constants.update(node.outputs)
            weights.update(node.outputs if inputs & weights else ())
        elif node.op_type in HALF_OPS and inputs & weights:
            products.append(node)
    for node in products:
        _replace_in_fp16(node, emulate)
    return len(products)


def _replace_in_fp16(node: ir.Node, emulate: bool) -> None:
    new = _Replacement(node)

    def operand(value: ir.Value) -> ir.Value:
        half = _stored(value, FLOAT16) or new.op("Cast", value, to=FLOAT16)
        return new.op("Cast", half, to=FLOAT) if emulate else half

    def result(value: ir.Value) -> ir.Value:
        return new.op("Cast", new.op("Cast", value, to=FLOAT16) if emulate else value, to=FLOAT)

    operands = [each if each is None or at == CELL_LENGTHS else operand(each) for at, each in enumerate(node.inputs)]
    results = new.node(node.op_type, operands, node.attributes, len(node.outputs))
    # An output with no name is one that a cell is not to write.
    new.finish([result(each) if old.name else each for old, each in zip(node.outputs, results, strict=True)])


def compute_in_int8(model: ir.Model) -> int:
    """Replace each product with a large int8 matrix by `MatMulInteger`.

    Each row of activations gets a scale of its own. onnxruntime's dynamic quantisation takes one for the whole batch,
    which would make a row's answer depend on its neighbours.
    """
    count = 0
    for node in list(model.graph.all_nodes()):
        if node.op_type != "MatMul" or not (found := _int8_matrix(node.inputs[1])):
            continue
        new, rows, (matrix, column_scales) = _Replacement(node), node.inputs[0], found
        largest = new.op("ReduceMax", new.op("Abs", rows), np.array([-1], np.int64))
        row_scales = new.op("Max", new.op("Div", largest, np.float32(LARGEST_STEP)), np.finfo(np.float32).tiny)
        steps = new.op("QuantizeLinear", new.op("Div", rows, row_scales), np.float32(1), np.uint8(ZERO_POINT))
        sums = new.op("Cast", new.op("MatMulInteger", steps, matrix, np.uint8(ZERO_POINT)), to=FLOAT)
        new.finish([new.op("Mul", new.op("Mul", sums, column_scales), row_scales)])
        count += 1
    return count


def _int8_matrix(weight: Any) -> tuple[ir.Value, ir.Value] | None:
    """The bytes and the scales of `Mul(Cast(bytes), scales)`, if it is large enough and is scaled by column."""
    widening = weight.producer()
    if widening is None or widening.op_type != "Mul":
        return None
    matrix, scales = _stored(widening.inputs[0], INT8), widening.inputs[1]
    if matrix is None:
        return None
    shape = _constant_shape(matrix)
    is_large = math.prod(shape) >= FEWEST_VALUES and min(shape) >= SHORTEST_SIDE
    return (matrix, scales) if is_large and _constant_shape(scales) == (1, *shape[1:]) else None


def _constant_shape(value: ir.Value) -> tuple[int, ...]:
    tensor = ir.convenience.get_const_tensor(value)
    return () if tensor is None else tensor.numpy().shape


def _stored(value: Any, dtype: ir.DataType) -> ir.Value | None:
    """The initializer of this type that the value is a cast of, if there is one."""
    cast = value.producer()
    if cast is None or cast.op_type != "Cast":
        return None
    source = cast.inputs[0]
    return source if source.is_initializer() and source.dtype == dtype else None


class _Replacement:
    """The nodes that are to take one node's place."""

    def __init__(self, old: ir.Node) -> None:
        self.old, self.nodes = old, list[ir.Node]()
        self.prefix = next(value.name for value in old.outputs if value.name)

    def node(self, op: str, inputs: list[Any], attributes: Any, outputs: int = 1) -> list[ir.Value]:
        name = f"{self.prefix}/{op}_{len(self.nodes)}"
        results = [ir.Value(name=f"{name}_{number}") for number in range(outputs)]
        self.nodes.append(ir.node(op, inputs, attributes, outputs=results, name=name))
        return results

    def op(self, op: str, *inputs: Any, **attributes: Any) -> ir.Value:
        """Its one result. Numpy values among the inputs become constants."""
        values = [
            each if isinstance(each, ir.Value) else self.op("Constant", value=ir.tensor(np.asarray(each)))
            for each in inputs
        ]
        return self.node(op, values, attributes)[0]

    def finish(self, results: list[ir.Value]) -> None:
        """Put the nodes in, and drop those that nothing reads any more, such as the widening of a weight."""
        old = self.old
        assert old.graph is not None
        old.graph.insert_before(old, self.nodes)
        for before, after in zip(old.outputs, results, strict=True):
            after.name, after.type, after.shape = before.name, before.type, before.shape
            before.replace_all_uses_with(after, replace_graph_outputs=True)
        _drop_if_unread(old)


def _drop_if_unread(node: ir.Node | None) -> None:
    """onnx-ir's own pass would also drop the nodes that check a batch, whose results nothing reads."""
    if node is None or node.graph is None or any(each.uses() or each.is_graph_output() for each in node.outputs):
        return
    sources = node.predecessors()
    node.graph.remove(node, safe=True)
    for source in sources:
        _drop_if_unread(source)
