"""The JSON rows of a request as packed tensors.

Values that are already of the right type are packed here, since Arrow costs too much for one row. All others go through
`pipeline.data`, and so are read exactly as the cells of a file are.
"""

import array
import json
import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from pipeline.compiler.schema.column_names import folded
from pipeline.data.cells.dates import iso_date
from pipeline.data.cells.packing import pack
from pipeline.data.cells.scalars import cell_text, from_python
from pipeline.data.drift import ColumnCounts
from pipeline.data.errors import AmbiguousCell, CellError
from pipeline.data.files.json_lines import key_values, other_spellings
from pipeline.data.notation import ColumnRule, Conventions, Notation
from pipeline.runtime.packed import Arrays
from pipeline.runtime.session import Session
from pipeline.runtime.signature import NUMPY_TYPES, Field
from pipeline.serving.limits import RequestError

TYPE_CODES = {"FP32": "f", "INT64": "q", "UINT8": "B"}
MALFORMED = (TypeError, ValueError, OverflowError)
DEEPEST_LIST = 8  # two sequence levels around an image have five
_ABSENT = object()


def parse_json(body: bytes) -> Any:
    """Parse with the standard library, since it reads `NaN`, which Python's clients write for a missing number."""
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        raise RequestError(f"the body is not valid JSON: {error}") from None


def describe(value: Any) -> str:
    """A short form of a value, for a message."""
    if type(value) is dict:
        return "an object"
    if type(value) is list and (len(value) > 8 or any(type(each) in (list, dict) for each in value)):
        return f"a list of {len(value)}"
    text = json.dumps(value, ensure_ascii=False).encode(errors="replace").decode()
    return text if len(text) <= 60 else f"{text[:57]}..."


def flattened(items: list[Any]) -> list[Any]:
    while items and type(items[0]) is list:
        if len(set(_lengths(items))) > 1:
            raise ValueError("ragged")
        items = list(chain.from_iterable(items))
    return items


def as_array(items: list[Any], datatype: str) -> np.ndarray:
    """A strict `np.array`: raises one of `MALFORMED` for a text or a null as a number, or a fraction as an integer."""
    if datatype == "BYTES":
        "".join(items).encode()
        return np.array(items, object)
    try:
        held = array.array(TYPE_CODES[datatype], items)
    except TypeError:  # a column of ids that has been through a data frame holds 3.0 for 3
        whole = [int(each) if type(each) is float and each.is_integer() else each for each in items]
        held = array.array(TYPE_CODES[datatype], whole)
    return np.frombuffer(held, NUMPY_TYPES[datatype])


def _lengths(items: list[Any]) -> list[int]:
    return list(map(list.__len__, items))  # a TypeError for what is not a list


class RowReader:
    """Packs rows for a session's inputs, by the rules that its encoders have stored."""

    def __init__(self, session: Session) -> None:
        encoders, fields = session.encoders, session.signature.inputs
        reading = encoders.reading.model_copy(update={"format": "jsonl", "bad_rows": 0})
        rules = {field.name: encoders.rules.get(field.name) or ColumnRule(field.name) for field in fields}
        counted_as = {column.name: column.counted_as for each in encoders.inputs.values() for column in each.columns}
        self.readers = [
            _FieldReader(field, Notation(reading, rules[field.name]), counted_as.get(field.name, field.name))
            for field in fields
        ]
        self.keys, self.profile = rules.keys(), encoders.profile

    def pack(self, rows: list[Any], warnings: list[str] | None = None) -> Arrays:
        """The rows as tensors. Keys that the model does not read are ignored, but each row needs one that it does.

        A message is added to `warnings` for each column whose unit is not that of the training data.
        """
        warnings = [] if warnings is None else warnings
        for number, row in enumerate(rows, 1):
            if type(row) is not dict:
                raise RequestError(f"row {number} must be an object, not {describe(row)}")
        try:
            columns = {key: [row[key] for row in rows] for key in self.keys}
        except KeyError:
            columns = self._loose_columns(rows)
        arrays: Arrays = {}
        for reader in self.readers:
            arrays |= reader.read(columns[reader.field.name], warnings)
        return arrays

    def count(self, arrays: Arrays) -> ColumnCounts:
        """The missing, unknown and out-of-range values in packed rows."""
        counts = ColumnCounts(self.profile)
        for reader in self.readers:
            reader.count(arrays, counts)
        return counts

    def _loose_columns(self, rows: list[dict[str, Any]]) -> dict[str, list[Any]]:
        """The columns of rows that leave out some keys, or spell them differently."""
        others = other_spellings(rows, self.keys)
        try:
            columns = {key: key_values(rows, key, others, _ABSENT) for key in self.keys}
        except ValueError as error:
            raise RequestError(str(error)) from None
        for number, values in enumerate(zip(*columns.values(), strict=True), 1):
            if all(value is _ABSENT for value in values):
                names = ", ".join(f"`{key}`" for key in list(self.keys)[:12])
                raise RequestError(f"row {number} has none of the model's columns, which include {names}")
        # An optional column may be left out, but a misspelling of its name must not pass for that.
        misspellings = {_letters(key): key for keys in others.values() for key in keys}
        for field in (reader.field for reader in self.readers):
            misspelt = misspellings.get(_letters(field.name))
            for number, (row, value) in enumerate(zip(rows, columns[field.name], strict=True), 1):
                if value is _ABSENT and (misspelt in row or not field.optional):
                    only = f", only {describe(misspelt)}" if misspelt in row else ""
                    raise RequestError(f"row {number} has no `{field.name}`{only}")
        return {key: [None if each is _ABSENT else each for each in values] for key, values in columns.items()}


def _letters(key: str) -> str:
    return "".join(filter(str.isalnum, folded(key)))


@dataclass
class _FieldReader:
    field: Field
    notation: Notation
    counted_as: str  # its name in the counts of flagged values

    @cached_property
    def _unitless_warnings(self) -> list[str]:
        return list(self.notation.unit_warnings())

    def read(self, items: list[Any], warnings: list[str]) -> Arrays:
        try:
            arrays = self._typed(items)
        except MALFORMED:
            return self._as_cells(items, warnings)
        warnings += self._unitless_warnings
        return arrays

    def count(self, arrays: Arrays, counts: ColumnCounts) -> None:
        field, name, spellings = self.field, self.counted_as, self.notation.rule.categories
        data = arrays[field.data.name]
        if field.kind in ("number", "dense") and (name, "out_of_range") not in counts.counts:
            counts.add_numbers(name, data)
        if not field.optional:
            return
        if field.kind == "category":
            words = data.tolist()
            missing, total = words.count(""), len(words)
            if spellings:
                unknown = sum(word not in spellings.known for word in words if word)
                counts.add(name, "unknown", unknown, total - missing)
        elif field.kind == "text":
            sizes = arrays[f"{field.stem}.counts"].tolist()
            missing, total = sizes.count(0), len(sizes)
        else:
            missing, total = int(np.count_nonzero(data != data)), data.size
        if (name, "missing") not in counts.counts:  # a column that is read in two ways is counted once
            counts.add(name, "missing", missing, total)

    def _as_cells(self, items: list[Any], warnings: list[str]) -> Arrays:
        """Read the values as those of a JSON Lines file. A field has no `image`, so no request can name a path."""
        field, notation = self.field, replace(self.notation, seen=Conventions())
        for number, item in enumerate(items, 1):
            if not is_lists_of_values(item, DEEPEST_LIST):
                raise RequestError(f"row {number}: `{field.name}` cannot hold an object, or lists nested so deeply")
        try:
            value = pack(from_python(items, notation), field, notation)
        except CellError as error:
            fix = "; send numbers as JSON numbers, and dates in ISO 8601" * isinstance(error, AmbiguousCell)
            raise RequestError(f"row {error.items[0] + 1}: `{field.name}` {error.message}{fix}") from None
        warnings += notation.unit_warnings()
        return {name: np.asarray(tensor) for name, tensor in field.to_tensors(value).items()}

    def _typed(self, items: list[Any]) -> Arrays:
        """Pack values that have the right type already. Any other raises one of `MALFORMED`."""
        field, arrays = self.field, {}
        for level, tier in enumerate(field.tiers[:-1]):
            if field.kind == "text" and level == field.depth:
                items = [list(self._text(each).encode()) for each in items]
            arrays[tier.counts or ""] = as_array(_lengths(items), "INT64")
            items = list(chain.from_iterable(items))
        if field.valued:
            pairs = [each if type(each) is list else (each, 1.0) for each in items]
            items = [id for id, _ in pairs]
            arrays[f"{field.stem}.values"] = as_array([value for _, value in pairs], "FP32")
        if field.kind == "dense":
            items = list(chain.from_iterable(map(self._vector, items)))
        elif field.kind == "number":
            items = [math.nan if each is None else each for each in items]
        elif field.kind == "category":
            items = list(map(self._category, items))
        marks = self.notation.missing_numbers
        if marks and field.kind != "text" and any(each in marks for each in items):
            raise ValueError("it stands for a missing value")
        data = as_array(items, field.data.datatype)
        return arrays | {field.data.name: data.reshape(-1, *field.shape) if field.kind == "dense" else data}

    def _vector(self, item: Any) -> list[Any]:
        field = self.field
        numbers = flattened(item) if type(item) is list else [item]
        if field.optional:
            numbers = [None] * field.size if item is None else numbers
            numbers = [math.nan if each is None else each for each in numbers]
        if len(numbers) != field.size:
            raise ValueError("wrong width")
        if len(field.shape) > 1 and type(item) is list and len(item) not in (field.shape[0], field.size):
            raise ValueError("its channels may not come first")
        return numbers

    def _category(self, value: Any) -> str:
        word, spellings = _scalar_text(value).strip(), self.notation.rule.categories
        if word in self.notation.missing_words:
            return ""
        return spellings.respell(word) if spellings else word

    def _text(self, value: Any) -> str:
        field, text = self.field, _scalar_text(value)
        if field.date:
            if self.notation.reading.dates or text in self.notation.missing_words or not (date := iso_date(text)):
                raise ValueError("not plain ISO 8601")
            return date.isoformat()[:16]
        if text.startswith("[") and field.separator != " ":
            raise ValueError("it may be a list")
        spellings = self.notation.rule.hashed
        return spellings.respell(text.strip()) if spellings else text


def _scalar_text(value: Any) -> str:
    if type(value) in (list, dict):
        raise TypeError("not one value")
    return cell_text(value)


def is_lists_of_values(value: Any, depth: int) -> bool:
    if type(value) is list:
        return depth > 0 and all(is_lists_of_values(each, depth - 1) for each in value)
    return type(value) is not dict
