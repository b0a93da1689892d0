"""The static type of a value: its kind, its shape, and its sequence levels."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

Kind = Literal["dense", "ids", "sparse", "metric"]


@dataclass(frozen=True)
class Level:
    """One level of sequence structure. Values with equal levels are known to have equal lengths."""

    origin: str  # the input or layer that made it
    axis: int = 0  # which of the origin's levels, outermost first
    length: int | None = None  # set when every sequence has this many steps


@dataclass(frozen=True)
class IdSpace:
    """The way in which an input's categories get their ids. In equal spaces, a category has the same id."""

    input: str = field(compare=False)
    definition: str | int  # the words, their file, the cells that they are taken from, or the range of a hash
    by_frequency: bool = False  # the order of the words depends on how often each occurs


@dataclass(frozen=True)
class Type:
    """What one row holds, and how rows are grouped into samples.

    `shape` is a row's shape for dense (channels first), `(range,)` for ids and `(width,)` for sparse.
    """

    kind: Kind
    shape: tuple[int, ...]
    levels: tuple[Level, ...] = ()  # outermost first
    valued: bool = False  # sparse entries have values, not just presence
    dense_parts: tuple[tuple[int, int], ...] = ()  # (offset, width) of dense columns held apart within a sparse row
    scored: bool = False  # beams: each sub-sequence of ids has a score
    name: str = field(default="", compare=False)  # the input or layer that has this type; set by the checker
    id_spaces: tuple[IdSpace, ...] = field(default=(), compare=False)  # of ids from encoders; several after a concat
    unknown_ids: tuple[int, ...] = field(default=(), compare=False)  # the ids that stand for any unknown word
    class_names: tuple[str, ...] | None = field(default=(), compare=False)  # of an input; None until they are fitted
    logits_of: str | None = None  # `sigmoid` or `softmax`, if a loss takes it as raw scores; set by the checker, last

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def depth(self) -> int:
        return len(self.levels)

    @property
    def threshold(self) -> float:
        """The score above which a yes-or-no answer is yes."""
        return 0.0 if self.logits_of == "sigmoid" else 0.5

    def with_levels(self, levels: tuple[Level, ...]) -> "Type":
        return replace(self, levels=levels)

    def __str__(self) -> str:
        if self.kind == "metric":
            return "metric"
        row = f"{'valued ' if self.valued else ''}{self.kind}[{', '.join(map(str, self.shape))}]"
        if self.scored:
            return f"beams of {row}"
        if self.depth == 1 and self.levels[0].length:
            return f"sequence of {self.levels[0].length} x {row}"
        return ("", "sequence of ", "nested sequence of ")[self.depth] + row

    @property
    def extent(self) -> str:
        """How many rows a sample has, in words."""
        if self.levels:
            return "a sequence" if self.depth == 1 else "a nested sequence"
        return "one id per sample" if self.kind == "ids" else "one vector per sample"


def dense(*shape: int, levels: tuple[Level, ...] = ()) -> Type:
    return Type("dense", shape, levels)


def ids(count: int, levels: tuple[Level, ...] = ()) -> Type:
    return Type("ids", (count,), levels)


METRIC = Type("metric", ())
