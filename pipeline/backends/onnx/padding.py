"""Between packed steps and the [time, sequences, width] that ONNX's cells take."""

from collections.abc import Callable
from typing import Any

from pipeline.backends.onnx.builder import BOOL, INT, Symbol
from pipeline.ir.segments import from_padded, to_padded

Arranging = Callable[[], Symbol]


def _unless_alone(ops: Any, lengths: Symbol, kind: tuple[str, bool], alone: Arranging, usual: Arranging) -> Symbol:
    """One sequence needs no padding, unless it is empty. That spares it some twenty nodes of indices.

    Only the first of each kind branches. Towers go on to share their indices, which branches could not.
    """
    if ops.target != "cpu" or ops.filled_with.get(lengths) or (lengths, kind) in ops.arranged:
        return usual()
    ops.arranged.add((lengths, kind))
    single = ops.equal(ops.node("Size", lengths, dtype=INT), 1)
    filled = ops.convert(ops.node("ReduceSum", lengths, keepdims=0), BOOL)
    return ops.choose(single & filled, lambda: [alone()], lambda: [usual()])[0]


def _turned(ops: Any, x: Symbol, reverse: bool) -> Symbol:
    return ops.node("Slice", x, *(ops.literal([each]) for each in (-1, -(2**63), 0, -1))) if reverse else x


def by_time(ops: Any, x: Symbol, lengths: Symbol, reverse: bool) -> Symbol:
    """The padding may hold anything, as no real step comes after it."""
    if (x, lengths, reverse) in ops.padded:
        return ops.padded[x, lengths, reverse]
    length = ops.filled_with.get(lengths)
    source, function = ops.row_by_row.get(x, (None, None))
    # Arranging the source is less work, and towers share it. A product is not worth taking of padding, though.
    if source is not None and (length or source.dtype.kind == "i"):
        return function(by_time(ops, source, lengths, reverse))
    if length and not reverse and x.dtype.kind == "f":
        return ops.transpose(ops.reshape(x, [ops.size(lengths), length, ops.size(x, 1)]), [1, 0, 2])
    padded = _unless_alone(
        ops,
        lengths,
        ("pad", reverse),
        lambda: ops.unsqueeze(_turned(ops, x, reverse), 1),
        lambda: to_padded(ops, x, lengths, time_major=True, reverse=reverse)[0],
    )
    if len(ops.frames) == 1:  # what a loop's body makes is not there after it
        ops.padded[x, lengths, reverse] = padded
    return padded


def packed(ops: Any, padded: Symbol, lengths: Symbol, size: int, reverse: bool) -> Symbol:
    """The reverse of `by_time`."""
    steps = _unless_alone(
        ops,
        lengths,
        ("pack", reverse),
        lambda: _turned(ops, ops.squeeze(padded, 1), reverse),
        lambda: from_padded(ops, padded, lengths, [size], time_major=True, reverse=reverse),
    )
    ops.padded[steps, lengths, reverse] = padded
    return steps
