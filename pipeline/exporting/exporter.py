"""Writing a file, verifying it, and only then giving it its name."""

import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from pipeline.data import sample_rows
from pipeline.exporting.companions import write_companions
from pipeline.exporting.interface import Interface, interface_of
from pipeline.exporting.report import Change, ExportReport
from pipeline.exporting.trials import made_up_rows, rows_wanted, trials
from pipeline.exporting.triton import triton_config
from pipeline.exporting.writer import ExportOptions, write_model
from pipeline.ir.graph import Graph
from pipeline.runtime.devices import choose_device, fused_cells
from pipeline.runtime.packed import Arrays
from pipeline.runtime.session import Session
from pipeline.runtime.signature import require_model_name
from pipeline.store.files import UNFINISHED, staged, write_text
from pipeline.store.model import Model
from pipeline.syntax.diagnostics import Diagnostic, PipelineError


def export_model(
    model: Model,
    path: Path,
    outputs: Iterable[str] | None = None,
    options: ExportOptions | None = None,
    data: Path | None = None,
) -> ExportReport:
    """Verified on the first rows of `data`, or else of the spec's data. A failure leaves the folder as it was."""
    with staged(path) as draft:
        report, _ = _export(model, draft, outputs, options or ExportOptions(), data)
    return replace(report, path=path)


def export_repository(
    model: Model,
    repository: Path,
    outputs: Iterable[str] | None = None,
    options: ExportOptions | None = None,
    data: Path | None = None,
) -> ExportReport:
    """For Triton. If the repository has the model already, this becomes its next version."""
    options = options or ExportOptions()
    name = require_model_name(options.name or model.spec.name)
    if repository.suffix == ".onnx" or repository.is_file():
        raise PipelineError(f"a Triton repository is a folder, not a file such as {repository}")
    repository.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(UNFINISHED, ".", repository.parent) as scratch:
        (draft := Path(scratch, "version")).mkdir()
        report, interface = _export(model, draft / "model.onnx", outputs, options, data)
        (folder := repository / name).mkdir(parents=True, exist_ok=True)
        version = folder / str(1 + max((int(e.name) for e in folder.iterdir() if e.name.isdecimal()), default=0))
        shutil.move(draft, version)
    write_text(folder / "config.pbtxt", triton_config(interface.signature, name))
    return replace(report, path=version / "model.onnx")


def _export(
    model: Model, path: Path, outputs: Iterable[str] | None, options: ExportOptions, data: Path | None
) -> tuple[ExportReport, Interface]:
    from pipeline.exporting.verify import Reference, measure_changes, verify  # the only part that needs torch

    graph = model.graph.for_inference(outputs)
    interface = interface_of(model, graph, options.target, options.name)
    feed, warnings = _rows(model, graph, interface, data)
    real = not warnings
    written = write_model(model, graph, interface, path, options)
    size = sum(each.stat().st_size for each in path.parent.iterdir())
    if options.target == "cuda" and (found := fused_cells(path)):
        raise PipelineError(f"cannot export for CUDA: the graph has {found[0]}")
    session, batches = Session(path), list(trials(interface, feed, real))
    reference = graph, model.weights
    if written.narrowed:  # the file must compute exactly what its rounded weights imply
        rounded = {name: each.widened() for name, each in written.narrowed.items()}
        reference = written.graph, {**written.weights, **rounded}
    verdict = verify(session, *reference, batches)
    if options.try_gpu and choose_device("auto", path) == "cuda":
        try:
            verify(Session(path, "cuda"), *reference, batches)
        except PipelineError as error:
            causes = tuple(each.message for each in error.diagnostics)
            warnings.append(
                Diagnostic("the file passed on the CPU, but not on the GPU", notes=causes, severity="warning")
            )
    sample, answer = min(verdict.answers, key=lambda each: abs(each[0].samples - 3))
    write_companions(path, interface.signature, sample.feed, answer)
    largest, answer = verdict.answers[0]
    changes: tuple[Change, ...] = ()
    if options.storage != "fp32":
        exact = Reference(graph, model.weights)(largest.arrays)
        changes = measure_changes(verdict.compared, answer, exact, largest.samples)
    saved = sum(written.weights[name].nbytes - each.nbytes for name, each in written.narrowed.items())
    report = ExportReport(
        path,
        size,
        largest.samples,
        real,
        verdict.difference,
        options.storage,
        size + saved,
        changes,
        (*warnings, *verdict.warnings),
    )
    return report, interface


def _rows(model: Model, graph: Graph, interface: Interface, data: Path | None) -> tuple[Arrays, list[Diagnostic]]:
    """Real rows; or made-up ones, and a warning that says why."""
    count = rows_wanted(interface.signature)
    if data is not None:
        for rows in interface.read(data, count, limit=count):
            return interface.feed(rows.columns), []
        raise PipelineError(f"{data} has no rows to verify the export on")
    try:
        return interface.feed(sample_rows(model.spec, model.encoders, graph, count).columns), []
    except PipelineError as error:
        message, fix = "the export was verified on made-up rows only", "Give real ones with `--data FILE`."
        warning = Diagnostic(message, notes=(error.diagnostics[0].message,), fix=fix, severity="warning")
        return made_up_rows(interface.signature, count), [warning]
