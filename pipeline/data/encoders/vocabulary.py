"""Inputs of ids from a list of words, which is counted in the training rows or given."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.compiler.schema.inputs import Vocabulary
from pipeline.data.batch import offsets_of
from pipeline.data.columns import Column
from pipeline.data.encoders.base import Encoder
from pipeline.data.encoders.discrete import IdEncoder, Part
from pipeline.data.encoders.ops import NUMPY, EncoderOps
from pipeline.data.encoders.statistics import WordCounts
from pipeline.data.encoders.text import Tokens, fingerprints, tokens
from pipeline.data.errors import file_error
from pipeline.ir.values import Value

UNKNOWN = "<unknown>"
_WHOLE = re.compile(r"(-?(?:0|[1-9]\d*))(\.0)?")


class VocabularyIds(IdEncoder):
    """Looks words up in a list. Other words get the unknown id of a `vocabulary`, and are errors for `classes`."""

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        if self.declared.has_tokens:
            return self._text_columns()
        choices = tuple(self.tables[0]) if self._closed and self.fitted.words else ()
        return self.columns_as("category", optional=not self._closed, choices=choices)

    @property
    def _closed(self) -> bool:
        return bool(self.declared.classes)

    @property
    def _has_extra_id(self) -> bool:
        return not self._closed and self.fitted.unknown is None

    @property
    def part_sizes(self) -> list[int]:
        return [len(words) + self._has_extra_id for words in self.fitted.words or ()]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(word for words in self.fitted.words or () for word in words + [UNKNOWN] * self._has_extra_id)

    @cached_property
    def unknown_ids(self) -> tuple[int, ...]:
        if self._closed:
            return ()
        unknown = self.fitted.unknown
        spans = zip(self._shifts(), self.part_sizes, strict=True)
        return tuple(shift + (size - 1 if unknown is None else unknown) for shift, size in spans)

    def count_unknown(self, value: Value) -> list[tuple[int, int]]:
        ids, unknown = value.data, np.array(self.unknown_ids)
        if self._closed:
            return []
        if len(unknown) == 1 or not self.declared.has_tokens:
            by_column = ids.reshape(-1, len(unknown))
            return [(count, len(by_column)) for count in (by_column == unknown).sum(0).tolist()]
        column = np.digitize(np.asarray(ids), self._shifts()[1:])
        totals = np.bincount(column, minlength=len(unknown))
        counts = np.bincount(column[ids == unknown[column]], minlength=len(unknown))
        return list(zip(counts.tolist(), totals.tolist(), strict=True))

    @property
    def needs_rows(self) -> bool:
        return self.fitted.words is None

    @cached_property
    def _options(self) -> Vocabulary:
        return self.declared.vocabulary if isinstance(self.declared.vocabulary, Vocabulary) else Vocabulary()

    @cached_property
    def summaries(self) -> Sequence[Any]:
        return [WordCounts(self._options.max_size) for _ in self.columns]

    def count_into(self, owner: "VocabularyIds") -> None:
        """Add the words that it observes to another input's."""
        self.summaries = owner.summaries

    def observe(self, raw: Sequence[Value]) -> None:
        for counts, column in zip(self.summaries, raw, strict=True):
            if self.declared.has_tokens:
                words, times = _counted_tokens(tokens(NUMPY, column, self.declared))
            else:
                words, times = column.data.value_counts().flatten()
            counts.add(_usual_spellings(words), times)

    def fit(self) -> Encoder:
        words = [counts.commonest(self._options.min_count) for counts in self.summaries]
        if not self.declared.has_tokens:
            words = [_without_repeated_wholes(each) for each in words]
        return self.with_fitted(words=[in_order(each) for each in words] if self._closed else words)

    @cached_property
    def tables(self) -> list[dict[Any, int]]:
        """For each column, the id of each spelling of each word, or of its fingerprint if the words are tokens."""
        tables = []
        for words in self.fitted.words or ():
            ids = {word: id for id, word in reversed(list(enumerate(words)))}  # of equal words, the first counts
            table = {each: id for id, word in enumerate(words) for each in (word, *_spellings(word))} | ids
            if self._closed and self.declared.classes != "auto" and not any(map(_WHOLE.fullmatch, words)):
                table |= {each: id for id in range(len(words)) for each in (str(id), f"{id}.0")}  # the ids themselves
            keys: Iterable[Any] = _fingerprints_of(list(table)) if self.declared.has_tokens else table
            tables.append(dict(zip(keys, table.values(), strict=True)))
        return tables

    def _parts(self, ops: EncoderOps, raw: Sequence[Value]) -> list[Part]:
        parts = []
        for table, size, column in zip(self.tables, self.part_sizes, raw, strict=True):
            unknown = size - 1 if self.fitted.unknown is None else self.fitted.unknown
            if not self.declared.has_tokens:
                # An id past the end makes a bare graph fail, where any other would be a wrong answer.
                parts.append((ops.translate(column.data, table, size if self._closed else unknown), None))
            else:
                found = tokens(ops, column, self.declared)
                parts.append((ops.translate(fingerprints(ops, found), table, unknown), found.counts))
        return parts


def usual_spelling(word: str) -> str:
    """The normal form of a category: `7` for `7.0`, `true` for `TRUE`, and NFC for accents."""
    if word in ("True", "TRUE", "False", "FALSE"):
        return word.lower()
    return match[1] if (match := _WHOLE.fullmatch(word)) else unicodedata.normalize("NFC", word)


def _usual_spellings(words: pa.Array) -> pa.Array:
    """`usual_spelling` of each word. Few words can change, and only those go through Python."""
    may_change = pc.match_substring_regex(words, r"^(True|TRUE|False|FALSE)$|\.0$|[^[:ascii:]]")
    changed = [usual_spelling(word) for word in words.filter(may_change).to_pylist()]
    return pc.replace_with_mask(words, may_change, pa.array(changed, words.type))


def _spellings(word: str) -> list[str]:
    usual = usual_spelling(word)
    if usual in ("true", "false"):
        return [usual, usual.title(), usual.upper()]
    return [usual, f"{usual}.0" if _WHOLE.fullmatch(usual) else unicodedata.normalize("NFD", usual)]


def _without_repeated_wholes(words: list[str]) -> list[str]:
    """Keep the first of `7` and `7.00`; the other is read as it. `1.1` and `1.10` both stay, as versions must."""
    first: dict[str, str] = {}
    for word in words:
        first.setdefault(re.sub(r"^(-?(?:0|[1-9]\d*))\.00+$", r"\1", word) if word.endswith("00") else word, word)
    return list(first.values())


def in_order(words: list[str]) -> list[str]:
    """Sort words, numerically if they are all numbers."""
    try:
        return sorted(words, key=lambda word: (float(word), word))
    except ValueError:
        return sorted(words)


def _counted_tokens(found: Tokens) -> tuple[pa.Array, pa.Array]:
    _, firsts, times = np.unique(fingerprints(NUMPY, found), return_index=True, return_counts=True)
    text, ends = found.codes.astype("<u4").tobytes().decode("utf-32-le"), offsets_of(found.lengths)
    words = [text[a:b] for a, b in zip(ends[firsts].tolist(), ends[firsts + 1].tolist(), strict=True)]
    return pa.array(words, pa.string()), pa.array(times)


def _fingerprints_of(words: Sequence[str]) -> list[int]:
    codes = np.frombuffer("".join(words).encode("utf-32-le"), "<u4").astype(np.int64)
    return fingerprints(NUMPY, Tokens(codes, np.array([len(word) for word in words], np.int64))).tolist()


def read_words(path: Path) -> list[str]:
    """A word on each line, in the order of their ids. What follows a tab is ignored, unless it numbers the words."""
    try:
        lines = path.read_text("utf-8-sig").rstrip("\n").split("\n")
    except UnicodeDecodeError:
        raise file_error(path, "the file is not UTF-8 text", "Save it with the UTF-8 encoding.") from None
    entries = [[part.strip(" ") for part in line.split("\t")] for line in lines]
    if lines == [""]:
        raise file_error(path, "the file has no words")
    if sorted(entry[-1] for entry in entries if len(entry) == 2) == sorted(map(str, range(len(entries)))):
        entries.sort(key=lambda entry: int(entry[1]))
    return [entry[0] for entry in entries]
