"""Writes out each use of a block as ordinary layers, named `USE.LAYER`; the last takes the name of the use.

Inside a block `$name` is the name of the use. A layer whose name holds it is called just that.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any, get_args, get_origin

from pydantic import BaseModel

from pipeline.compiler.schema.document import Block
from pipeline.compiler.structure import declared_names, size_references
from pipeline.compiler.validation import suggest_word, validate
from pipeline.ir.options import Abbreviated, Ref
from pipeline.layers import all_layers, find_layer
from pipeline.syntax.diagnostics import closest
from pipeline.syntax.templates import Expander
from pipeline.syntax.tree import Tree, refuse

MAX_NESTING = 20


class _Argument(str):
    """A text from outside a block, which never names one of the block's own layers."""

    __slots__ = ()


def _as_argument(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_argument(each) for each in value]
    if isinstance(value, dict):
        return {key: _as_argument(each) for key, each in value.items()}
    return _Argument(value) if isinstance(value, str) else value


class Blocks:
    def __init__(self, section: Tree, expander: Expander, inputs: Collection[str] = ()) -> None:
        if not isinstance(section.value, dict):
            refuse("`blocks` maps names to blocks", section.at)
        self.written: dict[str, Tree] = section.value
        self.expander, self.inputs = expander, inputs
        for name, tree in self.written.items():
            validate(Block, tree, f"the block `{name}`")
            if find_layer(name):
                refuse(f"`{name}` is already an op", tree.head, "Give the block another name.")

    def expand(self, layers: dict[str, Tree], depth: int = 0) -> dict[str, Tree]:
        found: dict[str, Tree] = {}
        for name, tree in layers.items():
            op = _op(tree)
            if op in self.written:
                if depth >= MAX_NESTING:
                    refuse(f"blocks use each other more than {MAX_NESTING} deep; does `{op}` use itself?", tree.head)
                made = self.expand(self.instance(name, op, tree), depth + 1)
            else:
                self.refuse_misspelt(tree)
                made = {name: self.expand_within(tree, depth)}
            for each in made.keys() & found.keys():
                refuse(f"`{each}` is also the name of a layer of a block", tree.head)
            found |= made
        return found

    def refuse_misspelt(self, layer: Tree) -> None:
        op = _op(layer)
        if op and not find_layer(op) and (meant := closest(op, [*self.written, *all_layers()])) in self.written:
            refuse(f"there is no op or block `{op}`", layer.value["op"].at, f"Did you mean `{meant}`?")

    def expand_within(self, layer: Tree, depth: int) -> Tree:
        """A layer that has layers of its own can use blocks there."""
        inner = layer.get("layers")
        if inner and isinstance(inner.value, dict):
            inner.value = self.expand(inner.value, depth)
        return layer

    def instance(self, name: str, op: str, use: Tree) -> dict[str, Tree]:
        block = self.written[op].value
        arguments = self.expander.expand(block["args"], {}).plain() if "args" in block else {}
        for key, tree in use.value.items():
            if key != "op" and key not in arguments:
                refuse(f"the block `{op}` has no argument `{key}`", tree.head, suggest_word(key, list(arguments)))
        arguments |= {key: tree.plain() for key, tree in use.value.items() if key != "op"}
        if missing := [f"`{key}`" for key, value in arguments.items() if value is None]:
            refuse(f"`{name}` ({op}) needs {' and '.join(missing)}", use.head)
        bindings = {key: _as_argument(value) for key, value in ({"name": name} | arguments).items()}
        layers = self.expander.expand(block["layers"], bindings).value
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
            self.rename_in_layer(tree, rename)
        return {names[each]: tree for each, tree in layers.items()}

    def rename_in_layer(self, layer: Tree, rename: Callable[[Any], Any]) -> None:
        op = _op(layer)
        for reference in size_references(layer):
            if str(reference.value["of"].value) not in self.inputs:  # an input comes before a block's own layer
                _rename_refs(reference.value["of"], Ref, rename)
        if op in self.written:
            for key, argument in layer.value.items():
                if key != "op":
                    _rename_refs(argument, list[Ref], rename)
        elif kind := find_layer(op):
            _rename_refs(layer, kind, rename)
            for key in kind.naming:
                if option := layer.get(key):
                    _rename_refs(option, dict[Ref, Any] if isinstance(option.value, dict) else Ref, rename)
            inner = layer.get("layers")
            for each in inner.value.values() if inner and isinstance(inner.value, dict) else ():
                self.rename_in_layer(each, rename)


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
        for item in tree.value if get_origin(annotation) is list and isinstance(tree.value, list) else [tree]:
            for each in inner:
                _rename_refs(item, each, rename)
