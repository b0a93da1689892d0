"""Rules about the source as a whole."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_no_class_name_is_used_twice():
    files = [path for package in ("pipeline", "converters") for path in (ROOT / package).rglob("*.py")]
    names = Counter(name for path in files for name in re.findall(r"^class (\w+)", path.read_text("utf-8"), re.M))
    assert "Scope" in names
    assert [name for name, count in names.items() if count > 1] == []


def test_ir_has_no_import_cycle_even_for_type_checking():
    imports = {}
    for path in (ROOT / "pipeline" / "ir").rglob("*.py"):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        nodes = [node for node in ast.walk(ast.parse(path.read_text("utf-8"))) if isinstance(node, ast.ImportFrom)]
        imports[module] = {node.module for node in nodes}
        imports[module] |= {f"{node.module}.{each.name}" for node in nodes for each in node.names}
    order = list(TopologicalSorter(imports).static_order())  # raises `CycleError`, which names the modules
    assert order.index("pipeline.ir.ops.cells") < order.index("pipeline.ir.ops.network")
