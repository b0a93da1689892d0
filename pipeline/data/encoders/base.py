"""The base class of encoders, which passes a column through unchanged."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pipeline.compiler.schema.inputs import Input
from pipeline.data.columns import Column, ColumnKind, SeriesSteps
from pipeline.data.encoders.ops import EncoderOps
from pipeline.ir.types import Type
from pipeline.ir.values import Value


@dataclass(frozen=True)
class Fitted:
    """What an encoder took from the training rows and from files. Lists have an item for each column or value."""

    columns: list[str] | None = None  # with the ranges that a header fills in
    missing: list[float] | None = None  # the numbers in `data.missing`, so that the exported graph fills them too
    fill: list[float] | None = None  # after `clip` and `log`
    mean: list[float] | None = None
    deviation: list[float] | None = None
    edges: list[list[float]] | None = None
    words: list[list[str]] | None = None  # by id
    unknown: int | None = None  # where it is the id of one of the words


class Encoder:
    """Makes an input's value from raw columns. This base reads one column as it is."""

    def __init__(self, name: str, declared: Input, fitted: Fitted) -> None:
        self.name, self.declared, self.fitted = name, declared, fitted

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        declared = self.declared
        shape = tuple(declared.shape or [self.size])
        return self._columns(declared.type, shape=shape, valued=declared.values, image=declared.image)

    @property
    def column_names(self) -> list[str]:
        return self.fitted.columns or self.declared.columns or [self.name]

    @property
    def size(self) -> int:
        return self.declared.width or 1

    @cached_property
    def type(self) -> Type:
        return self.declared.static_type(self.name, self.size)

    @property
    def names(self) -> tuple[str, ...]:
        """The word or class that each id stands for, where ids have names."""
        return ()

    @property
    def needs_rows(self) -> bool:
        """Whether it must `observe` the training rows, and be replaced by its `fit`, before it can encode."""
        return False

    def observe(self, raw: Sequence[Value]) -> None:
        raise NotImplementedError

    def fit(self) -> "Encoder":
        raise NotImplementedError

    def encode(self, ops: EncoderOps, raw: Sequence[Value]) -> Value:
        """`raw` has a value for each of `columns`, of numpy arrays or of ONNX symbols as `ops` is."""
        return replace(raw[0], type=self.type)

    def _with(self, **learned: Any) -> "Encoder":
        return type(self)(self.name, self.declared, replace(self.fitted, **learned))

    def _columns(self, kind: ColumnKind, **details: Any) -> tuple[Column, ...]:
        declared = self.declared
        lengths = (declared.window, None)[: declared.depth - declared.adds_level]
        found = []
        for name in self.column_names:
            steps = (
                SeriesSteps(name, declared.window, declared.ahead or 0) if declared.window or declared.ahead else None
            )
            found.append(Column(steps.name if steps else name, kind, lengths=lengths, steps=steps, **details))
        return tuple(found)
