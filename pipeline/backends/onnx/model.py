"""A typed graph and its weights as an ONNX model."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pipeline.backends.onnx.builder import DTYPES, Symbol
from pipeline.backends.onnx.ops import OnnxOps
from pipeline.ir.graph import Graph, run_graph
from pipeline.ir.parameters import Parameter
from pipeline.ir.types import Type
from pipeline.ir.values import Value, from_ports, ports, to_ports

OPSETS = {"": 18, "ai.onnx.ml": 3}  # later ones push Pad, Shape and ConvTranspose off onnxruntime's CUDA provider
IR_VERSION = 8
CELLS = ("LSTM", "GRU", "RNN")
LARGEST_INLINE = 2_000_000_000  # bytes of tensors; a protobuf holds 2 GiB, nodes and metadata included
SMALLEST_EXTERNAL = 1024  # bytes; shape inference reads small constants, and only from the model itself
ALIGNMENT = 1 << 16  # so that a runtime can map external tensors into memory on any system


def build_model(graph: Graph, weights: Mapping[str, np.ndarray], target: str = "cpu") -> onnx.ModelProto:
    """The model that computes `graph.outputs`. Narrow the graph with `Graph.for_inference` first."""
    writer = ModelWriter(target)
    inputs = {name: writer.take(name, type) for name, type in graph.inputs.items()}
    for name, value in writer.compute(graph, weights, inputs).items():
        writer.give(name, value)
    return writer.model()


class ModelWriter(OnnxOps):
    """The ops, with the inputs and outputs of the model that they build."""

    def __init__(self, target: str = "cpu") -> None:
        super().__init__()
        self.target = target
        self.inputs: dict[str, onnx.ValueInfoProto] = {}
        self.outputs: list[onnx.ValueInfoProto] = []
        self.checks: dict[str, str] = {}  # tensors computed only so that a bad batch fails, and what that means

    def input(self, name: str, dtype: Any, shape: Sequence[int | str]) -> Symbol:
        symbol = Symbol(self, name, np.dtype(dtype))
        self.inputs[name] = symbol.info(shape)
        return symbol

    def output(self, name: str, symbol: Symbol, shape: Sequence[int | str]) -> None:
        self.outputs.append(self.export(symbol, name).info(shape))

    def take(self, name: str, type: Type) -> Value:
        """A value whose ports are inputs of the model."""
        given = {p.name: self.input(p.name, DTYPES[p.dtype], [p.rows, *p.shape]) for p in ports(name, type)}
        return from_ports(name, type, given)

    def give(self, name: str, value: Value) -> None:
        """Make a value's ports outputs of the model."""
        for port, symbol in zip(ports(name, value.type), to_ports(name, value).values(), strict=True):
            self.output(port.name, symbol, [port.rows, *port.shape])

    def stored(self, parameter: Parameter, array: np.ndarray) -> Symbol:
        return self.initializer(array, parameter.name)

    def compute(self, graph: Graph, weights: Mapping[str, np.ndarray], inputs: Mapping[str, Value]) -> dict[str, Value]:
        """The values of the graph's outputs."""
        parameters = {name: self.stored(each, weights[name]) for name, each in graph.parameters.items()}
        known = run_graph(graph, self, inputs, parameters)
        return {name: known[name] for name in graph.outputs}

    def model(self, data_file: Path | None = None) -> onnx.ModelProto:
        """`data_file`, beside the model, is written only if the tensors are too large for the model itself."""
        nodes, needed = live_nodes(self.frames[0].nodes, [*(each.name for each in self.outputs), *self.checks])
        for node in nodes:
            node.name = self.checks.get(node.output[0], node.name)
        for node in all_nodes(nodes):
            if node.op_type in CELLS and node.output[0] not in needed:  # so that only the last state is written
                node.output[0] = ""
        arrays = {name: array for name, array in self.initializers.items() if name in needed}
        if data_file and sum(array.nbytes for array in arrays.values()) > LARGEST_INLINE:
            with data_file.open("wb") as file:
                tensors = [_external(name, array, file, data_file.name) for name, array in arrays.items()]
        else:
            tensors = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
        domains = {"", *(node.domain for node in all_nodes(nodes))}
        return helper.make_model(
            helper.make_graph(nodes, "pipeline", list(self.inputs.values()), self.outputs, tensors),
            opset_imports=[helper.make_opsetid(domain, OPSETS[domain]) for domain in sorted(domains)],
            ir_version=IR_VERSION,
            producer_name="pipeline",
        )


def _external(name: str, array: np.ndarray, file: BinaryIO, location: str) -> onnx.TensorProto:
    """Written straight from the array: onnx's own helper would first copy it into a protobuf."""
    if array.nbytes < SMALLEST_EXTERNAL or array.dtype == object:
        return numpy_helper.from_array(array, name)
    tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=helper.np_dtype_to_tensor_dtype(array.dtype))
    tensor.data_location = onnx.TensorProto.EXTERNAL
    file.write(bytes(-file.tell() % ALIGNMENT))
    for key, value in (("location", location), ("offset", file.tell()), ("length", array.nbytes)):
        tensor.external_data.add(key=key, value=str(value))
    file.write(np.ascontiguousarray(array).data)
    return tensor


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """These nodes, and those in the bodies of their loops."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g.node)


def live_nodes(nodes: list[onnx.NodeProto], outputs: Iterable[str]) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that the outputs need, and the names of all that those read."""
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.output):
            kept.append(node)
            needed.update(name for inner in all_nodes([node]) for name in inner.input)
    return kept[::-1], needed
