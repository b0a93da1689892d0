"""Runs a cell as ONNX's LSTM, GRU or RNN operator, if the target has a kernel for it. Other cells become a `Loop`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.backends.onnx.builder import Symbol
from pipeline.backends.onnx.ops import OnnxOps
from pipeline.backends.onnx.passes.rewriting import rule
from pipeline.ir.ops.cells import Cell, CellWeights, GruCell, LstmCell
from pipeline.ir.segments import gather_or_zero

ACTIVATIONS = {"sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu"}


@rule("Recur")
def use_recurrent_operators(
    ops: OnnxOps, cell: Cell, x: Symbol, lengths: Symbol, weights: CellWeights, reverse: bool, final: bool
) -> Symbol | None:
    target = ops.model.meta["target"]
    if not _has_kernel(cell, weights, target):
        return None
    steps, count = ops.pad_steps(x, lengths, reverse), ops.size(lengths)
    if final and target == "cpu":
        # Given the lengths, the operator's own last state is each sequence's.
        given = None if lengths.fill else ops.convert(ops.at_least_one_row(lengths), np.int32)
        _, last = _operator(ops, cell, steps, given, weights)
        # One node drops both the axis of directions and the sequence that an empty batch was given.
        last = ops.node("GatherND", last, ops.unsqueeze(ops.arange(count), 1) * ops.literal([0, 1]))
        # The gated operators give zeros for an empty sequence. Old releases of RNN do not.
        return last if cell.gates > 1 else ops.where(ops.unsqueeze(lengths, 1) > 0, last, 0)
    states, _ = _operator(ops, cell, steps, None, weights)
    if final:
        places = (lengths - 1) * count + ops.arange(count)
        return gather_or_zero(ops, ops.reshape(states, [-1, cell.size]), places, lengths > 0)
    return ops.pack_steps(ops.squeeze(states, 1), lengths, reverse, cell.size)


def _activations(cell: Cell) -> list[str]:
    if isinstance(cell, LstmCell):
        return [cell.gate_act, cell.act, cell.state_act]
    return [cell.gate_act, cell.act] if isinstance(cell, GruCell) else [cell.act]


def _has_kernel(cell: Cell, weights: CellWeights, target: str) -> bool:
    if target == "cuda":  # its provider runs only what cuDNN has
        standard = _activations(cell) == _activations(type(cell)(cell.size))
        return standard and weights.peepholes is None and not (isinstance(cell, GruCell) and cell.reset == "before")
    # An update gate that replaces is ONNX's with its sign turned, as 1 - sigmoid(x) is sigmoid(-x).
    if isinstance(cell, GruCell) and cell.update == "replaces" and cell.gate_act != "sigmoid":
        return False
    return all(name in ACTIVATIONS for name in _activations(cell))


def _operator(ops: OnnxOps, cell: Cell, steps: Symbol, lengths: Symbol | None, weights: CellWeights) -> list[Symbol]:
    """The operator's Y and Y_h. onnxruntime rearranges the weights once, when it loads the file."""
    size, width = cell.size, cell.gates * cell.size
    op, order, signs = "RNN", [0], [1.0]
    attributes: dict[str, Any] = {"activations": [ACTIVATIONS[name] for name in _activations(cell)]}
    if isinstance(cell, LstmCell):
        op, order, signs = "LSTM", [0, 3, 1, 2], [1.0] * 4
    elif isinstance(cell, GruCell):
        op, order, signs = "GRU", [1, 0, 2], [1.0 if cell.update == "keeps" else -1.0, 1.0, 1.0]
        attributes["linear_before_reset"] = int(cell.reset == "after")

    def blocks(tensor: Symbol, order: Sequence[int]) -> Symbol:
        columns = np.concatenate([np.arange(size) + gate * size for gate in order])
        return ops.gather(tensor, ops.literal(columns), -1)

    def arranged(tensor: Symbol) -> Symbol:
        return blocks(tensor, order) * ops.constant(np.repeat(signs, size))

    def matrix(tensor: Symbol) -> Symbol:
        return ops.unsqueeze(ops.transpose(arranged(tensor), [1, 0]), 0)

    input_weight = weights.input
    if input_weight is None:  # the operator always projects
        input_weight = ops.node("EyeLike", ops.full([width, width], 0))
    bias = ops.full([width], 0) if weights.bias is None else arranged(weights.bias)
    second = ops.full([width], 0) if weights.candidate_bias is None else ops.pad(weights.candidate_bias, 2 * size, 0)
    biases = ops.unsqueeze(ops.concat([bias, second]), 0)
    inputs = [steps, matrix(input_weight), matrix(weights.recurrent), biases, lengths]
    if weights.peepholes is not None:
        inputs += [None, None, ops.unsqueeze(blocks(weights.peepholes, [0, 2, 1]), 0)]
    return ops.nodes(op, inputs, [steps.dtype] * 2, hidden_size=size, **attributes)
