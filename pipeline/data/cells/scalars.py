"""Cells that hold one text, and values from JSON as cells."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.errors import quoted, refuse_any
from pipeline.data.notation import Notation
from pipeline.data.spellings import map_texts, text_bytes, text_offsets

# Where a number or a date is wanted, in lower case. A category `NA` is a category: it may be Namibia.
MISSING = ("", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "\\n")
# What programs write for a missing value, and so what `drop_missing` drops. `None` may be the name of a class.
MISSING_WORDS = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NaT", "null", "NULL", "\\N")
UNCONVERTIBLE = (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError)


def to_mask(array: pa.Array) -> np.ndarray:
    """Booleans, false where null."""
    return (array.fill_null(False) if array.null_count else array).to_numpy(zero_copy_only=False)


def is_text(array: pa.Array) -> bool:
    return array.type in (pa.string(), pa.large_string(), pa.string_view())


def from_python(values: Sequence[Any], notation: Notation | None = None) -> pa.Array:
    """An array of JSON values. Where they are not all of one type, each becomes the text of a CSV cell."""
    with suppress(*UNCONVERTIBLE, UnicodeEncodeError):
        array = pa.array(values)
        if not (is_numeric(array) and bool in set(map(type, values))):  # Arrow would make `true` 1.0
            return array
    if notation:
        values = _in_notation(values, notation)
    return pa.array([None if each is None else cell_text(each) for each in values], pa.string())


def _in_notation(values: Sequence[Any], notation: Notation) -> Sequence[Any]:
    """Rewrite numbers and lists so that they keep their meaning in a column of texts."""
    rule = notation.rule
    if rule.is_number and notation.role_of(".") == "thousands":
        return [cell_text(each).replace(".", ",") if type(each) is float else each for each in values]
    if rule.separator:
        return [rule.separator.join(each) if _is_list_of_texts(each) else each for each in values]
    return values


def _is_list_of_texts(value: Any) -> bool:
    return type(value) is list and all(type(each) is str for each in value)


def cell_text(value: Any) -> str:
    """A JSON value as a category or a text: 3 and 3.0 are `3`, true is `true`, and null is empty."""
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # JSON can spell half of a surrogate pair
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**63:
        return str(int(value))
    return "" if value is None or value != value else json.dumps(value)


def require_scalars(array: pa.Array, wanted: str) -> pa.Array:
    if not pa.types.is_nested(array.type):
        return array
    refuse_any(to_mask(array.is_valid()), lambda at: f"should be {wanted}, but is {quoted(array[at].as_py())}")
    return pa.nulls(len(array))


def is_numeric(array: pa.Array) -> bool:
    return pa.types.is_integer(array.type) or pa.types.is_floating(array.type)


def texts(array: pa.Array) -> pa.Array:
    """Strings, exactly as they are; empty for null."""
    if array.type == pa.string() and not array.null_count:
        return array
    array = require_scalars(array, "one value")
    if pa.types.is_floating(array.type):
        # By way of text, a float32 0.1 stays 0.1.
        array = map_texts(lambda written: cell_text(float(written)), array.cast(pa.string()))
    elif "binary" in str(array.type):
        cells = [None if each is None else each.decode(errors="backslashreplace") for each in array.to_pylist()]
        array = pa.array(cells, pa.string())
    return array.cast(pa.string()).fill_null("")


def trimmed(cells: pa.Array) -> pa.Array:
    """Strings without spaces around them. A look at their bytes spares most arrays the copy."""
    signed = np.frombuffer(text_bytes(cells), np.int8)  # what is not ASCII is negative
    return cells if signed.min(initial=127) > ord(" ") else pc.utf8_trim_whitespace(cells)


def empty_as_null(cells: pa.Array) -> pa.Array:
    """Strings that have no nulls, with null for each empty one. It copies no text."""
    if not len(cells):
        return cells
    ends = text_offsets(cells)
    is_valid = np.packbits(ends[1:] > ends[:-1], bitorder="little")
    return pa.StringArray.from_buffers(len(cells), pa.py_buffer(ends), cells.buffers()[2], pa.py_buffer(is_valid))


def words(array: pa.Array, notation: Notation) -> pa.Array:
    """Strings without spaces around them; empty for what `data.missing` lists."""
    found = trimmed(texts(array))
    marks = notation.missing_words
    return pc.if_else(pc.is_in(found, pa.array(marks)), "", found) if marks else found


def as_text(array: pa.Array) -> pa.Array:
    """Any cells as a CSV file would hold them."""
    if not pa.types.is_nested(array.type):
        return texts(array)
    return pa.array(["" if cell is None else json.dumps(cell, default=str) for cell in array.to_pylist()], pa.string())
