"""`pipeline check`."""

import json
import sys
from typing import Any

from pipeline.api import specs
from pipeline.cli.arguments import JsonOption, SetOption, SpecArgument
from pipeline.ir.graph import Graph
from pipeline.ir.sizes import is_known
from pipeline.ir.types import Type


def check(spec: SpecArgument, overrides: SetOption = None, as_json: JsonOption = False) -> None:
    """Check a spec without reading data, and print every layer's type and size."""
    graph = specs.check(spec, overrides=overrides or ())
    for warning in graph.warnings:
        print(warning, file=sys.stderr)
    print(json.dumps(_report(graph), indent=2) if as_json else _table(graph))


def _known(size: int) -> int | None:
    return size if is_known(size) else None


def _own_parameters(graph: Graph) -> dict[str, int]:
    """The stored values of each layer. A shared weight counts for the first layer that uses it."""
    left = dict(graph.parameters)
    return {
        name: sum(left.pop(each).size for each in node.parameters.values() if each in left)
        for name, node in graph.nodes.items()
    }


def _described(type: Type) -> dict[str, Any]:
    shape = [_known(size) for size in type.shape]
    return {"type": str(type), "kind": type.kind, "shape": shape, "size": _known(type.size), "depth": type.depth}


def _report(graph: Graph) -> dict[str, Any]:
    own = _own_parameters(graph)
    return {
        "inputs": {name: _described(type) for name, type in graph.inputs.items()},
        "layers": {
            name: {"op": node.written.op, **_described(node.type), "parameters": _known(own[name])}
            for name, node in graph.nodes.items()
        },
        "outputs": graph.outputs,
        "parameters": graph.parameter_count,
    }


def _table(graph: Graph) -> str:
    own = _own_parameters(graph)
    rows = [("name", "op", "type", "parameters")]
    rows += [(name, "input", str(type), "") for name, type in graph.inputs.items()]
    for name, node in graph.nodes.items():
        count = f"{own[name]:,}" if is_known(own[name]) else "waits on data"
        rows.append((name, node.written.op, str(node.type), count if own[name] else ""))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [f"{a:<{widths[0]}}  {b:<{widths[1]}}  {c:<{widths[2]}}  {d:>{widths[3]}}".rstrip() for a, b, c, d in rows]
    total = graph.parameter_count
    size = "the parameter count waits on data" if total is None else f"{total:,} parameters"
    return "\n".join([*lines, "", f"OK: {len(graph.nodes)} layers, {size}."])
