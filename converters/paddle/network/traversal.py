"""Walks over a network, and over a layer's options."""

from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any, TypeVar

from pipeline.compiler.structure import ordered

Node = TypeVar("Node")


def ancestors(roots: Iterable[Node], edges: Callable[[Node], list[Node]] = attrgetter("reads")) -> list[Node]:
    """The roots and all that they depend on, in topological order. By default, a layer depends on what it reads."""
    return list(ordered(roots, edges, on_cycle=lambda _: None))


def within(value: object, kind: type[Node]) -> Iterator[Node]:
    """The values of a kind, at any depth of mappings and lists."""
    if isinstance(value, kind):
        yield value
    elif isinstance(value, dict):
        yield from within(list(value.items()), kind)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from within(item, kind)


def as_list(value: Any) -> list[Any]:
    """An argument that is one value or several, as a list."""
    return list(value) if isinstance(value, list | tuple) else [value]
