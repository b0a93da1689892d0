"""Recurrent cells: the formula of one step, which defines what `Ops.recur` computes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from pipeline.ir.ops.activations import RowActivation, activate
from pipeline.ir.ops.tensors import TensorOps
from pipeline.ir.values import Tensor


@dataclass(frozen=True)
class CellWeights:
    """A cell's weights. In the shapes, H is the cell's size and G its number of gates."""

    input: Tensor | None  # [in, G*H]; None when the input is already G*H wide
    recurrent: Tensor  # [H, G*H]
    bias: Tensor | None = None  # [G*H]
    peepholes: Tensor | None = None  # LSTM [3H]: input, forget, output
    candidate_bias: Tensor | None = None  # GRU with the reset after the product [H]

    def project(self, ops: TensorOps, x: Tensor) -> Tensor:
        """The part of the gates that does not depend on the state."""
        if self.input is not None:
            return ops.linear(x, self.input, self.bias)
        return x if self.bias is None else x + self.bias


@dataclass(frozen=True)
class Cell:
    """A plain recurrent cell, h = act(x + h W), and the base of the gated ones."""

    gates: ClassVar[int] = 1
    states: ClassVar[int] = 1  # the first state is the output

    size: int
    act: RowActivation = "tanh"

    def step(self, ops: TensorOps, gates: Tensor, state: Sequence[Tensor], weights: CellWeights) -> list[Tensor]:
        """The next state, from the projected input [rows, G*H] and the state before."""
        return [activate(ops, self.act, gates + state[0] @ weights.recurrent)]


@dataclass(frozen=True)
class LstmCell(Cell):
    """Gates in torch's order: input, forget, candidate, output. The state is (h, c)."""

    gates = 4
    states = 2

    gate_act: RowActivation = "sigmoid"
    state_act: RowActivation = "tanh"

    def step(self, ops: TensorOps, gates: Tensor, state: Sequence[Tensor], weights: CellWeights) -> list[Tensor]:
        return self.update(ops, gates + state[0] @ weights.recurrent, state[1], weights.peepholes)

    def update(self, ops: TensorOps, gates: Tensor, before: Tensor, peepholes: Tensor | None) -> list[Tensor]:
        """(h, c) from the complete gates and the cell before."""
        input_gate, forget_gate, candidate, output_gate = ops.split(gates, [self.size] * 4, -1)
        peep = [] if peepholes is None else ops.split(peepholes, [self.size] * 3, -1)
        if peep:
            input_gate, forget_gate = input_gate + before * peep[0], forget_gate + before * peep[1]
        cell = activate(ops, self.gate_act, forget_gate) * before
        cell = cell + activate(ops, self.gate_act, input_gate) * activate(ops, self.act, candidate)
        if peep:
            output_gate = output_gate + cell * peep[2]
        return [activate(ops, self.gate_act, output_gate) * activate(ops, self.state_act, cell), cell]


@dataclass(frozen=True)
class GruCell(Cell):
    """Gates in torch's order: reset, update, candidate."""

    gates = 3

    gate_act: RowActivation = "sigmoid"
    reset: Literal["after", "before"] = "after"  # the recurrent product
    update: Literal["keeps", "replaces"] = "keeps"  # what an open update gate does to the state

    def step(self, ops: TensorOps, gates: Tensor, state: Sequence[Tensor], weights: CellWeights) -> list[Tensor]:
        before, widths = state[0], [2 * self.size, self.size]
        gates, projected = ops.split(gates, widths, -1)
        gate_weight, recurrent = ops.split(weights.recurrent, widths, -1)
        opened = ops.split(gates + before @ gate_weight, [self.size] * 2, -1)
        reset, update = (activate(ops, self.gate_act, each) for each in opened)
        if self.reset == "before":
            carried = (reset * before) @ recurrent
        else:
            carried = reset * ops.linear(before, recurrent, weights.candidate_bias)
        candidate = activate(ops, self.act, projected + carried)
        low, high = (candidate, before) if self.update == "keeps" else (before, candidate)
        return [low + update * (high - low)]
