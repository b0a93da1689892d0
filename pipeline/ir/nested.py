"""The base of the ops that have layers of their own."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from pydantic import PrivateAttr

from pipeline.ir.layer import Layer
from pipeline.ir.node import Bound
from pipeline.ir.options import Ref
from pipeline.syntax.tree import Tree


@dataclass(frozen=True)
class ParsedLayer:
    """A layer of a spec. `layer` is None if its options are wrong, which has been reported."""

    layer: Layer | None
    tree: Tree


class Nested(Layer):
    """A layer that contains layers, which its `infer` checks with `Scope.check_inner`.

    `infer` and `forward` take one argument, `outer`: all that it or its layers read from outside, by name.
    """

    naming: ClassVar[tuple[str, ...]] = ("layers",)

    layers: dict[str, Any]

    _inner: Mapping[str, ParsedLayer] = PrivateAttr()

    @property
    def inner(self) -> Mapping[str, ParsedLayer]:
        return self._inner

    def with_inner(self, inner: Mapping[str, ParsedLayer]) -> Self:
        copy = self.model_copy()
        copy._inner = inner
        return copy

    def completed(self, siblings: Mapping[str, ParsedLayer]) -> Self:
        """This layer, with the settings that it takes from the layers beside it."""
        return self

    def inner_references(self) -> Iterator[Ref]:
        """All that its layers read, from inside or outside."""
        for written in self.inner.values():
            if written.layer:
                yield from (ref for _, ref in written.layer.references())

    def bind(self, known: Mapping[str, Bound]) -> dict[str, Any]:
        return {"outer": {str(ref): known[ref] for _, ref in self.references()}}
