"""Tokens and hashes, by integer arithmetic on UTF-8 bytes: ONNX has no operator that opens a string.

Trained models depend on every constant here. None may change.
"""

import hashlib
from dataclasses import dataclass
from functools import cache
from unicodedata import ucd_3_2_0 as unicode  # frozen, where Python's own tables grow with each release

import numpy as np

from pipeline.compiler.schema.inputs import Input
from pipeline.data.encoders.ops import EncoderOps
from pipeline.ir.segments import positions, previous, repeat_rows, starts
from pipeline.ir.values import Tensor, Value

PRIME = 2**41 - 21  # times a code point, it fits in an int64
_FACTORS = [int.from_bytes(hashlib.sha256(bytes([place])).digest()[:8], "big") % PRIME for place in range(256)]
_FACTOR_ARRAY = np.array(_FACTORS, np.int64)
_SPACES = dict.fromkeys(
    [*range(9, 14), 0x20, 0x85, 0xA0, 0x1680, *range(0x2000, 0x200B), 0x2028, 0x2029, 0x202F, 0x205F, 0x3000], 1
)
_WITH_CASE_OR_PUNCTUATION = [*range(0x2600), *range(0x3000, 0x3040), *range(0xFE30, 0xFFF0)]
# Scripts without spaces (kana and ideographs), and pictographs: each character is a word.
_ALONE = (0x2600, 0x27BF), (0x3040, 0x9FFF), (0x1F000, 0x3FFFF)


@dataclass(frozen=True)
class Tokens:
    """The packed tokens of a text column."""

    codes: Tensor  # [characters]: code points
    lengths: Tensor  # [tokens]
    counts: Tensor | None = None  # [rows]: tokens in each; None where each row is one token


def tokens(ops: EncoderOps, text: Value, declared: Input) -> Tokens:
    """Tokenize a text column as its input declares."""
    whole = decoded(ops, text)
    if not declared.has_tokens:
        return whole
    codes = whole.codes
    begins = ops.equal(positions(ops, whole.lengths), 0)
    if declared.tokenize == "characters":
        found = Tokens(codes, ops.full([ops.size(codes)], 1, "int"), whole.lengths)
        return _truncated(ops, found, declared.max_length)
    if declared.tokenize == "words":
        codes = codes + ops.translate(codes, _steps_to_lower_case(), 0)
        blank = cuts = ops.translate(codes, _punctuation(), 0) > 0
        for low, high in _ALONE:
            alone = ops.cast((codes >= low) & (codes <= high), "int")
            cuts = cuts | (alone + previous(ops, alone) > 0)
    else:
        blank = cuts = ops.translate(codes, _SPACES, 0) > 0
        if declared.split:
            cuts = ops.equal(codes, ord(declared.split))
            blank = blank | cuts
    # Text is cut into pieces. A token is a piece without the blanks at its ends.
    firsts = ops.nonzero(begins | cuts)
    piece = ops.cumsum(ops.cast(begins | cuts, "int")) - 1
    visible = ops.cast(~blank, "int")
    totals = ops.scatter_add(visible, piece, ops.size(firsts))
    so_far = ops.cumsum(visible) - ops.gather(starts(ops, totals), piece)
    kept = (so_far > 0) & (so_far - visible < ops.gather(totals, piece))
    lengths = ops.scatter_add(ops.cast(kept, "int"), piece, ops.size(firsts))
    row = ops.gather(ops.segment_ids(whole.lengths), firsts)
    counts = ops.scatter_add(ops.cast(lengths > 0, "int"), row, ops.size(whole.lengths))
    found = Tokens(masked_select(ops, codes, kept), masked_select(ops, lengths, lengths > 0), counts)
    return _truncated(ops, found, declared.max_length)


def fingerprints(ops: EncoderOps, found: Tokens) -> Tensor:
    """[tokens]: a hash below `PRIME`. Two different words collide about once in 2**41."""
    if isinstance(found.codes, np.ndarray) and max(found.codes.max(initial=0), found.lengths.max(initial=0)) < 256:
        return _short_fingerprints(found.codes, found.lengths)
    factors = ops.gather(ops.constant(_FACTORS, "int"), positions(ops, found.lengths) % len(_FACTORS))
    terms = (found.codes + 1) * factors % PRIME
    return ops.scatter_add(terms, ops.segment_ids(found.lengths), ops.size(found.lengths)) % PRIME


def _short_fingerprints(codes: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`fingerprints` with one modulo for each token: the sum over up to 256 codes below 256 cannot overflow."""
    ends = np.cumsum(lengths)
    firsts = ends - lengths
    terms = _FACTOR_ARRAY.take(np.arange(len(codes)) - np.repeat(firsts, lengths))
    terms *= codes + 1
    totals = np.zeros(len(codes) + 1, np.int64)
    np.cumsum(terms, out=totals[1:])  # it may wrap around, which leaves its differences exact
    return (totals[ends] - totals[firsts]) % PRIME


def salted(fingerprint: Tensor, column: int) -> Tensor:
    """Mix a column's number into fingerprints, so that equal words in different columns hash apart."""
    return (fingerprint * (2 * column + 1) + column * _FACTORS[-1]) % PRIME


def masked_select(ops: EncoderOps, x: Tensor, kept: Tensor) -> Tensor:
    return ops.gather(x, ops.nonzero(kept))


def bincount(ops: EncoderOps, indices: Tensor, size: Tensor) -> Tensor:
    """[size]: how often each index occurs."""
    return ops.scatter_add(ops.full([ops.size(indices)], 1, "int"), indices, size)


def decoded(ops: EncoderOps, text: Value) -> Tokens:
    """Decode UTF-8, each row as one token. Bytes that are not UTF-8 give wrong characters, in their row only."""
    if isinstance(text.data, np.ndarray) and text.data.max(initial=0) < 0x80:  # in ASCII, a byte is a character
        return Tokens(ops.cast(text.data, "int"), text.counts)
    octets, row = ops.cast(text.data, "int"), ops.segment_ids(text.counts)
    firsts = ops.nonzero((octets < 0x80) | (octets >= 0xC0))
    lead, row = ops.gather(octets, firsts), ops.gather(row, firsts)
    left = ops.gather(ops.cumsum(text.counts), row) - firsts
    codes = ops.where(lead < 0x80, lead, ops.where(lead < 0xE0, lead % 32, ops.where(lead < 0xF0, lead % 16, lead % 8)))
    padded = ops.pad(octets, 0, 3)
    for place, least in enumerate((0xC0, 0xE0, 0xF0), 1):
        codes = ops.where((lead >= least) & (left > place), codes * 64 + ops.gather(padded, firsts + place) % 64, codes)
    return Tokens(codes, bincount(ops, row, ops.size(text.counts)))


def _truncated(ops: EncoderOps, found: Tokens, most: int | None) -> Tokens:
    if most is None:
        return found
    place = positions(ops, found.counts)
    codes = masked_select(ops, found.codes, repeat_rows(ops, place, found.lengths) < most)
    return Tokens(codes, masked_select(ops, found.lengths, place < most), ops.minimum(found.counts, most))


@cache
def _punctuation() -> dict[int, int]:
    """Punctuation, symbols, spaces and control characters."""
    marks = [code for code in _WITH_CASE_OR_PUNCTUATION if _category(code)[0] in "PSZ" or _category(code) == "Cc"]
    return dict.fromkeys([*marks, 0xFEFF], 1)


@cache
def _steps_to_lower_case() -> dict[int, int]:
    lower = {code: ord(chr(code).lower()[0]) for code in _WITH_CASE_OR_PUNCTUATION if _category(code) in ("Lu", "Lt")}
    lower[ord("ς")] = ord("σ")  # noqa: RUF001
    return {code: to - code for code, to in lower.items() if to != code and _category(to) == "Ll"}


def _category(code: int) -> str:
    return unicode.category(chr(code))
