"""Legacy's input types."""

import re
from dataclasses import dataclass
from typing import Any, Literal

Kind = Literal["dense", "ids", "sparse_binary", "sparse_float"]

# In the order of legacy's DataType codes.
TYPE_NAMES: dict[Kind, str] = {
    "dense": "dense_vector",
    "sparse_binary": "sparse_binary_vector",
    "sparse_float": "sparse_float_vector",
    "ids": "integer_value",
}
DEPTH_SUFFIXES = ("", "_sequence", "_sub_sequence")
TYPES = {
    name + suffix: (kind, depth) for kind, name in TYPE_NAMES.items() for depth, suffix in enumerate(DEPTH_SUFFIXES)
}


@dataclass(frozen=True)
class InputType:
    """One of legacy's input types: `integer_value_sequence(9)` is `InputType("ids", 9, 1)`."""

    kind: Kind
    size: int
    depth: int = 0  # 1 for a sequence, 2 for a sequence of sub-sequences

    @classmethod
    def parse(cls, text: str, size: int) -> "InputType":
        """Parse a type given to --input-type. One that is written without a size gets `size`."""
        found = re.fullmatch(r"\s*(\w+)\s*(?:\(\s*([1-9]\d*)\s*\))?\s*", text)
        if found and found[1] in TYPES:
            kind, depth = TYPES[found[1]]
            return cls(kind, int(found[2] or size), depth)
        raise ValueError(
            f"`{text}` is not an input type. Write one of {', '.join(TYPE_NAMES.values())}, then _sequence or "
            "_sub_sequence if it is one, then its size: integer_value_sequence(5000)"
        )

    def __str__(self) -> str:
        return f"{TYPE_NAMES[self.kind]}{DEPTH_SUFFIXES[self.depth]}({self.size})"

    # Configs and providers read legacy's three fields.
    @property
    def dim(self) -> int:
        return self.size

    @property
    def seq_type(self) -> int:
        return self.depth

    @property
    def type(self) -> int:
        return list(TYPE_NAMES).index(self.kind)

    def spec_options(self, shape: tuple[int, ...] | None = None) -> dict[str, Any]:
        """Its entry under a spec's `inputs`. `shape` is that of a dense input that is more than a vector."""
        options: dict[str, Any] = {"type": self.kind.partition("_")[0]}
        options |= {"shape": list(shape)} if shape and self.kind == "dense" else {"size": self.size}
        if self.kind == "sparse_float":
            options["values"] = True
        if self.depth:
            options["sequence"] = True if self.depth == 1 else "nested"
        return options
