"""`pipeline init`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from pipeline.cli.arguments import split_names


def init(
    data: Annotated[
        Path | None, typer.Argument(metavar="[DATA]", help="A CSV, Parquet, JSON Lines or Excel table.")
    ] = None,
    target: Annotated[str | None, typer.Option(metavar="COLUMN", help="The column to predict.")] = None,
    example: Annotated[str | None, typer.Option(metavar="NAME", help="Copy this example and its data instead.")] = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="The spec to write (spec.yaml), or the example's folder (.).")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="How to read the table, as in data.encoding=cp1252."),
    ] = None,
    preset: Annotated[
        Literal["accurate", "fast"] | None,
        typer.Option(help="An ensemble (accurate, the default), or one small network (fast)."),
    ] = None,
    horizon: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Write a forecaster of the target's next N steps.")
    ] = None,
    window: Annotated[int | None, typer.Option(min=2, metavar="N", help="The past steps that it reads.")] = None,
    time: Annotated[str | None, typer.Option(metavar="COLUMN", help="Its time. By default, the one of dates.")] = None,
    group: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="The columns of its series. By default, they are found."),
    ] = None,
    known: Annotated[str | None, typer.Option(metavar="A,B", help="The columns that it knows ahead.")] = None,
    pretrained: Annotated[
        str | None, typer.Option(metavar="NAME", help="Fine-tune this model of the hub, or the one in this folder.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace files that exist.")] = False,
) -> None:
    """Write a commented spec for a table, or copy an example."""
    from pipeline.api.starter import init_spec
    from pipeline.api.starter.examples import copy_example, examples
    from pipeline.api.starter.forecaster import ForecastTask

    if horizon and preset:
        raise typer.BadParameter("--horizon writes a forecaster, which has no --preset")
    if not horizon and (window or time or group or known):
        raise typer.BadParameter("--window, --time, --group and --known need --horizon")
    if example and not (data or target or overrides or preset or horizon or pretrained):
        spec = copy_example(example, out or ".", force)
    elif data and target and not example:
        task = ForecastTask(horizon, window, time, split_names(group), split_names(known) or ()) if horizon else None
        spec = init_spec(
            data,
            target,
            out or "spec.yaml",
            overrides or (),
            force,
            preset=preset,
            forecast=task,
            pretrained=pretrained,
        )
    else:
        raise typer.BadParameter(f"give DATA and --target COLUMN, or --example with one of: {', '.join(examples())}")
    print(spec)
    print(f"Next:  pipeline run {shlex.quote(str(spec))}", file=sys.stderr)
