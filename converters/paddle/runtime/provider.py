"""`paddle.trainer.PyDataProvider2`: the input types and the `provider` decorator."""

import collections
import functools
import inspect
import itertools
import logging
import pickle
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

from converters.paddle.input_types import TYPE_NAMES, TYPES, InputType, Kind
from converters.paddle.notes import ConfigError
from converters.paddle.python2.library import by_name

_ALIASES = {
    "dense_slot": "dense_vector",
    "dense_array": "dense_vector",
    "sparse_non_value_slot": "sparse_binary_vector",
    "sparse_value_slot": "sparse_float_vector",
    "sparse_vector": "sparse_float_vector",
    "sparse_vector_sequence": "sparse_float_vector_sequence",
    "sparse_vector_sub_sequence": "sparse_float_vector_sub_sequence",
    "index_slot": "integer_value",
    "integer_sequence": "integer_value_sequence",
}


def _type_function(name: str, kind: Kind, depth: int) -> Callable[..., InputType]:
    def describe(dim: Any = None, seq_type: int = depth, *, value_range: Any = None) -> InputType:
        size = value_range if dim is None else dim
        if size is None or isinstance(size, str) or size < 0 or size != int(size):
            raise ConfigError(f"{name}() needs a whole number as its size, not {size!r}")
        return InputType(kind, int(size), seq_type)

    describe.__name__ = describe.__qualname__ = name
    return describe


def _input_type(dim: int, seq_type: int, tp: int) -> InputType:
    return InputType(list(TYPE_NAMES)[tp], dim, seq_type)


DATA_TYPES: dict[str, Any] = {name: _type_function(name, kind, depth) for name, (kind, depth) in TYPES.items()}
DATA_TYPES |= {alias: DATA_TYPES[name] for alias, name in _ALIASES.items()} | {
    "InputType": _input_type,
    "SequenceType": SimpleNamespace(NO_SEQUENCE=0, SEQUENCE=1, SUB_SEQUENCE=2),
    "DataType": SimpleNamespace(Dense=0, SparseNonValue=1, SparseValue=2, Index=3),
}


@dataclass
class Provider:
    """The `provider` decorator, with legacy's arguments, and then the generator of rows that it was put on."""

    input_types: Any = None
    should_shuffle: Any = None
    pool_size: int = -1
    min_pool_size: int = -1
    can_over_batch_size: bool = True
    calc_batch_size: Any = None
    cache: int = 0
    check: bool = False
    check_fail_continue: bool = False
    init_hook: Any = None
    slots: Any = None  # the early name of `input_types`
    generator: Any = None

    def __call__(self, file_list: list[str], **arguments: Any) -> SimpleNamespace:
        """The provider's `settings` after its hook has run, with its types in `slots`."""
        settings = SimpleNamespace(**vars(self), file_list=file_list, input_order=arguments.get("input_order"))
        vars(settings).update(logger=logging.getLogger(""), input_types=None, slots=None)
        if self.init_hook:
            self.init_hook(settings, **_accepted(self.init_hook, {"file_list": file_list, **arguments}))
        # Legacy's precedence: the hook's input_types, then the decorator's, then the hook's slots.
        settings.slots = settings.input_types or self.input_types or self.slots or settings.slots
        return settings


def _accepted(hook: Callable[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments without those of legacy's own that the hook does not take, since earlier releases passed fewer."""
    parameters = inspect.signature(hook).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return arguments
    unwanted = {"file_list", "is_train", "input_order"} - set(parameters)
    return {name: value for name, value in arguments.items() if name not in unwanted}


def provider(*arguments: Any, **options: Any) -> Callable[[Callable[..., Any]], Provider]:
    """The `@provider` decorator. Like legacy's, it ignores options that it does not know."""
    known = {key: value for key, value in options.items() if hasattr(Provider, key)}
    return lambda generator: replace(Provider(*arguments, **known), generator=generator)


NAMES: dict[str, Any] = DATA_TYPES | {
    "provider": provider,
    "CacheType": SimpleNamespace(NO_CACHE=0, CACHE_PASS_IN_MEM=1),
    # The module had no __all__, so providers got its imports with `import *`.
    **by_name(collections, functools, itertools, logging),
    "cPickle": pickle,
}
