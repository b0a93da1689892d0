"""The methods of Python 2's own types that Python 3 dropped or changed."""

import array
import functools
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from types import FunctionType
from typing import Any

import numpy as np

from converters.paddle.python2 import operators, strings
from converters.paddle.python2.ordering import walk


def _keys(mapping: Any) -> list[Any]:
    return list(walk(mapping))


def _values(mapping: Any) -> list[Any]:
    return [mapping[key] for key in walk(mapping)]


def _items(mapping: Any) -> list[Any]:
    return [(key, mapping[key]) for key in walk(mapping)]


def sort(items: list[Any], cmp: Any = None, key: Any = None, reverse: bool = False) -> None:
    by_comparison = functools.cmp_to_key(cmp) if cmp else None
    order = (lambda item: by_comparison(key(item))) if by_comparison and key else by_comparison or key
    given = items[:]
    try:
        list.sort(items, key=order, reverse=bool(reverse))
    except TypeError:
        if cmp:
            raise
        items[:] = given
        sort(items, operators.three_way, key, reverse)  # values of unlike types had an order too


def split_at(pattern: Any, string: str, maxsplit: int = 0, flags: int = 0) -> list[Any]:
    r"""`re.split`, which never split at an empty match: `\W*` gave words, not letters."""
    pieces, start = [], 0
    matches = (match for match in re.finditer(pattern, string, flags) if match[0])
    for match in itertools.islice(matches, maxsplit or None):
        pieces += [string[start : match.start()], *match.groups()]
        start = match.end()
    return [*pieces, string[start:]]


def _translate(text: str, table: Any, delete: str = "") -> str:
    return text.translate(dict.fromkeys(map(ord, delete))).translate(table or {})


def _write(file: Any, text: Any) -> None:
    file.write(strings.from_bytes(text) if isinstance(file, io.TextIOBase) else strings.to_bytes(text))


def _write_lines(file: Any, lines: Any) -> None:
    for line in lines:
        _write(file, line)


# Files are binary underneath, so that libraries get bytes from them. The user's own calls get byte strings.
_METHODS: dict[str, tuple[Any, Callable[..., Any]]] = {
    "keys": (dict, _keys),
    "values": (dict, _values),
    "items": (dict, _items),
    "iterkeys": (Mapping, lambda mapping: iter(_keys(mapping))),
    "itervalues": (Mapping, lambda mapping: iter(_values(mapping))),
    "iteritems": (Mapping, lambda mapping: iter(_items(mapping))),
    "viewkeys": (Mapping, lambda mapping: mapping.keys()),
    "viewvalues": (Mapping, _values),
    "viewitems": (Mapping, _items),
    "has_key": (Mapping, lambda mapping, key: key in mapping),
    "most_common": (Counter, lambda counts, n=None: sorted(_items(counts), key=lambda item: -item[1])[:n]),
    "sort": (list, sort),
    "extend": (list, lambda items, more: items.extend(walk(more))),
    "join": (str, lambda separator, items: separator.join(walk(items))),
    "split": (re.Pattern, split_at),
    "fromstring": (array.array, lambda numbers, text: numbers.frombytes(strings.to_bytes(text))),
    "next": (Iterator, next),
    "decode": (str | bytes, strings.decode),
    "encode": (str, strings.encode),
    "translate": (str, _translate),
    "read": (io.IOBase, lambda file, *size: strings.from_bytes(file.read(*size))),
    "readline": (io.IOBase, lambda file, *size: strings.from_bytes(file.readline(*size))),
    "readlines": (io.IOBase, lambda file, *size: [strings.from_bytes(line) for line in file.readlines(*size)]),
    "xreadlines": (io.IOBase, iter),
    "getvalue": (io.BytesIO, lambda file: strings.from_bytes(file.getvalue())),
    "write": (io.IOBase, _write),
    "writelines": (io.IOBase, _write_lines),
    "tostring": (np.ndarray | array.array, lambda numbers: strings.from_bytes(numbers.tobytes())),
}
_FIELDS: dict[str, tuple[type, Callable[[Any], Any]]] = {
    "message": (BaseException, lambda error: error.args[0] if len(error.args) == 1 else ""),
    "func_name": (FunctionType, lambda function: function.__name__),
    "func_code": (FunctionType, lambda function: function.__code__),
    "func_defaults": (FunctionType, lambda function: function.__defaults__),
    "func_globals": (FunctionType, lambda function: function.__globals__),
}
CHANGED = frozenset(_METHODS) | frozenset(_FIELDS)


def attribute(owner: Any, name: str) -> Any:
    """`owner.name`, for a name in CHANGED. What the user's own classes define is left alone."""
    if name in _FIELDS:
        kind, field = _FIELDS[name]
        return field(owner) if isinstance(owner, kind) and not hasattr(owner, name) else getattr(owner, name)
    kind, method = _METHODS[name]
    if owner is kind or (owner is dict and kind is Mapping):
        return method
    if isinstance(owner, kind) and not is_user_code(getattr(type(owner), name, None)):
        return functools.partial(method, owner)
    return getattr(owner, name)


def is_user_code(function: Any) -> bool:
    return "xrange" in getattr(function, "__builtins__", ())
