"""Embedding, segment, batch norm and recurrent operations, for which each backend has its own kernels."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from pipeline.ir.ops.cells import Cell, CellWeights
from pipeline.ir.values import Tensor

SegmentReduction = Literal["sum", "max", "first", "last"]


class Entries(NamedTuple):
    """Sparse rows, as in `Value`."""

    data: Tensor
    counts: Tensor
    values: Tensor | None


class NetworkOps(Protocol):
    def lookup(self, table: Tensor, ids: Tensor) -> Tensor:
        """[ids, width]: rows of a parameter. Its gradient may be sparse."""

    def join_entries(self, parts: Sequence[Entries]) -> Entries:
        """Row by row, the entries of each part in turn."""

    def sparse_matmul(self, ids: Tensor, counts: Tensor, values: Tensor | None, table: Tensor) -> Tensor:
        """[rows, width]: for each sparse row, the weighted sum of the table's rows."""

    def sparse_moments(self, ids: Tensor, counts: Tensor, values: Tensor | None, table: Tensor) -> Sequence[Tensor]:
        """`sparse_matmul`, and [rows, 1]: the sum of the squares of all its terms."""

    def segment_ids(self, lengths: Tensor) -> Tensor:
        """[sum(lengths)]: the sequence that each step belongs to."""

    def segment_reduce(self, how: SegmentReduction, x: Tensor, lengths: Tensor) -> Tensor:
        """[sequences, ...], zeros for an empty one. The gradient of a tied maximum goes to the first step."""

    def batch_norm(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        mean: Tensor,
        variance: Tensor,
        epsilon: float,
        momentum: float,
        unbiased: bool,
    ) -> Tensor:
        """Normalise each channel (axis 1). Training uses the batch's statistics and updates `mean` and `variance`."""

    def recur(
        self, cell: Cell, x: Tensor, lengths: Tensor, weights: CellWeights, reverse: bool, final: bool = False
    ) -> Tensor:
        """[steps, cell.size]: a cell run over packed sequences from a zero state. Outputs are in input order.

        With `final`, [sequences, cell.size]: only the output that is computed last.
        """

    def recur_bidirectional(
        self, cell: Cell, x: Tensor, lengths: Tensor, forward: CellWeights, reverse: CellWeights
    ) -> Sequence[Tensor]:
        """`recur` in each direction, with that direction's weights."""
        return self.recur(cell, x, lengths, forward, False), self.recur(cell, x, lengths, reverse, True)

    def require_equal(self, a: Tensor, b: Tensor, message: str) -> None:
        """Refuse the batch unless two vectors of lengths are equal."""
