"""`pipeline forecast`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from pipeline.cli.arguments import Device, DeviceOption, SetOption
from pipeline.cli.commands.predict import AnyModelArgument


def forecast(
    model: AnyModelArgument,
    data: Annotated[Path, typer.Option(metavar="FILE", help="The history: a row for each series and step.")],
    future: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The columns that are known ahead, for the steps to come.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="A .jsonl, .csv, .tsv or .parquet file; or else standard output.")
    ] = None,
    engine: Annotated[
        Literal["torch", "onnx"] | None, typer.Option(help="By default torch, unless MODEL is an ONNX file.")
    ] = None,
    device: DeviceOption = Device.auto,
    overrides: SetOption = None,
) -> None:
    """Write the next steps of each time series."""
    from pipeline.api import forecasting

    rows = forecasting.forecast(model, data, future=future, engine=engine, device=device, overrides=overrides or ())
    if out is None or out == Path("-"):
        sys.stdout.writelines(line.decode() for line in rows.json_lines())
    else:
        print(f"Wrote {rows.write(out):,} rows to {out}.", file=sys.stderr)
