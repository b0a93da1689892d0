"""The beam search itself, for all samples at once. Scores are [samples, slots]; ids are [samples * slots, length]."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from pipeline.ir.ops import Ops
from pipeline.ir.ops.control import Iteration
from pipeline.ir.ops.tensors import Extent
from pipeline.ir.samples import take_samples, tensors_of, with_tensors
from pipeline.ir.types import Type
from pipeline.ir.values import Tensor, Value
from pipeline.layers.selection import count_per_row, masked_select

EMPTY = -math.inf  # the score of a slot that holds no hypothesis
NO_ID = -1  # fills a finished hypothesis up to the length of the others

# From each hypothesis's last id and memories, to the log probabilities of its next id, its next memories, and the
# further values to give along each result.
Step = Callable[[Tensor, Sequence[Value]], tuple[Tensor, list[Value], dict[str, Value]]]


def _best(ops: Ops, scores: Tensor, count: int, slots: int) -> tuple[Tensor, Tensor]:
    """The best of each sample's `slots` scores, and where they are among all scores, [samples * count]."""
    best, chosen = ops.top_k(scores, count)
    first = ops.to_device(ops.unsqueeze(ops.arange(ops.size(scores)) * slots, 1))
    return best, ops.reshape(chosen + first, [-1])


@dataclass(frozen=True)
class BeamDecoder:
    """Beam search. Each live hypothesis proposes its `beam` best ids; finished ones leave room for others."""

    start: int
    end: int
    beam: int
    results: int
    max_length: int
    drop_finished: bool

    def run(self, ops: Ops, step: Step, memories: Sequence[Value], samples: Extent, type: Type) -> Value:
        width = min(self.beam, type.size)
        slots, rows = self.beam * width, samples * self.beam
        also: dict[str, Value] = {}

        def advance(index: Tensor, state: Sequence[Tensor]) -> Iteration:
            live, sequences, finished, finished_ids, words, *carried = state
            probabilities, following, given = step(words, with_tensors(memories, carried))
            also.update(given)
            best, proposed = ops.top_k(probabilities, width)
            scores = ops.reshape(best + ops.reshape(live, [-1, 1]), [-1, slots])
            ends = ops.equal(ops.reshape(proposed, [-1, slots]), self.end) | (index + 1 >= self.max_length)
            recorded = proposed
            if also:  # a hypothesis then holds `row * size + id`, with the row counted over all steps
                recorded = proposed + ops.to_device(ops.unsqueeze(ops.arange(rows) + index * rows, 1)) * type.size

            def extended(chosen: Tensor) -> Tensor:
                last = ops.gather(ops.reshape(recorded, [-1, 1]), chosen)
                return ops.concat([ops.gather(sequences, chosen // width), last], 1)

            ended, chosen = _best(ops, ops.where(ends, scores, EMPTY), self.results, slots)
            finished, finished_ids = self._merged(ops, finished, finished_ids, ended, extended(chosen))
            live, chosen = _best(ops, ops.where(ends, EMPTY, scores), self.beam, slots)
            leading = ops.slice(live, 0, 1, 1)
            if self.drop_finished:
                trailing = ops.reduce("min", ops.where(live > EMPTY, live, leading), 1, keep=True)
                finished = ops.where(finished < trailing, EMPTY, finished)
            # Scores only fall, so a sample is settled once its results all beat its best live hypothesis.
            live = ops.where(ops.slice(finished, self.results - 1, None, 1) >= leading, EMPTY, live)
            kept = tensors_of(take_samples(ops, each, ops.to_host(chosen // width)) for each in following)
            words = ops.gather(ops.reshape(proposed, [-1]), chosen)
            again = ops.reduce("sum", ops.cast(ops.reshape(live > EMPTY, [-1]), "int"), 0) > 0
            state = [live, extended(chosen), finished, finished_ids, words, *(each for each, _ in kept)]
            return Iteration(state, [ops.stop_gradient(each.data) for each in also.values()], again)

        def start_ids(*shape: Extent) -> Tensor:
            return ops.to_device(ops.full(shape, self.start, "int"))

        state = [
            ops.broadcast(ops.constant([0.0] + [EMPTY] * (self.beam - 1)), [samples, self.beam]),
            start_ids(samples * self.beam, 1),
            ops.full([samples, self.results], EMPTY),
            start_ids(samples * self.results, 1),
            start_ids(samples * self.beam),
            *(tensor for tensor, _ in tensors_of(memories)),
        ]
        (_, _, finished, sequences, *_), emitted = ops.while_loop(self.max_length, advance, state)
        result = _packed(ops, type, finished, ops.slice(sequences, 1, None, 1))
        if not also:
            return result
        origins, parts = result.data // type.size, {}
        for (name, value), steps in zip(also.items(), emitted, strict=True):
            every_row = ops.reshape(steps, [-1, *value.type.shape] if value.type.kind == "dense" else [-1])
            parts[name] = Value(value.type, ops.gather(every_row, origins), result.lengths)
        return replace(result, data=result.data - origins * type.size, parts=parts)

    def _merged(
        self, ops: Ops, scores: Tensor, sequences: Tensor, new_scores: Tensor, new: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The best of the hypotheses that finished before, and of those that finish now and are one id longer."""
        shape = [ops.size(scores), self.results, ops.size(new, 1)]
        both = ops.concat([ops.reshape(ops.pad(sequences, 0, 1, 1, NO_ID), shape), ops.reshape(new, shape)], 1)
        best, chosen = _best(ops, ops.concat([scores, new_scores], 1), self.results, 2 * self.results)
        return best, ops.gather(ops.reshape(both, [-1, shape[2]]), chosen)


def _packed(ops: Ops, type: Type, scores: Tensor, sequences: Tensor) -> Value:
    found = scores > EMPTY
    rows = ops.nonzero(ops.reshape(found, [-1]))
    sequences = ops.gather(sequences, rows)
    real = sequences > NO_ID
    lengths = tuple(ops.to_host(count_per_row(ops, mask)) for mask in (found, real))
    ids = masked_select(ops, sequences, real)
    return Value(type, ids, lengths, scores=ops.gather(ops.reshape(scores, [-1]), rows))
