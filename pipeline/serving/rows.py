"""The JSON rows of a request as packed tensors. Files go through `pipeline.data`, which costs too much for one row."""

import array
import json
import math
from collections.abc import Iterable
from datetime import datetime
from itertools import chain
from typing import Any

import numpy as np

from pipeline.data.cells.scalars import MISSING, cell_text
from pipeline.runtime.packed import Arrays
from pipeline.runtime.signature import NUMPY_TYPES, Field
from pipeline.serving.limits import RequestError

TYPE_CODES = {"FP32": "f", "INT64": "q", "UINT8": "B"}
MALFORMED = (TypeError, ValueError, OverflowError)


def parse_json(body: bytes) -> Any:
    """With the standard library, since it reads `NaN`, which Python's clients write for a missing number."""
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        raise RequestError(f"the body is not valid JSON: {error}") from None


def describe(value: Any) -> str:
    """Briefly, for a message."""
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
    """Raises one of `MALFORMED` where numpy would turn a text or a null into a number, or cut off a fraction."""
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


def _number(value: Any) -> float:
    if type(value) is list:  # the fixed form of a dense row of one number
        (value,) = value
    return math.nan if value is None or (type(value) is str and value.strip().lower() in MISSING) else float(value)


def _scalar_text(value: Any) -> str:
    if type(value) in (list, dict):
        raise TypeError("not one value")
    return cell_text(value)


def _text(field: Field, value: Any) -> list[int]:
    text = field.separator.join(value) if type(value) is list else _scalar_text(value)
    if field.date:
        text = "" if text.strip().lower() in MISSING else datetime.fromisoformat(text.strip()).isoformat()[:16]
    return list(text.encode(errors="replace"))


def _dense(field: Field, item: Any) -> list[Any]:
    numbers = flattened(item) if type(item) is list else [item]
    if field.optional:
        numbers = [None] * field.size if item is None else numbers
        numbers = [math.nan if each is None else each for each in numbers]
    if len(numbers) != field.size:
        raise ValueError("wrong width")
    return numbers


def _pack(field: Field, items: list[Any]) -> Arrays:
    arrays, data = {}, field.data
    if field.kind == "text" and not field.depth:
        items = [_text(field, each) for each in items]
    for level, tier in enumerate(field.tiers[:-1]):
        arrays[tier.counts or ""] = as_array(_lengths(items), "INT64")
        items = list(chain.from_iterable(items))
        if field.kind == "text" and level + 1 == field.depth:
            items = [_text(field, each) for each in items]
    if field.valued:
        pairs = [each if type(each) is list else (each, 1.0) for each in items]
        items = [id for id, _ in pairs]
        arrays[f"{field.stem}.values"] = as_array([value for _, value in pairs], "FP32")
    if field.kind == "dense":
        numbers = list(chain.from_iterable([_dense(field, each) for each in items]))
        return arrays | {data.name: as_array(numbers, "FP32").reshape(len(items), *field.shape)}
    if field.kind == "number":
        items = list(map(_number, items))
    elif field.kind == "category":
        items = [_scalar_text(each).strip() for each in items]
    arrays[data.name] = as_array(items, data.datatype)
    return arrays


def _wanted(field: Field) -> str:
    entries = "[id, value] pairs" if field.valued else "ids"
    what = {
        "dense": f"a list of {field.size} numbers" if field.size > 1 else "a number",
        "ids": "an integer id",
        "sparse": f"a list of {entries}",
        "number": "a number",
    }.get(field.kind, "a date in ISO 8601" if field.date else "a string")
    return ("", "a list in which each step is ", "a list of lists in which each step is ")[field.depth] + what


def _column(field: Field, rows: list[dict[str, Any]]) -> list[Any]:
    try:
        return [row[field.name] for row in rows]
    except KeyError:
        pass
    for number, row in enumerate(rows, 1):
        if field.name not in row:
            # An optional column may be left out, but a slip in its name must not pass for that.
            alike = [key for key in row if _letters(key) == _letters(field.name)]
            if alike or not field.optional:
                raise RequestError(
                    f"row {number} has no `{field.name}`" + (f", only {describe(alike[0])}" if alike else "")
                )
    return [row.get(field.name) for row in rows]


def _letters(key: str) -> str:
    return "".join(filter(str.isalnum, key.casefold()))


def pack_rows(fields: Iterable[Field], rows: list[Any]) -> Arrays:
    """Keys that the model does not read are ignored."""
    for number, row in enumerate(rows, 1):
        if type(row) is not dict:
            raise RequestError(f"row {number} must be an object, not {describe(row)}")
    arrays: Arrays = {}
    for field in fields:
        items = _column(field, rows)
        try:
            arrays |= _pack(field, items)
        except MALFORMED:
            for number, item in enumerate(items, 1):
                try:
                    _pack(field, [item])
                except MALFORMED:
                    message = f"row {number}: `{field.name}` must be {_wanted(field)}, not {describe(item)}"
                    raise RequestError(message) from None
            raise
    return arrays
