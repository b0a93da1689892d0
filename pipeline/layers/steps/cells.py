"""One step of an LSTM or a GRU. The formulas and the layouts of the weights are those of `lstm` and `gru`."""

from dataclasses import replace

from pipeline.ir.layer import Weights
from pipeline.ir.ops import Ops
from pipeline.ir.ops.cells import CellWeights
from pipeline.ir.options import Ref, Refs
from pipeline.ir.parameters import Weight, fan_in
from pipeline.ir.scope import Scope
from pipeline.ir.segments import flat
from pipeline.ir.sparse import project
from pipeline.ir.traits import PURE
from pipeline.ir.types import Type, dense
from pipeline.ir.values import Tensor, Value
from pipeline.layers.combine import plus_bias
from pipeline.layers.recurrent import CellLayer, GruGates, LstmGates, reorder_gates


class StepCell(CellLayer):
    """The base of `lstm_cell` and `gru_cell`."""

    input: Refs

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
            self.check_projected(scope, input[0])
        elif self.input_order != self.cell_order:
            raise scope.problem("has a `gate_order`, which applies only to a `projected` input", option="gate_order")
        else:
            for each, role in zip(input, self.roles, strict=True):
                shape = each.size, self.width
                scope.parameter(role, shape, self.input_weight, fan_in(self.size), rows_for=each)
        scope.bias([self.width], self.bias, init=fan_in(self.size))
        return dense(self.size, levels=scope.same_steps(*input, state))

    def gates(self, ops: Ops, weights: Weights, input: list[Value]) -> Tensor:
        if self.projected:
            ordered = reorder_gates(ops, flat(ops, input[0]), self.input_order, self.cell_order, self.size)
            return plus_bias(ordered, weights)
        products = [project(ops, each, weights[role]) for each, role in zip(input, self.roles, strict=True)]
        return plus_bias(sum(products[1:], products[0]), weights)


class LstmStep(StepCell, LstmGates, op="lstm_cell", traits=PURE):
    """One step of an LSTM. Its result from the step before is one of its inputs, like any other."""

    naming = ("new_cell",)

    cell: Ref
    """The cell from the step before."""
    new_cell: str | None = None
    """A name for the cell after this step, for a memory to hold."""

    def infer(self, scope: Scope, input: list[Type], cell: Type) -> Type:
        type = self.check(scope, input, cell)
        self.declare_extra_weights(scope)
        if self.new_cell:
            scope.part(self.new_cell, type)
        return type

    def forward(self, ops: Ops, weights: Weights, input: list[Value], cell: Value) -> Value:
        gates = self.gates(ops, weights, input)
        hidden, after = self.formula.update(ops, gates, flat(ops, cell), weights.get("peepholes"))
        return replace(cell.with_data(hidden), parts={self.new_cell: cell.with_data(after)} if self.new_cell else {})


class GruStep(StepCell, GruGates, op="gru_cell", traits=PURE):
    """One step of a GRU."""

    state: Ref
    """Its result from the step before."""
    weight: Weight | None = None
    """The recurrent weight."""

    def infer(self, scope: Scope, input: list[Type], state: Type) -> Type:
        type = self.check(scope, input, state)
        scope.parameter("weight", (self.size, self.width), self.weight, fan_in(self.size))
        self.declare_extra_weights(scope)
        return type

    def forward(self, ops: Ops, weights: Weights, input: list[Value], state: Value) -> Value:
        own = CellWeights(None, weights["weight"], candidate_bias=weights.get("candidate_bias"))
        return state.with_data(self.formula.step(ops, self.gates(ops, weights, input), [flat(ops, state)], own)[0])
