"""Sums dense gradients over the processes with `DistributedDataParallel`, while the backward pass goes on."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from pipeline.training.distributed import ProcessGroup


class _DependOn(torch.autograd.Function):
    """The loss, made to depend on parameters without adding to their gradients."""

    @staticmethod
    def forward(context: Any, loss: Tensor, *params: Tensor) -> Tensor:
        context.count = len(params)
        return loss.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return gradient, *[None] * context.count


class _DenseParameters(nn.Module):
    """The module that DDP wraps: the network's dense parameters alone, as DDP cannot reduce sparse gradients.

    The backward pass from its result reaches all parameters, so a process with an empty share of the batch takes part.
    """

    def __init__(self, params: Sequence[Tensor]) -> None:
        super().__init__()
        self.params = nn.ParameterList(params)

    def forward(self, loss: Tensor) -> Tensor:
        return _DependOn.apply(loss, *self.params)


def data_parallel(params: Sequence[Tensor], process_group: ProcessGroup) -> nn.Module:
    """A module to pass each loss through. Its backward pass then leaves the summed gradients in `params`."""
    module = DistributedDataParallel(
        _DenseParameters(params),
        process_group=process_group.group,
        init_sync=False,
        gradient_as_bucket_view=True,
    )
    module.register_comm_hook(process_group.group, _sum_bucket)
    # DDP orders its buckets by its first backward pass. If that were a real step, a resumed run would round otherwise.
    in_order = torch.stack([param.sum() for param in params]).sum()
    module(in_order).backward()
    module.zero_grad()
    return module


def _sum_bucket(group: dist.ProcessGroup, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    """Sum a bucket. DDP's own hook takes the mean, but each loss is already scaled for the whole batch."""
    summed = dist.all_reduce(bucket.buffer(), group=group, async_op=True).get_future()
    return summed.then(lambda done: done.value()[0])
