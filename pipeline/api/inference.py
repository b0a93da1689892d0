"""Using a trained model: exporting it, and predicting for a file."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from pipeline.api.engines import Engine, is_onnx, load_source, onnx_engine, torch_engine
from pipeline.exporting import ExportOptions, ExportReport, export_model, export_repository
from pipeline.runtime.session import RunError
from pipeline.serving.predictions import AnswerBatch, Predictions
from pipeline.syntax.diagnostics import Diagnostic, PipelineError

BATCH_SIZE = 256


def export(
    model: str | Path,
    out: str | Path,
    *,
    outputs: Sequence[str] | None = None,
    data: str | Path | None = None,
    target: Literal["cpu", "cuda"] = "cpu",
    quantize: Literal["int8"] | None = None,
    precision: Literal["fp32", "fp16"] = "fp32",
    format: Literal["onnx", "triton"] = "onnx",
    name: str | None = None,
    overrides: Sequence[str] = (),
    optimize: bool = True,
) -> ExportReport:
    """Write a run folder, or a spec that names its weights, as an ONNX file or into a Triton repository.

    The file is verified against torch on the first rows of `data`, or else of the spec's data.
    """
    if quantize and precision != "fp32":
        raise PipelineError(f"weights are stored in either {quantize} or {precision}; choose one")
    out, rows = Path(out), None if data is None else Path(data)
    if format == "onnx" and not is_onnx(out):
        raise PipelineError(Diagnostic(f"cannot export to {out}", fix="Give a file whose name ends with .onnx."))
    loaded = load_source(Path(model), overrides, "an export")
    options = ExportOptions(target, quantize or precision, optimize, name, try_gpu=target == "cuda")
    return (export_repository if format == "triton" else export_model)(loaded, out, outputs, options, rows)


def predict(
    model: str | Path,
    data: str | Path,
    *,
    engine: Literal["torch", "onnx"] | None = None,
    outputs: Sequence[str] | None = None,
    keep: Sequence[str] = (),
    batch_size: int = BATCH_SIZE,
    device: str = "auto",
    overrides: Sequence[str] = (),
) -> Predictions:
    """The answers for a file's rows: iterate over them, or call `.write(path)` or `.to_arrow()`.

    `keep` names columns to copy beside the answers. The engine is by default torch, unless `model` is an ONNX file.
    """
    model = Path(model)
    if engine == "onnx" or (engine is None and is_onnx(model)):
        ready = onnx_engine(model, device, overrides, outputs)
    else:
        ready = torch_engine(load_source(model, overrides, "the torch engine"), device, outputs)
    for field in ready.outputs:
        if clash := {field.name, field.class_name}.intersection(keep):
            raise PipelineError(f"cannot keep the column `{clash.pop()}`, since an output has that name")
    for warning in ready.warnings:
        print(warning, file=sys.stderr)
    return Predictions(ready.outputs, _answers(ready, Path(data), batch_size, keep))


def _answers(engine: Engine, data: Path, batch_size: int, keep: Sequence[str]) -> Iterator[AnswerBatch]:
    done = 0
    for rows in engine.interface.read(data, batch_size, keep):
        try:
            arrays = engine.run(rows)
        except RunError as error:
            raise PipelineError(f"{data}, rows {done + 1} to {done + rows.batch.samples}: {error.reason}") from None
        done += rows.batch.samples
        yield AnswerBatch(arrays, rows.kept)
    if not done:
        yield AnswerBatch.none(engine.outputs, keep)
