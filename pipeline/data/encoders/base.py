"""The base class of encoders, which passes a column through unchanged."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

from pipeline.compiler.schema.inputs import Input
from pipeline.data.columns import Column, ColumnKind, SeriesSteps
from pipeline.data.encoders.ops import EncoderOps
from pipeline.data.encoders.statistics import Summary
from pipeline.ir.options import Options
from pipeline.ir.segments import spans, take_rows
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
    median: list[float] | None = None
    spread: list[float] | None = None  # the interquartile range
    edges: list[list[float]] | None = None
    words: list[list[str]] | None = None  # by id
    unknown: int | None = None  # where it is the id of one of the words
    state: dict[str, Any] | None = None  # whatever an encoder from another package has learned, as JSON
    tokenizer: str | None = None  # the text of a `tokenizer.json`


class Encoder:
    """Makes an input's value from raw columns. This base reads one column as it is.

    A subclass says what it reads in `columns`, and writes `encode` once, for numpy and for ONNX. One that learns from
    the training rows also has `needs_rows`, `observe` and `fit`.
    """

    Options: ClassVar[Any] = Options
    """For an encoder from another package: the class of its options, which `self.options` holds."""

    def __init__(self, name: str, declared: Input, fitted: Fitted) -> None:
        self.name, self.declared, self.fitted = name, declared, fitted

    @cached_property
    def options(self) -> Any:
        return self.Options.model_validate(self.declared.encoder.model_extra if self.declared.encoder else {})

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        declared = self.declared
        shape = tuple(declared.shape or [self.size])
        return self.columns_as(declared.type, shape=shape, valued=declared.values, image=declared.image)

    @property
    def column_names(self) -> list[str]:
        return self.fitted.columns or self.declared.column_names(self.name)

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
    def unknown_ids(self) -> tuple[int, ...]:
        """For each column of a vocabulary, the id of the words that it does not have."""
        return ()

    def count_unknown(self, value: Value) -> list[tuple[int, int]]:
        """For each of `unknown_ids`, how many of an encoded value's ids are that one, and of how many."""
        return []

    @property
    def in_graph(self) -> bool:
        """Whether `encode` works on ONNX symbols. If not, an exported graph takes its result, which a session makes."""
        return True

    @property
    def needs_rows(self) -> bool:
        """Whether it must `observe` the training rows, and be replaced by its `fit`, before it can encode."""
        return False

    def observe(self, raw: Sequence[Value]) -> None:
        raise NotImplementedError

    @cached_property
    def summaries(self) -> Sequence[Summary]:
        """The objects that hold all that `observe` has learned.

        With them, each process observes its own rows. Without, the raw columns are sent to the main process.
        """
        return ()

    def fit(self) -> "Encoder":
        raise NotImplementedError

    def encode(self, ops: EncoderOps, raw: Sequence[Value]) -> Value:
        """`raw` has a value for each of `columns`, of numpy arrays or of ONNX symbols as `ops` is."""
        return replace(raw[0], type=self.type)

    def input_value(self, ops: EncoderOps, raw: Sequence[Value]) -> Value:
        """`encode`, after cutting histories to the input's length."""
        longest = self.declared.history
        return self.encode(ops, [_last_steps(ops, each, longest) for each in raw] if longest else raw)

    def with_fitted(self, **learned: Any) -> "Encoder":
        """A copy with these fields of `Fitted` set, for `fit` to return."""
        return type(self)(self.name, self.declared, replace(self.fitted, **learned))

    def columns_as(self, kind: ColumnKind, **details: Any) -> tuple[Column, ...]:
        """The input's columns, each read as `kind`. `details` are further fields of `Column`."""
        declared = self.declared
        lengths = (declared.window, None)[: declared.depth - declared.adds_level]
        found = []
        for name in self.column_names:
            steps = None
            if declared.has_rows_as_steps or declared.ahead:
                steps = SeriesSteps(name, declared.window, declared.ahead or 0, bool(declared.history))
            found.append(Column(steps.name if steps else name, kind, lengths=lengths, steps=steps, **details))
        return tuple(found)


def _last_steps(ops: EncoderOps, sequence: Value, most: int) -> Value:
    [lengths] = sequence.lengths
    kept = ops.minimum(lengths, most)
    return take_rows(ops, sequence, spans(ops, ops.cumsum(lengths) - kept, kept), kept)
