"""Arguments that several commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

Device = Literal["auto", "cpu", "cuda"]
Names = Sequence[str] | None


def names_option(help: str) -> Any:
    """An option that takes a comma-separated list of `Names`."""
    return typer.Option(metavar="A,B", parser=_split_names, help=help)


def _split_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


SpecArgument = Annotated[Path, typer.Argument(metavar="SPEC", help="A YAML spec.")]
ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="A run folder, or a spec that names its weights.")]
AnyModelArgument = Annotated[
    Path, typer.Argument(metavar="MODEL", help="An ONNX file, a run folder, or a spec that names its weights.")
]
DeviceOption = Annotated[Device, typer.Option(help="`auto` uses a GPU if there is one.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key or a variable of the spec, as in train.epochs=3."),
]
OutputsOption = Annotated[Names, names_option("Layers to give, in place of the spec's outputs.")]
KeepOption = Annotated[Names, names_option("Columns to copy beside the answers.")]
LimitOption = Annotated[int | None, typer.Option(min=1, metavar="N", help="Read only the first N rows.")]
OptimizeOption = Annotated[bool, typer.Option(help="Use graph passes and kernels.")]
