"""The reference pages. `python -m pipeline.compiler.describe.reference docs` writes them."""

import inspect
import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from pipeline.compiler.describe.docstrings import option_texts
from pipeline.compiler.library import library_files
from pipeline.compiler.schema.document import Document
from pipeline.ir.layer import Activated, Layer
from pipeline.ir.objectives import Loss, Metric
from pipeline.ir.ops.activations import Activation, RowActivation
from pipeline.ir.options import Options, Ref, listed
from pipeline.layers import all_layers
from pipeline.store.files import write_text
from pipeline.syntax.tree import Tree

NOTICE = "Generated from the classes by `python -m pipeline.compiler.describe.reference docs`."
WORDS = {bool: "true or false", int: "integer", float: "number", str: "text", Ref: "name", Any: "anything"}
ACTIVATIONS = "[activation](#activations)"
FORMULAS = """
    `softmax` runs over a row, and `sequence_softmax` over the steps of a sequence. `leaky_relu` has slope 0.01,
    `bounded_relu` stops at 24, and `scaled_tanh` is `1.7159 * tanh(2x / 3)`. The `clipped_` forms bound their input as
    older engines did; the converter writes them where that changes the result.
"""


class _Page:
    """Writes tables of options, and collects the groups of options that they link to."""

    def __init__(self) -> None:
        self.groups: list[type[Options]] = []

    def words(self, annotation: Any, metadata: Iterable[Any] = ()) -> str:
        origin, inner = get_origin(annotation), get_args(annotation)
        if annotation in (Activation, RowActivation):
            return ACTIVATIONS
        if origin is Annotated:
            return self.words(inner[0], inner[1:])
        if origin in (Union, UnionType):
            return ", or ".join(dict.fromkeys(self.words(each) for each in inner if each is not NoneType))
        if origin is Literal:
            return ", ".join(f"`{_written(each)}`" for each in inner)
        if origin in (list, tuple):
            single = any(getattr(each, "func", None) is listed for each in metadata)
            return f"{self.words(inner[0])}, or a list" if single else f"list of {self.words(inner[0])}"
        if origin in (dict, Mapping):
            return "mapping" if inner[1] is Any else f"mapping to {self.words(inner[1])}"
        if isinstance(annotation, type) and issubclass(annotation, Options):
            if annotation not in self.groups:
                self.groups.append(annotation)
            return f"[{annotation.__name__}](#{annotation.__name__.lower()}-options)"
        return WORDS.get(annotation, "text")

    def table(self, kind: type[Options], keys: Iterable[str] | None = None) -> Iterator[str]:
        fields = {field.alias or name: field for name, field in kind.model_fields.items()}
        texts = option_texts(kind)
        if shown := list(fields if keys is None else keys):
            yield "| key | takes | default | |\n|---|---|---|---|"
        for key in shown:
            field = fields[key]
            cells = f"`{key}`", self.words(field.annotation, field.metadata), _default(field), texts[key]
            yield "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"

    def linked_groups(self) -> Iterator[str]:
        for kind in self.groups:  # it grows as they are written
            yield _section(f"### {kind.__name__} options", kind.__doc__, "\n".join(self.table(kind)))


def _written(value: Any) -> str:
    return value if isinstance(value, str) and value.strip() else json.dumps(value)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    plain = isinstance(field.default, bool | int | float | str) or (isinstance(field.default, list) and field.default)
    return f"`{_written(field.default)}`" if plain else ""


def _section(*parts: str | None) -> str:
    return "\n\n".join(inspect.cleandoc(part) for part in parts if part)


def _family(kind: type[Layer]) -> str:
    if issubclass(kind, Loss | Metric):
        return "Losses" if issubclass(kind, Loss) else "Metrics"
    module = kind.__module__.split(".")[2]
    return module.upper() if module in ("crf", "ctc") else module.replace("_", " ").capitalize()


def layer_reference() -> str:
    page = _Page()
    shared: dict[str, type[Layer]] = {"layers": Activated, "losses": Loss}
    own = [kind for kind in all_layers().values() if kind.__module__.startswith("pipeline.")]
    own.sort(key=lambda kind: (issubclass(kind, Metric), issubclass(kind, Loss), _family(kind).lower(), kind.op))
    families = {family: list(kinds) for family, kinds in groupby(own, _family)}
    links = {family: ", ".join(f"[`{each.op}`](#{each.op})" for each in kinds) for family, kinds in families.items()}
    contents = ["| family | ops |\n|---|---|", *(f"| {family} | {ops} |" for family, ops in links.items())]
    parts = ["# Layers", NOTICE, "\n".join(contents), "## Shared options"]
    parts += [_section(f"Of {name}, where listed:", "\n".join(page.table(base))) for name, base in shared.items()]
    parts.append(_section("### Activations", ", ".join(f"`{name}`" for name in get_args(Activation)) + ".", FORMULAS))
    shared_texts = {entry for base in shared.values() for entry in option_texts(base).items()}
    for family, kinds in families.items():
        parts.append(f"## {family}")
        for kind in kinds:
            texts = option_texts(kind)
            common = [key for key, text in texts.items() if (key, text) in shared_texts]
            also = "Also " + ", ".join(f"`{key}`" for key in common) + "." if common else None
            table = "\n".join(page.table(kind, [key for key in texts if key not in common]))
            parts.append(_section(f"### {kind.op}", kind.__doc__, table, also))
    return "\n\n".join([*parts, "## Groups of options", *page.linked_groups()]) + "\n"


def key_reference() -> str:
    page = _Page()
    introduction = f"{NOTICE} [spec.md](spec.md) explains the language, and [layers.md](layers.md) lists the ops."
    top = "\n".join(page.table(Document))
    parts = ["# Keys of a spec", introduction, "## Top level", top, "## Sections", *page.linked_groups()]
    return "\n\n".join(parts) + "\n"


def _block_entry(name: str, block: Tree) -> str:
    """An argument's text is the comment at the end of its line."""
    rows = ["| argument | default | |\n|---|---|---|"]
    for key, default in block.value["args"].value.items():
        comment = default.head.source.lines[default.head.line - 1].partition("  # ")[2]
        shown = "required" if default.value is None else f"`{_written(default.plain())}`"
        rows.append(f"| `{key}` | {shown} | {comment} |")
    return _section(f"### {name}", block.value["description"].value, "\n".join(rows))


def block_reference() -> str:
    introduction = (
        "Generated from `pipeline/blocks/*.yaml` by `python -m pipeline.compiler.describe.reference docs`. "
        "Each block is used as an op, with no import; see [spec.md](spec.md#blocks)."
    )
    parts = ["# The block library", introduction]
    for file in library_files():
        parts.append(f"## {file.value['description'].value}")
        parts += [_block_entry(name, block) for name, block in file.value["blocks"].value.items()]
    return "\n\n".join(parts) + "\n"


PAGES = {"layers.md": layer_reference, "keys.md": key_reference, "blocks.md": block_reference}

if __name__ == "__main__":
    for name, write in PAGES.items():
        write_text(Path(sys.argv[1], name), write())
