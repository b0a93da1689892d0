"""The special methods of a Python 2 class, under the names that Python 3 looks for."""

import functools
import operator
from typing import Any

_RENAMED = {"next": "__next__", "__nonzero__": "__bool__", "__idiv__": "__itruediv__"}
_RELATIONS = ("eq", "ne", "lt", "le", "gt", "ge")


def _by_cmp(left: Any, relation: str, right: Any) -> Any:
    order = left.__cmp__(right)
    return order if order is NotImplemented else getattr(operator, relation)(order, 0)


def modernised(kind: Any) -> Any:
    """A decorator, put on every class of the user's, that adds Python 3's names for its special methods."""
    own = dict(vars(kind))
    added = {new: own[old] for old, new in _RENAMED.items() if old in own}
    if "__cmp__" in own:
        added |= {f"__{each}__": functools.partialmethod(_by_cmp, each) for each in _RELATIONS}
    for name in added.keys() - own.keys():
        setattr(kind, name, added[name])
    if "__eq__" in own and kind.__hash__ is None:
        kind.__hash__ = kind.__base__.__hash__
    return kind
