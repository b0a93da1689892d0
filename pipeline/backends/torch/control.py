"""`ControlOps` on torch."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pipeline.backends.torch.tensors import TorchTensorOps
from pipeline.ir.ops.control import Body, ControlOps, RaggedRows
from pipeline.ir.ops.tensors import Extent


class TorchControlOps(TorchTensorOps, ControlOps):
    def while_loop(self, count: Extent, body: Body, state: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        emitted = []
        for step in torch.arange(int(count)):
            turn = body(step, state)
            state = turn.state
            emitted.append(turn.emit)
            if turn.again is not None and not turn.again:
                break
        return list(state), [
            torch.cat([rows.data for rows in each]) if isinstance(each[0], RaggedRows) else torch.stack(each)
            for each in zip(*emitted, strict=True)
        ]

    def pieces(self, x: Tensor, counts: Tensor) -> Callable[[Tensor], Tensor]:
        # A slice in each turn would make a gradient as large as x in each turn.
        return x.split(counts.tolist()).__getitem__
