"""Raw columns: the inputs of an encoder, as files and the exported graph both supply them."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from pipeline.compiler.schema.inputs import ImageOptions
from pipeline.ir.types import Kind, Level, Type

ColumnKind = Literal["dense", "ids", "sparse", "number", "category", "text"]


@dataclass(frozen=True)
class SeriesSteps:
    """Which rows of its time series a column is taken from, counted from the sample's own row."""

    column: str
    window: int | None
    ahead: int
    is_history: bool = False  # the rows before it, however many there are

    @property
    def name(self) -> str:
        """A file that has a column of this name supplies the steps itself."""
        if self.is_history:
            return f"{self.column}.history"
        window = f".last_{self.window}" if self.window else ""
        return self.column + window + (f".ahead_{self.ahead}" if self.ahead else "")

    @property
    def is_sequence(self) -> bool:
        return bool(self.window) or self.is_history

    @property
    def offsets(self) -> range:
        return range(self.ahead - (self.window or 1) + 1, self.ahead + 1)


@dataclass(frozen=True)
class Column:
    """A raw column, packed in a `Value`. `dense`, `ids` and `sparse` are as in the graph. The other kinds are

    - number: float32 [rows], NaN where missing;
    - category: strings [rows], empty where missing;
    - text: UTF-8 bytes, with each row's count in `counts`.
    """

    name: str
    kind: ColumnKind
    shape: tuple[int, ...] = ()  # as in `Type`; a number, a category and a text have none
    lengths: tuple[int | None, ...] = ()  # one for each sequence level: the length that it must have, if any
    valued: bool = False
    optional: bool = False  # a value may be missing
    date: bool = False  # the text is a date in ISO 8601
    choices: tuple[str, ...] = field(default=(), repr=False)  # the only values that a category may have
    separator: str = " "  # what joins the items of a text that a file holds as a list
    image: bool | ImageOptions = False  # a file holds images, or their paths, in place of the pixels
    steps: SeriesSteps | None = None

    @property
    def source(self) -> str:
        """Its name in a file of ordinary rows."""
        return self.steps.column if self.steps else self.name

    @property
    def is_history(self) -> bool:
        return bool(self.steps and self.steps.is_history)

    @property
    def counted_as(self) -> str:
        """Its name in counts of missing and unknown values. A history repeats its source's, so it is counted apart."""
        return self.name if self.is_history else self.source

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def type(self) -> Type:
        """How it is packed: a number or a category as ids are, and a text as a sparse row."""
        kind: Kind = "dense" if self.kind == "dense" else "sparse" if self.kind in ("sparse", "text") else "ids"
        levels = tuple(Level(self.name, axis, length) for axis, length in enumerate(self.lengths))
        return Type(kind, self.shape, levels, self.valued)
