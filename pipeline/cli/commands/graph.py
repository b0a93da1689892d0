"""`pipeline graph`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.arguments import SetOption, SpecArgument
from pipeline.compiler.checker import check
from pipeline.compiler.drawing import mermaid, svg
from pipeline.compiler.spec import load_spec
from pipeline.store.files import write_text
from pipeline.store.model import source_files


class Format(StrEnum):
    svg = "svg"
    mermaid = "mermaid"


SUFFIXES = {".svg": Format.svg, ".mmd": Format.mermaid, ".mermaid": Format.mermaid}


def graph(
    spec: SpecArgument,
    out: Annotated[Path | None, typer.Option("--out", "-o", metavar="FILE", help="A .svg or .mmd file.")] = None,
    format: Annotated[Format | None, typer.Option(help="By default that of FILE, or else Mermaid.")] = None,
    overrides: SetOption = None,
) -> None:
    """Draw the typed network, with each loop and block as one box."""
    format = format or (SUFFIXES.get(out.suffix.lower()) if out else Format.mermaid)
    if format is None:
        raise typer.BadParameter("name a .svg or .mmd file, or give --format", param_hint="--out")
    loaded = load_spec(spec, overrides or ())
    picture = (svg if format is Format.svg else mermaid)(loaded, check(loaded))
    if out:
        write_text(out, picture, source_files(loaded))
    else:
        print(picture, end="")
