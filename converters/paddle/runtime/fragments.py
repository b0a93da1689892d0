"""Code that was pasted from a web page or a bug report: without its imports, or with the page's markup."""

import ast
import re
import sys
from collections.abc import Collection

from converters.core.notes import Note, Origin
from converters.paddle import namespaces

_HELPERS = "paddle.trainer_config_helpers"
_LIBRARIES = {"np": "import numpy as np", **{name: f"import {name}" for name in ("numpy", "math", "os", "sys", "gzip")}}


def import_for(name: str) -> str | None:
    """The import statement that would define a name."""
    if name == "paddle":
        return "import paddle.v2 as paddle"
    if f"paddle.v2.{name}" in sys.modules:
        return f"from paddle.v2 import {name}"
    for module in (_HELPERS, "paddle.trainer.PyDataProvider2"):
        if name in dir(sys.modules.get(module)) and name not in _LIBRARIES:
            return f"from {module} import *"
    return _LIBRARIES.get(name)


def missing_imports(tree: ast.Module, builtins: Collection[str]) -> list[str]:
    """The imports that a file evidently lacks. One that imports anything from Paddle is taken to be complete."""
    used, bound = set(), set(builtins)
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name, ctx=ast.Load()):
                used.add(name)
            case ast.ImportFrom(module=str(name)) | ast.alias(name=name) if re.match(r"paddle\b|\*", name):
                return []
            case ast.alias():
                bound.add(node.asname or node.name.partition(".")[0])
            case ast.Name(id=name) | ast.arg(arg=name) | ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                bound.add(name)
    return sorted({statement for name in used - bound if (statement := import_for(name))})


def network_function(tree: ast.Module) -> str | None:
    """The name of the only function that makes layers and is not called by another that does."""
    mentions = {
        function.name: {getattr(node, "id", None) or getattr(node, "attr", None) for node in ast.walk(function)}
        for function in tree.body
        if isinstance(function, ast.FunctionDef)
    }
    api = {"layer", "networks", "Layer"} | {each.name for each in namespaces.published() if each.becomes}
    builders: set[str] = set()
    while more := {name for name, used in mentions.items() if used & (api | builders)} - builders:
        builders |= more
    outermost = [name for name in builders if not any(name in mentions[other] for other in builders - {name})]
    return outermost[0] if len(outermost) == 1 else None


def markup_error(path: str, lines: list[str], failed_at: int) -> Note | None:
    """A syntax error that names the Markdown marks or the indent that came with pasted code, if there are any."""
    found: dict[str, int] = {}  # each kind of mark, and its first line
    code = {number: line for number, line in enumerate(lines, 1) if line.strip() and not line.lstrip().startswith("#")}
    for number, line in code.items():
        if line.lstrip().startswith(("```", "~~~")):
            found.setdefault("a Markdown code fence (```)", number)
    python = {number: line for number, line in code.items() if not line.lstrip().startswith(("```", "~~~"))}
    if re.search(r"^\s*\*\*|\*\*\s*$|\*\*\S.*\S\*\*", python.get(failed_at, "")):
        found["Markdown's bold marks (**)"] = failed_at
    indented = [number for number, line in python.items() if line[0].isspace()]
    # Selecting text often leaves out the indent of its first line.
    if indented and len(indented) >= len(python) - (failed_at == indented[0]):
        found["a common indent before its lines"] = indented[0]
    if not found:
        return None
    message = f"syntax error: the file has {' and '.join(found)}"
    fix = "That comes with code that is copied from a page. Remove it, and keep only the Python."
    return Note("error", message, Origin(path, min(found.values())), (fix,))
