"""Reads each layer's options, and puts the layers in an order in which each follows all that it reads."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from pipeline.compiler.validation import distinct, suggest_word, validate
from pipeline.ir.layer import Layer
from pipeline.ir.nested import Nested, Written
from pipeline.ir.sizes import Pending
from pipeline.layers import all_layers, find_layer
from pipeline.syntax.diagnostics import Diagnostic, Location, PipelineError
from pipeline.syntax.tree import Tree, refuse


def parse_layer(name: str, tree: Tree, size_of: Callable[[Tree], int]) -> Layer:
    """`size_of` settles an option written `{of: INPUT}` or `{of: INPUT, plus: N}`."""
    try:
        return _parse_layer(name, tree, size_of)
    except PipelineError as error:
        raise PipelineError(*(replace(each, layer=name) for each in error.diagnostics)) from None


def _parse_layer(name: str, tree: Tree, size_of: Callable[[Tree], int]) -> Layer:
    op = tree.get("op")
    if op is None:
        fix = f"For example:  {name}: {{op: fc, input: x, size: 16}}"
        if tree.get("for") or tree.get("do"):
            fix = "A loop has both `for` and `do`, and `do` maps names to layers."
        refuse(f"the layer `{name}` needs an `op`", tree.head, fix, code="missing-key")
    kind = find_layer(str(op.value))
    if kind is None:
        refuse(
            f"there is no op `{op.plain()}`", op.at, suggest_word(str(op.value), list(all_layers())), code="unknown-op"
        )
    options = {}
    for key, option in tree.value.items():
        if key != "op":
            sized = isinstance(option.value, dict) and option.value.keys() in ({"of"}, {"of", "plus"})
            options[key] = size_of(option.value["of"]) + _extra(option.get("plus")) if sized else option.plain()
    return validate(kind, tree, f"`{name}` ({kind.op})", options)


def _extra(plus: Tree | None) -> int:
    if plus and type(plus.value) is not int:
        refuse(f"`plus` should be a whole number, but is `{plus.plain()}`", plus.at, code="bad-value")
    return plus.value if plus else 0


def parse_layers(layers: Tree | None, size_of: Callable[[Tree], int], problems: list[Diagnostic]) -> dict[str, Written]:
    """Every layer of a mapping, and those inside them. What is wrong with their options is added to `problems`."""
    found = {}
    for name, tree in _entries(layers):
        layer = None
        try:
            layer = parse_layer(name, tree, size_of)
        except PipelineError as error:
            problems += error.diagnostics
        if isinstance(layer, Nested):
            layer = layer.with_inner(parse_layers(tree.get("layers"), size_of, problems))
        found[name] = Written(layer, tree)
    return {
        name: replace(each, layer=each.layer.completed(found)) if isinstance(each.layer, Nested) else each
        for name, each in found.items()
    }


def layer_problems(layers: Tree) -> list[Diagnostic]:
    """What is wrong with the layers' own options, for a spec that cannot be checked further."""
    problems: list[Diagnostic] = []
    parse_layers(layers, lambda _: Pending("size"), problems)
    return distinct(problems)


def _entries(mapping: Tree | None) -> Iterable[tuple[str, Tree]]:
    return mapping.value.items() if mapping and isinstance(mapping.value, dict) else ()


def declared_names(layer: Tree) -> Iterator[tuple[str, Location]]:
    """The names that a layer brings into the spec besides its own, whether or not its options are right."""
    op = layer.get("op")
    kind = find_layer(str(op.value)) if op else None
    for key in kind.naming if kind else Nested.naming:
        option = layer.get(key)
        if option and isinstance(option.value, str):
            yield option.value, option.at
        for name, entry in _entries(option):
            yield name, entry.head
            if key == "layers":
                yield from declared_names(entry)


def ordered(reads: Mapping[str, Sequence[str]], on_cycle: Callable[[list[str]], None]) -> Iterator[str]:
    """Names as they were written, except that each comes after those it reads. Iterative, for very deep networks."""
    done: set[str] = set()
    for start in reads:
        path = {} if start in done else {start: iter(reads[start])}
        while path:
            name = next(reversed(path))
            following = next((each for each in path[name] if each in reads and each not in done), None)
            if following is None:
                path.popitem()
                done.add(name)
                yield name
            elif following in path:
                walked = list(path)
                on_cycle(walked[walked.index(following) :])
            else:
                path[following] = iter(reads[following])
