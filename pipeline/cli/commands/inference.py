"""The commands that write a model's answers to a file."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import pipeline
from pipeline.cli.arguments import AnyModelArgument, DeviceOption, KeepOption, ModelArgument, OutputsOption, SetOption
from pipeline.syntax.urls import as_path

if TYPE_CHECKING:
    from pipeline.serving.predictions import Predictions

EngineOption = Annotated[
    Literal["torch", "onnx"] | None, typer.Option(help="By default torch, unless MODEL is an ONNX file.")
]
OutOption = Annotated[
    Path | None, typer.Option("--out", "-o", help="A .jsonl, .csv, .tsv or .parquet file; or else standard output.")
]


def predict(
    model: AnyModelArgument,
    data: Annotated[Path, typer.Option(help="CSV, Parquet, JSON Lines or Excel. Labels are not needed.")],
    out: OutOption = None,
    engine: EngineOption = None,
    outputs: OutputsOption = None,
    keep: KeepOption = None,
    batch_size: Annotated[int, typer.Option(min=1, help="Rows computed at once.")] = 256,
    device: DeviceOption = "auto",
    overrides: SetOption = None,
) -> None:
    """Write one answer for each row of a file, in order."""
    predictions = pipeline.predict(
        model,
        data,
        engine=engine,
        outputs=outputs,
        keep=keep or (),
        batch_size=batch_size,
        device=device,
        overrides=overrides or (),
    )
    _write_answers(predictions, out)


def forecast(
    model: AnyModelArgument,
    data: Annotated[Path, typer.Option(metavar="FILE", help="The history: a row for each series and step.")],
    future: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The columns that are known ahead, for the steps to come.")
    ] = None,
    out: OutOption = None,
    engine: EngineOption = None,
    device: DeviceOption = "auto",
    overrides: SetOption = None,
) -> None:
    """Write the next steps of each time series."""
    rows = pipeline.forecast(model, data, future=future, engine=engine, device=device, overrides=overrides or ())
    _write_answers(rows, out)


def vectors(
    model: ModelArgument,
    out: Annotated[Path, typer.Option("--out", "-o", help="A .jsonl, .csv, .tsv or .parquet file.")],
    layer: Annotated[str | None, typer.Option(help="Which `item_scores` layer, if there are several.")] = None,
) -> None:
    """Write the name and the vector of each item of a retrieval model."""
    _write_file(pipeline.item_vectors(model, layer), out, "item")


def _write_answers(answers: "Predictions", out: Path | None) -> None:
    """Write to the file, or as JSON Lines to standard output."""
    if out is None or out == Path("-"):
        sys.stdout.writelines(line.decode() for line in answers.json_lines())
    else:
        _write_file(answers, out, "row")


def _write_file(answers: "Predictions", out: Path, noun: str) -> None:
    count = answers.write(out)
    print(f"Wrote {count:,} {noun}{'s' * (count != 1)} to {as_path(out)}.", file=sys.stderr)
