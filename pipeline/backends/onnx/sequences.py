"""`SequenceOps` as ONNX nodes."""

from collections.abc import Sequence
from typing import cast

from pipeline.backends.onnx.builder import Symbol
from pipeline.ir import chains
from pipeline.ir.ops import Ops
from pipeline.ir.ops.control import Iteration
from pipeline.ir.ops.sequences import SequenceOps
from pipeline.ir.segments import to_padded

NEVER = -1e30  # the logarithm of zero, kept finite


class OnnxSequenceOps(SequenceOps):
    def log_partition(self, scores: Symbol, lengths: Symbol, weight: Symbol) -> Symbol:
        return chains.log_partition(cast(Ops, self), scores, lengths, weight)

    def ctc(self, logs: Symbol, lengths: Symbol, labels: Symbol, label_lengths: Symbol, blank: int) -> Symbol:
        """The forward algorithm. The states are a label's symbols, with a blank before, between and after them."""
        ops = cast(Ops, self)
        frames, running = to_padded(ops, logs, lengths, time_major=True)
        symbols, _ = to_padded(ops, labels, label_lengths, fill=blank)
        count, width = ops.size(symbols), ops.size(symbols, 1) * 2 + 1
        state = ops.arange(width)
        classes = ops.where(state % 2 > 0, ops.gather(ops.pad(symbols, 0, 1, 1), state // 2, 1), blank)

        def shifted(x: Symbol, by: int, fill: float) -> Symbol:
            return ops.slice(ops.pad(x, by, 0, 1, fill), 0, width, 1)

        cannot_skip = ops.equal(classes, shifted(classes, 2, blank))

        def advance(step: Symbol, carried: Sequence[Symbol]) -> Iteration:
            [reached] = carried
            ways = reached, shifted(reached, 1, NEVER), ops.where(cannot_skip, NEVER, shifted(reached, 2, NEVER))
            arrived = ops.reduce("logsumexp", ops.concat([ops.unsqueeze(each, 2) for each in ways], 2), 2)
            moved = arrived + ops.gather_along(ops.gather(frames, step), classes, 1)
            return Iteration([ops.where(ops.unsqueeze(ops.gather(running, step), 1), moved, reached)])

        start = ops.where(state > 0, NEVER, ops.full([count, width], 0))
        [reached], _ = ops.while_loop(ops.size(frames), advance, [start])
        last_two = ops.unsqueeze(label_lengths * 2, 1) + ops.arange(2)
        return -ops.reduce("logsumexp", ops.gather_along(ops.pad(reached, 1, 0, 1, NEVER), last_two, 1), 1)
