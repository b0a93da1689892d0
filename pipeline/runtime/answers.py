"""Packed tensors as the values of JSON rows."""

import itertools
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import orjson

from pipeline.runtime.signature import Field


def to_json(value: Any) -> bytes:
    """Serialise with the fewest digits that give a float32 back. JSON has no NaN or infinity, so those are null."""
    return orjson.dumps(value, _plain, orjson.OPT_SERIALIZE_NUMPY)


def _plain(value: Any) -> Any:
    """Convert what orjson does not know: onnxruntime's `longlong`, and kept decimals, durations and bytes."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return bytes_as_text(value) if isinstance(value, bytes) else str(value)


def bytes_as_text(value: bytes) -> str:
    """Bytes as the text that they are or, as a raw UUID is none, in hexadecimal."""
    with suppress(UnicodeDecodeError):
        if "".join(value.decode().split()).isprintable():
            return value.decode()
    return value.hex()


def _grouped(items: Any, counts: np.ndarray) -> list[Any]:
    bounds = itertools.accumulate(counts.tolist(), initial=0)
    return [items[start:stop] for start, stop in itertools.pairwise(bounds)]


def _columns(field: Field, arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    data = arrays[field.data.name]
    items: Any
    if field.kind == "dense":
        items = np.ascontiguousarray(data if data.ndim == 2 else data.reshape(len(data), field.size))
    elif field.kind == "number":
        items = list(data)
    elif field.kind == "text":
        items = [each.decode(errors="replace") for each in _grouped(data.tobytes(), arrays[f"{field.stem}.counts"])]
    else:
        items = data.tolist()
    if field.valued:
        items = [list(pair) for pair in zip(items, arrays[f"{field.stem}.values"], strict=True)]
    if field.kind == "sparse":
        items = _grouped(items, arrays[f"{field.stem}.counts"])
    columns = {field.name: items}
    if field.classes:
        columns[field.class_name] = arrays[field.class_name].tolist()
    for level in reversed(range(field.depth)):
        counts = arrays[field.tiers[level].counts]
        columns = {key: _grouped(each, counts) for key, each in columns.items()}
        if field.scored and level == 1:
            beams = zip(columns[field.name], arrays[f"{field.stem}.scores"], strict=True)
            columns[field.name] = [{"ids": ids, "score": score} for ids, score in beams]
    return columns


def to_columns(fields: Iterable[Field], arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """For each key of a row, its value in every sample. Dense values stay numpy arrays."""
    return {key: items for field in fields for key, items in _columns(field, arrays).items()}


def by_row(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def to_rows(fields: Iterable[Field], arrays: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
    return by_row(to_columns(fields, arrays))
