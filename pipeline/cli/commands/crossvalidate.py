"""`pipeline crossvalidate`."""

from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.arguments import Device, DeviceOption, SetOption, SpecArgument, split_names
from pipeline.cli.interruption import resumable


def crossvalidate(
    spec: SpecArgument,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="DIR", help="By default, a new folder under runs/.")
    ] = None,
    folds: Annotated[int, typer.Option(min=2, metavar="K", help="The number of folds, and so of runs.")] = 5,
    stratify: Annotated[
        str | None, typer.Option(metavar="A,B", help="Columns whose values each fold has in the same shares.")
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="A,B", help="Rows that agree in these columns are in one fold.")
    ] = None,
    keep: Annotated[str | None, typer.Option(metavar="A,B", help="Columns to copy beside the answers.")] = None,
    overrides: SetOption = None,
    device: DeviceOption = Device.auto,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from each fold's last checkpoint.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the runs that the folder holds.")] = False,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Read only the first N rows.")] = None,
) -> None:
    """Train once for each fold of the rows, and give every row the answer of the model that did not see it."""
    if resume and overwrite:
        raise typer.BadParameter("use `--resume` or `--overwrite`, not both")
    from pipeline.api.crossvalidation import crossvalidate as run_folds

    with resumable():
        result = run_folds(
            spec, out, folds=folds, stratify=split_names(stratify), group=split_names(group),
            keep=split_names(keep) or (), overrides=overrides or (), device=device.value, resume=resume,
            overwrite=overwrite, limit=limit,
        )  # fmt: skip
    print(result)
