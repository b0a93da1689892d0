"""Records what layers do, with symbols in place of tensors, as the ONNX backend does.

A symbol is `ahead` if it depends only on the batch's lengths and ids, so that it can be computed before the step.
`program.py` turns the symbols into one function for that index arithmetic and one for the step.
"""

import itertools
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor

from pipeline.backends.torch.control import run_loop
from pipeline.backends.torch.ops import TorchOps
from pipeline.backends.torch.placement import (
    Function,
    call_together,
    flatten,
    identity,
    is_gpu,
    map_nested,
    move,
    never_compiled,
)
from pipeline.backends.torch.symbols import NeedsValues, RecordedTensor, to_function
from pipeline.backends.torch.transfer import mark_for_transfer
from pipeline.ir.ops.control import Body, Iteration, RaggedRows
from pipeline.ir.ops.tensors import Extent
from pipeline.ir.values import DType


class RecordingOps(TorchOps):
    """Records each operation, and runs none."""

    def __init__(self, device: torch.device, dtype: torch.dtype, training: bool) -> None:
        super().__init__(device, dtype, training, optimize=True)
        self.checks: list[RecordedTensor] = []  # calls that are kept although nothing uses their results
        self._loop: tuple[int, ...] = ()
        self._numbers = itertools.count()
        self._known: dict[Hashable, RecordedTensor] = {}  # index arithmetic that has been recorded

    def input(self, *, ahead: bool, on_device: bool, shape: tuple[int, ...] | None = None) -> RecordedTensor:
        """An argument of the program, or of a loop's body."""
        return RecordedTensor(self, next(self._numbers), None, (), {}, ahead, on_device, self._loop, known_shape=shape)

    def run(self, function: Function, *operands: Any, **keywords: Any) -> RecordedTensor:
        on_device = any(each.on_device for each in _symbols(operands))
        if _is_ahead(operands, keywords):
            return self._record_ahead(function, operands, keywords, on_device)
        if on_device:
            return self.on_device(function, *operands, **keywords)
        if is_gpu(self.device):  # a loop's state may have moved to the device
            function, operands = call_together, (function, self.device, *operands)
        return self._record_step(function, operands, keywords, on_device=False)

    def on_device(self, function: Function, *operands: Any, **keywords: Any) -> RecordedTensor:
        return self._record_step(function, map_nested(self._device_copy, operands), keywords, on_device=True)

    def on_host(self, function: Function, *operands: Any, **keywords: Any) -> RecordedTensor:
        record = self._record_ahead if _is_ahead(operands, keywords) else self._record_step
        return record(function, operands, keywords, on_device=False)

    def check(self, function: Function, *operands: Any) -> None:
        self.checks.append(self.on_host(function, *operands))

    def unpack(self, results: RecordedTensor, count: int) -> list[RecordedTensor]:
        return [self.run(operator.getitem, results, index) for index in range(count)]

    def declare_rows(self, x: Any, rows: Extent) -> None:
        if isinstance(x, RecordedTensor) and not x.ahead and _is_ahead([rows], {}):
            x.rows = rows

    def size(self, x: Any, axis: int = 0) -> Extent:
        is_declared = axis == 0 and isinstance(x, RecordedTensor) and x.rows is not None
        return x.rows if is_declared else super().size(x, axis)

    def constant(self, values: Any, dtype: DType = "float") -> Any:
        made = super().constant(values, dtype)
        if dtype != "float":
            return made
        number = next(self._numbers)
        return RecordedTensor(self, number, identity, (made,), {}, ahead=False, on_device=True, loop=self._loop)

    def custom_gradient(self, x: Any, change: Callable[[Any], Any]) -> NoReturn:
        raise NeedsValues("a custom gradient is Python code that runs in the backward pass")

    def placed(self, value: Any) -> Any:
        """A result as the step gives it. Ids that were computed ahead go to the device."""
        return map_nested(lambda each: self._device_copy(each) if _is_on_device(each) else each, value)

    def while_loop(self, count: Extent, body: Body, state: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        count, outside = self.number(count), self._loop
        inside = self._loop = (*outside, next(self._numbers))
        # A fixed count is only a bound, as in a beam search, so most of its iterations may never run.
        index = self.input(ahead=isinstance(count, RecordedTensor) and count.ahead, on_device=False)
        carried = [self.input(ahead=False, on_device=_is_on_device(each)) for each in state]
        iteration = body(index, carried)
        following = [
            self._device_copy(new) if old.on_device else new for old, new in zip(carried, iteration.state, strict=True)
        ]
        emitted = [each.data if isinstance(each, RaggedRows) else each for each in iteration.emit]
        outputs = self.placed([following, emitted, iteration.again])
        self._loop = outside

        def in_step(symbol: RecordedTensor) -> bool:
            return symbol.loop == inside and not symbol.ahead

        def in_host(symbol: RecordedTensor) -> bool:
            return symbol.loop == inside and symbol.ahead

        step, needed = to_function([index, *carried], outputs, in_step, self.checks)
        host, host_needs = to_function([index], [each for each in needed if in_host(each)], in_host, self.checks)
        recorded = _RecordedLoop(
            step,
            varies=tuple(in_host(each) for each in needed),
            ragged=tuple(isinstance(each, RaggedRows) for each in iteration.emit),
        )
        feeds = self.on_host(_for_each_iteration, host, count, host_needs) if index.ahead else None
        fixed = [each for each in needed if not in_host(each)]
        operands = recorded, count, feeds, fixed, self.placed(list(state))
        results = self._record_step(_run_recorded_loop, operands, {}, on_device=False)
        found = [
            self._record_step(operator.getitem, (results, place), {}, _is_on_device(each))
            for place, each in enumerate([*following, *emitted])
        ]
        return found[: len(state)], found[len(state) :]

    def _device_copy(self, value: Any) -> Any:
        if not isinstance(value, RecordedTensor) or not is_gpu(self.device) or (value.on_device and not value.ahead):
            return value
        if value.ahead:
            return self._record_ahead(mark_for_transfer, (value,), {}, on_device=False)
        return self._record_step(move, (value, self.device), {}, on_device=True)

    def _record_step(
        self, function: Function, operands: Any, keywords: dict[str, Any], on_device: bool
    ) -> RecordedTensor:
        _symbols([operands, *keywords.values()])  # refuses a real tensor
        return RecordedTensor(self, next(self._numbers), function, operands, keywords, False, on_device, self._loop)

    def _record_ahead(
        self, function: Function, operands: Any, keywords: dict[str, Any], on_device: bool
    ) -> RecordedTensor:
        """Record a call of the host function. Equal calls are merged, and hoisted out of loops where possible."""
        arguments = [operands, *keywords.values()]
        key = function, on_device, tuple(keywords), _as_key(arguments)
        if key not in self._known:
            loop = max((each.loop for each in _symbols(arguments)), key=len, default=())
            number = next(self._numbers)
            self._known[key] = RecordedTensor(self, number, function, operands, keywords, True, on_device, loop)
        return self._known[key]


def _symbols(arguments: Any) -> list[RecordedTensor]:
    items = flatten(arguments)
    if any(isinstance(each, Tensor) for each in items):
        raise NeedsValues("a layer made a tensor with torch itself")
    return [each for each in items if isinstance(each, RecordedTensor)]


def _is_ahead(operands: Any, keywords: dict[str, Any]) -> bool:
    return all(each.ahead for each in _symbols([operands, *keywords.values()]))


def _is_on_device(value: Any) -> bool:
    return isinstance(value, RecordedTensor) and value.on_device


def _as_key(value: Any) -> Any:
    if type(value) in (list, tuple):
        return tuple(map(_as_key, value))
    return (type(value), value) if isinstance(value, int | float | str) else id(value)


@dataclass(frozen=True)
class _RecordedLoop:
    step: Function  # (index, *state, *needed) -> (state, emitted, again)
    varies: tuple[bool, ...]  # for each needed value, whether it is computed ahead for each iteration
    ragged: tuple[bool, ...]  # for each emitted tensor


def _for_each_iteration(host: Function, count: int, needs: list[Any]) -> list[Any]:
    return [host(index, *needs) for index in torch.arange(count)]


@never_compiled
def _run_recorded_loop(
    loop: _RecordedLoop, count: int, feeds: list[Any] | None, fixed: list[Any], state: list[Tensor]
) -> list[Tensor]:
    def body(index: Tensor, state: Sequence[Tensor]) -> Iteration:
        varying, constant = iter(feeds[index] if feeds else ()), iter(fixed)
        needed = [next(varying if varies else constant) for varies in loop.varies]
        following, emitted, again = loop.step(index, *state, *needed)
        emitted = [RaggedRows(each) if ragged else each for each, ragged in zip(emitted, loop.ragged, strict=True)]
        return Iteration(following, emitted, again)

    last, joined = run_loop(count, body, state)
    return last + joined
