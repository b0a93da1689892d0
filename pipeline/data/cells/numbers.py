"""Cells that hold a number: plain, with thousands marks, as an amount of money or as a percentage."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.cells.scalars import (
    MISSING,
    MISSING_WORDS,
    empty_as_null,
    is_numeric,
    is_text,
    require_scalars,
    texts,
    to_mask,
    words,
)
from pipeline.data.errors import AmbiguousCell, quoted, refuse_any
from pipeline.data.notation import OTHER_MARK, Notation
from pipeline.data.spellings import text_bytes

TRUTHS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_CURRENCY = r"[a-z]{0,2}\p{Sc}|usd|eur|gbp|chf|jpy|cny|inr|cad|aud|nzd|sek|nok|dkk|pln|czk|brl|mxn|zar|kr\.?|zł|kč"
_UNIT = rf"^([-+(]?) *(?:{_CURRENCY}) *| *(?:{_CURRENCY}|%) *(\)?)$"
_NEGATIVE = r"^\((.*)\)$|^(.*[.,]\d+)-$"  # as accountants write it
_NUMBER = r"^[-+]?(((\d+|{grouped})([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+)?|inf|infinity)$"
_SPACED = r"[1-9]\d{0,2}([ '\x{2019}]\d{3})+"
_LAKHS = r"[1-9]\d?(,\d\d)+,\d{3}"  # as in 12,34,567
_WITH_DECIMAL = {
    ".": _NUMBER.format(decimal=".", grouped=rf"[1-9]\d{{0,2}}(,\d{{3}})+|{_SPACED}|{_LAKHS}"),
    ",": _NUMBER.format(decimal=",", grouped=rf"[1-9]\d{{0,2}}(\.\d{{3}})+|{_SPACED}"),
}
_DECIMAL_FIX = 'Say which mark is the decimal mark: set `data.decimal` to "," or ".".'


def numbers(array: pa.Array, notation: Notation) -> np.ndarray:
    """The cells' values, NaN where missing. Integers stay integers if none is missing."""
    array = require_scalars(array, "a number")
    if array.type in (pa.bool_(), pa.null()):
        array = array.cast(pa.float64())
    elif pa.types.is_decimal(array.type):
        array = array.cast(pa.string()).cast(pa.float64())  # by way of text, it is rounded as a CSV cell is
    elif not is_numeric(array):
        if pa.types.is_duration(array.type):
            notation.seen.units.add(array.type.unit)
        array = _parse(words(array, notation), notation)
    found = array.to_numpy(zero_copy_only=False)
    marks = notation.missing_numbers
    return np.where(np.isin(found, marks), np.nan, found) if marks else found


def is_missing(array: pa.Array, notation: Notation) -> np.ndarray:
    if pa.types.is_nested(array.type):
        return to_mask(array.is_null())
    if is_numeric(array):
        return np.isnan(numbers(array, notation))
    return to_mask(pc.is_in(words(array, notation), pa.array(MISSING_WORDS)))


def are_numerals(cells: pa.Array) -> np.ndarray:
    """Which strings are numbers under some decimal mark."""
    return _Numerals(cells).is_number & to_mask(pc.match_substring_regex(cells, r"\d"))


def observe_numbers(array: pa.Array, notation: Notation) -> None:
    """Note which marks a whole chunk shows, before its rows are read in smaller parts."""
    if not is_text(array) or notation.reading.decimal:
        return
    cells = texts(array)
    marks = _marks_in(cells)
    is_usual = marks == ["."] and not notation.point_may_group
    is_known = len(marks) == 1 and marks[0] in notation.seen.decimal_marks
    if marks and not is_usual and not is_known:
        _Numerals(words(cells.unique(), notation)).record(notation)


def is_plain(array: pa.Array, notation: Notation) -> bool:
    """Whether the cells have no mark but a decimal point, and so can be read without their file's notation."""
    return not is_text(array) or all(
        mark == "." and notation.role_of(mark) == "decimal" for mark in _marks_in(texts(array))
    )


def _marks_in(cells: pa.Array) -> list[str]:
    content = bytes(text_bytes(cells))
    return [mark for mark in OTHER_MARK if mark.encode() in content]


def _parse(cells: pa.Array, notation: Notation) -> pa.Array:
    marks = _marks_in(cells)
    if all(notation.role_of(mark) == "decimal" for mark in marks):
        pointed = pc.replace_substring(cells, ",", ".") if "," in marks else cells
        with suppress(pa.ArrowInvalid):
            return empty_as_null(pointed).cast(pa.float64())
        with suppress(pa.ArrowInvalid):
            return pc.if_else(pc.is_in(pointed, pa.array(MISSING_WORDS)), None, pointed).cast(pa.float64())
    # The slow way is taken once for each different cell.
    distinct = cells.dictionary_encode()
    index, found = distinct.indices.to_numpy(), _Numerals(distinct.dictionary)
    found.record(notation)
    decimal_marks = found.decimal_marks(notation)
    wrong = ~(found.is_number | found.is_missing)
    fix = "If that stands for a missing value, list it under `data.missing`."
    refuse_any(wrong[index], lambda at: f"should be a number, but is {quoted(cells[at])}", fix)
    unsure = (decimal_marks == "") & ~found.is_missing
    refuse_any(unsure[index], lambda at: _ambiguity(cells[at].as_py(), notation), _DECIMAL_FIX, AmbiguousCell)
    return found.values(decimal_marks).take(distinct.indices)


def _ambiguity(cell: str, notation: Notation) -> str:
    if notation.reading.decimal:
        return f"has {quoted(cell)}, but the decimal mark is `{notation.reading.decimal}`"
    return f"has {quoted(cell)}, whose mark may be a decimal mark or stand between thousands"


class _Numerals:
    """Strings split into digits and units, and matched against both decimal marks."""

    def __init__(self, written: pa.Array) -> None:
        cells = pc.replace_substring(pc.utf8_lower(written), "\N{MINUS SIGN}", "-")
        cells = pc.replace_substring_regex(cells, r"\p{Zs}", " ")
        self.is_missing = to_mask(pc.is_in(cells, pa.array(MISSING)))
        self.units = pc.struct_field(pc.extract_regex(cells, f"(?P<unit>{_CURRENCY}|%)"), "unit")
        if self.units.null_count < len(cells):
            cells = pc.replace_substring_regex(cells, _UNIT, r"\1\2", max_replacements=1)
        truths = pa.array(TRUTHS.values()).take(pc.index_in(cells, pa.array(TRUTHS.keys())))
        self.digits = pc.replace_substring_regex(pc.coalesce(truths, cells), _NEGATIVE, r"-\1\2")
        self.is_percent = to_mask(pc.equal(self.units, "%"))
        self.contains = {mark: to_mask(pc.match_substring(cells, mark)) for mark in OTHER_MARK}
        self.fits = {
            mark: to_mask(pc.match_substring_regex(self.digits, pattern)) for mark, pattern in _WITH_DECIMAL.items()
        }
        self.is_number = self.fits["."] | self.fits[","]

    def record(self, notation: Notation) -> None:
        """Add what the unambiguous cells show to what the column has shown."""
        seen = notation.seen
        for mark, other in OTHER_MARK.items():
            sure = self.fits[mark] & ~self.fits[other]
            if (sure & self.contains[mark]).any():
                seen.decimal_marks.add(mark)
            if (sure & self.contains[other]).any():
                seen.thousands_marks.add(other)
        seen.units.update(self.units.filter(self.is_number).drop_null().unique().to_pylist())

    def decimal_marks(self, notation: Notation) -> np.ndarray:
        """The decimal mark under which each cell is read; empty where there is none to be sure of."""
        if given := notation.reading.decimal:
            return np.where(self.fits[given], given, "")
        found = np.where(self.fits["."], ".", ",")
        is_amount = to_mask(self.units.is_valid()) & ~self.is_percent
        for mark, other in OTHER_MARK.items():
            # `1.234.567` counts too: if it stood unopposed, the `1.250` of another batch could pass for 1.25.
            has_one_mark = self.contains[mark] & ~self.contains[other]
            doubtful = has_one_mark & self.fits[other] & (self.fits[mark] | (mark == "."))
            for in_amount in (False, True):
                cells = doubtful & (is_amount == in_amount)
                role = notation.role_of(mark, in_amount)
                found[cells] = {"decimal": mark, "thousands": other, None: ""}[role]
                if role == "thousands" and cells.any():
                    notation.seen.thousands_marks.add(mark)
        return np.where(np.where(found == ",", self.fits[","], self.fits["."]), found, "")

    def values(self, decimal_marks: np.ndarray) -> pa.Array:
        with_point = pc.replace_substring_regex(self.digits, r"[, '\x{2019}]", "")
        with_comma = pc.replace_substring(pc.replace_substring_regex(self.digits, r"[. '\x{2019}]", ""), ",", ".")
        plain = pc.if_else(self.is_missing, None, pc.if_else(decimal_marks == ",", with_comma, with_point))
        return pc.divide(plain.cast(pa.float64()), np.where(self.is_percent, 100.0, 1.0))
