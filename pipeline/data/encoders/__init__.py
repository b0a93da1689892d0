"""The encoders of a model's inputs, and the form in which they are stored with it."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from pipeline.compiler.data import encoder_plugin
from pipeline.compiler.schema.data import Reading
from pipeline.compiler.schema.inputs import Input
from pipeline.data.encoders.base import Encoder, Fitted
from pipeline.data.encoders.discrete import BucketIds, DateIds, HashedIds
from pipeline.data.encoders.numbers import Numbers
from pipeline.data.encoders.vocabulary import VocabularyIds
from pipeline.ir.graph import Graph
from pipeline.ir.objectives import Loss
from pipeline.syntax.diagnostics import PipelineError

FORMAT = 1
_BY_OPTION = {
    "vocabulary": VocabularyIds,
    "classes": VocabularyIds,
    "hash": HashedIds,
    "buckets": BucketIds,
    "date": DateIds,
}


def make_encoder(name: str, declared: Input, fitted: Fitted) -> Encoder:
    if declared.encoder:
        return encoder_plugin(declared.encoder.name)(name, declared, fitted)
    if declared.type != "dense":
        return _BY_OPTION.get(declared.id_maker or "", Encoder)(name, declared, fitted)
    changes = declared.standardize or declared.log or declared.clip or declared.date or declared.fill is not None
    reads_numbers = declared.columns and len(fitted.columns or declared.columns) >= declared.width
    return (Numbers if changes or reads_numbers else Encoder)(name, declared, fitted)


@dataclass(frozen=True)
class OutputClasses:
    written: str | list[str]  # as in the spec
    names: list[str]


@dataclass(frozen=True)
class Encoders:
    """A model's encoders, one for each input, and its options for reading files."""

    inputs: Mapping[str, Encoder]
    reading: Reading
    output_classes: Mapping[str, OutputClasses] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Encoder:
        return self.inputs[name]

    @property
    def sizes(self) -> dict[str, int]:
        """The size of each input, for `check`."""
        return {name: encoder.size for name, encoder in self.inputs.items()}

    def only(self, names: Iterable[str]) -> "Encoders":
        return replace(self, inputs={name: self.inputs[name] for name in names})

    def class_names(self, graph: Graph, name: str) -> tuple[str, ...]:
        """The class names of an input or a layer, by id. A layer takes those of the label that it is trained on."""
        if name in self.inputs:
            return self.inputs[name].names
        node = graph.nodes[name]
        # One probability stands for two classes.
        count = 2 if node.type.kind == "dense" and node.type.size == 1 else node.type.size
        if name in self.output_classes:
            names = self.output_classes[name].names
            if len(names) != count:
                raise PipelineError(f"`data.classes` has {len(names)} names for `{name}`, which is {node.type}")
            return tuple(names)
        judged = [name]
        if node.type.kind == "ids":  # picked from a layer, as by `argmax` or a beam search, and so of the same classes
            judged += [*node.reads, getattr(node.layer, "network", name)]
        for loss in (each.written for each in graph.nodes.values() if isinstance(each.written, Loss)):
            reads = dict(loss.references())
            label = self.inputs.get(reads.get("label", ""))
            if reads.get("input") in judged and label and len(label.names) == count:
                return label.names
        return ()

    def to_json(self) -> dict[str, Any]:
        inputs = {
            name: {
                "declared": encoder.declared.model_dump(mode="json", by_alias=True, exclude_defaults=True),
                "fitted": {key: value for key, value in vars(encoder.fitted).items() if value is not None},
            }
            for name, encoder in self.inputs.items()
        }
        reading = self.reading.model_dump(mode="json", exclude_defaults=True)
        classes = {name: asdict(each) for name, each in self.output_classes.items()}
        return {"format": FORMAT, "inputs": inputs, "reading": reading, "output_classes": classes}

    @classmethod
    def from_json(cls, written: Any) -> "Encoders":
        if isinstance(written, dict) and isinstance(written.get("format"), int) and written["format"] > FORMAT:
            raise PipelineError("the model's encoders were written by a later release; upgrade pipeline-nn")
        try:
            stored = TypeAdapter(_Stored).validate_python(written)
        except ValidationError as error:
            raise PipelineError(f"the model's encoders are damaged: {error.errors()[0]['msg']}") from None
        inputs = {name: make_encoder(name, each.declared, each.fitted) for name, each in stored.inputs.items()}
        return cls(inputs, stored.reading, stored.output_classes)


@dataclass
class _StoredInput:
    declared: Input
    fitted: Fitted


@dataclass
class _Stored:
    format: int
    inputs: dict[str, _StoredInput]
    reading: Reading
    output_classes: dict[str, OutputClasses]
