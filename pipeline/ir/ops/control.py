"""Loops. On ONNX a body is traced once into a `Loop` node, so it must not branch in Python on tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from pipeline.ir.ops.tensors import Extent
from pipeline.ir.values import Tensor


@dataclass(frozen=True)
class RaggedRows:
    """Rows to emit, whose count may differ between iterations. They are joined along the first axis."""

    data: Tensor
    most: Extent | None = None  # a bound for all iterations, where one is known before the loop


@dataclass(frozen=True)
class Iteration:
    """What one iteration of a loop gives."""

    state: Sequence[Tensor]  # passed to the next iteration
    emit: Sequence[Tensor | RaggedRows] = ()  # a tensor has one shape in all iterations, and is stacked on a new axis
    again: Tensor | None = None  # a boolean scalar: false ends the loop early


Body = Callable[[Tensor, Sequence[Tensor]], Iteration]  # from the index, a scalar tensor, and the state


class ControlOps(Protocol):
    def while_loop(self, count: Extent, body: Body, state: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """Run at most `count` iterations, which is at least 1. Gives the last state, and all that was emitted."""

    def pieces(self, x: Tensor, counts: Tensor) -> Callable[[Tensor], Tensor]:
        """Cut x into runs of `counts[i]` rows, for a loop to read one by one. Gives a function from `i` to its run."""
