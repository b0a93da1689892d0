"""A typed graph and its weights as an ONNX model."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from pipeline.backends.onnx.builder import DTYPES, Symbol
from pipeline.backends.onnx.ops import OnnxOps
from pipeline.backends.onnx.passes import run_passes
from pipeline.ir.graph import Graph, run_graph
from pipeline.ir.values import Value, from_ports, ports, to_ports

OPSETS = {"": 18, "ai.onnx.ml": 3}  # later ones push Pad, Shape and ConvTranspose off onnxruntime's CUDA provider
IR_VERSION = 8
LARGEST_INLINE = 2_000_000_000  # bytes of tensors; a protobuf holds 2 GiB, nodes and metadata included
SMALLEST_EXTERNAL = 1024  # bytes; shape inference reads small constants, and only from the model itself
ALIGNMENT = 1 << 16  # so that a runtime can map external tensors into memory on any system


class Emitter(OnnxOps):
    """The ops over a new model, for the provider `target`. `run_passes` turns that model into standard ONNX."""

    def __init__(self, target: str = "cpu") -> None:
        graph = ir.Graph([], [], nodes=[], opset_imports=dict(OPSETS), name="pipeline")
        super().__init__(ir.Model(graph, ir_version=IR_VERSION, producer_name="pipeline"))
        self.model.meta["target"] = target

    def input(self, name: str, dtype: Any, shape: Sequence[int | str]) -> Symbol:
        symbol = self.fresh(name, dtype, shape)
        symbol.value.name = name
        self.graph.inputs.append(symbol.value)
        return symbol

    def output_ports(self, name: str, value: Value) -> None:
        for port, symbol in zip(ports(name, value.type), to_ports(name, value).values(), strict=True):
            self.output(symbol, port.name, [port.rows, *port.shape])


def build_model(
    graph: Graph, weights: Mapping[str, np.ndarray], target: str = "cpu", skip: Collection[str] = ()
) -> onnx.ModelProto:
    """The model that computes `graph.outputs`, without encoders, after all passes but those named in `skip`."""
    ops, inputs = Emitter(target), {}
    for name, type in graph.inputs.items():
        given = {p.name: ops.input(p.name, DTYPES[p.dtype], [p.rows, *p.shape]) for p in ports(name, type)}
        inputs[name] = from_ports(name, type, given)
    parameters = {name: ops.initializer(weights[name], f"weights/{name}") for name in graph.parameters}
    values = run_graph(graph, ops, inputs, parameters)
    for name in graph.outputs:
        ops.output_ports(name, values[name])
    return ir.to_proto(run_passes(ops.model, skip))


def save_model(model: ir.Model, path: Path) -> None:
    """Writes the model. Its tensors go into `PATH.data` if they are too large for a protobuf."""
    size = sum(each.const_value.nbytes for each in model.graph.initializers.values() if each.const_value is not None)
    data_file = f"{path.name}.data" if size > LARGEST_INLINE else None
    ir.save(model, path, "protobuf", data_file, SMALLEST_EXTERNAL, alignment=ALIGNMENT)
