"""A MODEL, whether an ONNX file, a run folder or a spec, made ready to answer on onnxruntime or on torch."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.data import Rows
from pipeline.exporting.interface import Interface, class_ids, interface_of
from pipeline.exporting.writer import ExportOptions, write_model
from pipeline.ir.values import to_ports
from pipeline.runtime.devices import choose_device
from pipeline.runtime.grouping import run_by_length, run_graph_by_length
from pipeline.runtime.packed import Arrays
from pipeline.runtime.session import Session
from pipeline.runtime.signature import Field
from pipeline.store.model import Model, load_model
from pipeline.syntax.diagnostics import Diagnostic, PipelineError, suggest


@dataclass(frozen=True)
class Engine:
    interface: Interface
    outputs: tuple[Field, ...]
    run: Callable[[Rows], Arrays]
    warnings: Sequence[Diagnostic] = ()


def is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx" and not path.is_dir()


def load_source(path: Path, overrides: Sequence[str], purpose: str) -> Model:
    if is_onnx(path):
        raise PipelineError(f"{purpose} needs a run folder or a spec, and {path} is an ONNX file")
    return load_model(path, overrides)


def open_session(
    path: Path, device: str, overrides: Sequence[str] = (), outputs: Sequence[str] | None = None, threads: int = 0
) -> Session:
    """Load an ONNX file, or compile a spec or run folder afresh, so that the answers are those of its weights."""
    if is_onnx(path) and not overrides:
        return Session(path, choose_device(device, path), threads)
    device, model = choose_device(device), load_source(path, overrides, "`--set`")
    graph = model.graph.for_inference(outputs)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        file = Path(folder, "model.onnx")
        write_model(model, graph, interface_of(model, graph, device), file, ExportOptions(target=device))
        return Session(file, device, threads)


def onnx_engine(path: Path, device: str, overrides: Sequence[str], outputs: Sequence[str] | None) -> Engine:
    session = open_session(path, device, overrides, outputs)
    interface, fields = Interface.of_file(session), {field.name: field for field in session.signature.outputs}
    for name in outputs or ():
        if name not in fields:
            note = "To give another layer, export it with `--outputs`, or predict from the run folder."
            raise PipelineError(Diagnostic(f"{path} has no output `{name}`", notes=(note,), fix=suggest(name, fields)))
    chosen = tuple(fields[name] for name in dict.fromkeys(outputs or fields))
    return Engine(
        interface, chosen, lambda rows: run_by_length(session, interface.feed(rows.columns)), session.warnings()
    )


def torch_engine(model: Model, device: str, outputs: Sequence[str] | None = None) -> Engine:
    import torch

    from pipeline.backends.torch import device as devices
    from pipeline.backends.torch.module import Network
    from pipeline.backends.torch.ops import TorchOps

    graph = model.graph.for_inference(outputs)
    network = Network(graph, model.weights).to(devices.choose_device(device)).eval()
    interface, ops = interface_of(model, graph), TorchOps(network.device, torch.float32, False)
    fields = interface.signature.outputs
    classes = {field.name: np.array(field.classes, object) for field in fields}

    @torch.no_grad()
    def compute(inputs: Arrays) -> Arrays:
        values = network.compute(inputs)
        arrays: Arrays = {}
        for field in fields:
            value = values[field.name]
            arrays |= {port: tensor.cpu().numpy() for port, tensor in to_ports(field.name, value).items()}
            if field.classes:
                arrays[field.class_name] = classes[field.name][class_ids(ops, value).cpu().numpy()]
        return arrays

    def run(rows: Rows) -> Arrays:
        return run_graph_by_length(compute, graph, fields, rows.batch.arrays, network.device.type)

    return Engine(interface, fields, run)
