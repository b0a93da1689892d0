"""Save a provider's dictionaries as vocabulary files, and say that its preprocessing is not converted."""

import contextlib
import functools
import inspect
from collections import deque
from collections.abc import Iterator
from numbers import Integral
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from converters.paddle import notes
from converters.paddle.dataset.sources import LegacyRows
from converters.paddle.input_types import InputType
from converters.paddle.python2 import methods, strings

_MAX_ITEMS = 100  # a longer list holds rows, not dictionaries


def save(source: LegacyRows, types: dict[str, InputType], stage: Path) -> None:
    numbered = {name: type for name, type in types.items() if type.kind != "dense" and name in source.names}
    hints = ["New rows must be prepared in the same way."]
    saved: dict[str, list[str]] = {}
    for variable, words in _dictionaries(source.state, {type.size for type in numbered.values()}):
        if words in saved.values():
            continue
        path = f"vocabularies/{variable}.txt"
        if path in saved:
            path = f"vocabularies/{variable}_{len(saved) + 1}.txt"
        saved[path] = words
        (stage / path).parent.mkdir(exist_ok=True)
        (stage / path).write_bytes(b"".join(strings.to_bytes(word) + b"\n" for word in words))
        fitting = ", ".join(f"`{name}`" for name, type in numbered.items() if type.size == len(words))
        hints.append(f"Its `{variable}`, which has the size of {fitting}, is saved as {path}.")
    if saved or any(type.depth or type.kind != "ids" for type in numbered.values()):
        hints.append(
            "To feed text, give the input:  from: text, tokenize: spaces, vocabulary: {file: FILE, unknown: ID}"
        )
        hints.append("To name an output's classes, add to `data`:  classes: {OUTPUT: FILE}")
    notes.inform(
        f"the spec takes the numbers that this {'provider' if source.code else 'reader'} gives; "
        "its parsing, lookups and scaling stay behind",
        *hints,
        origin=source.code or source.origin,
    )


def _dictionaries(state: Any, sizes: set[int]) -> Iterator[tuple[str, list[str]]]:
    """The word-to-id dictionaries that `state` refers to, breadth first, each as its words in the order of ids."""
    waiting, seen = deque([("words", state)]), set()
    while waiting:
        variable, value = waiting.popleft()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, dict) and len(value) in sizes and _is_vocabulary(value):
            yield variable.strip("_") or "words", sorted(value, key=value.__getitem__)
        else:
            waiting.extend(_referents(variable, value))


def _is_vocabulary(mapping: dict[Any, Any]) -> bool:
    fits_lines = all(isinstance(word, str) and not {"\n", "\r", "\t"} & set(word) for word in mapping)
    whole = all(isinstance(id, Integral) for id in mapping.values())
    return fits_lines and whole and set(mapping.values()) == set(range(len(mapping)))


def _referents(variable: str, value: Any) -> list[tuple[str, Any]]:
    if inspect.isfunction(value):
        with contextlib.suppress(ValueError):  # a variable of an enclosing function is not assigned yet
            used = inspect.getclosurevars(value)
            return [*used.nonlocals.items(), *(used.globals.items() if methods.is_user_code(value) else ())]
    elif inspect.ismethod(value):
        return [(variable, value.__self__), (variable, value.__func__)]
    elif isinstance(value, functools.partial):
        return [(variable, each) for each in (value.func, *value.args)] + list(value.keywords.items())
    elif isinstance(value, list | tuple) and len(value) < _MAX_ITEMS:
        return [(variable, each) for each in value]
    elif isinstance(value, SimpleNamespace) or methods.is_user_code(type(value).__init__):
        return list(getattr(value, "__dict__", {}).items())
    return []
