"""`pipeline backtest`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.arguments import Device, DeviceOption, JsonOption, ModelArgument, SetOption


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
    device: DeviceOption = Device.auto,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score forecasts from many past origins, by horizon and by series, beside seasonal naive."""
    from pipeline.api import forecasting

    scores = forecasting.backtest(
        model, data, start=start, stride=stride, season=season, device=device, overrides=overrides or ()
    )
    print(json.dumps(scores.to_json(), indent=2) if as_json else scores)
