"""Replacing nodes of an `onnx_ir` model."""

import functools
from collections.abc import Callable, Mapping, Sequence

import onnx_ir as ir

from pipeline.backends.onnx.builder import Symbol
from pipeline.backends.onnx.ops import OnnxOps

Pass = Callable[[ir.Model], object]  # changes the model in place
Rule = Callable[..., Symbol | Sequence[Symbol] | None]


def replace_nodes(nodes: Sequence[ir.Node], results: Sequence[Symbol]) -> None:
    """Removes the nodes. What read their outputs reads `results`."""
    outputs = [output for node in nodes for output in node.outputs]
    ir.convenience.replace_all_uses_with(outputs, [each.value for each in results])
    assert nodes[0].graph is not None
    nodes[0].graph.remove(nodes, safe=True)


def apply_rules(model: ir.Model, rules: Mapping[str, Rule]) -> bool:
    """Offers each node to the rule for its op, and says whether any was replaced. New nodes are not offered.

    A rule takes the ops, and the node's arguments and attributes. It gives new results, or None to keep the node.
    """
    changed = False
    for node in [each for each in model.graph.all_nodes() if each.op_type in rules]:
        ops = OnnxOps(model, before=node)
        call = ops.read(node)
        results = rules[call.op](ops, *call.arguments, **call.attributes)
        if results is not None:
            replace_nodes([node], [results] if isinstance(results, Symbol) else results)
            changed = True
    return changed


def rule(*op_types: str) -> Callable[[Rule], Pass]:
    """Turns a rule into a pass over the nodes of these ops."""

    def as_pass(function: Rule) -> Pass:
        return functools.wraps(function)(lambda model: apply_rules(model, dict.fromkeys(op_types, function)))

    return as_pass
