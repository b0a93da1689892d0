"""`pipeline export`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from pipeline.cli.arguments import Device, ModelArgument, OutputsOption, SetOption, split_names


def export(
    model: ModelArgument,
    out: Annotated[Path, typer.Option("--out", "-o", help="FILE.onnx, or the folder of a Triton repository.")],
    outputs: OutputsOption = None,
    data: Annotated[Path | None, typer.Option(help="Rows to verify on, in place of the spec's data.")] = None,
    target: Annotated[
        Literal["cpu", "cuda"] | None, typer.Option(help="`cuda` writes every cell in a form that a GPU can run.")
    ] = None,
    device: Annotated[Device | None, typer.Option(help="Sets the target; `auto` is `cuda` if there is a GPU.")] = None,
    quantize: Annotated[Literal["int8"] | None, typer.Option(help="Store matrices and tables in 8 bits.")] = None,
    precision: Annotated[Literal["fp32", "fp16"], typer.Option(help="`fp16` stores them in 16 bits.")] = "fp32",
    compute: Annotated[
        Literal["fp16", "int8"] | None, typer.Option(help="Also multiply in that type: fp16 on CUDA, int8 on the CPU.")
    ] = None,
    format: Annotated[Literal["onnx", "triton"], typer.Option(help="One file, or a model repository.")] = "onnx",
    name: Annotated[str | None, typer.Option(help="The model's name, in place of its spec's.")] = None,
    optimize: Annotated[bool, typer.Option(help="Run the compiler's passes.")] = True,
    overrides: SetOption = None,
) -> None:
    """Write one ONNX file from raw columns to answers, verified against torch."""
    from pipeline.api.export import export as export_file
    from pipeline.runtime.devices import choose_device
    from pipeline.syntax.diagnostics import Diagnostic

    present = choose_device(device) if device else None
    if device and target:
        print(Diagnostic("`--device` has no effect beside `--target`", severity="warning"), file=sys.stderr)
    report = export_file(
        model,
        out,
        outputs=split_names(outputs),
        data=data,
        target=target or present,
        quantize=quantize,
        precision=precision,
        compute=compute,
        format=format,
        name=name,
        overrides=overrides or (),
        optimize=optimize,
    )
    for warning in report.warnings:
        print(warning, file=sys.stderr)
    print(report)
