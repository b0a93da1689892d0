"""Cells that hold lists: Arrow lists, JSON in a text, or items with spaces between them."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.cells.scalars import from_python, is_text, to_mask
from pipeline.data.errors import quoted, refuse_any

_LIST_TYPES = pa.ListType, pa.LargeListType, pa.FixedSizeListType


def is_list(array: pa.Array) -> bool:
    return isinstance(array.type, _LIST_TYPES)


def are_lists(array: pa.Array) -> np.ndarray:
    """Which cells hold a list, in Arrow's form or in JSON's."""
    if is_text(array):
        return to_mask(pc.starts_with(array, "["))
    return to_mask(array.is_valid()) if is_list(array) else np.zeros(len(array), bool)


def holds_lists(array: pa.Array) -> bool:
    return is_list(array) or (is_text(array) and bool(are_lists(array).any()))


def items_of(array: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """The length of each cell's list, and all their items. A null is an empty list; a value is a list of one."""
    if is_list(array):
        return pc.list_value_length(array).fill_null(0).to_numpy().astype(np.int64), array.flatten()
    if is_text(array):
        lists = [written_list(cell, _refuse_object) for cell in array.to_pylist()]
        refuse_any(np.array([each is None for each in lists]), lambda at: f"is not a valid list: {quoted(array[at])}")
        lengths = np.array([len(each or ()) for each in lists], np.int64)
        return lengths, from_python([item for each in lists for item in each or ()])
    return to_mask(array.is_valid()).astype(np.int64), array.drop_null()


def _refuse_object(_: Any) -> Any:
    raise ValueError("no input reads a list of objects")


def written_list(cell: str | None, object_hook: Callable[[Any], Any] | None = None) -> list[Any] | None:
    """The items of a list that is written as text. None for JSON that is not valid."""
    if not cell or not cell.startswith("["):
        return (cell or "").split()
    try:
        return json.loads(cell, object_hook=object_hook if "{" in cell else None)
    except (ValueError, RecursionError):
        return None
