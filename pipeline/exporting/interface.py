"""Choosing a file's inputs and outputs, and moving raw columns in and out of its tensors."""

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from pipeline.data import Column, Encoders, Rows, read_rows
from pipeline.data.encoders.ops import NUMPY
from pipeline.data.errors import RowLog
from pipeline.data.files.memory import DataSource
from pipeline.ir.graph import Graph, Pairing
from pipeline.ir.ops import Ops
from pipeline.ir.segments import flat
from pipeline.ir.types import Level
from pipeline.ir.values import LENGTH_SUFFIXES, Tensor, Value, from_ports
from pipeline.runtime.cost import Cost
from pipeline.runtime.forecasts import forecast_layout
from pipeline.runtime.session import Session
from pipeline.runtime.signature import LEAST_ONNXRUNTIME, READER_KEY, Field, Signature, TokenizedText, column_key
from pipeline.store.model import Model


@dataclass(frozen=True)
class Interface:
    """A signature, and the encoders that read its inputs."""

    signature: Signature
    encoders: Encoders
    inputs: tuple[str, ...]  # of the graph
    pairings: tuple[Pairing, ...]

    def reader(self) -> dict[str, Any]:
        """What a file must hold besides its signature for `of_file` to work."""
        encoders, pairings = self.encoders.only(self.inputs).to_json(), [*map(asdict, self.pairings)]
        return {"inputs": self.inputs, "encoders": encoders, "pairings": pairings}

    @classmethod
    def of_file(cls, session: Session) -> "Interface":
        reader = json.loads(session.metadata[READER_KEY])
        pairings = tuple(Pairing(Level(**each["a"]), Level(**each["b"]), each["layer"]) for each in reader["pairings"])
        encoders = session.encoders
        if len(encoders.inputs) < len(reader["inputs"]):  # a session does without plugins, but reading a file cannot
            encoders = replace(Encoders.from_json(reader["encoders"]), reading=encoders.reading)
        return cls(session.signature, encoders, tuple(reader["inputs"]), pairings)

    def read(
        self, path: DataSource, size: int, keep: Sequence[str] = (), limit: int | None = None, log: RowLog | None = None
    ) -> Iterator[Rows]:
        return read_rows(path, self.encoders, self.inputs, self.pairings, size, keep, limit, log)

    def feed(self, columns: Mapping[Column, Value]) -> dict[str, Any]:
        """Raw columns by tensor name."""
        feed: dict[str, Any] = {}
        for column, value in columns.items():
            feed |= self.signature.field_of(column).to_tensors(value)
        return feed

    def encode(self, ops: Any, feed: Mapping[str, Any]) -> dict[str, Value]:
        """The graph's inputs, from ONNX symbols or numpy arrays by tensor name."""
        given = {} if ops is NUMPY else {each.input: each.ids.stem for each in self.signature.tokenized}
        values = {}
        for name in self.inputs:
            encoder = self.encoders[name]
            if name in given:
                values[name] = from_ports(given[name], encoder.type, feed)
            else:
                values[name] = self.signature.encode(ops, encoder, feed)
        return values


def interface_of(model: Model, graph: Graph, target: str = "cpu", name: str | None = None) -> Interface:
    """The interface of `graph`, which is the model's graph narrowed to the wanted outputs."""
    encoders, inputs = model.encoders, tuple(graph.inputs)
    outputs = tuple(
        Field.of(name, graph.type_of(name), encoders.class_names(model.graph, name)) for name in graph.outputs
    )
    columns = [column for name in inputs for column in encoders[name].columns]
    fields = {column_key(each): each for each in _input_fields(columns, outputs)}
    fields_of = {name: [fields[column_key(column)] for column in encoders[name].columns] for name in inputs}
    tokenized, read_by_graph = [], set[str]()
    for input in inputs:
        encoder, stems = encoders[input], tuple(field.stem for field in fields_of[input])
        if encoder.in_graph:
            read_by_graph.update(stems)
        else:  # its tokenizer cannot be written as a graph
            tokenized.append(TokenizedText(input, stems, Field.of(f"{input}.tokens", encoder.type)))
    signature = Signature(
        name or model.spec.name,
        tuple(fields.values()),
        outputs,
        equal_lengths=_equal_lengths(fields_of, graph.pairings),
        mixes_rows=graph.mixes_rows,
        target=target,
        description=model.spec.document.description,
        cost=Cost.of_graph(graph),
        onnxruntime=LEAST_ONNXRUNTIME,
        forecast=forecast_layout(model.graph, encoders, graph.outputs),
        tokenized=tuple(tokenized),
        outside_graph=tuple(field.stem for field in fields.values() if field.stem not in read_by_graph),
    )
    return Interface(signature, encoders, inputs, graph.pairings)


def class_ids(ops: Ops, value: Value) -> Tensor:
    """The likeliest class of each row. A single value is the score of the second of two."""
    if value.type.kind != "dense":
        return value.data
    rows = flat(ops, value)
    if value.type.size > 1:
        return ops.argmax(rows, 1)
    return ops.cast(ops.squeeze(rows, 1) > value.type.threshold, "int")


def _input_fields(columns: list[Column], outputs: Iterable[Field]) -> Iterator[Field]:
    """One field for each column. Where its name is taken, its kind is added, as in `month.category`."""
    taken = {tensor.name for field in outputs for tensor in field.tensors}
    groups: dict[tuple[Any, ...], list[Column]] = {}
    for column in columns:
        groups.setdefault(column_key(column), []).append(column)
    for (name, kind, shape, lengths, valued, date, separator), same in groups.items():
        closed = [each.choices for each in same if each.choices]
        choices = tuple(text for text in closed[0] if all(text in each for each in closed[1:])) if closed else ()
        field = Field(name, kind, shape, lengths, valued, date=date, separator=separator, choices=choices, stem=name)
        field = replace(field, optional=all(each.optional for each in same))
        stems = itertools.chain([name, f"{name}.{kind}"], (f"{name}.{kind}{number}" for number in itertools.count(2)))
        named = (replace(field, stem=stem) for stem in stems)
        field = next(each for each in named if taken.isdisjoint(tensor.name for tensor in each.tensors))
        taken.update(tensor.name for tensor in field.tensors)
        yield field


def _equal_lengths(fields: Mapping[str, list[Field]], pairings: Iterable[Pairing]) -> tuple[tuple[str, str], ...]:
    """The pairs of input tensors that the graph or an encoder needs to be equal. `fields` are those of each input."""

    def tensor(level: Level) -> str | None:
        """The tensor of a level's lengths, or None if a layer or a tokeniser makes the level."""
        source = fields[level.origin][0] if level.origin in fields else None
        return source.stem + LENGTH_SUFFIXES[level.axis] if source and level.axis < source.depth else None

    equal = [
        (first.stem + suffix, other.stem + suffix)
        for first, *others in fields.values()
        for other in others
        for suffix in LENGTH_SUFFIXES[: min(first.depth, other.depth)]
    ]
    for pairing in pairings:
        a, b = tensor(pairing.a), tensor(pairing.b)
        if a and b:
            equal.append((a, b))
    return tuple(dict.fromkeys((a, b) for a, b in equal if a != b))
