"""The commands that score trained models."""

import json
from pathlib import Path
from typing import Annotated

import typer

import pipeline
from pipeline.cli.arguments import (
    DeviceOption,
    JsonOption,
    LimitOption,
    ModelArgument,
    Names,
    OptimizeOption,
    SetOption,
    names_option,
)


def evaluate(
    model: ModelArgument,
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Rows with labels. By default, the spec's test data.")
    ] = None,
    segments: Annotated[Names, names_option("Also give the scores for each value of these columns.")] = None,
    importance: Annotated[
        bool, typer.Option("--importance", help="Also give each column's permutation importance.")
    ] = False,
    overrides: SetOption = None,
    device: DeviceOption = "auto",
    optimize: OptimizeOption = True,
    limit: LimitOption = None,
    as_json: JsonOption = False,
    full: Annotated[bool, typer.Option("--full", help="As `--json`, with the baseline and the drift too.")] = False,
) -> None:
    """Compute a model's loss and metrics, beside those of a constant answer."""
    scores = pipeline.evaluate(
        model, data, segments=segments or (), importance=importance, overrides=overrides or (),
        device=device, optimize=optimize, limit=limit,
    )  # fmt: skip
    print(json.dumps(scores.to_json(full), indent=2) if as_json or full else scores)


def compare(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Run folders.")], as_json: JsonOption = False
) -> None:
    """Show the scores of runs beside what differs in their specs."""
    comparison = pipeline.compare(*runs)
    print(json.dumps(comparison.to_json(), indent=2) if as_json else comparison)


def backtest(
    model: ModelArgument,
    data: Annotated[Path | None, typer.Option(metavar="FILE", help="The series. By default, the spec's.")] = None,
    start: Annotated[
        str | None, typer.Option(metavar="TIME", help="The first origin. By default, where the test rows begin.")
    ] = None,
    stride: Annotated[int, typer.Option(min=1, metavar="N", help="Steps from one origin to the next.")] = 1,
    season: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Steps in a season. By default, from `data.series.every`.")
    ] = None,
    device: DeviceOption = "auto",
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score forecasts from many past origins, by horizon and by series, beside seasonal naive."""
    scores = pipeline.backtest(
        model, data, start=start, stride=stride, season=season, device=device, overrides=overrides or ()
    )
    print(json.dumps(scores.to_json(), indent=2) if as_json else scores)
