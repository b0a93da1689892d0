"""One step of an LSTM or a GRU. The formulas and the layouts of the weights are those of `lstm` and `gru`."""

from dataclasses import replace
from typing import ClassVar, Literal

from pipeline.ir.layer import Hidden, Weights
from pipeline.ir.ops import Ops
from pipeline.ir.ops.activations import RowActivation
from pipeline.ir.ops.cells import CellWeights, GruCell, LstmCell
from pipeline.ir.options import Ref, Refs, Size
from pipeline.ir.parameters import Bias, Weight, fan_in
from pipeline.ir.scope import Scope
from pipeline.ir.segments import flat
from pipeline.ir.sparse import project
from pipeline.ir.traits import PURE
from pipeline.ir.types import Type, dense
from pipeline.ir.values import Tensor, Value
from pipeline.layers.combine import plus_bias
from pipeline.layers.recurrent import check_projected, reorder_gates


class StepCell(Hidden):
    """The base of `lstm_cell` and `gru_cell`."""

    takes_dense_parts = True
    cell_order: ClassVar[str]  # a letter for each gate, in the order of the stored weights

    input: Refs
    size: Size
    act: RowActivation = "tanh"
    """The activation of the candidate state."""
    gate_act: RowActivation = "sigmoid"
    """The activation of the gates."""
    projected: bool = False
    """The input already holds `size` values for each gate, so there is no input weight."""
    gate_order: str
    input_weight: Weight | None = None
    """Settings of the matrix of each input."""
    bias: Bias = True

    @property
    def width(self) -> int:
        return len(self.cell_order) * self.size

    @property
    def roles(self) -> list[str]:
        """The role of each input's matrix."""
        return [f"input_weight.{name}" for name in self.input] if self.input[1:] else ["input_weight"]

    def check(self, scope: Scope, input: list[Type], state: Type) -> Type:
        scope.require_dense(state)
        scope.require_size(state, self.size)
        if len(set(self.input)) < len(input) or (self.projected and input[1:]):
            wanted = "one projected input" if self.projected else "each input once"
            raise scope.problem(f"takes {wanted}", option="input")
        if self.projected:
            check_projected(scope, input[0], len(self.cell_order), self.size)
        elif self.gate_order != self.cell_order:
            raise scope.problem("has a `gate_order`, which applies only to a `projected` input", option="gate_order")
        else:
            for each, role in zip(input, self.roles, strict=True):
                shape = each.size, self.width
                scope.parameter(role, shape, self.input_weight, fan_in(self.size), rows_for=each)
        scope.bias([self.width], self.bias, init=fan_in(self.size))
        return dense(self.size, levels=scope.same_steps(*input, state))

    def gates(self, ops: Ops, weights: Weights, input: list[Value]) -> Tensor:
        if self.projected:
            ordered = reorder_gates(ops, flat(ops, input[0]), self.gate_order, self.cell_order, self.size)
            return plus_bias(ordered, weights)
        products = [project(ops, each, weights[role]) for each, role in zip(input, self.roles, strict=True)]
        return plus_bias(sum(products[1:], products[0]), weights)


class LstmStep(StepCell, op="lstm_cell", traits=PURE):
    """One step of an LSTM. Its result from the step before is one of its inputs, like any other."""

    cell_order = "ifco"
    naming = ("new_cell",)

    cell: Ref
    """The cell from the step before."""
    new_cell: str | None = None
    """A name for the cell after this step, for a memory to hold."""
    state_act: RowActivation = "tanh"
    """The activation between the cell and the result."""
    peepholes: Bias = False
    """The input and forget gates also see the cell before, and the output gate the new one."""
    gate_order: Literal["ifco", "cifo"] = "ifco"
    """The order of the gates in a `projected` input."""

    def infer(self, scope: Scope, input: list[Type], cell: Type) -> Type:
        type = self.check(scope, input, cell)
        scope.bias([3 * self.size], self.peepholes, "peepholes")
        if self.new_cell:
            scope.part(self.new_cell, type)
        return type

    def forward(self, ops: Ops, weights: Weights, input: list[Value], cell: Value) -> Value:
        formula = LstmCell(self.size, self.act, self.gate_act, self.state_act)
        hidden, after = formula.update(ops, self.gates(ops, weights, input), flat(ops, cell), weights.get("peepholes"))
        return replace(cell.with_data(hidden), parts={self.new_cell: cell.with_data(after)} if self.new_cell else {})


class GruStep(StepCell, op="gru_cell", traits=PURE):
    """One step of a GRU."""

    cell_order = "ruc"

    state: Ref
    """Its result from the step before."""
    reset: Literal["after", "before"] = "after"
    """Whether the reset gate applies after the recurrent product, which then has a `candidate_bias`, or before it."""
    update: Literal["keeps", "replaces"] = "keeps"
    """What an open update gate does to the state."""
    gate_order: Literal["ruc", "urc"] = "ruc"
    """The order of the gates in a `projected` input."""
    weight: Weight | None = None
    """The recurrent weight."""
    candidate_bias: Weight | None = None
    """The bias of the candidate's recurrent product."""

    def infer(self, scope: Scope, input: list[Type], state: Type) -> Type:
        type = self.check(scope, input, state)
        scope.parameter("weight", (self.size, self.width), self.weight, fan_in(self.size))
        if self.bias and self.reset == "after":
            scope.parameter("candidate_bias", [self.size], self.candidate_bias, fan_in(self.size))
        else:
            scope.unused("candidate_bias", "there is one only with a `bias` and `reset: after`")
        return type

    def forward(self, ops: Ops, weights: Weights, input: list[Value], state: Value) -> Value:
        formula = GruCell(self.size, self.act, self.gate_act, self.reset, self.update)
        own = CellWeights(None, weights["weight"], candidate_bias=weights.get("candidate_bias"))
        return state.with_data(formula.step(ops, self.gates(ops, weights, input), [flat(ops, state)], own)[0])
