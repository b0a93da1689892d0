"""Python 2.7's hash, and the order in which it walked a dict.

Both were the same on every run, so configs rely on them: a loop over a dict decides which layer is
`__fc_layer_0__`, and `hash(word) % size` which row of a table a word has.
"""

import functools
from collections import OrderedDict
from collections.abc import Collection, Iterable
from typing import Any

from converters.paddle import notes
from converters.paddle.python2 import strings

_WORD = 2**64
SMALLEST_TABLE = 8


class DictLiteral(dict):
    """A dict literal with so many entries that its hash table started larger, which changes its order."""

    def __init__(self, *entries: Any) -> None:
        super().__init__(*entries)
        self.written = len(self)


def _signed(value: int) -> int:
    value = (value + _WORD // 2) % _WORD - _WORD // 2
    return -2 if value == -1 else value


@functools.lru_cache(maxsize=1 << 16)
def _string_hash(value: str) -> int:
    codes = [strings.byte_of(character) for character in value]
    mixed = codes[0] << 7 if codes else 0
    for code in codes:
        mixed = (1000003 * mixed ^ code) % _WORD
    return _signed(mixed ^ len(codes))


def hash_of(value: Any) -> int:
    """`hash` on a 64-bit machine."""
    if isinstance(value, str | bytes):
        return _string_hash(strings.from_bytes(value))
    if isinstance(value, tuple):
        mixed, factor = 0x345678, 1000003
        for left, item in zip(reversed(range(len(value))), value, strict=True):
            mixed = (mixed ^ hash_of(item)) * factor % _WORD
            factor += 82520 + 2 * left
        return _signed(mixed + 97531)
    if isinstance(value, int) and abs(value) < _WORD // 2:
        return _signed(value)
    return hash(value)


def _table(entries: Iterable[tuple[int, Any]], more_than: int) -> list[Any]:
    table = [None] * max(SMALLEST_TABLE, 1 << more_than.bit_length())
    for entry in entries:
        _insert(table, entry)
    return table


def _insert(table: list[Any], entry: tuple[int, Any]) -> None:
    perturbation = entry[0]
    slot = perturbation % len(table)
    while table[slot]:
        slot = (5 * slot + perturbation + 1) % len(table)
        perturbation >>= 5
    table[slot] = entry


def _table_order(keys: Collection[Any]) -> list[Any]:
    table = _table((), getattr(keys, "written", 0))
    for used, key in enumerate(keys, 1):
        _insert(table, (hash_of(key) % _WORD, key))
        if 3 * used >= 2 * len(table):
            table = _table(filter(None, table), used * (2 if used > 50000 else 4))
    return [entry[1] for entry in table if entry]


def walk(items: Any) -> Any:
    """What a loop over `items` visits: the keys of a dict or set in Python 2's order, anything else as it is."""
    if isinstance(items, dict) and not isinstance(items, OrderedDict):
        return _table_order(items)
    if isinstance(items, set | frozenset) and len(items) > 1 and all(isinstance(item, str) for item in items):
        # Python 3 forgets the order of insertion, which settled collisions.
        notes.warn(
            "this walks a set of strings, whose order may differ from Python 2's",
            "If the order numbers words or layers, write the order that was trained with as a list.",
        )
        return _table_order(sorted(items))
    return items
