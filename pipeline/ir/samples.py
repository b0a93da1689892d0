"""Indexing and slicing whole samples of a packed value, of any kind and depth.

Each tensor of a value runs along one axis. Axis 0 counts samples, each sequence level adds an axis, and the entries of
sparse rows add a last one. `_fan_out` gives, for each item of an axis, how many items of the next it has.
"""

from collections.abc import Callable, Iterable, Sequence

from pipeline.ir.ops import Ops
from pipeline.ir.ops.tensors import Extent
from pipeline.ir.segments import spans, starts
from pipeline.ir.values import Tensor, Value


def _fan_out(value: Value) -> list[Tensor]:
    return [*value.lengths] if value.counts is None else [*value.lengths, value.counts]


def _mapped(value: Value, change: Callable[[Tensor, int], Tensor]) -> Value:
    """The value with `change(tensor, axis)` in place of each tensor."""
    rows, last = len(value.lengths), len(_fan_out(value))

    def optional(tensor: Tensor | None, axis: int) -> Tensor | None:
        return None if tensor is None else change(tensor, axis)

    return Value(
        value.type,
        change(value.data, last),
        tuple(change(each, axis) for axis, each in enumerate(value.lengths)),
        optional(value.counts, rows),
        optional(value.values, last),
        tuple(change(each, rows) for each in value.dense_parts),
        optional(value.scores, rows - 1),
    )


def tensors_of(values: Iterable[Value]) -> list[tuple[Tensor, int]]:
    """Every tensor of these values, with its axis."""
    found: list[tuple[Tensor, int]] = []
    for value in values:
        _mapped(value, lambda tensor, axis: found.append((tensor, axis)))
    return found


def with_tensors(values: Iterable[Value], tensors: Iterable[Tensor]) -> list[Value]:
    """Values laid out like these, from tensors in the order of `tensors_of`."""
    given = iter(tensors)
    return [_mapped(value, lambda _tensor, _axis: next(given)) for value in values]


def take_samples(ops: Ops, value: Value, samples: Tensor) -> Value:
    """The samples with these numbers, which may repeat."""
    chosen = [samples]
    for lengths in _fan_out(value):
        chosen.append(spans(ops, ops.gather(starts(ops, lengths), chosen[-1]), ops.gather(lengths, chosen[-1])))
    return _mapped(value, lambda tensor, axis: ops.gather(tensor, chosen[axis]))


def first_samples(ops: Ops, value: Value, count: Extent) -> Value:
    counts = [count]
    for lengths in _fan_out(value):
        counts.append(ops.reduce("sum", ops.slice(lengths, 0, counts[-1]), 0))
    return _mapped(value, lambda tensor, axis: ops.slice(tensor, 0, counts[axis]))


def cut_samples(ops: Ops, values: Sequence[Value], counts: Tensor) -> Callable[[Tensor], list[Value]]:
    """Cut values into runs of `counts[i]` samples. Gives a function from `i` to that run of each."""
    pieces: list[Callable[[Tensor], Tensor]] = []
    for value in values:
        sizes = [counts]
        for lengths in _fan_out(value):
            sizes.append(ops.segment_reduce("sum", lengths, sizes[-1]))
        pieces += [ops.pieces(tensor, sizes[axis]) for tensor, axis in tensors_of([value])]
    return lambda index: with_tensors(values, (piece(index) for piece in pieces))
