"""Fuses a factorization machine over binary rows, and a linear term that is added to it, into one table.

This pass rewrites the typed graph. A feature's row is `[v | w | |v|²]`, with the last two times `TINY`. A batch needs
only the sums of those rows, as `x²` is `x`. Two more rows, `[0 | bias * TINY | 0]` and `[0 | 1 / TINY | 0]`, are for
`score_one_sample_by_pairs`.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline.backends.onnx.builder import Symbol
from pipeline.backends.onnx.ops import OnnxOps
from pipeline.compiler.passes.rewriting import only_read_once, rewritten
from pipeline.ir.graph import Graph, Node
from pipeline.ir.layer import Activated, Weights
from pipeline.ir.options import Ref
from pipeline.ir.parameters import DEFAULT, ZEROS, Parameter
from pipeline.ir.values import Value
from pipeline.layers.combine import Add
from pipeline.layers.linear import FactorizationMachine, FullyConnected

TINY = 2.0**-24  # scaling by it is exact, and the product of two values so scaled is far below float32's rounding


class FusedFactorizationMachine(Activated):
    op = "fused_factorization_machine"

    input: Ref
    factors: int
    offset: float  # the linear term's bias
    sigmoid: bool  # of the sum, which onnxruntime fuses with a product only if they are in one branch

    def forward(self, ops: Any, weights: Weights, input: Value) -> Value:
        sums = ops.sparse_matmul(input.data, input.counts, None, weights["weight"])
        return input.with_data(*ops.composite("ScoreSums", [sums.dtype], sums, self.factors, self.offset, self.sigmoid))


def score_sums(ops: OnnxOps, sums: Symbol, factors: int, offset: float, sigmoid: bool) -> Symbol:
    """[samples, 1]: the scores, from the sums of each sample's rows of the fused table."""
    of_squares = ops.constant([[0.5]] * factors + [[0], [0]])
    of_sums = ops.constant([[0]] * factors + [[1 / TINY], [-0.5 / TINY]])
    total = (sums * sums) @ of_squares + sums @ of_sums + offset
    return ops.apply("sigmoid", total) if sigmoid else total


def _fused_table(vectors: np.ndarray, linear: np.ndarray | float, bias: float) -> np.ndarray:
    table = np.zeros(np.add(vectors.shape, 2), np.float32)
    table[:-2, :-2] = vectors
    table[:-2, -2:-1] = linear
    table[:-2, -1] = np.einsum("ij,ij->i", vectors, vectors)
    table[-2:, -2] = bias, TINY**-2
    table[:, -2:] *= TINY
    return table


def fuse_factorization_machine(graph: Graph, weights: Weights) -> tuple[Graph, Weights]:
    """The fused graph, which runs on the ONNX backend only, and its weights. The fused tables get new names."""
    nodes, parameters, stored = dict(graph.nodes), dict(graph.parameters), dict(weights)
    uses = Counter(each for node in nodes.values() for each in node.parameters.values())
    private = only_read_once(graph)
    for name, node in graph.nodes.items():
        machine = node.layer
        if not isinstance(machine, FactorizationMachine):
            continue
        rows, vectors = graph.type_of(machine.input), node.parameters["weight"]
        if rows.kind != "sparse" or rows.valued or uses[vectors] > 1:  # a shared table would be stored twice
            continue
        linear = _take_linear_term(node, nodes, private)
        own = {role: weights[each] for role, each in linear.parameters.items()} if linear else {}
        bias, table = float(np.sum(own.get("bias", 0))), f"{name}.fused.weight"
        stored[table] = _fused_table(weights[vectors], own["weight"].reshape(-1, 1) if own else 0, bias)
        parameters[table] = Parameter(table, stored[table].shape, ZEROS, DEFAULT, by_row=True)
        sigmoid = linear is not None and _take_sigmoid(node, nodes)
        layer = FusedFactorizationMachine.model_construct(**dict(machine), offset=bias, sigmoid=sigmoid)
        nodes[name] = replace(node, layer=layer, parameters={"weight": table})
    return rewritten(graph, nodes, parameters), stored


def _reader(node: Node, nodes: Mapping[str, Node]) -> Node | None:
    return next((each for each in nodes.values() if node.name in each.reads), None)


def _take_linear_term(machine: Node, nodes: dict[str, Node], private: set[str]) -> Node | None:
    """The `fc` of the same rows that is added to the machine. It is taken out of that sum, in `nodes`."""
    total = _reader(machine, nodes)
    if total is None or not isinstance(total.layer, Add) or total.paired:
        return None
    terms = total.layer.input

    def only_added(node: Node) -> bool:
        layer = node.layer
        plain = isinstance(layer, Activated) and layer.act == "identity" and not layer.dropout
        return plain and node.name in private and terms.count(Ref(node.name)) == 1

    for linear in (nodes[each] for each in terms if each in nodes and only_added(machine)):
        layer = linear.layer
        if isinstance(layer, FullyConnected) and layer.input == list(machine.reads) and only_added(linear):
            rest = total.layer.model_copy(update={"input": [each for each in terms if each != linear.name]})
            nodes[total.name] = replace(total, layer=rest, reads=rest.names_read())
            return linear
    return None


def _take_sigmoid(machine: Node, nodes: dict[str, Node]) -> bool:
    """Takes the sigmoid off that sum, if the machine is now its only term, and no loss may want its logits."""
    total = _reader(machine, nodes)
    assert total is not None and isinstance(total.layer, Add)
    if total.layer.act != "sigmoid" or total.layer.input[1:] or total.parameters or _reader(total, nodes):
        return False
    nodes[total.name] = replace(total, layer=total.layer.model_copy(update={"act": "identity"}))
    return True
