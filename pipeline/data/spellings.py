"""Rewriting a category as the training data spelled it: `7.00` as `7`, or `2024-01-31T00:00` as `2024-01-31`.

This happens before an encoder sees the cell, so vocabularies, hashes and exported graphs stay as they are.
"""

import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

COMPARED_WORDS = 100_000  # the commonest of a vocabulary, with which an unknown word is compared

_DECIMAL = re.compile(r"(-?(?:0|[1-9]\d*))(?:(?:\.|,(?!\d{3}$))(\d+))?", re.ASCII)
_SCIENTIFIC = re.compile(r"-?\d(\.\d+)?[eE][-+]\d\d", re.ASCII)  # as a spreadsheet writes it; `1e3` may be a code
_WHOLE = r"^(?P<digits>-?(?:0|[1-9][0-9]*))(?P<suffix>(?:\.0+)?)$"
# ISO 8601: a date, a time with seconds, or both.
_TIMESTAMP = re.compile(
    r"(?=\d{4}-|\d\d:\d\d:)(?P<day>\d{4}-\d\d-\d\d)?(?P<gap>[T ]?)"
    r"(?P<time>(?:\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?)?)(?P<zone>(?:Z|[-+]\d\d:?\d\d)?)"
)
_MIDNIGHT = "00:00:00.000000000"
_TRUTHS = ("true", "false", "True", "False", "TRUE", "FALSE")
_COMBINING_ACCENT = re.compile("[\u0300-\u033f]")  # in UTF-8, those that begin with the byte CC
_PLAIN_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014", "''\"\"---")  # curly quotes, dashes


def text_bytes(cells: pa.Array) -> memoryview:
    """The UTF-8 bytes of a string array's cells, end to end, without a copy."""
    content = cells.buffers()[2]
    if not len(cells) or content is None:
        return memoryview(b"")
    ends = text_offsets(cells)
    return memoryview(content)[ends[0] : ends[-1]]


def text_offsets(cells: pa.Array) -> np.ndarray:
    """[cells + 1]: where each cell of a string array starts in its buffer, and where the last ends."""
    return np.frombuffer(cells.buffers()[1], np.int32, len(cells) + 1, 4 * cells.offset)


def number_key(word: str) -> str | None:
    """The same text for `2.5`, `2.50`, `2,5` and `2.5E+00`. None for what is not a number, as `007` is not."""
    if _SCIENTIFIC.fullmatch(word):
        word = format(Decimal(word), "f")
    if not (match := _DECIMAL.fullmatch(word)):
        return None
    return f"{match[1]}.{(match[2] or '').rstrip('0')}"


def timestamp_like(word: str, example: str) -> str | None:
    """A timestamp, spelled as the example is but with no digit lost. None for what is not a timestamp."""
    if not (given := _TIMESTAMP.fullmatch(word)) or not (like := _TIMESTAMP.fullmatch(example)):
        return None
    time = given["time"].rstrip("0:.")
    time += _MIDNIGHT[len(time) : len(like["time"])]
    zone = given["zone"].replace("Z", "+0000").replace(":", "")
    if zone == "+0000" and like["zone"] == "Z":
        zone = "Z"
    elif zone and ":" in like["zone"]:
        zone = f"{zone[:3]}:{zone[3:]}"
    return f"{given['day'] or ''}{like['gap']}{time}{zone}"


def _value_key(word: str) -> str | None:
    """The same text for equal numbers, and for equal timestamps, whose key has a `T`."""
    return number_key(word) or timestamp_like(word, "2000-01-01T00:00")


def loose_key(word: str) -> str:
    """The same text for words that a person would take for one: `Oslo`, `OSLO` and `Oslo.`."""
    if not word.isascii():
        word = unicodedata.normalize("NFKC", word).translate(_PLAIN_PUNCTUATION)
    return word.casefold().rstrip(".")


def lookalikes(words: Iterable[str]) -> tuple[str, str] | None:
    """The first two of these distinct words that have the same `loose_key`."""
    seen: dict[str, str] = {}
    for word in words:
        if (first := seen.setdefault(loose_key(word), word)) != word:
            return first, word
    return None


class Spellings:
    """The words of a column's vocabularies. An unknown number or timestamp becomes an equal one among them."""

    def __init__(self, words: Iterable[str]) -> None:
        self.known = dict.fromkeys(words)
        self._by_value = {key: word for word in reversed(self.known) if (key := _value_key(word))}
        self._has_plain_wholes = all(key[:-1] in self.known for key in self._by_value if key.endswith("."))
        self._has_timestamps = any("T" in key for key in self._by_value)

    def respell(self, word: str) -> str:
        return word if word in self.known else self._by_value.get(_value_key(word) or "", word)

    def near_miss(self, words: Iterable[str]) -> tuple[str, str] | None:
        """An unknown word that differs from a known one only in case or the like, and that known word."""
        pairs = ((word, self._by_loose_key.get(loose_key(word))) for word in words if word not in self.known)
        return next(((word, known) for word, known in pairs if known), None)

    @cached_property
    def _by_loose_key(self) -> dict[str, str]:
        return {loose_key(word): word for word in itertools.islice(self.known, COMPARED_WORDS)}

    def may_change(self, cells: pa.Array) -> bool:
        """A quick test that spares most arrays a look at each cell."""
        if not self._by_value:
            return False
        if self._has_timestamps:
            return True
        content = bytes(text_bytes(cells))
        return not self._has_plain_wholes or any(mark in content for mark in (b".", b",", b"+", b"E-", b"e-"))


@dataclass(frozen=True)
class HashSpellings:
    """How the training files wrote the values of a hashed column that programs write in several ways."""

    whole_suffix: str = ""  # after a whole number, as in `1018.0`
    truths: tuple[str, ...] = ()  # its spellings of true and false, if it has any
    timestamp: str = ""  # its longest, if it has any

    @classmethod
    def of(cls, cells: pa.Array) -> "HashSpellings":
        distinct = cells.unique()
        suffixes = pc.struct_field(pc.extract_regex(distinct, _WHOLE), "suffix").drop_null().unique().to_pylist()
        truths = distinct.filter(pc.is_in(distinct, pa.array(_TRUTHS))).to_pylist()
        timestamp = max(filter(_TIMESTAMP.fullmatch, distinct.to_pylist()), key=len, default="")
        return cls(suffixes[0] if len(suffixes) == 1 else "", tuple(sorted(truths)), timestamp)

    def respell(self, word: str) -> str:
        if match := re.match(_WHOLE, word):
            return match["digits"] + self.whole_suffix
        if self.timestamp and (timestamp := timestamp_like(word, self.timestamp)):
            return timestamp
        if word in _TRUTHS:
            return next((each for each in self.truths if each.lower() == word.lower()), word)
        return unicodedata.normalize("NFC", word) if _COMBINING_ACCENT.search(word) else word

    def may_change(self, cells: pa.Array) -> bool:
        """A quick test that spares most arrays a look at each cell."""
        content = bytes(text_bytes(cells))
        if self.truths or self.timestamp or b"\xcc" in content:
            return True
        if not self.whole_suffix:
            return b"." in content and pc.any(pc.match_substring_regex(cells, r"^-?\d+\.0+$")).as_py()
        return not pc.all(pc.or_(pc.ends_with(cells, self.whole_suffix), pc.equal(cells, ""))).as_py()


def respelled(cells: pa.Array, spellings: Spellings | HashSpellings | None) -> pa.Array:
    return map_texts(spellings.respell, cells) if spellings and spellings.may_change(cells) else cells


def map_texts(function: Callable[[str], str], cells: pa.Array) -> pa.Array:
    """Apply a function to a string array, calling it once for each distinct cell."""
    distinct = cells.dictionary_encode()
    return pa.array(map(function, distinct.dictionary.to_pylist()), pa.string()).take(distinct.indices)
