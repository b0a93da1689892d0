"""`pipeline evaluate`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.arguments import Device, DeviceOption, JsonOption, ModelArgument, SetOption, split_names


def evaluate(
    model: ModelArgument,
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Rows with labels. By default, the spec's test data.")
    ] = None,
    segments: Annotated[
        str | None, typer.Option(metavar="A,B", help="Also give the scores for each value of these columns.")
    ] = None,
    importance: Annotated[
        bool, typer.Option("--importance", help="Also give each column's permutation importance.")
    ] = False,
    overrides: SetOption = None,
    device: DeviceOption = Device.auto,
    optimize: Annotated[bool, typer.Option(help="Use graph passes and kernels.")] = True,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Read only the first N rows.")] = None,
    as_json: JsonOption = False,
    full: Annotated[bool, typer.Option("--full", help="As `--json`, with the baseline and the drift too.")] = False,
) -> None:
    """Compute a model's loss and metrics, beside those of a constant answer."""
    from pipeline.api.evaluation import evaluate as evaluate_model

    scores = evaluate_model(
        model, data, segments=split_names(segments) or (), importance=importance, overrides=overrides or (),
        device=device.value, optimize=optimize, limit=limit,
    )  # fmt: skip
    print(json.dumps(scores.to_json(full), indent=2) if as_json or full else scores)
