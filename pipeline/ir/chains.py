"""Scores of paths through a chain of tags, written once for both backends.

A path's score is the sum of its tags' scores, of the transitions between them, and of a score each for starting and
ending on a tag. The weight is [tags + 2, tags]: the start row, the end row, then the transitions [from, to].
"""

from collections.abc import Sequence
from typing import Literal

from pipeline.ir.ops import Ops
from pipeline.ir.ops.control import Iteration
from pipeline.ir.segments import from_padded, positions, previous, repeat_rows, to_padded
from pipeline.ir.values import Tensor

START, END, TRANSITIONS = range(3)  # rows of the weight


def path_score(ops: Ops, scores: Tensor, lengths: Tensor, weight: Tensor, path: Tensor) -> Tensor:
    """[sequences]: the score of the path that has the tag `path[i]` at each step `i`."""
    step, cells, tags = positions(ops, lengths), ops.reshape(weight, [-1]), ops.size(weight, 1)
    source_row = ops.where(step > 0, previous(ops, path) + TRANSITIONS, START)
    arriving = ops.gather(cells, source_row * tags + path)
    leaving = ops.where(step + 1 < repeat_rows(ops, lengths, lengths), 0, ops.gather(cells, path + tags * END))
    own = ops.squeeze(ops.gather_along(scores, ops.unsqueeze(path, 1), 1), 1)
    return ops.segment_reduce("sum", arriving + own + leaving, lengths)


def _arrivals(ops: Ops, weight: Tensor) -> Tensor:
    """The transitions as [to, from]."""
    return ops.transpose(ops.slice(weight, TRANSITIONS, None), [1, 0])


def _each_sequence(ops: Ops, row: Tensor, lengths: Tensor) -> Tensor:
    return ops.broadcast(row, [ops.size(lengths), ops.size(row)])


def _forward(ops: Ops, how: Literal["logsumexp", "max"], scores: Tensor, lengths: Tensor, weight: Tensor) -> Tensor:
    """[longest, sequences, tags]: the scores of all the paths up to each tag at each step, reduced."""
    padded, _ = to_padded(ops, scores, lengths, time_major=True)
    arrivals = _arrivals(ops, weight)

    def advance(step: Tensor, state: Sequence[Tensor]) -> Iteration:
        reached = state[0] + ops.gather(padded, step)
        return Iteration([ops.reduce(how, ops.unsqueeze(reached, 1) + arrivals, 2)], [reached])

    _, [reached] = ops.while_loop(ops.size(padded), advance, [_each_sequence(ops, ops.gather(weight, START), lengths)])
    return reached


def _before_end(ops: Ops, reached: Tensor, lengths: Tensor, back: Tensor | int) -> Tensor:
    """[sequences, tags]: each sequence's row of `reached`, `back` steps before its last."""
    count = ops.size(lengths)
    rows = ops.maximum(lengths - 1 - back, 0) * count + ops.arange(count)
    return ops.gather(ops.reshape(reached, [-1, ops.size(reached, 2)]), rows)


def log_partition(ops: Ops, scores: Tensor, lengths: Tensor, weight: Tensor) -> Tensor:
    """The forward algorithm."""
    last = _before_end(ops, _forward(ops, "logsumexp", scores, lengths, weight), lengths, 0)
    return ops.where(lengths > 0, ops.reduce("logsumexp", last + ops.gather(weight, END), 1), 0)


def best_path(ops: Ops, scores: Tensor, lengths: Tensor, weight: Tensor) -> Tensor:
    """[steps]: Viterbi's algorithm. Of equally good tags, the lowest is taken, from the last step backwards."""
    weight = ops.stop_gradient(weight)
    reached, arrivals = _forward(ops, "max", ops.stop_gradient(scores), lengths, weight), _arrivals(ops, weight)

    def go_back(step: Tensor, state: Sequence[Tensor]) -> Iteration:
        """The state is the score of going from each tag to the one chosen after it."""
        best = ops.argmax(_before_end(ops, reached, lengths, step) + state[0], 1)
        return Iteration([ops.gather(arrivals, best)], [best])

    _, [path] = ops.while_loop(ops.size(reached), go_back, [_each_sequence(ops, ops.gather(weight, END), lengths)])
    return from_padded(ops, path, lengths, [], time_major=True, reverse=True)
