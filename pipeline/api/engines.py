"""Loading an ONNX file, a run folder or a spec for inference, on onnxruntime or on torch."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pipeline.api.arguments import require_choice
from pipeline.compiler.data import overridden
from pipeline.compiler.schema.data import Reading
from pipeline.data import Rows
from pipeline.exporting.interface import Interface, class_ids, interface_of
from pipeline.exporting.options import ExportOptions
from pipeline.ir.values import to_ports
from pipeline.runtime.devices import choose_device
from pipeline.runtime.grouping import run_by_length, run_graph_by_length
from pipeline.runtime.packed import Arrays
from pipeline.runtime.session import Session
from pipeline.runtime.signature import Field
from pipeline.store.folder import RunFolder
from pipeline.store.model import Model, load_model, source_files
from pipeline.syntax.diagnostics import Diagnostic, PipelineError, suggest
from pipeline.syntax.urls import as_path, local_copy

# Keys of a spec that a command never looks at, with all that is under them.
_TRAINING_DATA = ("train", "validation", "test", "cache", "bucket_by_length", "bad_rows", "drop_missing")
_TRAINING_KEYS = ("train", "tune", "report", "init", *(f"data.{key}" for key in _TRAINING_DATA))
_FILE_KEYS = tuple(f"data.{key}" for key in ("format", "columns", "delimiter", "quotes", "encoding", "series"))
_READING_KEYS = {f"data.{key}" for key in Reading.model_fields}  # these can be set for an ONNX file too
_UNUSED_KEYS = {
    "predict": _TRAINING_KEYS,
    "serve": (*_TRAINING_KEYS, *_FILE_KEYS),
    "forecast": _TRAINING_KEYS,
    "backtest": ("train", "tune", "init"),
}


@dataclass(frozen=True)
class Engine:
    """A model that is ready to compute batches of rows."""

    interface: Interface
    outputs: tuple[Field, ...]
    run: Callable[[Rows], Arrays]
    sources: Sequence[Path]  # the model's files, which the answers must not replace
    session: Session | None = None  # on onnxruntime

    @property
    def warnings(self) -> list[Diagnostic]:
        return self.session.warnings() if self.session else []


def is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx" and not path.is_dir()


def _key_of(assignment: str) -> str:
    return assignment.partition("=")[0].strip()


def unused_overrides(overrides: Sequence[str], command: str, but: Sequence[str] = ()) -> Iterator[Diagnostic]:
    """A warning for each `--set` that cannot change the answers of a command."""
    for key in map(_key_of, overrides):
        is_unused = any(f"{key}.".startswith(f"{each}.") for each in _UNUSED_KEYS[command] if each not in but)
        if is_unused and key != "train.precision":  # it allows TF32
            yield Diagnostic(f"`--set {key}` has no effect on `{command}`", severity="warning", code="no-effect")


def load_source(path: Path, overrides: Sequence[str], purpose: str) -> Model:
    """Load a run folder or a spec. An ONNX file is refused, and the message names `purpose`."""
    if is_onnx(path):
        raise PipelineError(f"{purpose} needs a run folder or a spec, and {path} is an ONNX file")
    return load_model(path, overrides)


def open_session(path: Path, device: str, overrides: Sequence[str] = (), threads: int = 0) -> Session:
    """Load an ONNX file, or compile a spec or run folder afresh, so that the answers are those of its weights."""
    return _session_and_sources(path, device, overrides, None, threads)[0]


def _session_and_sources(
    path: Path, device: str, overrides: Sequence[str], outputs: Sequence[str] | None, threads: int
) -> tuple[Session, list[Path]]:
    if is_onnx(path) and _READING_KEYS.issuperset(map(_key_of, overrides)):
        with local_copy(as_path(path), f"{path.name}.data") as file:
            session = Session(file, choose_device(device, file), threads)
        if overrides:
            session.encoders = replace(session.encoders, reading=overridden(session.encoders.reading, overrides))
        folder = RunFolder(path.parent)
        return session, [path, *folder.model_files] if folder.is_run else [path]

    from pipeline.exporting.writer import write_model  # only compiling needs onnx-ir

    model, device = load_source(path, overrides, "this `--set`"), choose_device(device)
    graph = model.graph.for_inference(outputs)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        file = Path(scratch, "model.onnx")
        write_model(model, graph, interface_of(model, graph, device), file, ExportOptions(target=device))
        return Session(file, device, threads), source_files(model.spec)


def open_engine(
    path: Path, engine: str | None, device: str, overrides: Sequence[str], outputs: Sequence[str] | None = None
) -> Engine:
    """Load a model for `engine`, which is by default torch, unless the model is an ONNX file."""
    require_choice("engine", engine, "torch", "onnx")
    if engine == "onnx" or (engine is None and is_onnx(path)):
        return onnx_engine(path, device, overrides, outputs)
    return torch_engine(load_source(path, overrides, "the torch engine"), device, outputs)


def onnx_engine(
    path: Path, device: str, overrides: Sequence[str], outputs: Sequence[str] | None, threads: int = 0
) -> Engine:
    session, sources = _session_and_sources(path, device, overrides, outputs, threads)
    interface, fields = Interface.of_file(session), {field.name: field for field in session.signature.outputs}
    for name in outputs or ():
        if name not in fields:
            note = "To give another layer, export it with `--outputs`, or predict from the run folder."
            raise PipelineError(Diagnostic(f"{path} has no output `{name}`", notes=(note,), fix=suggest(name, fields)))
    chosen = tuple(fields[name] for name in dict.fromkeys(outputs or fields))

    def run(rows: Rows) -> Arrays:
        return run_by_length(session, interface.feed(rows.columns))

    return Engine(interface, chosen, run, sources, session)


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

    return Engine(interface, fields, run, source_files(model.spec))
