"""Moves a node that reads nothing of a loop's body out of the loop."""

import onnx_ir as ir

STAY = ("If", "Loop", "RandomUniformLike")  # a subgraph may read the body without naming it as an input


def hoist_loop_invariants(model: ir.Model) -> None:
    loops = [node for node in model.graph.all_nodes() if node.op_type == "Loop"]
    for loop in reversed(loops):  # inner loops first
        body = loop.attributes["body"].as_graph()
        for node in list(body):
            varies = any(each is not None and each.graph is body for each in node.inputs)
            if not (varies or node.op_type in STAY or node.outputs[0].is_graph_output()):
                body.remove(node)
                loop.prepend(node)
