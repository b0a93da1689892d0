"""The commands that train."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

import pipeline
from pipeline.cli.arguments import (
    DeviceOption,
    KeepOption,
    LimitOption,
    Names,
    OptimizeOption,
    SetOption,
    SpecArgument,
    names_option,
)


def run(
    spec: SpecArgument,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", metavar="DIR", help="The run folder. By default, a new one under runs/."),
    ] = None,
    overrides: SetOption = None,
    device: DeviceOption = "auto",
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the folder's last checkpoint.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the run that the folder holds.")] = False,
    processes: Annotated[int, typer.Option(min=1, metavar="N", help="Share each batch among N processes.")] = 1,
    limit: LimitOption = None,
    optimize: OptimizeOption = True,
    mlflow: Annotated[
        str | None, typer.Option(metavar="EXPERIMENT", help="Log the run to this experiment of MLflow.")
    ] = None,
) -> None:
    """Check a spec, train it, evaluate it, and export a verified ONNX model."""
    _require_not_both(resume, overwrite)
    callbacks = [pipeline.MLflow(mlflow)] if mlflow else []
    with _resumable():
        result = pipeline.train(
            spec, out, overrides=overrides or (), device=device, resume=resume, overwrite=overwrite,
            processes=processes, limit=limit, optimize=optimize, callbacks=callbacks,
        )  # fmt: skip
    if result.folder:
        print(result)


def tune(
    spec: SpecArgument,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", metavar="DIR", help="Where the trials and best.yaml go. By default, under runs/."),
    ] = None,
    overrides: SetOption = None,
    trials: Annotated[int | None, typer.Option(min=1, metavar="N", help="In all, in place of `tune.trials`.")] = None,
    device: DeviceOption = "auto",
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the search that the folder holds.")] = False,
    limit: LimitOption = None,
) -> None:
    """Search a spec's variables, and write the best spec."""
    with _resumable():
        result = pipeline.tune(
            spec, out, overrides=overrides or (), trials=trials, device=device, resume=resume, limit=limit
        )
    print(result)


def crossvalidate(
    spec: SpecArgument,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="DIR", help="By default, a new folder under runs/.")
    ] = None,
    folds: Annotated[int, typer.Option(min=2, metavar="K", help="The number of folds, and so of runs.")] = 5,
    stratify: Annotated[Names, names_option("Columns whose values each fold has in the same shares.")] = None,
    group: Annotated[Names, names_option("Rows that agree in these columns are in one fold.")] = None,
    keep: KeepOption = None,
    overrides: SetOption = None,
    device: DeviceOption = "auto",
    resume: Annotated[bool, typer.Option("--resume", help="Go on from each fold's last checkpoint.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the runs that the folder holds.")] = False,
    limit: LimitOption = None,
) -> None:
    """Train once for each fold of the rows, and give every row the answer of the model that did not see it."""
    _require_not_both(resume, overwrite)
    with _resumable():
        result = pipeline.crossvalidate(
            spec, out, folds=folds, stratify=stratify, group=group, keep=keep or (), overrides=overrides or (),
            device=device, resume=resume, overwrite=overwrite, limit=limit,
        )  # fmt: skip
    print(result)


@contextmanager
def _resumable() -> Iterator[None]:
    """On Ctrl-C or SIGTERM, say how to resume, and exit with the signal's code."""
    try:
        yield
    except KeyboardInterrupt as stop:
        print(f"{str(stop) or 'Stopped.'} To go on, run the same command with `--resume`.", file=sys.stderr)
        raise typer.Exit(getattr(stop, "exit_code", 128 + signal.SIGINT)) from None


def _require_not_both(resume: bool, overwrite: bool) -> None:
    if resume and overwrite:
        raise typer.BadParameter("use `--resume` or `--overwrite`, not both")
