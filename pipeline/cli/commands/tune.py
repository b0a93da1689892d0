"""`pipeline tune`."""

from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.arguments import Device, DeviceOption, SetOption, SpecArgument
from pipeline.cli.interruption import resumable


def tune(
    spec: SpecArgument,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", metavar="DIR", help="Where the trials and best.yaml go. By default, under runs/."),
    ] = None,
    overrides: SetOption = None,
    trials: Annotated[int | None, typer.Option(min=1, metavar="N", help="In all, in place of `tune.trials`.")] = None,
    device: DeviceOption = Device.auto,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the search that the folder holds.")] = False,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Read only the first N rows.")] = None,
) -> None:
    """Search a spec's variables, and write the best spec."""
    from pipeline.api.tuning import tune as tune_spec

    with resumable():
        print(
            tune_spec(
                spec, out, overrides=overrides or (), trials=trials, device=device.value, resume=resume, limit=limit
            )
        )
