"""Extra outputs of a layer, such as an LSTM's cell or the layers of a step network. Each is a node of the graph."""

from pipeline.ir.node import Computation, Weights
from pipeline.ir.ops import Ops
from pipeline.ir.options import Ref
from pipeline.ir.traits import PURE
from pipeline.ir.values import Value


class Part(Computation, traits=PURE):
    """Selects one of `Value.parts`."""

    op = "part"

    input: Ref
    key: str

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        return input.parts[self.key]


class LossPart(Part, traits=PURE):
    """A part that training minimises."""

    is_loss = True
