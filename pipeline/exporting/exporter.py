"""Exporting a model: the file is written as a draft, verified, and only then moved into place."""

import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.data import sample_rows
from pipeline.exporting.interface import interface_of
from pipeline.exporting.options import ExportOptions
from pipeline.exporting.report import ExportReport
from pipeline.exporting.sidecars import write_sidecars
from pipeline.exporting.trials import made_up_rows, rows_wanted, trials
from pipeline.exporting.triton import can_batch, triton_config
from pipeline.exporting.writer import WrittenModel, write_model
from pipeline.runtime.devices import choose_device, fused_cells
from pipeline.runtime.packed import Arrays
from pipeline.runtime.session import Session
from pipeline.runtime.signature import require_model_name
from pipeline.store.files import UNFINISHED, staged, write_text
from pipeline.store.model import Model, source_files
from pipeline.syntax.diagnostics import Diagnostic, PipelineError
from pipeline.syntax.urls import as_path

if TYPE_CHECKING:
    from pipeline.exporting.verify import Verification


def export_model(
    model: Model,
    path: Path,
    outputs: Iterable[str] | None = None,
    options: ExportOptions | None = None,
    data: Path | None = None,
) -> ExportReport:
    """Write an ONNX file, verified on the first rows of `data` or of the spec's data. A failure writes nothing."""
    export = _Export(model, outputs, options or ExportOptions(), data)
    with staged(path, export.inputs) as draft:
        report = export.write(draft)
    return replace(report, path=path)


def export_repository(
    model: Model,
    repository: Path,
    outputs: Iterable[str] | None = None,
    options: ExportOptions | None = None,
    data: Path | None = None,
) -> ExportReport:
    """Write into a Triton repository. If that has the model already, this becomes its next version."""
    options = options or ExportOptions()
    name = require_model_name(options.name or model.spec.name)
    if repository.suffix == ".onnx" or repository.is_file():
        raise PipelineError(f"a Triton repository is a folder, not a file such as {repository}")
    repository = as_path(repository)
    export, folder = _Export(model, outputs, options, data), repository / name
    signature = export.interface.signature
    if signature.tokenized:
        message = f"Triton cannot run this model: the tokenizer of `{signature.tokenized[0].input}` is not in the graph"
        raise PipelineError(Diagnostic(message, fix="Export a file, and use `pipeline serve`, which applies it."))
    versions = [int(each.name) for each in folder.glob("*") if each.name.isdecimal()]
    version = str(max(versions, default=0) + 1)
    # Triton watches the repository, so the version is made outside it, and appears whole.
    repository.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(UNFINISHED, ".", repository.parent) as scratch:
        draft = Path(scratch, version)
        with staged(draft / "model.onnx") as file:
            report = export.write(file, scalars_as_columns=can_batch(signature))
        config = triton_config(signature, name, tf32=model.spec.train.precision == "tf32")
        write_text(folder / "config.pbtxt", config, export.inputs)
        shutil.move(draft, folder / version)
    return replace(report, path=folder / version / "model.onnx")


class _Export:
    """One export: the graph to write, and the batches to verify it on."""

    def __init__(self, model: Model, outputs: Iterable[str] | None, options: ExportOptions, data: Path | None) -> None:
        self.model, self.options, self.data = model, options, data
        self.inputs = [*source_files(model.spec), *([data] if data else [])]
        self.graph = model.graph.for_inference(outputs)
        self.interface = interface_of(model, self.graph, options.target, options.name)
        self.warnings: list[Diagnostic] = []
        for each in self.interface.signature.tokenized:
            message = f"the tokenizer of `{each.input}` travels in the file's metadata, and not in its graph"
            self._warn(message, fix=f"`predict` and `serve` apply it. Plain onnxruntime takes `{each.ids.stem}`.")
        feed, self.real = self._rows()
        self.trials = list(trials(self.interface, feed, self.real))

    def write(self, path: Path, scalars_as_columns: bool = False) -> ExportReport:
        """Write the file and its sidecars into a folder that is empty."""
        written = write_model(self.model, self.graph, self.interface, path, self.options)
        if self.options.target == "cuda" and (found := fused_cells(path)):
            raise PipelineError(f"cannot export for CUDA: the graph has {found[0]}")
        verified, device = self._verify(path, written)
        largest, _ = verified.answers[0]
        size = _size(path.parent)
        report = ExportReport(path, size, largest.samples, self.real, verified.difference, self.options.storage, size)
        sample, answer = min(verified.answers, key=lambda each: abs(each[0].samples - 3))
        if written.quantized:
            report = self._narrow_and_compare(report, verified, device)
        elif self.options.storage != "fp32":
            self._warn(f"{self.options.storage} has no effect: the model has no matrix or table that is large enough")
        if report.products:
            answer = Session(path)(sample.feed)
        write_sidecars(path, self.interface.signature, sample.feed, answer, scalars_as_columns)
        return replace(report, warnings=tuple(self.warnings))

    def _verify(self, path: Path, written: WrittenModel) -> tuple["Verification", str]:
        """Verify the file on the CPU, and on the GPU if that is asked for. Also gives the last device that passed."""
        from pipeline.exporting.verify import verify  # only verifying needs torch

        reference = self.graph, self.model.weights
        if written.quantized:  # the file must compute exactly what its rounded weights imply
            rounded = {name: each.dequantized() for name, each in written.quantized.items()}
            reference = written.graph, {**written.weights, **rounded}
        verified = verify(Session(path), *reference, self.trials)
        self.warnings += verified.warnings
        if self.options.try_gpu and choose_device("auto", path) == "cuda":
            try:
                verify(Session(path, "cuda", tf32=False), *reference, self.trials)
                return verified, "cuda"
            except PipelineError as error:
                self._warn("the file passed on the CPU, but not on the GPU", error)
        return verified, "cpu"

    def _narrow_and_compare(self, report: ExportReport, verified: "Verification", device: str) -> ExportReport:
        """Narrow the file's products if that is asked for, and report how it compares with a file in float32."""
        from pipeline.exporting.comparison import compare_metrics, compare_speed, output_change
        from pipeline.exporting.verify import require_finite

        path, (trial, _) = report.path, verified.answers[0]
        products, emulated = self._narrow_products(path, device) if self.options.narrow_products else (0, None)
        narrow = Session(path, device)
        judged = emulated or narrow
        require_finite(judged, verified.answers, self.options.storage)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            full_path = Path(folder, "model.onnx")
            write_model(self.model, self.graph, self.interface, full_path, replace(self.options, storage="fp32"))
            full, full_size = Session(full_path, device), _size(full_path.parent)
        got, exact = judged(trial.feed), full(trial.feed)
        return replace(
            report,
            size=_size(path.parent),
            full_size=full_size,
            products=products,
            changes=tuple(output_change(field, got, exact, trial.samples) for field in verified.compared),
            metrics=compare_metrics(self.model, self.interface, full, judged, self.data),
            speed=compare_speed(full, narrow, trial),
        )

    def _narrow_products(self, path: Path, device: str) -> tuple[int, Session | None]:
        """Gives the count of products that changed and, for fp16 without a GPU, a session that rounds as a GPU does."""
        from pipeline.exporting.products import compute_in_fp16, compute_in_int8, rewrite

        storage, emulated = self.options.storage, None
        if storage == "fp16" and device == "cpu":
            copy = path.with_suffix(".emulated")
            rewrite(path, copy, partial(compute_in_fp16, emulate=True))
            emulated = Session(copy)
            copy.unlink()
        count = rewrite(path, path, compute_in_fp16 if storage == "fp16" else compute_in_int8)
        if not count:
            self._warn(f"`--compute {storage}` only made the file smaller: no product would gain from it")
        return count, emulated

    def _rows(self) -> tuple[Arrays, bool]:
        """The rows to verify on, and whether they are real."""
        model, interface = self.model, self.interface
        count = rows_wanted(interface.signature)
        if self.data is not None:
            for rows in interface.read(self.data, count, limit=count):
                return interface.feed(rows.columns), True
            raise PipelineError(f"{self.data} has no rows to verify the export on")
        try:
            return interface.feed(sample_rows(model.spec, model.encoders, self.graph, count).columns), True
        except PipelineError as error:
            self._warn("the export was verified on made-up rows only", error, "Give real ones with `--data FILE`.")
            return made_up_rows(interface.signature, count), False

    def _warn(self, message: str, cause: PipelineError | None = None, fix: str | None = None) -> None:
        notes = (cause.diagnostics[0].message,) if cause else ()
        self.warnings.append(Diagnostic(message, notes=notes, fix=fix, severity="warning"))


def _size(folder: Path) -> int:
    return sum(each.stat().st_size for each in folder.iterdir())
