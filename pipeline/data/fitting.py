"""A spec's encoders: kept from a trained model, read from the files that it names, or fitted on its training rows."""

import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NoReturn

from pipeline.compiler.checker import check
from pipeline.compiler.data import data_problems
from pipeline.compiler.schema.column_names import range_ends
from pipeline.compiler.schema.inputs import Input, Subwords, Vocabulary
from pipeline.compiler.spec import Spec
from pipeline.data.cache import Cache
from pipeline.data.conventions import with_conventions
from pipeline.data.encoders import Encoders, OutputClasses, make_encoder
from pipeline.data.encoders.base import Encoder, Fitted
from pipeline.data.encoders.statistics import Summary
from pipeline.data.encoders.subwords import SubwordIds, read_tokenizer
from pipeline.data.encoders.vocabulary import VocabularyIds, read_words
from pipeline.data.errors import RowLog
from pipeline.data.files import open_table
from pipeline.data.notation import missing_numbers
from pipeline.data.reader import Reader
from pipeline.data.shares.passes import converted_rows
from pipeline.data.shares.tasks import Chunks, Results
from pipeline.data.splits import files_of, no_training_rows
from pipeline.ir.graph import Graph
from pipeline.ir.values import Value
from pipeline.syntax.diagnostics import Location, PipelineError, suggest
from pipeline.syntax.tree import refuse


def load_encoders(spec: Spec, known: Encoders | None = None) -> Encoders:
    """Build encoders without reading data. A trained model's (`known`) are kept where the input is unchanged."""
    encoders = _prepared(spec, known, may_read=False)
    for encoder in encoders.inputs.values():
        if encoder.needs_rows:
            _refuse_unfitted(spec, encoder.name)
    return _checked(spec, encoders)


def fit_encoders(
    spec: Spec, limit: int | None = None, known: Encoders | None = None, graph: Graph | None = None
) -> Encoders:
    """Build encoders, and fit those that need it on the training rows. `graph` saves checking the spec again."""
    encoders = with_conventions(spec, _prepared(spec, known, may_read=True), known)
    if not any(encoder.needs_rows for encoder in encoders.inputs.values()):
        return _checked(spec, encoders)
    _require_columns(spec, encoders, graph or check(spec))
    cache = Cache.of(spec, encoders, limit)
    return cache.encoders(lambda: _fitted(spec, encoders, limit)) if cache else _fitted(spec, encoders, limit)


def _fitted(spec: Spec, encoders: Encoders, limit: int | None) -> Encoders:
    learners = _learners(encoders)
    reader, log = Reader(encoders, learners), RowLog(spec.data.bad_rows)
    rows = 0
    for _, found in converted_rows(spec, "train", reader, _observed, log, limit):
        rows += found.training_rows
        for name, raw in found.raw.items():
            learners[name].observe(raw)
        for name, summaries in found.summaries.items():
            for whole, part in zip(learners[name].summaries, summaries, strict=True):
                whole.merge(part)
    if not rows:
        raise no_training_rows(spec, log)
    fitted = {name: encoder.fit() for name, encoder in learners.items() if not encoder.declared.vocabulary_owner}
    return _checked(spec, replace(encoders, inputs=_with_shared_words({**encoders.inputs, **fitted})))


def _learners(encoders: Encoders) -> dict[str, Encoder]:
    """The encoders that must see the training rows. Cells that a vocabulary's owner reads are counted only once."""
    learners = {name: encoder for name, encoder in encoders.inputs.items() if encoder.needs_rows}
    for name, encoder in list(learners.items()):
        owner = learners.get(encoder.declared.vocabulary_owner or "")
        if isinstance(owner, VocabularyIds) and isinstance(encoder, VocabularyIds):
            encoder.count_into(owner)
            if encoder.column_names == owner.column_names and not owner.declared.history:
                del learners[name]
    return learners


def _with_shared_words(inputs: dict[str, Encoder], trained: Container[str] = ()) -> dict[str, Encoder]:
    """Give each input the words of its vocabulary's owner. An owner that is new takes those of a `trained` sharer."""
    pairs = [(owner, name) for name, each in inputs.items() if (owner := each.declared.vocabulary_owner)]
    adopted = [
        (name, owner) for owner, name in pairs if name in trained and owner not in trained and inputs[owner].needs_rows
    ]
    inputs = dict(inputs)
    for source, target in [*adopted, *pairs]:
        given = inputs[source].fitted
        if given.words != inputs[target].fitted.words:
            inputs[target] = inputs[target].with_fitted(words=given.words, unknown=given.unknown)
    return inputs


@dataclass
class _Observed:
    """What some rows teach the encoders, by input."""

    training_rows: int = 0
    raw: dict[str, list[Value]] = field(default_factory=dict)  # for those that have no `summaries`
    summaries: dict[str, Sequence[Summary]] = field(default_factory=dict)


def _observed(reader: Reader, chunks: Chunks, log: RowLog) -> Results:
    copies = {name: each.with_fitted() for name, each in reader.inputs.items() if each.summaries}
    # A label's classes are a list of what exists, not a statistic, so a rare one counts wherever its rows fall.
    labels = Reader(reader.encoders, [name for name, each in reader.inputs.items() if each.declared.classes == "auto"])
    for split, chunk in chunks:
        learning = reader if split == "train" else labels
        for valid, columns in learning.pack(chunk, log) if learning.inputs else ():
            raw = {name: [columns[column] for column in each.columns] for name, each in learning.inputs.items()}
            for name in copies.keys() & raw.keys():
                copies[name].observe(raw.pop(name))
            yield split, _Observed(len(valid) * (split == "train"), raw)
    yield "train", _Observed(summaries={name: each.summaries for name, each in copies.items()})


def _require_columns(spec: Spec, encoders: Encoders, graph: Graph) -> None:
    """Report a misspelt column now, and not after a pass over all rows to fit the others."""
    read = {name for node in graph.nodes.values() for name in node.reads}
    columns = [each for name in spec.inputs if name in read for each in encoders[name].columns if not each.steps]
    names = list(dict.fromkeys(column.name for column in columns))
    if (table := open_table(files_of(spec, "train")[0], spec.data.reading, names)).names:
        table.positions(names)


def _refuse_unfitted(spec: Spec, name: str) -> NoReturn:
    fix = "Use the folder that `pipeline run` wrote, with this input as it was in training, or name a vocabulary file."
    refuse(f"the input `{name}` is fitted to training data, and this model has no such fit", _at(spec, name), fix)


def _at(spec: Spec, name: str, *keys: str) -> Location:
    return spec.locate("inputs", name, *keys)


def _prepared(spec: Spec, known: Encoders | None, may_read: bool) -> Encoders:
    if problems := list(data_problems(spec)):
        raise PipelineError(*problems)
    inputs = {}
    for name, declared in spec.inputs.items():
        old = known.inputs.get(name) if known else None
        if old and _alike(old.declared, declared):
            fitted = old.fitted
        else:
            if declared.has_header_range and not may_read:
                _refuse_unfitted(spec, name)
            columns = list(_filled_ranges(spec, name)) if declared.has_header_range else None
            missing = _missing_in_all(spec, columns or declared.column_names(name))
            missing = missing if declared.fill is not None and not declared.date else []
            fitted = _with_given_words(spec, name, Fitted(columns, missing or None))
        inputs[name] = make_encoder(name, declared, fitted)
    inputs = _with_shared_words(inputs, known.inputs if known else ())
    classes = dict(known.output_classes) if known else {}
    for name, written in spec.data.classes.items():
        if name not in classes or classes[name].written != written:
            classes[name] = OutputClasses(written, _words(spec, written, "data", "classes", name))
    encoders = Encoders(inputs, spec.data.reading, {name: classes[name] for name in spec.data.classes})
    return _with_known_notation(encoders, known) if known else encoders


def _with_known_notation(encoders: Encoders, known: Encoders) -> Encoders:
    """Take over a trained model's conventions, spellings and profile, under the names that its columns have now."""
    old_names = {column: column for column in (*known.conventions, *known.hash_spellings, *known.profile)}
    for name, encoder in encoders.inputs.items():
        if name in known.inputs and known[name].fitted is encoder.fitted:
            old_names |= zip(encoder.column_names, known[name].column_names, strict=True)
    conventions = {new: known.conventions[old] for new, old in old_names.items() if old in known.conventions}
    spellings = {new: known.hash_spellings[old] for new, old in old_names.items() if old in known.hash_spellings}
    profile = {new: known.profile[old] for new, old in old_names.items() if old in known.profile}
    return replace(encoders, conventions=conventions, hash_spellings=spellings, profile=profile)


def _missing_in_all(spec: Spec, columns: list[str]) -> list[float]:
    """The numbers that stand for a missing value in every one of these columns."""
    first, *others = (missing_numbers(spec.data, column) for column in columns)
    return [number for number in first if all(number in each for each in others)]


def _alike(old: Input, new: Input) -> bool:
    """Whether an encoder fitted for `old` is valid for `new`. A column may be renamed without retraining."""
    renamed = len(old.columns or [""]) == len(new.columns or [""]) and not old.has_header_range
    ignored = {"columns"} if renamed and not new.has_header_range else set()
    return old.model_dump(exclude=ignored) == new.model_dump(exclude=ignored)


def _filled_ranges(spec: Spec, name: str) -> Iterator[str]:
    written = spec.inputs[name].column_names(name)
    ends = [end for each in written for end in range_ends(each) or [each]]
    table = open_table(files_of(spec, "train")[0], spec.data.reading, ends)
    for each in written:
        if table.has(each) or not (pair := range_ends(each)):
            yield each
            continue
        first, last = (table.positions(pair)[end] for end in pair)
        if first > last:
            refuse(f"in the range `{each}`, `{pair[1]}` comes before `{pair[0]}` in the file", _at(spec, name, "from"))
        yield from table.names[first : last + 1]


def _words(spec: Spec, written: str | list[str], *keys: str) -> list[str]:
    if isinstance(written, list):
        return written
    return read_words(_existing(spec, written, *keys))


def _existing(spec: Spec, written: str, *keys: str) -> Path:
    if not (path := spec.path(written, *keys)).is_file():
        refuse(f"there is no file at `{path}`", spec.locate(*keys), suggest(written, ["auto"], most=0))
    return path


def _with_given_words(spec: Spec, name: str, fitted: Fitted) -> Fitted:
    declared = spec.inputs[name]
    if declared.tokenizer:
        file = declared.tokenizer.file if isinstance(declared.tokenizer, Subwords) else declared.tokenizer
        return replace(fitted, tokenizer=read_tokenizer(_existing(spec, file, "inputs", name, "tokenizer", "file")))
    option = declared.classes or declared.vocabulary
    given, unknown = (option.file, option.unknown) if isinstance(option, Vocabulary) else (option, None)
    if given is None or given == "auto":
        return fitted
    keys = "classes" if declared.classes else "vocabulary", "file"
    words = _words(spec, given, "inputs", name, *keys)
    if unknown is not None and unknown not in (words if isinstance(unknown, str) else range(len(words))):
        refuse(f"`{unknown}` is not one of the file's {len(words):,} entries", _at(spec, name, "vocabulary", "unknown"))
    columns = len(fitted.columns or declared.columns or [name])
    return replace(
        fitted, words=[words] * columns, unknown=words.index(unknown) if isinstance(unknown, str) else unknown
    )


def _checked(spec: Spec, encoders: Encoders) -> Encoders:
    for name, encoder in encoders.inputs.items():
        if problem := _size_problem(encoder):
            refuse(f"the input `{name}` {problem[0]}", _at(spec, name, "size"), problem[1])
    return encoders


def _size_problem(encoder: Encoder) -> tuple[str, str | None] | None:
    declared, words = encoder.declared, encoder.fitted.words
    found = encoder.size
    if declared.type == "dense" and encoder.fitted.columns and not declared.encoder:
        found = len(encoder.fitted.columns) * len(declared.date or [""])
    if isinstance(encoder, SubwordIds) and (declared.max_length or math.inf) <= encoder.special_count:
        return f"has a `max_length` that leaves no room for text beside {encoder.special_count} special tokens", None
    if not found:
        return "has no class in the training rows", None
    if declared.width and declared.width != found:
        fix = "Leave `size` out."
        if declared.vocabulary and words and len(words[0]) == declared.width:
            fix = "Unknown words need an id. To give them one of the file's:  vocabulary: {file: FILE, unknown: 0}"
        return f"is declared with the size {declared.width:,}, but its columns and words give {found:,}", fix
    if declared.buckets and words and len(words[0]) != found:
        return f"has {found} buckets, but {len(words[0])} classes", None
    return None
