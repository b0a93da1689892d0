"""The commands that write, check or describe a spec. To keep `check` quick, the others import in their functions."""

import json
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import pipeline
from pipeline.cli.arguments import JsonOption, Names, SetOption, SpecArgument, names_option
from pipeline.compiler import checker
from pipeline.ir.graph import Graph
from pipeline.ir.sizes import is_known
from pipeline.ir.types import Type
from pipeline.store.scores import aligned
from pipeline.syntax.diagnostics import print_to_stderr

Format = Literal["svg", "mermaid"]
SUFFIXES: dict[str, Format] = {".svg": "svg", ".mmd": "mermaid", ".mermaid": "mermaid"}


def init(
    data: Annotated[
        Path | None, typer.Argument(metavar="[DATA]", help="A CSV, Parquet, JSON Lines or Excel table.")
    ] = None,
    target: Annotated[str | None, typer.Option(metavar="COLUMN", help="The column to predict.")] = None,
    example: Annotated[str | None, typer.Option(metavar="NAME", help="Copy this example and its data instead.")] = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="The spec to write (spec.yaml), or the example's folder (.).")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="How to read the table, as in data.encoding=cp1252."),
    ] = None,
    preset: Annotated[
        Literal["accurate", "fast"] | None,
        typer.Option(help="An ensemble (accurate, the default), or one small network (fast)."),
    ] = None,
    horizon: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Write a forecaster of the target's next N steps.")
    ] = None,
    window: Annotated[int | None, typer.Option(min=2, metavar="N", help="The past steps that it reads.")] = None,
    time: Annotated[str | None, typer.Option(metavar="COLUMN", help="Its time. By default, the one of dates.")] = None,
    group: Annotated[Names, names_option("The columns of its series. By default, they are found.")] = None,
    known: Annotated[Names, names_option("The columns that it knows ahead.")] = None,
    pretrained: Annotated[
        str | None, typer.Option(metavar="NAME", help="Fine-tune this model of the hub, or the one in this folder.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace files that exist.")] = False,
) -> None:
    """Write a commented spec for a table, or copy an example."""
    from pipeline.api.starter import init_spec
    from pipeline.api.starter.examples import copy_example, examples
    from pipeline.api.starter.forecaster import ForecastTask

    if horizon and preset:
        raise typer.BadParameter("--horizon writes a forecaster, which has no --preset")
    if not horizon and (window or time or group or known):
        raise typer.BadParameter("--window, --time, --group and --known need --horizon")
    if example and not (data or target or overrides or preset or horizon or pretrained):
        spec = copy_example(example, out or ".", force)
    elif data and target and not example:
        task = ForecastTask(horizon, window, time, group, known or ()) if horizon else None
        out = out or Path("spec.yaml")
        spec = init_spec(data, target, out, overrides or (), force, preset=preset, forecast=task, pretrained=pretrained)
    else:
        raise typer.BadParameter(f"give DATA and --target COLUMN, or --example with one of: {', '.join(examples())}")
    print(spec)
    print(f"Next:  pipeline run {shlex.quote(str(spec))}", file=sys.stderr)


def check(spec: SpecArgument, overrides: SetOption = None, as_json: JsonOption = False) -> None:
    """Check a spec without reading data, and print every layer's type and size."""
    graph = pipeline.check(spec, overrides=overrides or ())
    print_to_stderr(*graph.warnings)
    print(json.dumps(_check_json(graph), indent=2) if as_json else _check_table(graph))


def graph(
    spec: SpecArgument,
    out: Annotated[Path | None, typer.Option("--out", "-o", metavar="FILE", help="A .svg or .mmd file.")] = None,
    format: Annotated[Format | None, typer.Option(help="By default that of FILE, or else Mermaid.")] = None,
    overrides: SetOption = None,
) -> None:
    """Draw the typed network, with each loop and block as one box."""
    from pipeline.compiler.drawing import mermaid, svg
    from pipeline.store.files import write_text
    from pipeline.store.model import source_files

    format = format or (SUFFIXES.get(out.suffix.lower()) if out else "mermaid")
    if format is None:
        raise typer.BadParameter("name a .svg or .mmd file, or give --format", param_hint="--out")
    loaded = pipeline.load(spec, overrides=overrides or ())
    draw = svg if format == "svg" else mermaid
    picture = draw(loaded, checker.check(loaded))
    if out:
        write_text(out, picture, source_files(loaded))
    else:
        print(picture, end="")


def schema() -> None:
    """Print the JSON Schema of a spec, with which an editor completes and checks one."""
    from pipeline.compiler.describe.json_schema import json_schema

    print(json.dumps(json_schema(), indent=1))


def _known(size: int) -> int | None:
    return size if is_known(size) else None


def _own_parameters(graph: Graph) -> dict[str, int]:
    """The stored values of each layer. A shared weight counts for the first layer that uses it."""
    left = dict(graph.parameters)
    return {
        name: sum(left.pop(each).size for each in node.parameters.values() if each in left)
        for name, node in graph.nodes.items()
    }


def _type_json(type: Type) -> dict[str, Any]:
    shape = [_known(size) for size in type.shape]
    return {"type": str(type), "kind": type.kind, "shape": shape, "size": _known(type.size), "depth": type.depth}


def _check_json(graph: Graph) -> dict[str, Any]:
    own = _own_parameters(graph)
    return {
        "inputs": {name: _type_json(type) for name, type in graph.inputs.items()},
        "layers": {
            name: {"op": node.written.op, **_type_json(node.type), "parameters": _known(own[name])}
            for name, node in graph.nodes.items()
        },
        "outputs": graph.outputs,
        "parameters": graph.parameter_count,
    }


def _check_table(graph: Graph) -> str:
    own = _own_parameters(graph)
    rows = [["name", "op", "type", "parameters"]]
    rows += [[name, "input", str(type), ""] for name, type in graph.inputs.items()]
    for name, node in graph.nodes.items():
        count = f"{own[name]:,}" if is_known(own[name]) else "waits on data"
        rows.append([name, node.written.op, str(node.type), count if own[name] else ""])
    total = graph.parameter_count
    size = "the parameter count waits on data" if total is None else f"{total:,} parameters"
    return f"{aligned(rows, text_columns=3)}\n\nOK: {len(graph.nodes)} layers, {size}."
