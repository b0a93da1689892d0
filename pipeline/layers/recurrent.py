"""Recurrent layers. The defaults are torch's and cuDNN's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Literal

from pipeline.ir.layer import Hidden, Weights
from pipeline.ir.ops import Ops
from pipeline.ir.ops.activations import RowActivation
from pipeline.ir.ops.cells import Cell, CellWeights, GruCell, LstmCell
from pipeline.ir.options import Ref, Size
from pipeline.ir.parameters import Bias, Weight, fan_in
from pipeline.ir.scope import Scope
from pipeline.ir.segments import flat, steps_per_sample
from pipeline.ir.sizes import same_size
from pipeline.ir.sparse import project
from pipeline.ir.traits import STACKABLE_WITH_WEIGHTS, Traits
from pipeline.ir.types import Type, dense
from pipeline.ir.values import Tensor, Value


def reorder_gates(ops: Ops, x: Tensor, given: Sequence[str], wanted: Sequence[str], size: int) -> Tensor:
    """Put the blocks along the last axis, one for each gate's letter, in another order."""
    if given == wanted:
        return x
    starts = [given.index(gate) * size for gate in wanted]
    return ops.concat([ops.slice(x, start, start + size, -1) for start in starts], -1)


class CellLayer(Hidden):
    """The base of the layers that run a recurrent cell, over a sequence or for one step."""

    takes_dense_parts = True
    cell_order: ClassVar[str] = "h"  # a letter for each gate, in the order of the cell and of the stored weights
    input: Ref | list[Ref]
    size: Size
    act: RowActivation = "tanh"
    """The activation of the candidate state."""
    projected: bool = False
    """The input already holds `size` values for each gate, so there is no input weight."""
    input_weight: Weight | None = None
    """Settings of the matrix of each input."""
    bias: Bias = True

    @property
    def formula(self) -> Cell:
        return Cell(self.size, self.act)

    @property
    def width(self) -> int:
        """The number of values in all gates."""
        return len(self.cell_order) * self.size

    @property
    def input_order(self) -> str:
        return getattr(self, "gate_order", self.cell_order)

    def check_projected(self, scope: Scope, input: Type) -> None:
        scope.require_dense(input)
        scope.unused("input_weight", "the input is `projected`")
        if not same_size(input.size, self.width):
            message = f"takes {self.formula.gates} x {self.size} projected values, but `{input.name}` has {input.size}"
            fix = "Leave out `projected`, and the layer makes its own projection."
            raise scope.problem(message, input, fix=fix, code="size")

    def declare_extra_weights(self, scope: Scope) -> None:
        """Declare the weights that only one kind of cell has."""


class LstmGates(CellLayer):
    """The options of `lstm` and `lstm_cell`."""

    cell_order = "ifco"
    gate_act: RowActivation = "sigmoid"
    """The activation of the gates."""
    state_act: RowActivation = "tanh"
    """The activation between the cell and the output."""
    peepholes: Bias = False
    """The input and forget gates also see the cell before, and the output gate the new one."""
    gate_order: Literal["ifco", "cifo"] = "ifco"
    """The order of the gates in a `projected` input."""

    @property
    def formula(self) -> LstmCell:
        return LstmCell(self.size, self.act, self.gate_act, self.state_act)

    def declare_extra_weights(self, scope: Scope) -> None:
        scope.bias([3 * self.size], self.peepholes, "peepholes")


class GruGates(CellLayer):
    """The options of `gru` and `gru_cell`."""

    cell_order = "ruc"
    gate_act: RowActivation = "sigmoid"
    """The activation of the gates."""
    reset: Literal["after", "before"] = "after"
    """Whether the reset gate applies after the recurrent product, which then has a `candidate_bias`, or before it."""
    update: Literal["keeps", "replaces"] = "keeps"
    """What an open update gate does to the state."""
    gate_order: Literal["ruc", "urc"] = "ruc"
    """The order of the gates in a `projected` input."""
    candidate_bias: Weight | None = None
    """The bias of the candidate's recurrent product."""

    @property
    def formula(self) -> GruCell:
        return GruCell(self.size, self.act, self.gate_act, self.reset, self.update)

    def declare_extra_weights(self, scope: Scope) -> None:
        if self.bias and self.reset == "after":
            scope.parameter("candidate_bias", [self.size], self.candidate_bias, fan_in(self.size))
        else:
            scope.unused("candidate_bias", "there is one only with a `bias` and `reset: after`")


class Recurrent(CellLayer):
    """The base of `rnn`, `lstm` and `gru`. On a nested sequence, the state carries across sub-sequences."""

    input: Ref
    reverse: bool = False
    """Run from the last step to the first. Results stay in the input's order."""
    weight: Weight | None = None
    """The recurrent weight."""
    in_gate_order: list[Literal["input_weight", "weight", "bias"]] = []
    """The weights that are stored in `gate_order`, so that they can be shared with a layer that uses that order."""

    def infer(self, scope: Scope, input: Type) -> Type:
        scope.require_sequence(input)
        width, init = self.width, fan_in(self.size)
        if self.projected:
            self.check_projected(scope, input)
        elif self.input_order != self.cell_order and not self.in_gate_order:
            raise scope.problem("has a `gate_order`, which applies only to a `projected` input", option="gate_order")
        else:
            scope.parameter("input_weight", (input.size, width), self.input_weight, init, rows_for=input)
        scope.parameter("weight", (self.size, width), self.weight, init)
        scope.bias([width], self.bias, init=init)
        self.declare_extra_weights(scope)
        return dense(self.size, levels=input.levels)

    def operands(self, ops: Ops, weights: Weights, input: Value) -> tuple[Tensor, CellWeights]:
        """What `Ops.recur` takes: the dense steps, and the cell's weights."""

        def reordered(x: Tensor) -> Tensor:
            return reorder_gates(ops, x, self.input_order, self.cell_order, self.size)

        def as_used(role: str, x: Tensor | None) -> Tensor:
            return reordered(x) if x is not None and role in self.in_gate_order else x

        matrix = None
        if self.projected:
            x = reordered(flat(ops, input))
        elif input.type.kind == "dense":
            x, matrix = flat(ops, input), as_used("input_weight", weights["input_weight"])
        else:
            x = as_used("input_weight", project(ops, input, weights["input_weight"]))
        recurrent = as_used("weight", self.recurrent_matrix(ops, weights["weight"]))
        extras = as_used("bias", weights.get("bias")), weights.get("peepholes"), weights.get("candidate_bias")
        return x, CellWeights(matrix, recurrent, *extras)

    def recurrent_matrix(self, ops: Ops, stored: Tensor) -> Tensor:
        return stored

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        x, cell_weights = self.operands(ops, weights, input)
        return input.with_data(ops.recur(self.formula, x, steps_per_sample(ops, input), cell_weights, self.reverse))


class Rnn(Recurrent, op="rnn", traits=STACKABLE_WITH_WEIGHTS):
    """A plain recurrent layer: `h = act(x @ input_weight + h @ weight + bias)`."""


class Lstm(Recurrent, LstmGates, op="lstm", traits=STACKABLE_WITH_WEIGHTS):
    """Long short-term memory. Weights hold the gates as torch does: input, forget, candidate, output."""


class Gru(Recurrent, GruGates, op="gru", traits=STACKABLE_WITH_WEIGHTS):
    """Gated recurrent unit. Weights hold the gates as torch does: reset, update, candidate."""

    split_weight: bool = False
    """The values of `weight` are two matrices, one after the other: that of the two gates, then the candidate's."""

    @property
    def traits(self) -> Traits:
        return replace(super().traits, stacks_weights=False) if self.split_weight else super().traits

    def recurrent_matrix(self, ops: Ops, stored: Tensor) -> Tensor:
        if not self.split_weight:
            return stored
        rows = ops.reshape(stored, [3 * self.size, self.size])
        gates = ops.reshape(ops.slice(rows, 0, 2 * self.size), [self.size, 2 * self.size])
        return ops.concat([gates, ops.slice(rows, 2 * self.size, None)], 1)
