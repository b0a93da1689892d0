"""Cells that hold one number or one text."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.chunk import File
from pipeline.data.errors import quoted, refuse_any

# Where a number or a date is wanted, in lower case. A category `NA` is a category: it may be Namibia.
MISSING = ("", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "\\n")
# What programs write for a missing value, and so what `drop_missing` drops. `None` may be the name of a class.
MISSING_WORDS = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NaT", "null", "NULL", "\\N")
TRUTHS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
# Digits in threes, after any of the marks that cannot be a decimal mark.
_GROUPED = r"^[-+]?[1-9]\d{{0,2}}([{marks} '\x{{a0}}\x{{202f}}]\d{{3}})+([{decimal}]\d*)?$"


def to_mask(array: pa.Array) -> np.ndarray:
    """Booleans, false where null."""
    return (array.fill_null(False) if array.null_count else array).to_numpy(zero_copy_only=False)


def is_text(array: pa.Array) -> bool:
    return array.type in (pa.string(), pa.large_string(), pa.string_view())


def from_python(values: Sequence[Any]) -> pa.Array:
    """Values from JSON. Where they are not all of one type, each becomes the text that a CSV cell would hold."""
    with suppress(pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError, UnicodeEncodeError):
        array = pa.array(values)
        if not (is_numeric(array) and bool in set(map(type, values))):  # Arrow would make `true` 1.0
            return array
    return pa.array([None if each is None else cell_text(each) for each in values], pa.string())


def cell_text(value: Any) -> str:
    """A JSON value as a category or a text: 3 and 3.0 are `3`, true is `true`, and null is empty."""
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # JSON can spell half of a surrogate pair
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**63:
        return str(int(value))
    return "" if value is None or value != value else json.dumps(value)


def _require_scalars(array: pa.Array, wanted: str) -> pa.Array:
    if not pa.types.is_nested(array.type):
        return array
    refuse_any(to_mask(array.is_valid()), lambda at: f"should be {wanted}, but is {quoted(array[at].as_py())}")
    return pa.nulls(len(array))


def is_numeric(array: pa.Array) -> bool:
    return pa.types.is_integer(array.type) or pa.types.is_floating(array.type)


def texts(array: pa.Array) -> pa.Array:
    """Strings, exactly as they are; empty for null."""
    array = _require_scalars(array, "one value")
    if pa.types.is_floating(array.type):
        # By way of text, a float32 0.1 stays 0.1.
        distinct = array.cast(pa.string()).dictionary_encode()
        values = distinct.dictionary.cast(pa.float64()).to_pylist()
        array = pa.array(map(cell_text, values), pa.string()).take(distinct.indices)
    elif "binary" in str(array.type):
        cells = [None if each is None else each.decode(errors="backslashreplace") for each in array.to_pylist()]
        array = pa.array(cells, pa.string())
    return array.cast(pa.string()).fill_null("")


def words(array: pa.Array, file: File) -> pa.Array:
    """Strings without spaces around them; empty for what `data.missing` lists."""
    found = pc.utf8_trim_whitespace(texts(array))
    marks = file.reading.missing or []
    return (
        pc.if_else(pc.is_in(found, pa.array([*marks, *(f"{each}.0" for each in marks)])), "", found) if marks else found
    )


def as_text(array: pa.Array) -> pa.Array:
    """Any cells as a CSV file would hold them."""
    if not pa.types.is_nested(array.type):
        return texts(array)
    return pa.array(["" if cell is None else json.dumps(cell, default=str) for cell in array.to_pylist()], pa.string())


def is_missing(array: pa.Array, file: File) -> np.ndarray:
    if pa.types.is_nested(array.type):
        return to_mask(array.is_null())
    if is_numeric(array):
        return np.isnan(numbers(array, file))
    return to_mask(pc.is_in(words(array, file), pa.array(MISSING_WORDS)))


def numbers(array: pa.Array, file: File) -> np.ndarray:
    """NaN where missing. Integers stay integers if none is missing."""
    array = _require_scalars(array, "a number")
    if not is_numeric(array):
        array = array.cast(pa.float64()) if array.type in (pa.bool_(), pa.null()) else _parsed(words(array, file), file)
    found = array.to_numpy(zero_copy_only=False)
    marks = file.reading.missing_numbers
    return np.where(np.isin(found, marks), np.nan, found) if marks else found


def _parsed(written: pa.Array, file: File) -> pa.Array:
    decimal = file.reading.decimal or "."
    if decimal == ".":
        try:
            return pc.if_else(pc.equal(written, ""), None, written).cast(pa.float64())
        except pa.ArrowInvalid:
            pass
    # The slow way is taken once for each different cell.
    distinct = written.dictionary_encode()
    cells = pc.replace_substring(pc.utf8_lower(distinct.dictionary), "\N{MINUS SIGN}", "-")
    other = "," if decimal == "." else "."
    grouped = _GROUPED.format(marks=other * file.grouped_digits, decimal=decimal)
    ungrouped = pc.replace_substring_regex(cells, rf"[^-+\d{decimal}]", "")
    cells = pc.if_else(pc.match_substring_regex(cells, grouped), ungrouped, cells)
    stray = pc.match_substring(cells, other)
    cells = pc.replace_substring(cells, ",", ".")
    cells = pc.coalesce(pa.array(TRUTHS.values()).take(pc.index_in(cells, pa.array(TRUTHS.keys()))), cells)
    cells = pc.if_else(pc.is_in(cells, pa.array(MISSING)), None, cells)
    wrong = to_mask(pc.or_(stray, pc.invert(pc.match_substring_regex(cells, NUMBER))).take(distinct.indices))
    if wrong.any():
        cell = written[int(wrong.argmax())].as_py()
        refuse_any(wrong, lambda _: f"should be a number, but is {quoted(cell)}", _number_fix(cell))
    return cells.cast(pa.float64()).take(distinct.indices)


def _number_fix(cell: str) -> str:
    if "".join(cell.split()).strip("+-.,0123456789"):
        return "If that stands for a missing value, list it under `data.missing`."
    return 'Say which mark is the decimal mark: set `data.decimal` to "," or ".".'
