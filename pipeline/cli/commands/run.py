"""`pipeline run`."""

from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.arguments import Device, DeviceOption, SetOption, SpecArgument
from pipeline.cli.interruption import resumable


def run(
    spec: SpecArgument,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", metavar="DIR", help="The run folder. By default, a new one under runs/."),
    ] = None,
    overrides: SetOption = None,
    device: DeviceOption = Device.auto,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the folder's last checkpoint.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the run that the folder holds.")] = False,
    processes: Annotated[int, typer.Option(min=1, metavar="N", help="Share each batch among N processes.")] = 1,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Read only the first N rows, for a quick try.")
    ] = None,
    optimize: Annotated[bool, typer.Option(help="Use graph passes and kernels.")] = True,
    mlflow: Annotated[
        str | None, typer.Option(metavar="EXPERIMENT", help="Log the run to this experiment of MLflow.")
    ] = None,
) -> None:
    """Check a spec, train it, evaluate it, and export a verified ONNX model."""
    if resume and overwrite:
        raise typer.BadParameter("use `--resume` or `--overwrite`, not both")
    from pipeline.api.callbacks import MLflow
    from pipeline.api.training import train

    with resumable():
        result = train(
            spec, out, overrides=overrides or (), device=device.value, resume=resume, overwrite=overwrite,
            processes=processes, limit=limit, optimize=optimize, callbacks=[MLflow(mlflow)] if mlflow else [],
        )  # fmt: skip
    if result.folder:
        print(result)
