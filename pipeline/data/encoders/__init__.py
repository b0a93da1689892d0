"""The encoders of a model's inputs, and the form in which they are stored with it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

from pydantic import TypeAdapter, ValidationError

from pipeline.compiler.data import encoder_plugin
from pipeline.compiler.schema.data import Reading
from pipeline.compiler.schema.inputs import ImageOptions, Input, Vocabulary
from pipeline.data.drift import ColumnProfile
from pipeline.data.encoders.base import Encoder, Fitted
from pipeline.data.encoders.discrete import BucketIds, DateIds, HashedIds
from pipeline.data.encoders.moments import CategoryMoments
from pipeline.data.encoders.numbers import Numbers
from pipeline.data.encoders.pixels import NormalizedPixels
from pipeline.data.encoders.subwords import SubwordIds
from pipeline.data.encoders.vocabulary import VocabularyIds
from pipeline.data.errors import quoted
from pipeline.data.notation import ColumnRule, Conventions
from pipeline.data.spellings import HashSpellings, Spellings, lookalikes
from pipeline.ir.graph import Graph
from pipeline.ir.objectives import Loss
from pipeline.layers.calibration import FittedAfterTraining
from pipeline.layers.retrieval import TopK
from pipeline.syntax.diagnostics import PipelineError

FORMAT = 1
MOST_NAMED_CATEGORIES = 10_000  # more are likely ids, which may differ in case alone
_BY_OPTION = {
    "vocabulary": VocabularyIds,
    "classes": VocabularyIds,
    "hash": HashedIds,
    "buckets": BucketIds,
    "date": DateIds,
    "tokenizer": SubwordIds,
}


def make_encoder(name: str, declared: Input, fitted: Fitted) -> Encoder:
    if declared.encoder:
        return encoder_plugin(declared.encoder.name)(name, declared, fitted)
    if declared.moments_of:
        return CategoryMoments(name, declared, fitted)
    if declared.type != "dense":
        return _BY_OPTION.get(declared.id_maker or "", Encoder)(name, declared, fitted)
    if isinstance(declared.image, ImageOptions) and declared.image.normalizes:
        return NormalizedPixels(name, declared, fitted)
    changes = declared.standardize or declared.quantiles or declared.log or declared.clip or declared.date
    reads_numbers = declared.columns and len(fitted.columns or declared.columns) >= declared.width
    return (Numbers if changes or declared.fill is not None or reads_numbers else Encoder)(name, declared, fitted)


def is_counted(encoder: Encoder) -> bool:
    """Whether its words come from the training rows, and not from a list or a file."""
    given = encoder.declared.classes or encoder.declared.vocabulary
    is_from_rows = given == "auto" or (isinstance(given, Vocabulary) and not given.file)
    return isinstance(encoder, VocabularyIds) and is_from_rows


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
    conventions: Mapping[str, Conventions] = field(default_factory=dict)  # of the training files, by column
    hash_spellings: Mapping[str, HashSpellings] = field(default_factory=dict)  # by column
    profile: Mapping[str, ColumnProfile] = field(default_factory=dict)  # of the training rows, by column

    def __getitem__(self, name: str) -> Encoder:
        return self.inputs[name]

    @property
    def sizes(self) -> dict[str, int]:
        """The size of each input, for `check`."""
        return {name: encoder.size for name, encoder in self.inputs.items()}

    @property
    def unknown_ids(self) -> dict[str, tuple[int, ...]]:
        """For each input that has a vocabulary, the ids of unknown words, for `check`."""
        return {name: encoder.unknown_ids for name, encoder in self.inputs.items() if encoder.unknown_ids}

    def only(self, names: Iterable[str]) -> "Encoders":
        return replace(self, inputs={name: self.inputs[name] for name in names})

    def merged(self, other: "Encoders") -> "Encoders":
        """These encoders and `other`'s, which win where both have an input or a column."""
        return replace(
            self,
            inputs={**self.inputs, **other.inputs},
            conventions={**self.conventions, **other.conventions},
            hash_spellings={**self.hash_spellings, **other.hash_spellings},
        )

    def hashed_columns(self) -> set[str]:
        """The columns whose cells are hashed whole, and not also cut into tokens."""
        hashed, cut = set[str](), set[str]()
        for encoder in self.inputs.values():
            if encoder.declared.has_tokens or encoder.declared.hash:
                (cut if encoder.declared.has_tokens else hashed).update(column.source for column in encoder.columns)
        return hashed - cut

    def rules_for_learning(self) -> dict[str, ColumnRule]:
        """What each column is read as, with nothing that was learned from data."""
        rules: dict[str, ColumnRule] = {}
        for column in (column for encoder in self.inputs.values() for column in encoder.columns):
            rule = rules.setdefault(column.source, ColumnRule(column.source))
            if len(column.lengths) == bool(column.steps and column.steps.is_sequence):  # a row has one value
                rule.is_number |= column.kind == "number" or (column.kind == "dense" and column.size == 1)
                rule.is_date |= column.date
                rule.separator = column.separator if column.kind == "text" and not column.date else rule.separator
        if series := self.reading.series:
            rules.setdefault(series.time, ColumnRule(series.time)).is_date = True
        return rules

    @cached_property
    def rules(self) -> dict[str, ColumnRule]:
        """How each column is read, in a file or in a request."""
        rules, words = self.rules_for_learning(), dict[str, list[str]]()
        for encoder in self.inputs.values():
            if isinstance(encoder, VocabularyIds) and not encoder.declared.has_tokens:
                for column, table in zip(encoder.columns, encoder.tables, strict=False):
                    words.setdefault(column.source, []).extend(table)
        hashed = self.hashed_columns()
        for name, rule in rules.items():
            rule.trained = self.conventions.get(name, Conventions())
            rule.categories = Spellings(words[name]) if name in words else None
            rule.hashed = self.hash_spellings.get(name) if name in hashed else None
        for column in (column for encoder in self.inputs.values() for column in encoder.columns if column.steps):
            rules[column.name] = replace(rules[column.source], is_number=False, is_date=False, separator=None)
        return rules

    def spelling_warnings(self) -> Iterator[str]:
        """A warning for each column in which the training rows seem to spell one category in two ways."""
        for encoder in self.inputs.values():
            if not is_counted(encoder) or encoder.declared.has_tokens:
                continue
            for column, words in zip(encoder.column_names, encoder.fitted.words or (), strict=True):
                if len(words) <= MOST_NAMED_CATEGORIES and (pair := lookalikes(words)):
                    yield f"{quoted(pair[0])} and {quoted(pair[1])} in `{column}` are taken as two categories"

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
        if isinstance(node.layer, FittedAfterTraining):
            return self.class_names(graph, node.layer.input) or self.inputs[node.layer.label].names
        if isinstance(node.layer, TopK) and node.type.id_spaces:
            return self.inputs[node.type.id_spaces[0].input].names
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
        written = {"format": FORMAT, "inputs": inputs, "reading": reading, "output_classes": classes}
        if self.conventions:
            written["conventions"] = {name: each.to_json() for name, each in self.conventions.items()}
        if self.hash_spellings:
            written["hash_spellings"] = {name: asdict(each) for name, each in self.hash_spellings.items()}
        if self.profile:
            written["profile"] = {name: asdict(each) for name, each in self.profile.items()}
        return written

    @classmethod
    def from_json(cls, written: Any, plugins: bool = True) -> "Encoders":
        """Read stored encoders. Without `plugins`, those from other packages are left out, as a server can do."""
        if isinstance(written, dict) and isinstance(written.get("format"), int) and written["format"] > FORMAT:
            raise PipelineError("the model's encoders were written by a later release; upgrade pipeline-nn")
        try:
            stored = TypeAdapter(_Stored).validate_python(written)
        except ValidationError as error:
            raise PipelineError(f"the model's encoders are damaged: {error.errors()[0]['msg']}") from None
        inputs = {
            name: make_encoder(name, each.declared, each.fitted)
            for name, each in stored.inputs.items()
            if plugins or not each.declared.encoder
        }
        return cls(
            inputs, stored.reading, stored.output_classes, stored.conventions, stored.hash_spellings, stored.profile
        )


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
    conventions: dict[str, Conventions] = field(default_factory=dict)
    hash_spellings: dict[str, HashSpellings] = field(default_factory=dict)
    profile: dict[str, ColumnProfile] = field(default_factory=dict)
