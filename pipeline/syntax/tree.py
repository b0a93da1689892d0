"""Parsed YAML values, each with its line and column."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from pipeline.syntax.diagnostics import Diagnostic, Location, PipelineError

MAX_BYTES = 20_000_000
MAX_DEPTH = 100
MAX_VALUES = 1_000_000


@dataclass(slots=True)
class Tree:
    """A scalar, a list of trees, or a dict from names to trees. `key_at` is the place of its key, if it has one."""

    value: Any
    at: Location
    key_at: Location | None = None

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: each.plain() for key, each in self.value.items()}
        if isinstance(self.value, list):
            return [each.plain() for each in self.value]
        return str(self.value) if isinstance(self.value, str) else self.value  # pydantic 2.9 refuses a subclass

    def copy(self) -> "Tree":
        """A copy whose values can be changed."""
        if isinstance(self.value, dict):
            return replace(self, value={key: each.copy() for key, each in self.value.items()})
        if isinstance(self.value, list):
            return replace(self, value=[each.copy() for each in self.value])
        return replace(self)

    def get(self, key: str | int) -> "Tree | None":
        if isinstance(self.value, dict):
            return self.value.get(key)
        if isinstance(self.value, list) and isinstance(key, int) and key < len(self.value):
            return self.value[key]
        return None

    def entries_of(self, key: str) -> dict[str, "Tree"]:
        """The mapping under a key. It is empty if the key is missing, or holds something else."""
        found = self.get(key)
        return found.value if found and isinstance(found.value, dict) else {}

    def as_list(self) -> list["Tree"]:
        """The items of a list. Any other value is a list of one."""
        return self.value if isinstance(self.value, list) else [self]

    def nearest(self, path: Iterable[str | int]) -> "Tree":
        """The deepest tree along a path. Steps that match nothing, such as the tags of a union, are passed over."""
        found = self
        for key in path:
            found = found.get(key) or found
        return found

    @property
    def head(self) -> Location:
        """The place to point at for the entry as a whole."""
        return self.key_at or self.at

    @classmethod
    def of(cls, value: Any, at: Location) -> "Tree":
        if isinstance(value, dict):
            return cls({str(key): cls.of(each, at) for key, each in value.items()}, at)
        if isinstance(value, list | tuple):
            return cls([cls.of(each, at) for each in value], at)
        return cls(value, at)


def refuse(message: str, at: Location, fix: str | None = None, code: str | None = None) -> NoReturn:
    raise PipelineError(Diagnostic(message, at, fix=fix, code=code))
