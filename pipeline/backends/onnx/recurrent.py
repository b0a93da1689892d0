"""Cells as ONNX's own LSTM, GRU and RNN where the target can run them, and as a `Loop` where it cannot."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.backends.onnx.builder import Symbol
from pipeline.backends.onnx.padding import by_time, packed
from pipeline.ir.cells import Cell, CellWeights, GruCell, LstmCell, recur_by_loop

ACTIVATIONS = {"sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu"}


def _activations(cell: Cell) -> list[str]:
    if isinstance(cell, LstmCell):
        return [cell.gate_act, cell.act, cell.state_act]
    return [cell.gate_act, cell.act] if isinstance(cell, GruCell) else [cell.act]


def _has_operator(cell: Cell, weights: CellWeights, target: str) -> bool:
    if target == "cuda":  # its provider runs only what cuDNN has
        standard = _activations(cell) == _activations(type(cell)(cell.size))
        return standard and weights.peepholes is None and not (isinstance(cell, GruCell) and cell.reset == "before")
    # An update gate that replaces is ONNX's with its sign turned, as 1 - sigmoid(x) is sigmoid(-x).
    if isinstance(cell, GruCell) and cell.update == "replaces" and cell.gate_act != "sigmoid":
        return False
    return all(name in ACTIVATIONS for name in _activations(cell))


def recur(ops: Any, cell: Cell, x: Symbol, lengths: Symbol, weights: CellWeights, reverse: bool, final: bool) -> Symbol:
    fused = _has_operator(cell, weights, ops.target)
    if final and fused and ops.target == "cpu":
        # Given the lengths, the operator's own last state is each sequence's, and zero for an empty one.
        given = None if ops.filled_with.get(lengths) else ops.convert(lengths, np.int32)
        return ops.squeeze(_operator(ops, cell, by_time(ops, x, lengths, reverse), given, weights, final=True), 0)
    if fused:
        padded = ops.squeeze(_operator(ops, cell, by_time(ops, x, lengths, reverse), None, weights, final=False), 1)
        states = packed(ops, padded, lengths, cell.size, reverse)
    else:
        states = recur_by_loop(ops, cell, x, lengths, weights, reverse)
    return ops.segment_reduce("first" if reverse else "last", states, lengths) if final else states


def _operator(ops: Any, cell: Cell, steps: Symbol, lengths: Symbol | None, weights: CellWeights, final: bool) -> Symbol:
    """The operator's Y or, if final, its Y_h."""
    size, width = cell.size, cell.gates * cell.size
    op, order, signs = "RNN", [0], [1.0]
    attributes: dict[str, Any] = {"activations": [ACTIVATIONS[name] for name in _activations(cell)]}
    if isinstance(cell, LstmCell):
        op, order, signs = "LSTM", [0, 3, 1, 2], [1.0] * 4
    elif isinstance(cell, GruCell):
        op, order, signs = "GRU", [1, 0, 2], [1.0 if cell.update == "keeps" else -1.0, 1.0, 1.0]
        attributes["linear_before_reset"] = int(cell.reset == "after")

    def blocks(tensor: Symbol, order: Sequence[int]) -> Symbol:
        return ops.gather(tensor, ops.literal(np.arange(4 * size).reshape(4, size)[list(order)].ravel()), -1)

    def arranged(tensor: Symbol) -> Symbol:
        return blocks(tensor, order) * ops.constant(np.repeat(signs, size))

    def matrix(tensor: Symbol) -> Symbol:
        return ops.unsqueeze(ops.transpose(arranged(tensor), [1, 0]), 0)

    input_weight = weights.input
    if input_weight is None:  # the operator always projects
        input_weight = ops.node("EyeLike", ops.full([width, width], 0))
    bias = ops.full([width], 0) if weights.bias is None else arranged(weights.bias)
    second = ops.full([width], 0) if weights.candidate_bias is None else ops.pad(weights.candidate_bias, 2 * size, 0)
    inputs = [
        steps,
        matrix(input_weight),
        matrix(weights.recurrent),
        ops.unsqueeze(ops.concat([bias, second]), 0),
        lengths,
    ]
    if weights.peepholes is not None:
        inputs += [None, None, ops.unsqueeze(blocks(weights.peepholes, [0, 2, 1]), 0)]
    return ops.nodes(op, inputs, [steps.dtype] * (1 + final), hidden_size=size, **attributes)[-1]
