"""A recorded call, and turning recorded calls into a `torch.fx` function."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import fx

from pipeline.backends.torch.placement import Function, Placement, flatten, map_nested

LITERALS = (bool, int, float, str, type(None), torch.dtype)


class NeedsValues(TypeError):
    """A layer uses a tensor in a way that `Ops` does not offer, so it cannot be recorded."""


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise NeedsValues("a layer uses a tensor's values, or calls torch itself")


@dataclass(eq=False, repr=False)
class RecordedTensor:
    """The result of one call. It has the operators of a tensor, and nothing else but a weight's shape."""

    ops: Placement
    number: int  # calls run in the order of their numbers
    function: Function | None  # None for an argument
    operands: Sequence[Any]
    keywords: dict[str, Any]
    ahead: bool
    on_device: bool  # if it is also `ahead`, it is computed on the host and then copied
    loop: tuple[int, ...]  # the loops that it is in, outermost first
    rows: Any = None  # the size of its first axis, where that is known ahead
    known_shape: tuple[int, ...] | None = None  # only a weight has one

    __array_ufunc__ = None  # so that a numpy number on the left gives way to our operators
    __torch_function__ = classmethod(_refuse)
    __bool__ = __eq__ = __ne__ = _refuse  # Python's defaults for these would give wrong answers
    __getitem__ = __setitem__ = __len__ = __index__ = __abs__ = _refuse

    def __hash__(self) -> int:
        return self.number

    @property
    def shape(self) -> tuple[int, ...]:
        if self.known_shape is None:
            raise NeedsValues("a layer reads `shape` of a tensor that is not a weight")
        return self.known_shape

    def __getattr__(self, name: str) -> NoReturn:
        raise NeedsValues(f"a layer reads `{name}` of a tensor")


def _add_operator(name: str) -> None:
    function = getattr(operator, f"__{name}__")
    setattr(RecordedTensor, f"__{name}__", lambda self, *other: self.ops.run(function, self, *other))
    setattr(RecordedTensor, f"__r{name}__", lambda self, other: self.ops.run(function, other, self))


for _name in "add sub mul truediv floordiv mod matmul pow and or lt le gt ge neg invert".split():  # noqa: SIM905
    _add_operator(_name)


def to_function(
    arguments: Sequence[RecordedTensor],
    outputs: Any,
    is_inside: Callable[[RecordedTensor], bool],
    checks: Iterable[RecordedTensor],
) -> tuple[fx.GraphModule, list[RecordedTensor]]:
    """The calls that are inside, and that the outputs or the checks need, as a function.

    It takes `arguments` and then the symbols from outside that it needs, which are also returned.
    """
    reached: dict[int, RecordedTensor] = {}
    pending = [*flatten(outputs), *filter(is_inside, checks)]
    while pending:
        symbol = pending.pop()
        if isinstance(symbol, RecordedTensor) and symbol.number not in reached:
            reached[symbol.number] = symbol
            if is_inside(symbol):
                pending += flatten([symbol.operands, *symbol.keywords.values()])
    for symbol in arguments:
        reached.pop(symbol.number, None)
    ordered = [reached[number] for number in sorted(reached)]
    needed = [each for each in ordered if not (is_inside(each) and each.function)]

    graph, constants = fx.Graph(), dict[str, Any]()
    nodes = {each.number: graph.placeholder(f"value_{each.number}") for each in [*arguments, *needed]}

    def as_argument(value: Any) -> Any:
        if isinstance(value, RecordedTensor):
            return nodes[value.number]
        if type(value) in LITERALS:
            return value
        name = f"constant_{len(constants)}"
        constants[name] = value
        return graph.get_attr(name)

    for symbol in ordered:
        if symbol.function and symbol.number not in nodes:
            operands = map_nested(as_argument, tuple(symbol.operands))
            keywords = {name: map_nested(as_argument, each) for name, each in symbol.keywords.items()}
            nodes[symbol.number] = graph.call_function(symbol.function, operands, keywords)
    graph.output(map_nested(as_argument, outputs))
    return fx.GraphModule(constants, graph), needed
