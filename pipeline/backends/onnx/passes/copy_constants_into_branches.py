"""Gives each branch its own copy of small constants. What it reads from outside is handed to it on every run."""

import onnx_ir as ir

from pipeline.backends.onnx.ops import OnnxOps

LARGEST = 1024  # bytes


def copy_constants_into_branches(model: ir.Model) -> None:
    for choice in [node for node in model.graph.all_nodes() if node.op_type == "If"]:
        for branch in (each.as_graph() for each in choice.attributes.values()):
            ops = OnnxOps(model, before=branch[0])
            for value in dict.fromkeys(each for node in branch for each in node.inputs):
                if value is not None and (tensor := value.const_value) is not None and tensor.nbytes <= LARGEST:
                    copy = ops.node("Constant", dtype=tensor.dtype.numpy(), value=tensor).value
                    for node, index in value.uses():
                        if node.graph is branch:
                            node.replace_input_with(index, copy)
