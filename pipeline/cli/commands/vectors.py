"""`pipeline vectors`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.arguments import ModelArgument


def vectors(
    model: ModelArgument,
    out: Annotated[Path, typer.Option("--out", "-o", help="A .jsonl, .csv, .tsv or .parquet file.")],
    layer: Annotated[str | None, typer.Option(help="Which `item_scores` layer, if there are several.")] = None,
) -> None:
    """Write the name and the vector of each item of a retrieval model."""
    from pipeline.api.vectors import item_vectors

    print(f"Wrote {item_vectors(model, layer).write(out):,} items to {out}.", file=sys.stderr)
