"""Index arithmetic on packed sequences and sparse rows, written once for both backends."""

from collections.abc import Sequence

from pipeline.ir.ops import Ops
from pipeline.ir.ops.tensors import Extent
from pipeline.ir.values import Tensor, Value


def row_count(ops: Ops, value: Value) -> Extent:
    return ops.size(value.data if value.counts is None else value.counts)


def sample_count(ops: Ops, value: Value) -> Extent:
    return ops.size(value.lengths[0]) if value.lengths else row_count(ops, value)


def flat(ops: Ops, value: Value) -> Tensor:
    """Dense rows as [rows, size]."""
    return value.data if len(value.type.shape) == 1 else ops.reshape(value.data, [-1, value.type.size])


def shaped(ops: Ops, rows: Tensor, shape: Sequence[int]) -> Tensor:
    """The reverse of `flat`."""
    return rows if len(shape) == 1 else ops.reshape(rows, [-1, *shape])


def starts(ops: Ops, lengths: Tensor) -> Tensor:
    """[sequences]: the row at which each sequence starts."""
    return ops.cumsum(lengths) - lengths


def repeat_rows(ops: Ops, x: Tensor, lengths: Tensor) -> Tensor:
    """Row `i` of x, `lengths[i]` times."""
    return ops.gather(x, ops.segment_ids(lengths))


def positions(ops: Ops, lengths: Tensor) -> Tensor:
    """[steps]: each step's position within its sequence."""
    first = repeat_rows(ops, starts(ops, lengths), lengths)
    return ops.arange(ops.size(first)) - first


def spans(ops: Ops, first: Tensor, lengths: Tensor) -> Tensor:
    """The rows `first[i]` to `first[i] + lengths[i] - 1`, for each `i` in turn."""
    shift = repeat_rows(ops, first - starts(ops, lengths), lengths)
    return ops.arange(ops.size(shift)) + shift


def steps_per_sample(ops: Ops, value: Value) -> Tensor:
    """[samples]: the count of steps, through all sub-sequences."""
    if len(value.lengths) == 1:
        return value.lengths[0]
    return ops.segment_reduce("sum", value.lengths[1], value.lengths[0])


def longest(ops: Ops, lengths: Tensor) -> Extent:
    """The greatest length, or 1 if that is more, so that a loop over it always runs."""
    return ops.reduce("max", ops.pad(lengths, 0, 1, value=1), 0)


def gather_or_zero(ops: Ops, x: Tensor, indices: Tensor, valid: Tensor, fill: float = 0) -> Tensor:
    """Rows of x by index, and `fill` where the index is not valid."""
    return ops.gather(ops.pad(x, 1, 0, value=fill), ops.where(valid, indices + 1, 0))


def to_padded(
    ops: Ops, x: Tensor, lengths: Tensor, *, time_major: bool = False, reverse: bool = False, fill: float = 0
) -> tuple[Tensor, Tensor]:
    """[sequences, longest, ...] and the mask of real steps. `reverse` turns each sequence round, padding still last."""
    across, along = (0, 1) if time_major else (1, 0)
    step = ops.unsqueeze(ops.arange(longest(ops, lengths)), along)
    first, length = ops.unsqueeze(starts(ops, lengths), across), ops.unsqueeze(lengths, across)
    mask = step < length
    return gather_or_zero(ops, x, first + (length - 1 - step if reverse else step), mask, fill), mask


def from_padded(
    ops: Ops, padded: Tensor, lengths: Tensor, row: Sequence[int], *, time_major: bool = False, reverse: bool = False
) -> Tensor:
    """The reverse of `to_padded`. `row` is the shape of one step."""
    owner, step = ops.segment_ids(lengths), positions(ops, lengths)
    if reverse:
        step = ops.gather(lengths, owner) - 1 - step
    rows = step * ops.size(lengths) + owner if time_major else owner * longest(ops, lengths) + step
    return ops.gather(ops.reshape(padded, [-1, *row]), rows)


def interleave(ops: Ops, lengths: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Join packings sequence by sequence. Gives the order to take their concatenated rows in, and the lengths."""
    table = ops.concat([ops.unsqueeze(each, 0) for each in lengths])  # [parts, sequences]
    first = ops.reshape(starts(ops, ops.reshape(table, [-1])), [len(lengths), -1])
    by_sequence = [ops.reshape(ops.transpose(each, [1, 0]), [-1]) for each in (first, table)]
    return spans(ops, *by_sequence), ops.reduce("sum", table, 0)


def segment_softmax(ops: Ops, x: Tensor, lengths: Tensor) -> Tensor:
    """Softmax over the steps of each sequence, column by column."""
    largest = ops.segment_reduce("max", ops.stop_gradient(x), lengths)
    raised = ops.apply("exp", x - repeat_rows(ops, largest, lengths))
    return raised / repeat_rows(ops, ops.segment_reduce("sum", raised, lengths), lengths)


def segment_log_sum_exp(ops: Ops, x: Tensor, lengths: Tensor) -> Tensor:
    """[sequences, ...]: the log of the sum of the exponentials of each sequence, which must have a finite step."""
    largest = ops.segment_reduce("max", ops.stop_gradient(x), lengths)
    raised = ops.apply("exp", x - repeat_rows(ops, largest, lengths))
    return ops.apply("log", ops.segment_reduce("sum", raised, lengths)) + largest


def spread(ops: Ops, value: Value, like: Value) -> Tensor:
    """A value's rows, each repeated over the deeper levels of `like`."""
    data = value.data
    for lengths in like.lengths[len(value.lengths) :]:
        data = repeat_rows(ops, data, lengths)
    return data


def take_rows(ops: Ops, value: Value, rows: Tensor, *lengths: Tensor) -> Value:
    """Rows of any kind by index, in sequences of these lengths."""
    if value.counts is None:
        return Value(value.type, ops.gather(value.data, rows), lengths)
    counts = ops.gather(value.counts, rows)
    entries = spans(ops, ops.gather(starts(ops, value.counts), rows), counts)
    values = None if value.values is None else ops.gather(value.values, entries)
    return Value(value.type, ops.gather(value.data, entries), lengths, counts, values)


def count_where(ops: Ops, mask: Tensor, lengths: Tensor) -> Tensor:
    """[sequences]: at how many steps of each a mask holds."""
    return ops.segment_reduce("sum", ops.cast(mask, "int"), lengths)


def previous(ops: Ops, x: Tensor) -> Tensor:
    """The row before each row, whichever sequence that is in; zeros before the first."""
    return ops.slice(ops.pad(x, 1, 0), 0, ops.size(x))
