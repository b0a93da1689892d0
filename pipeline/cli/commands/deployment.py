"""The commands that export and serve a model."""

import os
from pathlib import Path
from typing import Annotated, Literal

import typer

import pipeline
from pipeline.cli.arguments import AnyModelArgument, Device, DeviceOption, ModelArgument, OutputsOption, SetOption
from pipeline.serving.limits import MEBIBYTE, Limits
from pipeline.syntax.diagnostics import Diagnostic, print_to_stderr

TOKEN = "PIPELINE_TOKEN"
MEMORY, WORK = Limits.memory // MEBIBYTE, Limits.work // MEBIBYTE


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
    from pipeline.runtime.devices import choose_device

    present = choose_device(device) if device else None
    if device and target:
        print_to_stderr(Diagnostic("`--device` has no effect beside `--target`", severity="warning"))
    report = pipeline.export(
        model,
        out,
        outputs=outputs,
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
    print_to_stderr(*report.warnings)
    print(report)


def serve(
    model: AnyModelArgument,
    host: Annotated[str, typer.Option(help="The address to listen on; 0.0.0.0 for all.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    name: Annotated[str | None, typer.Option(help="The model's name in URLs, in place of its spec's.")] = None,
    token: Annotated[str | None, typer.Option(help=f"A bearer token to require; or set {TOKEN}.")] = None,
    device: DeviceOption = "auto",
    threads: Annotated[int | None, typer.Option(min=1, help="For the model; by default all cores but one.")] = None,
    max_batch: Annotated[int, typer.Option(min=1, help="Rows to merge requests up to; 1 for none.")] = Limits.batch,
    max_body: Annotated[int, typer.Option(min=1, help="Bytes in a request.")] = Limits.body,
    max_rows: Annotated[int, typer.Option(min=1, help="Rows in a request.")] = Limits.rows,
    max_length: Annotated[int, typer.Option(min=1, help="Steps in a sequence, or bytes in a text.")] = Limits.length,
    max_steps: Annotated[int, typer.Option(min=1, help="A request's sequences times its longest.")] = Limits.steps,
    max_queue: Annotated[int, typer.Option(min=1, help="Requests that wait for the model.")] = Limits.queue,
    max_memory: Annotated[int, typer.Option(min=1, help="Estimated MiB for one row, and for the answer.")] = MEMORY,
    max_work: Annotated[int, typer.Option(min=1, help="The same estimate, summed over a request's rows.")] = WORK,
    overrides: SetOption = None,
) -> None:
    """Serve a model over the Open Inference Protocol, and at POST /predict."""
    if token is None:
        token = os.environ.get(TOKEN)  # typer's `envvar` would take an empty variable for none
    memory, work = max_memory * MEBIBYTE, max_work * MEBIBYTE
    limits = Limits(max_body, max_rows, max_length, max_steps, max_queue, max_batch, memory, work)
    pipeline.serve(
        model,
        host=host,
        port=port,
        name=name,
        token=token,
        device=device,
        threads=threads,
        limits=limits,
        overrides=overrides or (),
    )
