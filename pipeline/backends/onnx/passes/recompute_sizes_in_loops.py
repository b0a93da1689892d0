"""Computes a size again in each loop whose shape arithmetic reads it.

onnxruntime keeps that arithmetic on the host only if it can trace all of it to a `Shape` in the same graph. Otherwise
it runs it on the GPU, and copies the sizes there and back in every iteration.
"""

from typing import Any

import onnx_ir as ir

from pipeline.backends.onnx.ops import OnnxOps

ARITHMETIC = ("Gather", "Unsqueeze", "Concat", "Add", "Sub", "Mul", "Div", "Mod", "Max", "Min")


def recompute_sizes_in_loops(model: ir.Model) -> None:
    sizes: set[Any] = set()

    def visit(node: Any) -> None:
        variables = [each for each in node.inputs if each is None or each.const_value is None]
        if node.op_type == "Shape":
            sizes.update(node.outputs)
        elif node.op_type in ARITHMETIC and variables and sizes.issuperset(variables):
            sizes.update(node.outputs)
            for index, value in enumerate(node.inputs):
                if value in sizes and value.graph is not node.graph:
                    copy = OnnxOps(model, before=node).copy(value.producer()).value
                    node.replace_input_with(index, copy)
                    visit(copy.producer())

    for node in list(model.graph.all_nodes()):
        visit(node)
