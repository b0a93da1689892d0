"""`pipeline compare`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.arguments import JsonOption


def compare(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Run folders.")], as_json: JsonOption = False
) -> None:
    """Show the scores of runs beside what differs in their specs."""
    from pipeline.api.comparison import compare as compare_runs

    comparison = compare_runs(*runs)
    print(json.dumps(comparison.to_json(), indent=2) if as_json else comparison)
