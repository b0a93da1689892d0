"""Gives each branch and loop its own small constants. What it reads from outside is handed to it on every run."""

import onnx_ir as ir

from pipeline.backends.onnx.ops import OnnxOps

LARGEST = 1024  # bytes


def copy_constants_into_subgraphs(model: ir.Model) -> None:
    for graph in list(model.graph.subgraphs()):
        ops = OnnxOps(model, before=graph[0])
        for value in dict.fromkeys(each for node in graph for each in node.inputs):
            if value is not None and (tensor := value.const_value) is not None and tensor.nbytes <= LARGEST:
                copy = ops.node("Constant", dtype=tensor.dtype.numpy(), value=tensor).value
                for node, index in value.uses():
                    if node.graph is graph:
                        node.replace_input_with(index, copy)
