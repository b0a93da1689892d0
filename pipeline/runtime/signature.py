"""What an exported file takes and gives. It is stored in the file's metadata, and beside the file."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from pydantic import TypeAdapter

from pipeline.data import Column, Encoder
from pipeline.ir.types import Type
from pipeline.ir.values import LENGTH_SUFFIXES, Value, ports
from pipeline.runtime.cost import Cost
from pipeline.runtime.forecasts import ForecastLayout
from pipeline.syntax.diagnostics import Diagnostic, PipelineError

FORMAT = 1
LEAST_ONNXRUNTIME = "1.20"
SIGNATURE_KEY, SPEC_KEY, READER_KEY = "pipeline.signature", "pipeline.spec", "pipeline.reader"
CHECK_MARK = " !! "  # in the name of a node that checks a batch, around what its failure means

Datatype = Literal["FP32", "INT64", "UINT8", "BYTES"]  # as the Open Inference Protocol names them
NUMPY_TYPES: dict[str, Any] = {"FP32": np.float32, "INT64": np.int64, "UINT8": np.uint8, "BYTES": object}
MISSING = {"number": "NaN", "category": "an empty string", "text": "no bytes", "dense": "NaN"}


@dataclass(frozen=True)
class Tensor:
    """An input or output of the file. `shape` leaves out the first axis, which is dynamic and is called `axis`."""

    name: str
    datatype: Datatype
    axis: str
    shape: tuple[int, ...] = ()


@dataclass(frozen=True)
class Tier:
    """The tensors that have one item for each sample, or for each sub-sequence, step or entry."""

    tensors: tuple[Tensor, ...]
    counts: str  # the name of the one that counts each item's items in the next tier; empty in the last tier


@dataclass(frozen=True, kw_only=True)
class Field(Column):
    """One key of a JSON row, with the names of its tensors: a column that an encoder reads, or an output."""

    stem: str  # what its tensors' names begin with
    scored: bool = False
    classes: tuple[str, ...] = ()  # an output's class names, by id

    @classmethod
    def of(cls, name: str, type: Type, classes: Iterable[str] = ()) -> "Field":
        assert type.kind != "metric"
        shape, lengths = tuple(map(int, type.shape)), tuple(level.length for level in type.levels)
        return cls(name, type.kind, shape, lengths, type.valued, stem=name, scored=type.scored, classes=tuple(classes))

    @cached_property
    def depth(self) -> int:
        return len(self.lengths)

    @cached_property
    def class_name(self) -> str:
        """The tensor, and the key of a row, that holds the likeliest class."""
        return f"{self.stem}.class"

    @cached_property
    def tensors(self) -> tuple[Tensor, ...]:
        data, *rest = (
            Tensor(port.name, "FP32" if port.dtype == "float" else "INT64", port.rows, port.shape)
            for port in ports(self.stem, replace(self.type, scored=self.scored))
        )
        if self.kind == "text":
            data = Tensor(f"{self.stem}.bytes", "UINT8", data.axis)
        elif self.kind in ("number", "category"):
            data = Tensor(data.name, "FP32" if self.kind == "number" else "BYTES", data.axis)
        return data, *rest, *([Tensor(self.class_name, "BYTES", data.axis)] if self.classes else [])

    @cached_property
    def tiers(self) -> tuple[Tier, ...]:
        """Its tensors grouped by their first axis, outermost first."""
        counts = [self.stem + suffix for suffix in LENGTH_SUFFIXES[: self.depth]]
        if self.kind in ("sparse", "text"):
            counts.append(f"{self.stem}.counts")
        axis_of = {tensor.name: tensor.axis for tensor in self.tensors}
        axes = [axis_of[name] for name in (*counts, self.data.name)]
        tensors = (tuple(each for each in self.tensors if each.axis == axis) for axis in axes)
        return tuple(map(Tier, tensors, [*counts, ""]))

    @cached_property
    def data(self) -> Tensor:
        return self.tensors[0]

    def to_tensors(self, value: Value) -> dict[str, Any]:
        """An input's value, by tensor name."""
        parts = [each for each in (value.data, value.counts, value.values, *value.lengths) if each is not None]
        return {tensor.name: part for tensor, part in zip(self.tensors, parts, strict=True)}

    def from_tensors(self, feed: Mapping[str, Any]) -> Value:
        """An input's value, from numpy arrays or ONNX symbols by tensor name."""
        lengths = tuple(feed[self.stem + suffix] for suffix in LENGTH_SUFFIXES[: self.depth])
        counts = feed[f"{self.stem}.counts"] if self.kind in ("sparse", "text") else None
        values = feed[f"{self.stem}.values"] if self.valued else None
        return Value(self.type, feed[self.data.name], lengths, counts, values)


def column_key(column: Column) -> tuple[Any, ...]:
    """A column's identity: columns with equal keys share one field."""
    return column.name, column.kind, column.shape, column.lengths, column.valued, column.date, column.separator


@dataclass(frozen=True)
class TokenizedText:
    """A text input that is tokenized outside the graph, by the tokenizer in the file's metadata."""

    input: str  # of the spec
    texts: tuple[str, ...]  # the stems of the fields that it is made from
    ids: Field


@dataclass(frozen=True)
class Signature:
    name: str
    inputs: tuple[Field, ...]
    outputs: tuple[Field, ...]
    equal_lengths: tuple[tuple[str, str], ...] = ()  # input tensors that must be equal
    mixes_rows: bool = False  # a row's result depends on its batch, so requests must not be merged
    target: str = "cpu"
    description: str | None = None
    format: int = FORMAT
    cost: Cost | None = None  # of computing a sample, by its lengths
    onnxruntime: str | None = None  # the least version that runs the file correctly
    forecast: ForecastLayout | None = None
    tokenized: tuple[TokenizedText, ...] = ()
    outside_graph: tuple[str, ...] = ()  # the stems of the inputs that only those read

    @cached_property
    def graph_tensors(self) -> dict[str, Tensor]:
        """The inputs of the graph itself. Without `tokenized`, they are `input_tensors`."""
        fields = [field for field in self.inputs if field.stem not in self.outside_graph]
        fields += [each.ids for each in self.tokenized]
        return {tensor.name: tensor for field in fields for tensor in field.tensors}

    @cached_property
    def input_tensors(self) -> dict[str, Tensor]:
        return {tensor.name: tensor for field in self.inputs for tensor in field.tensors}

    @cached_property
    def output_tensors(self) -> dict[str, Tensor]:
        return {tensor.name: tensor for field in self.outputs for tensor in field.tensors}

    @cached_property
    def _inputs_by_key(self) -> dict[tuple[Any, ...], Field]:
        return {column_key(field): field for field in self.inputs}

    def field_of(self, column: Column) -> Field:
        return self._inputs_by_key[column_key(column)]

    def encode(self, ops: Any, encoder: Encoder, feed: Mapping[str, Any]) -> Value:
        """What an encoder makes of its columns in `feed`, which has numpy arrays or ONNX symbols as `ops` does."""
        return encoder.input_value(ops, [self.field_of(column).from_tensors(feed) for column in encoder.columns])

    def to_json(self) -> dict[str, Any]:
        """The signature as JSON, with each field's tensors and how a missing value is sent."""
        written = _ADAPTER.dump_python(self, mode="json", exclude_defaults=True) | {"format": self.format}
        fields = zip([*self.inputs, *self.outputs], [*written["inputs"], *written["outputs"]], strict=True)
        for field, entry in fields:
            entry["tensors"] = [
                {"name": each.name, "datatype": each.datatype, "shape": [each.axis, *each.shape]}
                for each in field.tensors
            ]
            if field.optional:
                entry["missing"] = f"null in a JSON row; {MISSING.get(field.kind, 'a count of 0')} in a tensor"
        return written

    @classmethod
    def from_json(cls, written: Any) -> "Signature":
        return _ADAPTER.validate_python(written)


_ADAPTER = TypeAdapter(Signature)


def require_model_name(name: str) -> str:
    """Check that a model's name can be one part of a URL, and the name of a folder."""
    if not name.strip(".") or not name.isprintable() or any(each in name for each in "/\\"):
        raise PipelineError(Diagnostic(f"a model cannot be called {name!r}", fix="Give `--name`, without slashes."))
    return name
