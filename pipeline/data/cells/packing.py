"""One column's cells, checked against what an encoder reads, and packed."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.compiler.schema.inputs import ImageOptions
from pipeline.data.batch import offsets_of
from pipeline.data.cells.dates import iso_texts
from pipeline.data.cells.images import pixels
from pipeline.data.cells.lists import are_lists, holds_lists, is_list, items_of, written_list
from pipeline.data.cells.numbers import is_missing, numbers
from pipeline.data.cells.scalars import cell_text, is_text, texts, to_mask, trimmed, words
from pipeline.data.columns import Column
from pipeline.data.errors import in_lists, quoted, refuse_any
from pipeline.data.notation import Notation
from pipeline.data.spellings import map_texts, respelled, text_bytes
from pipeline.ir.values import Value
from pipeline.syntax.diagnostics import suggest

DROP = "To leave such rows out, list the column in `data.drop_missing`."


def pack(array: pa.Array, column: Column, notation: Notation) -> Value:
    """Check and pack one column's cells. Categories stay an Arrow array; all else is numpy."""
    if column.lengths or column.kind == "sparse":
        refuse_any(to_mask(array.is_null()), lambda _: "is missing", "Write an empty list as `[]`.")
    lengths: list[np.ndarray] = []
    for required in column.lengths:
        with in_lists(*lengths):
            found, array = _steps(array, notation)
            if required:
                _require_count(found, required, "steps")
        lengths.append(found)
    with in_lists(*lengths):
        return _ROWS[column.kind](array, column, notation).with_lengths(*lengths)


def _steps(array: pa.Array, notation: Notation) -> tuple[np.ndarray, pa.Array]:
    """Each sequence's length, and all steps. Outside JSON Lines, a text may have spaces between its steps."""
    if not is_text(array) or notation.reading.format == "jsonl":
        refuse_any(~are_lists(array), lambda at: f"should be a sequence, but is {quoted(array[at].as_py())}")
    return items_of(array)


def _require_count(found: np.ndarray, count: int, things: str, fix: str | None = None) -> None:
    refuse_any(found != count, lambda at: f"should have {count} {things}, but has {found[at]}", fix)


def _floats(array: pa.Array, notation: Notation, optional: bool) -> np.ndarray:
    exact = numbers(array, notation)
    with np.errstate(over="ignore"):
        found = exact.astype(np.float32, copy=False)
    if not np.isfinite(found).all():
        refuse_any(np.isinf(found), lambda at: f"has {exact[at]}, which is not a finite float32 number")
        if not optional:
            fix = f"Give the input a `fill`, such as `fill: mean`. {DROP}"
            refuse_any(np.isnan(found), lambda _: "has a missing value (NaN)", fix)
    return found


def _ids(array: pa.Array, column: Column, notation: Notation) -> np.ndarray:
    found = numbers(array, notation)
    if found.dtype.kind == "f":
        refuse_any(np.isnan(found), lambda _: "is missing", DROP)
        refuse_any(found != np.floor(found), lambda at: f"has {found[at]}, but an id is a whole number")
    outside = (found < 0) | (found >= column.size)
    refuse_any(outside, lambda at: f"has the id {found[at]:.0f}, outside its range of 0 to {column.size - 1}")
    return found.astype(np.int64, copy=False)


def _id_rows(array: pa.Array, column: Column, notation: Notation) -> Value:
    if holds_lists(array):
        counts, array = items_of(array)
        _require_count(counts, 1, "id", "For several ids, declare `sequence: true` or `type: sparse`.")
    return Value(column.type, _ids(array, column, notation))


def _number_rows(array: pa.Array, column: Column, notation: Notation) -> Value:
    if holds_lists(array):  # the fixed form of a dense row of one number
        return Value(column.type, _vectors(array, column, notation)[:, 0])
    return Value(column.type, _floats(array, notation, column.optional))


def _dense_rows(array: pa.Array, column: Column, notation: Notation) -> Value:
    if column.image and not is_list(array):
        options = ImageOptions() if column.image is True else column.image
        return Value(column.type, pixels(array, column.shape, notation.folder, options))
    return Value(column.type, _vectors(array, column, notation).reshape(-1, *column.shape))


def _vectors(array: pa.Array, column: Column, notation: Notation) -> np.ndarray:
    """[rows, size]. A row's numbers may be flat, or nested in any way that agrees with its shape."""
    rows, levels = len(array), list[np.ndarray]()
    if column.optional and not column.image and not (present := ~is_missing(array, notation)).all():
        found = np.full((rows, column.size), np.nan, np.float32)
        with in_lists(present):
            found[present] = _vectors(array.filter(present), column, notation)
        return found
    while holds_lists(array) or (not levels and column.size > 1):
        with in_lists(*levels):
            counts, array = items_of(array)
        levels.append(counts)
    if levels:
        totals = levels[-1]
        for counts in reversed(levels[:-1]):
            totals = np.diff(offsets_of(totals)[offsets_of(counts)])
        refuse_any(levels[0] == 0, lambda _: "is missing, or an empty list")
        _require_count(totals, column.size, "values")
    if len(levels) == len(column.shape) > 1:
        nested_otherwise = (levels[0] != column.shape[0]) & (levels[0] != column.size)
        refuse_any(nested_otherwise, lambda _: f"should be nested as {list(column.shape)}, with channels first")
    with in_lists(*levels):
        return _floats(array, notation, column.optional).reshape(rows, column.size)


def _sparse_rows(array: pa.Array, column: Column, notation: Notation) -> Value:
    counts, entries = items_of(array)
    values = np.ones(len(entries), np.float32)
    with in_lists(counts):
        if holds_lists(entries):
            paired, (widths, items) = are_lists(entries), items_of(entries)
            wanted = "an `[id, value]` pair" if column.valued else "an id"
            fix = None if column.valued else "Declare `values: true` for pairs, or `sequence: true` for a list of rows."
            wrong = (widths != 1 + paired) | (paired & (not column.valued))
            refuse_any(wrong, lambda at: f"has {quoted(entries[at].as_py())} in place of {wanted}", fix)
            firsts = offsets_of(widths)[:-1]
            values = np.where(paired, _floats(items.take(firsts + paired), notation, optional=False), values)
            entries = items.take(firsts)
        ids = _ids(entries, column, notation)
    return Value(column.type, ids, counts=counts, values=values if column.valued else None)


def _category_rows(array: pa.Array, column: Column, notation: Notation) -> Value:
    if is_list(array):
        fix = 'For several categories in a cell, declare `sequence: true`, or `type: sparse` with `split: "|"`.'
        refuse_any(are_lists(array), lambda at: f"should be one category, but is {quoted(array[at].as_py())}", fix)
    found = respelled(words(array, notation), notation.rule.categories)
    if not column.optional:
        refuse_any(to_mask(pc.equal(found, "")), lambda _: "is missing", DROP)
    if column.choices and (wrong := ~to_mask(pc.is_in(found, pa.array(column.choices)))).any():
        word = found[int(wrong.argmax())].as_py()
        fix = suggest(word, column.choices, most=0) or ""
        fix += " To add a class that no training row has, list them all under `classes`."
        refuse_any(wrong, lambda _: f"has {quoted(word)}, which is not one of its classes", fix.strip())
    return Value(column.type, found)


def _joined(array: pa.Array, column: Column) -> pa.Array:
    """Join lists into texts. A list of numbers is refused, since it is more likely the ids of words."""
    splits = column.separator != " "
    if is_list(array):
        counts, items = items_of(array)
        wrong = (counts > 0) & (pa.types.is_nested(items.type) or not (splits or is_text(items)))
        refuse_any(wrong, lambda at: f"should be text, but is {quoted(array[at].as_py())}")
        return pc.binary_join(pa.ListArray.from_arrays(offsets_of(counts), texts(items)), column.separator)
    if splits and holds_lists(array):
        return map_texts(lambda cell: _joined_items(cell, column.separator), texts(array))
    return array


def _joined_items(cell: str, separator: str) -> str:
    items = written_list(cell) if cell.startswith("[") else None
    return cell if items is None else separator.join(map(cell_text, items))


def _text_rows(array: pa.Array, column: Column, notation: Notation) -> Value:
    written = iso_texts(array, notation) if column.date else texts(_joined(array, column))
    if notation.rule.hashed and not column.date:
        written = respelled(trimmed(written), notation.rule.hashed)
    counts = pc.binary_length(written).to_numpy().astype(np.int64)
    return Value(column.type, np.frombuffer(text_bytes(written), np.uint8), counts=counts)


_ROWS = {
    "dense": _dense_rows,
    "ids": _id_rows,
    "sparse": _sparse_rows,
    "number": _number_rows,
    "category": _category_rows,
    "text": _text_rows,
}
