"""Exporting a trained model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pipeline.api.arguments import name_list, require_choice
from pipeline.api.engines import is_onnx, load_source
from pipeline.exporting.exporter import export_model, export_repository
from pipeline.exporting.options import ExportOptions
from pipeline.exporting.report import ExportReport
from pipeline.syntax.diagnostics import Diagnostic, PipelineError
from pipeline.syntax.overrides import Overrides, assignments

TARGETS: dict[str, Literal["cpu", "cuda"]] = {"fp16": "cuda", "int8": "cpu"}  # where each type of product is fast


def export(
    model: str | Path,
    out: str | Path,
    *,
    outputs: Sequence[str] | None = None,
    data: str | Path | None = None,
    target: Literal["cpu", "cuda"] | None = None,
    quantize: Literal["int8"] | None = None,
    precision: Literal["fp32", "fp16"] = "fp32",
    compute: Literal["fp16", "int8"] | None = None,
    format: Literal["onnx", "triton"] = "onnx",
    name: str | None = None,
    overrides: Overrides = (),
    optimize: bool = True,
) -> ExportReport:
    """Write a run folder, or a spec that names its weights, as an ONNX file or into a Triton repository.

    The file is verified against torch on the first rows of `data`, or else of the spec's data. `quantize` and
    `precision` store weights in fewer bits; `compute` also multiplies in them. The target is by default the CPU, or
    CUDA with `compute="fp16"`.
    """
    require_choice("target", target, "cpu", "cuda")
    require_choice("quantize", quantize, "int8")
    require_choice("precision", precision, "fp32", "fp16")
    require_choice("compute", compute, "fp16", "int8")
    require_choice("format", format, "onnx", "triton")
    storages = [each for each in dict.fromkeys([quantize, precision, compute]) if each and each != "fp32"]
    if len(storages) > 1:
        raise PipelineError(f"weights are stored in either {storages[0]} or {storages[1]}; choose one")
    fast_target = TARGETS[compute] if compute else "cpu"
    target = target or fast_target
    if compute and target != fast_target:
        storing = "--precision fp16" if compute == "fp16" else "--quantize int8"
        message = f"`--compute {compute}` is for the target `{fast_target}`, and would only slow a file for `{target}`"
        raise PipelineError(Diagnostic(message, fix=f"For a smaller file, use `{storing}`."))
    out, rows = Path(out), None if data is None else Path(data)
    if format == "onnx" and not is_onnx(out):
        raise PipelineError(Diagnostic(f"cannot export to {out}", fix="Give a file whose name ends with .onnx."))
    loaded = load_source(Path(model), assignments(overrides), "an export")
    storage = storages[0] if storages else "fp32"
    options = ExportOptions(target, storage, optimize, name, try_gpu=target == "cuda", narrow_products=bool(compute))
    write = export_repository if format == "triton" else export_model
    return write(loaded, out, outputs and name_list(outputs), options, rows)
