"""Python 2's builtins, where they differ from Python 3's."""

import functools
import itertools
import math
import sys
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any

from converters.paddle.python2 import files, methods, operators, ordering, strings
from converters.paddle.python2.ordering import walk


class _UnicodeType(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, str) and strings.is_text(value)

    def __call__(cls, value: Any = "", encoding: str = "utf-8", errors: str = "strict") -> str:
        return strings.decode(value if isinstance(value, str | bytes) else str(value), encoding, errors)


def _map(function: Any, *sequences: Any) -> list[Any]:
    rows = itertools.zip_longest(*map(walk, sequences))
    if function is None:
        return list(rows if len(sequences) > 1 else walk(sequences[0]))
    return list(itertools.starmap(function, rows))


def _filter(function: Any, sequence: Any) -> Any:
    kept = list(filter(function, walk(sequence)))
    return "".join(kept) if isinstance(sequence, str) else tuple(kept) if isinstance(sequence, tuple) else kept


def _sorted(items: Any, cmp: Any = None, key: Any = None, reverse: bool = False) -> list[Any]:
    result = list(walk(items) if cmp or key else items)  # the order of arrival only breaks ties
    methods.sort(result, cmp, key, reverse)
    return result


def _round(number: float, ndigits: int = 0) -> float:
    """Python 2's `round`: halves go away from zero, and the result is a float."""
    if not math.isfinite(number):
        return float(number)
    return float(Decimal(float(number)).quantize(Decimal(1).scaleb(-ndigits), ROUND_HALF_UP, Context(prec=400)))


def _extreme(choose: Any, *values: Any, **options: Any) -> Any:
    """`max` and `min`, for which None is the smallest value."""
    if options:
        return choose(walk(values[0]) if len(values) == 1 else values, **options)
    items = list(values[0]) if len(values) == 1 else values
    try:
        return choose(items)
    except TypeError:
        return choose(items, key=functools.cmp_to_key(operators.three_way))


NAMES: dict[str, Any] = {
    "apply": lambda function, arguments=(), options=None: function(*arguments, **(options or {})),
    "basestring": str,
    "bytes": str,
    "chr": strings.character_of,
    "cmp": operators.three_way,
    "enumerate": lambda sequence, start=0: enumerate(walk(sequence), start),
    "exit": sys.exit,
    "file": files.open_file,
    "filter": _filter,
    "hash": ordering.hash_of,
    "intern": sys.intern,
    "iter": lambda source, *sentinel: iter(walk(source), *sentinel),
    "long": int,
    "map": _map,
    "max": functools.partial(_extreme, max),
    "min": functools.partial(_extreme, min),
    "open": files.open_file,
    "ord": strings.byte_of,
    "quit": sys.exit,
    "range": lambda *bounds: list(range(*bounds)),
    "raw_input": input,
    "reduce": functools.reduce,
    "reload": lambda module: module,
    "round": _round,
    "sorted": _sorted,
    "StandardError": Exception,
    "unichr": chr,
    "unicode": _UnicodeType("unicode", (), {}),
    "xrange": range,
    "zip": lambda *sequences: list(zip(*map(walk, sequences), strict=False)),
}
