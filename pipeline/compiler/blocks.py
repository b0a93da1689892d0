"""Writes out each use of a block as ordinary layers, named `USE.LAYER`; the last takes the name of the use.

Inside a block `$name` is the name of the use. A layer whose name holds it is called just that.
"""

from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self, get_args, get_origin

from pydantic import BaseModel

from pipeline.compiler.library import library_blocks, locate_at_use
from pipeline.compiler.schema.document import Block
from pipeline.compiler.structure import declared_names, size_references
from pipeline.compiler.validation import suggest_word, validate
from pipeline.ir.options import Abbreviated, Ref
from pipeline.layers import all_layers, find_layer
from pipeline.syntax.diagnostics import Location, PipelineError, closest
from pipeline.syntax.templates import Bindings, Expander
from pipeline.syntax.tree import Tree, refuse

MAX_NESTING = 20

Uses = dict[str, tuple[str, str]]  # for each layer that a block wrote: the outermost use, and its block's name


class _Argument(str):
    """A string passed to a block. It is not renamed, even if one of the block's own layers has that name."""

    __slots__ = ()


def _as_argument(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_argument(each) for each in value]
    if isinstance(value, dict):
        return {key: _as_argument(each) for key, each in value.items()}
    return _Argument(value) if isinstance(value, str) else value


class Blocks:
    """The blocks that one file can use: its own, those that it imports, and the library's."""

    def __init__(self, written: dict[str, Tree], expander: Expander, is_library: bool = False) -> None:
        self.written, self.expander, self.is_library = written, expander, is_library
        self.owners = dict.fromkeys(written, self)  # for each block, the file that defines it
        self.imported: list[Path] = []

    @classmethod
    def of_section(cls, section: Tree | None, expander: Expander) -> Self:
        if section and not isinstance(section.value, dict):
            refuse("`blocks` maps names to blocks", section.at)
        written = section.value if section else {}
        for name, tree in written.items():
            validate(Block, tree, f"the block `{name}`")
            if find_layer(name):
                refuse(f"`{name}` is already an op", tree.head, "Give the block another name.")
        return cls(written, expander)

    def add_imported(self, path: Path, file: "Blocks", at: Location) -> None:
        self.imported.append(path)
        for name, tree in file.written.items():
            if (first := self.owners.setdefault(name, file)) is not file:
                places = f"at {first.written[name].head} and at {tree.head}"
                refuse(f"the block `{name}` is defined twice, {places}", at, "Rename one.")

    @cached_property
    def library(self) -> "Blocks":
        return self if self.is_library else Blocks(library_blocks(), Expander(None), is_library=True)

    def owner(self, op: str) -> "Blocks | None":
        """The file that defines a block. The library comes last, so that its growth changes no spec."""
        if op in self.owners:
            return self.owners[op]
        return self.library if op and not find_layer(op) and op in library_blocks() else None

    def expand(
        self, layers: dict[str, Tree], inputs: Collection[str], uses: Uses | None = None, depth: int = 0
    ) -> dict[str, Tree]:
        """The layers with every block written out. What the blocks wrote is recorded in `uses`."""
        found: dict[str, Tree] = {}
        for name, tree in layers.items():
            op = _op(tree)
            if owner := self.owner(op):
                if depth >= MAX_NESTING:
                    refuse(f"blocks use each other more than {MAX_NESTING} deep; does `{op}` use itself?", tree.head)
                made = owner.expand(owner.instance(name, op, tree, inputs), inputs, depth=depth + 1)
                if uses is not None:
                    uses |= dict.fromkeys(made, (name if name in made else next(reversed(made)), op))
            else:
                self.refuse_misspelt(tree)
                if inner := tree.entries_of("layers"):  # a layer that has layers of its own can use blocks there
                    tree.value["layers"].value = self.expand(inner, inputs, depth=depth)
                made = {name: tree}
            for each in made.keys() & found.keys():
                refuse(f"`{each}` is also the name of a layer of a block", tree.head)
            found |= made
        return found

    def refuse_misspelt(self, layer: Tree) -> None:
        op = _op(layer)
        if op and not find_layer(op):
            blocks = [*self.owners, *library_blocks()]
            if (meant := closest(op, [*blocks, *all_layers()])) in blocks:
                refuse(f"there is no op or block `{op}`", layer.value["op"].at, f"Did you mean `{meant}`?")

    def instance(self, name: str, op: str, use: Tree, inputs: Collection[str]) -> dict[str, Tree]:
        block = self.written[op].value
        arguments = self.expander.expand(block["args"], {}).plain() if "args" in block else {}
        for key, tree in use.value.items():
            if key == "op":
                continue
            if key not in arguments:
                refuse(f"the block `{op}` has no argument `{key}`", tree.head, suggest_word(key, list(arguments)))
            arguments[key] = tree.plain()
        if missing := [f"`{key}`" for key, value in arguments.items() if value is None]:
            refuse(f"`{name}` ({op}) needs {' and '.join(missing)}", use.head)
        bindings = {key: _as_argument(value) for key, value in ({"name": name} | arguments).items()}
        layers = self.written_out(block["layers"], bindings, use)
        if not layers or not isinstance(layers, dict):
            refuse(f"the block `{op}` has no layers here", use.head)
        local = _names(self.expander.expand(block["layers"], bindings | {"name": "?"}).value)
        names = {each: f"{name}.{each}" if each in local else each for each in _names(layers)}
        if (last := next(reversed(layers))) in local:
            names[last] = name

        def rename(text: Any) -> Any:
            if isinstance(text, _Argument) or not isinstance(text, str):
                return text
            head, dot, rest = text.partition(".")  # a layer of a block that this one uses
            return names.get(text) or names.get(head, head) + dot + rest

        for tree in layers.values():
            self.rename_in_layer(tree, rename, inputs)
        return {names[each]: tree for each, tree in layers.items()}

    def written_out(self, layers: Tree, bindings: Bindings, use: Tree) -> Any:
        if not self.is_library:
            return self.expander.expand(layers, bindings).value
        try:
            expanded = self.expander.expand(layers, bindings)
        except PipelineError as error:
            [problem] = error.diagnostics
            refuse(f"an argument does not suit the block `{_op(use)}`: {problem.message}", use.head, problem.fix)
        locate_at_use(expanded, use)
        return expanded.value

    def rename_in_layer(self, layer: Tree, rename: Callable[[Any], Any], inputs: Collection[str]) -> None:
        op = _op(layer)
        for reference in size_references(layer):
            if str(reference.value["of"].value) not in inputs:  # an input comes before a block's own layer
                _rename_refs(reference.value["of"], Ref, rename)
        if self.owner(op):
            for key, argument in layer.value.items():
                if key != "op":
                    _rename_refs(argument, list[Ref], rename)
        elif kind := find_layer(op):
            _rename_refs(layer, kind, rename)
            for key in kind.naming:
                if option := layer.get(key):
                    _rename_refs(option, dict[Ref, Any] if isinstance(option.value, dict) else Ref, rename)
            for each in layer.entries_of("layers").values():
                self.rename_in_layer(each, rename, inputs)


def _names(layers: dict[str, Tree]) -> set[str]:
    return {*layers, *(name for tree in layers.values() for name, _ in declared_names(tree))}


def _op(layer: Tree) -> str:
    return str(op.value) if (op := layer.get("op")) else ""


def _rename_refs(tree: Tree, annotation: Any, rename: Callable[[Any], Any]) -> None:
    """Rename what stands where the annotation has a `Ref`, and nothing else: `how: last` is not the layer `last`."""
    inner = get_args(annotation)
    if annotation is Ref:
        tree.value = rename(tree.value)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        short = issubclass(annotation, Abbreviated) and not isinstance(tree.value, dict)
        for key, field in annotation.model_fields.items():
            if given := tree if short and key == getattr(annotation, "main_key", "") else tree.get(field.alias or key):
                _rename_refs(given, field.annotation, rename)
    elif get_origin(annotation) in (dict, Mapping):
        if isinstance(tree.value, dict):
            if inner[0] is Ref:
                tree.value = {rename(key): each for key, each in tree.value.items()}
            for each in tree.value.values():
                _rename_refs(each, inner[1], rename)
    else:
        for item in tree.as_list() if get_origin(annotation) is list else [tree]:
            for each in inner:
                _rename_refs(item, each, rename)
