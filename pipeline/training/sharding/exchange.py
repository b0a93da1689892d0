"""The all-to-all exchanges of sharded tables: ids go to the processes that own them, and rows come back."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
import torch.distributed as dist
from torch import Tensor

from pipeline.training.distributed import ProcessGroup

NONE = -1  # in a request, in place of the number of a table or layer


def rows_of_rank(rows: int, rank: int, size: int) -> slice:
    """The rows that a process owns. They are cut as by `torch.chunk`, which DTensor and FSDP use too."""
    each = math.ceil(rows / size)
    return slice(min(rank * each, rows), min((rank + 1) * each, rows))


@dataclass
class TableShard:
    """This process's rows of a table."""

    weight: Tensor
    whole_rows: int
    first_row: int
    reads: list[tuple[Tensor, Tensor]] = field(default_factory=list)  # ids, and the rows whose `grad` is yet to be sent


class Exchange:
    """Fetches rows of sharded tables from the processes that own them, and sends their gradients back.

    Processes need not read the same tables equally often, as a step network's length depends on its batch. So they
    talk in rounds. In each, a process asks for rows, asks to enter a layer whose weights are gathered, or asks for
    nothing; and it answers all the others. One that has no more to do keeps answering, in `serve`.
    """

    def __init__(self, tables: Sequence[TableShard], process_group: ProcessGroup, device: torch.device) -> None:
        self.tables, self.process_group, self.device = tables, process_group, device
        self._no_ids = torch.empty(0, dtype=torch.int64, device=device)

    def read_rows(self, number: int, ids: Tensor) -> Tensor:
        """The rows of a table for these sorted, distinct ids: [ids, width]."""
        table = self.tables[number]
        values, _ = self._round(table=number, ids=ids)
        assert values is not None
        rows = values.view(len(ids), table.weight.shape[1])
        if torch.is_grad_enabled() and table.weight.requires_grad:
            table.reads.append((ids, rows.requires_grad_()))
        return rows

    def wait_at(self, layer: int) -> int:
        """Answer the others until none asks for rows. Gives the layer that any of them waits to enter."""
        while True:
            values, awaited = self._round(layer=layer)
            if values is None:
                return awaited

    def serve(self, enter_layer: Callable[[int], None]) -> None:
        """Answer the others' requests, and enter the layers that they enter, until all have called this."""
        while (layer := self.wait_at(NONE)) != NONE:
            enter_layer(layer)

    def _round(self, table: int = NONE, ids: Tensor | None = None, layer: int = NONE) -> tuple[Tensor | None, int]:
        """Gives the values of the rows asked for, or None if no process asked for any; and the layer asked for."""
        if ids is None:
            ids, counts, width = self._no_ids, [0] * self.process_group.size, 0
        else:
            counts = self._counts_by_owner(self.tables[table], ids)
            width = self.tables[table].weight.shape[1]
        requests = self._all_to_all(torch.tensor([[table, layer, count] for count in counts]))
        tables, layers, asked_counts = requests.T.tolist()
        if max(tables) == NONE:
            return None, max(layers)
        asked_ids = self._all_to_all(ids.long(), counts, asked_counts).split(asked_counts)
        answers = [self._own_values(number, each) for number, each in zip(tables, asked_ids, strict=True)]
        lengths = [len(each) for each in answers]
        return self._all_to_all(torch.cat(answers), lengths, [count * width for count in counts]), NONE

    def _own_values(self, number: int, ids: Tensor) -> Tensor:
        if number == NONE:
            return torch.empty(0, device=self.device)
        table = self.tables[number]
        return table.weight.detach().index_select(0, ids - table.first_row).flatten()

    def send_gradients(self) -> None:
        """Give each shard a sparse gradient: the sum of what all processes have found for its rows."""
        for table in self.tables:
            if not table.weight.requires_grad:
                continue
            own = self._take_gradient(table)
            counts = self._counts_by_owner(table, own.indices()[0])
            received_counts = self._all_to_all(torch.tensor(counts)).tolist()
            ids = self._all_to_all(own.indices()[0], counts, received_counts)
            values = self._all_to_all(own.values(), counts, received_counts)
            table.weight.grad = _summed_by_row(ids - table.first_row, values, len(table.weight))

    def _take_gradient(self, table: TableShard) -> Tensor:
        """The whole table's sparse gradient, from the rows that this process has read since the last step."""
        ids, values = [self._no_ids], [table.weight.detach()[:0]]
        for read_ids, rows in table.reads:
            if rows.grad is not None:
                ids.append(read_ids.long())
                values.append(rows.grad)
        table.reads.clear()
        return _summed_by_row(torch.cat(ids), torch.cat(values), table.whole_rows)

    def _counts_by_owner(self, table: TableShard, sorted_ids: Tensor) -> list[int]:
        size = self.process_group.size
        starts = [rows_of_rank(table.whole_rows, rank, size).start for rank in range(size)]
        bounds = sorted_ids.new_tensor([*starts, table.whole_rows])
        return torch.searchsorted(sorted_ids, bounds).diff().tolist()

    def _all_to_all(self, sent: Tensor, counts: list[int] | None = None, received: list[int] | None = None) -> Tensor:
        """Send each process `counts` rows, and get `received` rows from each. By default, it is one row each."""
        result = sent.new_empty(len(sent) if received is None else sum(received), *sent.shape[1:])
        dist.all_to_all_single(result, sent.contiguous(), received, counts, self.process_group.group)
        return result


def _summed_by_row(ids: Tensor, values: Tensor, rows: int) -> Tensor:
    shape = rows, values.shape[1]
    return torch.sparse_coo_tensor(ids.unsqueeze(0), values, shape, check_invariants=False).coalesce()
