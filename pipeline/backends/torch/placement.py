"""Where a torch call runs: on the host, on the device, or wherever its operands are.

Every operation of the torch backend is written with the methods of `Placement`, which `recording.py` overrides.
Positional operands are moved as needed. Keyword operands, such as sizes, stay where they are.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from pipeline.ir.ops.tensors import Extent

Function = Callable[..., Any]

_NEVER_COMPILED: set[Function] = set()


def map_nested(change: Callable[[Any], Any], value: Any) -> Any:
    """Apply `change` to each item of nested lists and tuples."""
    if type(value) in (list, tuple):
        return type(value)([map_nested(change, each) for each in value])
    return change(value)


def flatten(value: Any) -> list[Any]:
    items: list[Any] = []
    map_nested(items.append, value)
    return items


def move(value: Any, device: torch.device) -> Any:
    return map_nested(lambda each: each.to(device, non_blocking=True) if isinstance(each, Tensor) else each, value)


def call_together(function: Function, device: torch.device, *operands: Any, **keywords: Any) -> Any:
    """Call a function on the device if any operand is there, and otherwise on the host."""
    if any(isinstance(each, Tensor) and not each.is_cpu for each in flatten(operands)):
        operands = move(operands, device)
    return function(*operands, **keywords)


def identity(value: Any) -> Any:
    return value


def never_compiled(function: Function) -> Function:
    """`torch.compiler.disable`, applied only while compiling, because it imports the whole compiler."""

    @wraps(function)
    def call(*operands: Any, **keywords: Any) -> Any:
        chosen = torch.compiler.disable(function) if torch.compiler.is_dynamo_compiling() else function
        return chosen(*operands, **keywords)

    _NEVER_COMPILED.add(call)
    return call


def is_never_compiled(function: object) -> bool:
    return function in _NEVER_COMPILED


def is_gpu(device: torch.device) -> bool:
    """Whether to take CUDA's path. The meta device does, so that the path can be inspected without a GPU."""
    return device.type != "cpu"


@dataclass(eq=False)
class Placement:
    """The base of the torch ops. It makes each call at once, and moves its operands as needed."""

    device: torch.device
    dtype: torch.dtype
    training: bool
    optimize: bool = False  # whether kernels may be used
    sparse_tables: frozenset[int] = frozenset()  # the `id` of each parameter that takes a sparse gradient
    towers: int = 1  # how many sibling layers the present layer stands for

    def run(self, function: Function, *operands: Any, **keywords: Any) -> Any:
        if self.device.type == "cpu":
            return function(*operands, **keywords)
        return call_together(function, self.device, *operands, **keywords)

    def on_device(self, function: Function, *operands: Any, **keywords: Any) -> Any:
        return function(*(operands if self.device.type == "cpu" else move(operands, self.device)), **keywords)

    def on_host(self, function: Function, *operands: Any, **keywords: Any) -> Any:
        """Call a function of index arithmetic, with no side effect, whose result stays on the host."""
        return function(*operands, **keywords)

    def check(self, function: Function, *operands: Any) -> None:
        """Call a function that raises an error for a bad batch."""
        function(*operands)

    def unpack(self, results: Any, count: int) -> Sequence[Any]:
        """The results of a call that has several."""
        return results

    def number(self, size: Extent) -> Any:
        """A size as a Python integer."""
        return size if isinstance(size, int) else self.on_host(int, size)

    def numbers(self, sizes: Sequence[Extent]) -> list[Any]:
        return [self.number(each) for each in sizes]

    def declare_rows(self, x: Any, rows: Extent) -> None:
        """State the size of x's first axis, so that index arithmetic need not wait for x."""
