"""Splits a layer that sums a product for each input, so that the products known in advance can leave a loop."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pipeline.ir.layer import Activated, Weights
from pipeline.ir.node import Computation, Node
from pipeline.ir.ops import Ops
from pipeline.ir.options import Ref
from pipeline.ir.sparse import project
from pipeline.ir.traits import PURE, Traits
from pipeline.ir.types import dense
from pipeline.ir.values import Value
from pipeline.layers.linear import FullyConnected, is_transposed
from pipeline.layers.steps.cells import StepCell

Term = tuple[Ref, str, bool]  # an input, the role of its matrix, and whether that is stored transposed


class Products(Computation, traits=PURE):
    """Multiplies some of a layer's inputs by their matrices, and adds partial sums that were computed earlier."""

    op = "products"
    takes_dense_parts = True

    input: list[Ref]
    terms: list[Term]
    plus: list[Ref]
    last: Activated | None  # the layer whose activation and dropout follow

    @property
    def traits(self) -> Traits:
        return self.last.traits if self.last else PURE

    def forward(self, ops: Ops, weights: Weights, input: Sequence[Value] = (), plus: Sequence[Value] = ()) -> Value:
        sums, bias = [each.data for each in plus], weights.get("bias")
        for value, (_, role, transposed) in zip(input, self.terms, strict=True):
            matrix = ops.transpose(weights[role], [1, 0]) if transposed else weights[role]
            sums.append(project(ops, value, matrix, bias))
            bias = None
        return (input or plus)[0].with_data(sum(sums[1:], sums[0]))

    def finish(self, ops: Ops, value: Value) -> Value:
        # Not the layer's own `finish`, which leaves out an activation that its one product would have applied.
        return Activated.finish(self.last, ops, value) if self.last else value


def _terms(layer: Computation) -> list[Term]:
    if type(layer) is FullyConnected:  # a subclass may compute something else
        settings = zip(layer.input, layer.matrices, strict=True)
        return [(ref, role, is_transposed(options)) for ref, (_, role, options) in settings]
    if isinstance(layer, StepCell) and not layer.projected:
        return [(ref, role, False) for ref, role in zip(layer.input, layer.roles, strict=True)]
    return []


def split_products(node: Node, known_by: Mapping[str, str]) -> list[Node]:
    """Nodes that compute the same as this one. `known_by` says when each value that does not wait is known."""
    layer, groups = node.layer, defaultdict[str | None, list[Term]](list)
    for term in _terms(layer):
        groups[known_by.get(term[0])].append(term)
    waiting = groups.pop(None, [])
    if not groups or node.paired:
        return [node]
    type = dense(layer.width if isinstance(layer, StepCell) else node.type.size, levels=node.type.levels)
    left = dict(node.parameters)

    def products(name: str, terms: list[Term], plus: list[Node], last: Activated | None = None) -> Node:
        refs, sums = [term[0] for term in terms], [Ref(each.name) for each in plus]
        roles = {role: node.parameters[role] for role in [*(term[1] for term in terms), "bias"] if role in left}
        for role in roles:
            del left[role]
        part = Products.model_construct(input=refs, terms=terms, plus=sums, last=last)
        return Node(name, part, type, roles, part.names_read(), node.at)

    ahead = [products(f"{node.name} {when}", terms, []) for when, terms in groups.items()]
    if isinstance(layer, FullyConnected):
        return [*ahead, products(node.name, waiting, ahead, layer)]
    gates = products(f"{node.name} gates", waiting, ahead)
    cell = layer.model_copy(update={"input": [Ref(gates.name)], "projected": True})
    return [*ahead, gates, replace(node, layer=cell, parameters=left, reads=cell.names_read())]
