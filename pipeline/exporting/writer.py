"""Writing the ONNX file: encoders, the network, class names and metadata. It needs no torch."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.backends.onnx.builder import FLOAT, Symbol
from pipeline.backends.onnx.model import Emitter, save_model
from pipeline.backends.onnx.passes import OPTIONAL, run_passes
from pipeline.backends.onnx.passes.fuse_factorization_machine import fuse_factorization_machine
from pipeline.compiler.passes import optimized_for_inference
from pipeline.exporting.interface import Interface, class_ids
from pipeline.exporting.options import ExportOptions
from pipeline.exporting.precision import QuantizedWeight, quantize
from pipeline.ir.graph import Graph, run_graph
from pipeline.runtime.signature import CHECK_MARK, NUMPY_TYPES, READER_KEY, SIGNATURE_KEY, SPEC_KEY
from pipeline.store.files import staged
from pipeline.store.model import Model


@dataclass(frozen=True)
class WrittenModel:
    """The graph and weights that were written to a file."""

    graph: Graph
    weights: Mapping[str, np.ndarray]
    quantized: Mapping[str, QuantizedWeight]


class _CheckingEmitter(Emitter):
    def require_equal(self, a: Symbol, b: Symbol, message: str) -> None:
        """Assert by a reshape, as ONNX has no assertion: a wrong size fails on any provider, with the node's name."""
        if a == b or self.graph is not self.model.graph:
            return
        differences = self.reduce("sum", self.apply("abs", a - b), 0)
        check = self.reshape(self.literal([0]), [differences + 1])
        self.graph[-1].name = f"{check.value.name}{CHECK_MARK}{message}, so their lengths must be equal{CHECK_MARK}"
        self.graph.outputs.append(check.value)  # so that no pass takes it for dead


def _weight(ops: Emitter, name: str, array: np.ndarray, quantized: QuantizedWeight | None) -> Symbol:
    if quantized is None:
        return ops.initializer(array, f"weights/{name}")
    wide = ops.convert(ops.initializer(quantized.values, f"weights/{name}"), FLOAT)
    return wide if quantized.scale is None else wide * ops.initializer(quantized.scale, f"scales/{name}")


def write_model(model: Model, graph: Graph, interface: Interface, path: Path, options: ExportOptions) -> WrittenModel:
    """Writes the file, unverified. Tensors that do not fit go into `PATH.data`."""
    network, weights = optimized_for_inference(graph, model.weights) if options.optimize else (graph, model.weights)
    if options.optimize and options.storage == "fp32":  # a row of the fused table has no one scale to round to
        network, weights = fuse_factorization_machine(network, weights)
    quantized = quantize(network, weights, options.storage)

    ops, signature = _CheckingEmitter(options.target), interface.signature
    given = {
        name: ops.input(name, NUMPY_TYPES[tensor.datatype], [tensor.axis, *tensor.shape])
        for name, tensor in signature.graph_tensors.items()
    }
    parameters = {name: _weight(ops, name, weights[name], quantized.get(name)) for name in network.parameters}
    values = run_graph(network, ops, interface.encode(ops, given), parameters)
    checks = list(ops.graph.outputs)
    for field in signature.outputs:
        ops.output_ports(field.name, values[field.name])
        if field.classes:
            encoded = np.array([each.encode() for each in field.classes], object)
            names = ops.initializer(encoded, f"classes/{field.name}")
            ops.output(ops.gather(names, class_ids(ops, values[field.name])), field.class_name, [field.data.axis])
    run_passes(ops.model, skip=() if options.optimize else OPTIONAL)
    for _ in checks:
        ops.graph.outputs.pop(0)

    metadata = {SIGNATURE_KEY: signature.to_json(), SPEC_KEY: model.spec.resolved(), READER_KEY: interface.reader()}
    ops.model.metadata_props.update({key: json.dumps(each) for key, each in metadata.items()})
    with staged(path) as draft:
        save_model(ops.model, draft)
    return WrittenModel(network, weights, quantized)
