"""Sums and maxima over packed rows. onnxruntime scatters slowly, so on the CPU a batch takes its quickest way."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, Literal

from pipeline.backends.onnx.builder import INT, Symbol, Way
from pipeline.ir.segments import longest, starts

How = Literal["sum", "max"]


class Segments:
    """One or more packings of the same samples, laid end to end. A sample's rows in all of them count.

    A subclass says what the rows hold. Its methods are called inside the branch that needs them.
    """

    def __init__(self, ops: Any, lengths: Sequence[Symbol], how: How = "sum") -> None:
        self.ops, self.lengths, self.how = ops, lengths, how

    def packed(self) -> list[Symbol]:
        """The tensors to reduce, each [rows, ...]."""
        raise NotImplementedError

    def row_shape(self) -> Symbol:
        """Of the widest of them."""
        raise NotImplementedError

    def of_padded(self, places: Symbol) -> list[Symbol]:
        """The results, from each sample's rows: [samples, most], filled up with -1."""
        raise NotImplementedError

    @property
    def branches(self) -> bool:
        """Whether the way is chosen for each batch. On a GPU that would make the host wait."""
        return self.ops.target == "cpu" and not all(map(self.ops.filled_with.get, self.lengths))

    def neutral(self, x: Symbol) -> float:
        """What an empty sample gives."""
        return 0 if self.how == "sum" else -math.inf if x.dtype.kind == "f" else -(2**63)

    def reduce(self) -> list[Symbol]:
        """[samples, ...] for each tensor."""
        if self.branches:
            return self.by_count(self.of_one, self.of_several)
        fixed = [self.ops.filled_with.get(each) for each in self.lengths]
        return self._even(fixed) if all(fixed) else self._scattered()

    def by_count(self, of_one: Way, of_several: Way) -> list[Symbol]:
        """An `If` on the count of samples."""
        return self.ops.choose(self.ops.equal(self.ops.node("Size", self.lengths[0], dtype=INT), 1), of_one, of_several)

    def of_one(self) -> list[Symbol]:
        return [self.ops.reduce(self.how, x, 0, keep=True) for x in self.packed()]

    def of_several(self) -> list[Symbol]:
        ops = self.ops
        widths = [longest(ops, each) for each in self.lengths]
        rows = ops.reduce("sum", ops.concat(self.lengths), 0)
        cells = ops.size(self.lengths[0]) * functools.reduce(operator.add, widths)

        def uneven() -> list[Symbol]:
            # The costs as measured. Padding pays for wide rows, and never takes over 8 times the memory.
            values = ops.node("ReduceProd", ops.pad(self.row_shape(), 0, 1, value=1), keepdims=0)
            pays = cells * (values + 20) < rows * (values + 2) * 8
            return ops.choose(pays, lambda: self.of_padded(self._places(widths)), self._scattered)

        return ops.choose(ops.equal(cells, rows), lambda: self._even(widths), uneven)

    def _even(self, widths: Sequence[Any]) -> list[Symbol]:
        """In each packing, all samples have the same length."""
        ops, samples, results = self.ops, self.ops.size(self.lengths[0]), []
        for x in self.packed():
            parts = [x]
            if widths[1:]:
                parts = ops.nodes("Split", [x, ops.extents(widths) * samples], [x.dtype] * len(widths))
            shapes = (ops.concat([ops.extents([samples, n]), ops.node("Shape", x, dtype=INT, start=1)]) for n in widths)
            blocks = (ops.node("Reshape", *each, allowzero=1) for each in zip(parts, shapes, strict=True))
            reduced = (ops.reduce(self.how, each, 1) for each in blocks)
            results.append(functools.reduce(operator.add if self.how == "sum" else ops.maximum, reduced))
        return results

    def _places(self, widths: Sequence[Symbol]) -> Symbol:
        ops, places, before = self.ops, [], None
        for lengths, width in zip(self.lengths, widths, strict=True):
            first, step, total = starts(ops, lengths), ops.arange(width), ops.reduce("sum", lengths, 0)
            first, before = (first, total) if before is None else (first + before, before + total)
            places.append(ops.where(step < ops.unsqueeze(lengths, 1), ops.unsqueeze(first, 1) + step, -1))
        return ops.concat(places, 1)

    def _scattered(self) -> list[Symbol]:
        ops, reduction = self.ops, "add" if self.how == "sum" else "max"
        owners, samples = ops.concat([ops.segment_ids(each) for each in self.lengths]), ops.size(self.lengths[0])
        return [ops.scatter(reduction, x, owners, samples, self.neutral(x)) for x in self.packed()]


class Steps(Segments):
    """The rows of one tensor."""

    def __init__(self, ops: Any, x: Symbol, lengths: Symbol, how: How) -> None:
        super().__init__(ops, [lengths], how)
        self.x = x

    @property
    def branches(self) -> bool:
        return super().branches and self.x.dtype.kind == "f"  # integers are lengths and places, one to a row

    def packed(self) -> list[Symbol]:
        return [self.x]

    def row_shape(self) -> Symbol:
        return self.ops.node("Shape", self.x, dtype=INT, start=1)

    def of_padded(self, places: Symbol) -> list[Symbol]:
        filled = self.ops.pad(self.x, 0, 1, value=self.neutral(self.x))  # with the row that -1 reads
        return [self.ops.reduce(self.how, self.ops.gather(filled, places), 1)]
