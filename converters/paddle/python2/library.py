"""Give the standard library and numpy back what Python 2 code expects of them."""

import base64
import collections.abc
import functools
import hashlib
import inspect
import io
import itertools
import json
import math
import operator
import os
import pickle
import random
import re
import string
import struct
import sys
import time
import types
import urllib.parse
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from converters.paddle.python2 import files, methods, operators, strings

RENAMED = {
    "__builtin__": "builtins",
    "cPickle": "pickle",
    "commands": "subprocess",
    "ConfigParser": "configparser",
    "copy_reg": "copyreg",
    "exceptions": "builtins",
    "httplib": "http.client",
    "Queue": "queue",
    "thread": "_thread",
    "urllib2": "urllib.request",
    "urlparse": "urllib.parse",
    "UserDict": "collections",
}


def module_of(name: str, names: dict[str, Any]) -> types.ModuleType:
    module = types.ModuleType(name)
    vars(module).update(names)
    return module


def by_name(*values: Any) -> dict[str, Any]:
    """Functions, classes or modules, as the contents of a module."""
    return {value.__name__: value for value in values}


@functools.cache
def replaced() -> dict[str, types.ModuleType]:
    """Modules that the user's code alone must see changed, since libraries rely on today's."""
    rounding = {"floor": lambda x: float(math.floor(x)), "ceil": lambda x: float(math.ceil(x))}
    return {
        "math": module_of("math", vars(math) | rounding),
        "re": module_of("re", vars(re) | {"split": methods.split_at}),
        "io": module_of("io", vars(io) | {"BytesIO": files.StringFile, "open": _io_open}),
        "hashlib": module_of(
            "hashlib", vars(hashlib) | {name: functools.partial(_Hash, name) for name in hashlib.algorithms_guaranteed}
        ),
        "StringIO": module_of("StringIO", {"StringIO": files.StringFile}),
        "cStringIO": module_of("cStringIO", {"StringIO": files.StringFile}),
    }


def _io_open(name: Any, mode: str = "r", *rest: Any, **options: Any) -> Any:
    return files.open_file(name, mode) if "b" in mode else open(name, mode, *rest, **options)  # noqa: PTH123


class _Hash:
    def __init__(self, name: str, text: Any = b"") -> None:
        self.state = hashlib.new(name, strings.to_bytes(text))
        self.hexdigest = self.state.hexdigest

    def update(self, text: Any) -> None:
        self.state.update(strings.to_bytes(text))

    def digest(self) -> str:
        return strings.from_bytes(self.state.digest())


def _taking_byte_strings(function: Callable[..., Any], position: int = 0) -> Callable[..., Any]:
    """Wrap a function on bytes so that it also takes byte strings, and then returns byte strings."""

    def call(*arguments: Any, **options: Any) -> Any:
        if len(arguments) <= position or not isinstance(arguments[position], str):
            return function(*arguments, **options)
        given = (*arguments[:position], strings.to_bytes(arguments[position]), *arguments[position + 1 :])
        return _with_byte_strings(function(*given, **options), {})

    return call


def _with_byte_strings(value: Any, seen: dict[int, Any]) -> Any:
    """`value` with every `bytes` inside it made a byte string."""
    if isinstance(value, bytes | int | float | str):
        return strings.from_bytes(value)
    if type(value) in (tuple, set, frozenset):
        return type(value)(_with_byte_strings(item, seen) for item in value)
    if id(value) not in seen:
        seen[id(value)] = value
        if isinstance(value, list):
            value[:] = [_with_byte_strings(item, seen) for item in value]
        elif isinstance(value, dict):
            items = [(_with_byte_strings(key, seen), _with_byte_strings(item, seen)) for key, item in value.items()]
            value.clear()
            for key, item in items:
                value[key] = item
        elif hasattr(value, "__dict__") and not callable(value):
            _with_byte_strings(vars(value), seen)
    return value


def _unpickle(file: Any, **_: Any) -> Any:
    return _with_byte_strings(pickle.Unpickler(file, encoding="bytes").load(), {})


def _from_string(text: Any, dtype: Any = float, count: int = -1, sep: str = "") -> Any:
    if sep:
        return _parse_numbers(text, dtype, count, sep=sep)
    return np.frombuffer(strings.to_bytes(text), dtype, count).copy()


_parse_numbers = np.fromstring
_parse_json = json.loads


def _load_json(text: Any, encoding: str | None = None, **options: Any) -> Any:
    return _parse_json(strings.decode(text, encoding or "utf-8"), **options)


def install() -> None:
    """Patch modules in place. Each change adds a name or accepts more, so libraries are not disturbed."""
    patches: dict[Any, dict[str, Any]] = {
        sys: {"maxint": sys.maxsize, "setdefaultencoding": lambda _: None, "exc_clear": lambda: None},
        os: {"getcwdu": os.getcwd},
        operator: {"div": operators.divide},
        inspect: {"getargspec": inspect.getfullargspec},
        urllib: {name: getattr(urllib.parse, name) for name in ("quote", "unquote", "urlencode")},
        time: {"clock": time.process_time},
        itertools: {
            "izip": zip,
            "imap": map,
            "ifilter": filter,
            "ifilterfalse": itertools.filterfalse,
            "izip_longest": itertools.zip_longest,
        },
        string: {
            "letters": string.ascii_letters,
            "lowercase": string.ascii_lowercase,
            "uppercase": string.ascii_uppercase,
            "maketrans": str.maketrans,
            "atoi": int,
            "atof": float,
            "join": lambda words, sep=" ": sep.join(words),
        }
        | {name: method for name, method in vars(str).items() if name[0] != "_" and name not in ("join", "maketrans")},
        types: {f"{kind.__name__.title()}Type": kind for kind in (int, float, list, tuple, dict)}
        | {"StringType": str, "UnicodeType": str, "StringTypes": (str,), "LongType": int, "BooleanType": bool},
        collections: {name: getattr(collections.abc, name) for name in collections.abc.__all__ if name != "ByteString"},
        pickle: {"load": _unpickle, "loads": lambda text, **_: _unpickle(files.StringFile(text))},
        json: {"loads": _load_json},
        struct: {name: _taking_byte_strings(getattr(struct, name), 1) for name in ("unpack", "unpack_from")},
        zlib: {name: _taking_byte_strings(getattr(zlib, name)) for name in ("compress", "decompress", "crc32")},
        base64: {name: _taking_byte_strings(getattr(base64, name)) for name in ("b64encode", "b64decode")},
        np: {"float": float, "int": int, "object": object, "str": str, "Inf": np.inf, "NaN": np.nan}
        | {"product": np.prod, "fromstring": _from_string, "frombuffer": _taking_byte_strings(np.frombuffer)},
        # A seeded shuffle then splits the data as it did.
        random.Random: {"_randbelow": lambda generator, bound: int(generator.random() * bound)},
    }
    for module, names in patches.items():
        for name, value in names.items():
            setattr(module, name, value)
