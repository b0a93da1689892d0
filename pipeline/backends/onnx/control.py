"""`ControlOps` as ONNX nodes."""

from collections.abc import Callable, Sequence

import onnx_ir as ir

from pipeline.backends.onnx.builder import BOOL, INT, Symbol
from pipeline.backends.onnx.tensors import OnnxTensorOps
from pipeline.ir.ops.control import Body, ControlOps, RaggedRows
from pipeline.ir.ops.tensors import Extent


class OnnxControlOps(OnnxTensorOps, ControlOps):
    def while_loop(self, count: Extent, body: Body, state: Sequence[Symbol]) -> tuple[list[Symbol], list[Symbol]]:
        """A `Loop`. Its scan outputs keep one shape, so ragged rows are padded to their bound, or else go in a list."""
        step, going = self.fresh("step", INT, []), self.fresh("going", BOOL, [])
        carried = [self.fresh("state", each.dtype) for each in state]
        with self.subgraph([step, going, *carried]) as graph:
            iteration = body(step, carried)
            self.output(going if iteration.again is None else iteration.again, shape=[])
            unbounded = [each.data for each in iteration.emit if isinstance(each, RaggedRows) and each.most is None]
            lists = [self._appended(rows) for rows in unbounded]
            stacked = [tensor for each in iteration.emit for tensor in self._to_stack(each)]
            outputs = [*iteration.state, *lists, *stacked]
            for each in outputs:
                self.output(each)
        given = [self.extent(count), self.literal(True, BOOL), *state, *map(self._empty_list, lists)]
        results = self.nodes("Loop", given, [each.dtype for each in outputs], body=graph)
        filled = map(_as_list, results[len(state) :])
        stacks = iter(results[len(state) + len(lists) :])

        def collected(emitted: Symbol | RaggedRows) -> Symbol:
            if not isinstance(emitted, RaggedRows):
                return next(stacks)
            if emitted.most is None:
                return self.node("ConcatFromSequence", next(filled), axis=0)
            return self._without_padding(next(stacks), next(stacks))

        return results[: len(state)], list(map(collected, iteration.emit))

    def _appended(self, rows: Symbol) -> Symbol:
        """Gives the loop's body a list as one more input, and adds rows to it."""
        earlier = _as_list(self.fresh("list", rows.dtype))
        self.graph.inputs.append(earlier.value)
        return _as_list(self.node("SequenceInsert", earlier, rows))

    def _empty_list(self, like: Symbol) -> Symbol:
        return _as_list(*self.nodes("SequenceEmpty", [], [like.dtype], dtype=like.value.dtype))

    def _to_stack(self, emitted: Symbol | RaggedRows) -> list[Symbol]:
        if not isinstance(emitted, RaggedRows):
            return [emitted]
        if emitted.most is None:
            return []
        count = self.size(emitted.data)
        return [self.node("Pad", emitted.data, self.extents([0, emitted.most - count]), None, self.literal([0])), count]

    def _without_padding(self, padded: Symbol, counts: Symbol) -> Symbol:
        """The first `counts[i]` rows of each `padded[i]`."""
        real = self.arange(self.size(padded, 1)) < self.unsqueeze(counts, 1)
        indices = self.transpose(self.node("NonZero", real, dtype=INT), [1, 0])  # [rows, 2]
        return self.node("GatherND", padded, indices)

    def pieces(self, x: Symbol, counts: Symbol) -> Callable[[Symbol], Symbol]:
        ends = self.cumsum(counts)
        return lambda index: self.slice(x, self.gather(ends - counts, index), self.gather(ends, index))


def _as_list(symbol: Symbol) -> Symbol:
    symbol.value.type = ir.SequenceType(ir.TensorType(ir.DataType.from_numpy(symbol.dtype)))
    return symbol
