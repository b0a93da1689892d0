"""`pipeline predict`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from pipeline.cli.arguments import Device, DeviceOption, OutputsOption, SetOption, split_names
from pipeline.syntax.urls import as_path

AnyModelArgument = Annotated[
    Path, typer.Argument(metavar="MODEL", help="An ONNX file, a run folder, or a spec that names its weights.")
]


def predict(
    model: AnyModelArgument,
    data: Annotated[Path, typer.Option(help="CSV, Parquet, JSON Lines or Excel. Labels are not needed.")],
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="A .jsonl, .csv, .tsv or .parquet file; or else standard output.")
    ] = None,
    engine: Annotated[
        Literal["torch", "onnx"] | None, typer.Option(help="By default torch, unless MODEL is an ONNX file.")
    ] = None,
    outputs: OutputsOption = None,
    keep: Annotated[str | None, typer.Option(metavar="A,B", help="Columns to copy beside the answers.")] = None,
    batch_size: Annotated[int, typer.Option(min=1, help="Rows computed at once.")] = 256,
    device: DeviceOption = Device.auto,
    overrides: SetOption = None,
) -> None:
    """Write one answer for each row of a file, in order."""
    from pipeline.api import inference

    predictions = inference.predict(
        model,
        data,
        engine=engine,
        outputs=split_names(outputs),
        keep=split_names(keep) or (),
        batch_size=batch_size,
        device=device,
        overrides=overrides or (),
    )
    if out is None or out == Path("-"):
        sys.stdout.writelines(line.decode() for line in predictions.json_lines())
    else:
        print(f"Wrote {predictions.write(out):,} rows to {as_path(out)}.", file=sys.stderr)
