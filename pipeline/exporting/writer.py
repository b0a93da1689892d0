"""Writing the ONNX file: encoders, the network, class names and metadata. It needs no torch."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import onnx

from pipeline.backends.onnx.builder import FLOAT, Symbol
from pipeline.backends.onnx.machines import fold_machines
from pipeline.backends.onnx.model import ModelWriter
from pipeline.compiler.passes import optimized_for_inference
from pipeline.exporting.interface import Interface, class_ids
from pipeline.exporting.precision import Narrowed, Storage, narrow
from pipeline.ir.graph import Graph
from pipeline.ir.parameters import Parameter
from pipeline.ir.values import Value
from pipeline.runtime.signature import CHECK_MARK, NUMPY_TYPES, READER_KEY, SIGNATURE_KEY, SPEC_KEY, Field
from pipeline.store.model import Model


@dataclass(frozen=True)
class ExportOptions:
    target: Literal["cpu", "cuda"] = "cpu"
    """The onnxruntime provider that the graph is written for. Either runs on the CPU."""
    storage: Storage = "fp32"
    """How matrices and tables are stored."""
    optimize: bool = True
    """Run the compiler's passes."""
    name: str | None = None
    """What a server calls the model, in place of its spec's name."""
    try_gpu: bool = False
    """Also verify the file on onnxruntime's CUDA provider, if that is there and can run it."""


@dataclass(frozen=True)
class Written:
    """The network that a file holds."""

    graph: Graph
    weights: Mapping[str, np.ndarray]
    narrowed: Mapping[str, Narrowed]


class _FileWriter(ModelWriter):
    def __init__(self, target: str, narrowed: Mapping[str, Narrowed]) -> None:
        super().__init__(target)
        self.narrowed = narrowed
        self.tables: dict[Symbol, tuple[Symbol, Symbol | None]] = {}  # a widened weight, to its values and scale

    def widen(self, values: Symbol, scale: Symbol | None) -> Symbol:
        wide = self.convert(values, FLOAT)
        return wide if scale is None else wide * scale

    def stored(self, parameter: Parameter, array: np.ndarray) -> Symbol:
        if (narrowed := self.narrowed.get(parameter.name)) is None:
            return super().stored(parameter, array)
        values = self.initializer(narrowed.values, parameter.name)
        scale = None if narrowed.scale is None else self.initializer(narrowed.scale, f"{parameter.name}.scale")
        self.tables[wide := self.widen(values, scale)] = values, scale
        return wide

    def lookup(self, table: Symbol, ids: Symbol) -> Symbol:
        """Only the rows that are read are widened, so a table stays small in memory too."""
        if table not in self.tables:
            return super().lookup(table, ids)
        values, scale = self.tables[table]
        if scale is not None:
            scale = self.gather(scale, ids) if len(self.initializers[scale.name]) > 1 else self.squeeze(scale, 0)
        return self.widen(self.gather(values, ids), scale)

    def require_equal(self, a: Symbol, b: Symbol, message: str) -> None:
        """ONNX has no assertion, but a reshape to a wrong size fails on any provider, and gives the node's name."""
        if a is b or self.frames[1:]:
            return
        differences = self.reduce("sum", self.apply("abs", a - b), 0)
        check = self.reshape(self.literal([0]), [differences + 1])
        self.checks[check.name] = f"{check.name}{CHECK_MARK}{message}, so their lengths must be equal{CHECK_MARK}"

    def class_names(self, field: Field, value: Value) -> Symbol:
        return self.gather(self.initializer(np.array(field.classes, object), field.class_name), class_ids(self, value))


def write_model(model: Model, graph: Graph, interface: Interface, path: Path, options: ExportOptions) -> Written:
    """Unverified. Tensors that do not fit go into `PATH.data`."""
    signature = interface.signature
    network, weights = optimized_for_inference(graph, model.weights) if options.optimize else (graph, model.weights)
    if options.optimize and options.storage == "fp32":  # a row of the folded table has no one scale to round to
        network, weights = fold_machines(network, weights)
    writer = _FileWriter(options.target, narrow(network, weights, options.storage))
    given = {
        name: writer.input(name, NUMPY_TYPES[tensor.datatype], [tensor.axis, *tensor.shape])
        for name, tensor in signature.input_tensors.items()
    }
    values = writer.compute(network, weights, interface.encode(writer, given))
    for field in signature.outputs:
        writer.give(field.name, values[field.name])
        if field.classes:
            writer.output(field.class_name, writer.class_names(field, values[field.name]), [field.data.axis])
    written = writer.model(path.with_name(f"{path.name}.data"))
    metadata = {SIGNATURE_KEY: signature.to_json(), SPEC_KEY: model.spec.resolved(), READER_KEY: interface.reader()}
    onnx.helper.set_model_props(written, {key: json.dumps(each) for key, each in metadata.items()})
    path.write_bytes(written.SerializeToString())
    return Written(network, weights, writer.narrowed)
