"""Parses each layer's options, and sorts the layers topologically."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TypeVar

from pipeline.compiler.symbolic import MANY_DIVISORS, map_sizes
from pipeline.compiler.validation import suggest_word, validate
from pipeline.ir.layer import UNCONVERTED, Layer
from pipeline.ir.nested import Nested, ParsedLayer
from pipeline.ir.sizes import is_known, symbolic
from pipeline.ir.types import Type
from pipeline.layers import all_layers, find_layer
from pipeline.syntax.diagnostics import Diagnostic, Location, PipelineError
from pipeline.syntax.tree import Tree, refuse

Item = TypeVar("Item")


def size_references(tree: Tree) -> Iterator[Tree]:
    """The options within a layer that are written `{of: NAME}` or `{of: NAME, plus: N}`, but not its own layers'."""
    if isinstance(tree.value, list):
        for each in tree.value:
            yield from size_references(each)
    elif isinstance(tree.value, dict) and tree.value.keys() in ({"of"}, {"of", "plus"}):
        yield tree
    elif isinstance(tree.value, dict):
        for key, each in tree.value.items():
            if isinstance(each.value, (list, dict)) and key not in ("layers", "each", "weights"):
                yield from size_references(each)


def parse_layer(name: str, tree: Tree, types: Mapping[str, Type]) -> Layer:
    """A layer from its options. `{of: NAME}` becomes the size in `types`, or else a symbolic size."""
    try:
        return _parse_layer(name, tree, types)
    except PipelineError as error:
        raise PipelineError(*(replace(each, layer=name) for each in error.diagnostics)) from None


def _parse_layer(name: str, tree: Tree, types: Mapping[str, Type]) -> Layer:
    op = tree.get("op")
    if op is None:
        fix = f"For example:  {name}: {{op: fc, input: x, size: 16}}"
        if tree.get("for") or tree.get("do"):
            fix = "A loop has both `for` and `do`, and `do` maps names to layers."
        refuse(f"the layer `{name}` needs an `op`", tree.head, fix, code="missing-key")
    if op.value == UNCONVERTED:
        fix = "Write this layer yourself. `pipeline convert` reports why it could not, and the nearest way."
        refuse(f"`{name}` stands for a layer that was not converted", op.at, fix, code="unknown-op")
    kind = find_layer(str(op.value))
    if kind is None:
        suggestion = suggest_word(str(op.value), list(all_layers()))
        refuse(f"there is no op `{op.plain()}`", op.at, suggestion, code="unknown-op")
    options, stand_ins = tree, dict[int, int]()
    if any(size_references(tree)):
        options = tree.copy()
        for reference in size_references(options):
            size = reference.value = _size(reference, types)
            if not is_known(size):  # pydantic validates a number in its place
                reference.value = MANY_DIVISORS * (len(stand_ins) + 1)
                stand_ins[reference.value] = size
    plain = {key: value for key, value in options.plain().items() if key != "op"}
    layer = validate(kind, tree if stand_ins else options, f"`{name}` ({kind.op})", plain)
    return map_sizes(layer, lambda size: stand_ins.get(size, size)) if stand_ins else layer


def _size(reference: Tree, types: Mapping[str, Type]) -> int:
    name, plus = str(reference.value["of"].plain()), reference.get("plus")
    if plus and type(plus.value) is not int:
        refuse(f"`plus` should be a whole number, but is `{plus.plain()}`", plus.at, code="bad-value")
    if name in types and types[name].kind == "metric":
        refuse(f"`of` names the metric `{name}`, which has no size", reference.at, code="bad-value")
    return (types[name].size if name in types else symbolic(name)) + (plus.value if plus else 0)


def parse_layers(parent: Tree, inputs: Mapping[str, Type], problems: list[Diagnostic]) -> dict[str, ParsedLayer]:
    """The `layers` of a spec or a layer, and those inside them. Errors in their options are added to `problems`."""
    found = {}
    for name, tree in parent.entries_of("layers").items():
        layer = None
        try:
            layer = parse_layer(name, tree, inputs)
        except PipelineError as error:
            problems += error.diagnostics
        if isinstance(layer, Nested):
            layer = layer.with_inner(parse_layers(tree, inputs, problems))
        found[name] = ParsedLayer(layer, tree)
    nested = {name: each.layer for name, each in found.items() if isinstance(each.layer, Nested)}
    return found | {name: replace(found[name], layer=layer.completed(found)) for name, layer in nested.items()}


def declared_names(layer: Tree) -> Iterator[tuple[str, Location]]:
    """The names that a layer brings into the spec besides its own, whether or not its options are right."""
    op = layer.get("op")
    kind = find_layer(str(op.value)) if op else None
    for key in kind.naming if kind else Nested.naming:
        option = layer.get(key)
        if option and isinstance(option.value, str):
            yield option.value, option.at
        for name, entry in layer.entries_of(key).items():
            yield name, entry.head
            if key == "layers":
                yield from declared_names(entry)


def ordered(
    roots: Iterable[Item], reads: Callable[[Item], Iterable[Item]], on_cycle: Callable[[list[Item]], None]
) -> Iterator[Item]:
    """The roots and all that they read, in topological order. It does not recurse, since networks can be very deep."""
    done: set[Item] = set()
    for root in roots:
        path = {} if root in done else {root: iter(reads(root))}
        while path:
            item = next(reversed(path))
            following = next((each for each in path[item] if each not in done), None)
            if following is None:
                path.popitem()
                done.add(item)
                yield item
            elif following in path:
                walked = list(path)
                on_cycle(walked[walked.index(following) :])
            else:
                path[following] = iter(reads(following))
