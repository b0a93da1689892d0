"""`ControlOps` on torch."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pipeline.backends.torch.placement import never_compiled
from pipeline.backends.torch.tensors import TorchTensorOps
from pipeline.ir.ops.control import Body, ControlOps, RaggedRows
from pipeline.ir.ops.tensors import Extent


class TorchControlOps(TorchTensorOps, ControlOps):
    def while_loop(self, count: Extent, body: Body, state: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return run_loop(count, body, state)

    def pieces(self, x: Tensor, counts: Tensor) -> Callable[[Tensor], Tensor]:
        # A slice in each iteration would make a gradient as large as x in each iteration.
        parts = self.run(_split, x, counts=counts)
        return lambda index: self.run(_item, parts, index=index)


def run_loop(count: Extent, body: Body, state: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    emitted = []
    for index in torch.arange(int(count)):
        iteration = body(index, state)
        state = iteration.state
        emitted.append(iteration.emit)
        if iteration.again is not None and not iteration.again:
            break
    return list(state), [
        torch.cat([rows.data for rows in each]) if isinstance(each[0], RaggedRows) else torch.stack(each)
        for each in zip(*emitted, strict=True)
    ]


@never_compiled
def _split(x: Tensor, counts: Tensor) -> tuple[Tensor, ...]:
    return x.split(counts.tolist())


def _item(parts: Sequence[Tensor], index: Tensor) -> Tensor:
    return parts[int(index)]
