"""The processes that train one model together."""

import os
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from pipeline.syntax.diagnostics import Diagnostic, PipelineError

T = TypeVar("T")
TIMEOUT = timedelta(hours=6)  # the others wait while the main process fits encoders, which reads all the data
RESUME = "Add `--resume` to go on from the last checkpoint."


class LostContact(PipelineError):
    """Another process has ended."""


@dataclass(frozen=True)
class ProcessGroup:
    """This process's rank, and `torch.distributed`'s collectives in forms that do nothing in a single process."""

    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """The main process alone reads and writes the run folder, so machines need not share a disk."""
        return self.rank == 0

    def shard(self, samples: int) -> tuple[int, int]:
        """Where this process's part of a batch starts and stops."""
        return samples * self.rank // self.size, samples * (self.rank + 1) // self.size

    def all_reduce(self, tensors: Sequence[Tensor]) -> None:
        """Sum each tensor over all processes in place, in one exchange."""
        if self.size > 1:
            flat = torch.cat([each.reshape(-1) for each in tensors])
            dist.all_reduce(flat)
            for tensor, part in zip(tensors, flat.split([each.numel() for each in tensors]), strict=True):
                tensor.copy_(part.view_as(tensor))

    def all_reduce_sparse(self, tensor: Tensor) -> Tensor:
        """The sum of a coalesced sparse tensor over all processes. NCCL has no such call."""
        if self.size == 1:
            return tensor
        counts = [int(each) for each in self._all_gather(torch.tensor([len(tensor.values())]))]
        gathered = []
        for own in (tensor.indices()[0], tensor.values()):
            padding = own.new_zeros(max(*counts, 1) - len(own), *own.shape[1:])
            parts = self._all_gather(torch.cat([own, padding]))
            gathered.append(torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)]))
        rows, values = gathered
        return torch.sparse_coo_tensor(rows.unsqueeze(0), values, tensor.shape, check_invariants=False).coalesce()

    def _all_gather(self, tensor: Tensor) -> list[Tensor]:
        parts = [torch.empty_like(tensor) for _ in range(self.size)]
        dist.all_gather(parts, tensor)
        return parts

    def all_reduce_max(self, number: int) -> int:
        if self.size == 1:
            return number
        largest = torch.tensor([int(number)])
        dist.all_reduce(largest, dist.ReduceOp.MAX)
        return int(largest)

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        """Give each tensor the values that it has in the main process."""
        if self.size > 1:
            for tensor in tensors:
                packed = tensor.detach().contiguous()  # cuDNN's weights are transposed views
                dist.broadcast(packed, 0)
                tensor.detach().copy_(packed)

    def all_gather_object(self, value: T) -> list[T]:
        found: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(found, value)
        return found

    def broadcast_object(self, value: Any) -> Any:
        """The main process's `value`."""
        values = [value]
        if self.size > 1:
            dist.broadcast_object_list(values, 0)
        return values[0]


SINGLE_PROCESS = ProcessGroup()


@contextmanager
def init_process_group(device: torch.device, rank: int, size: int, address: str = "env://") -> Iterator[ProcessGroup]:
    """Within it, a collective that fails raises `LostContact`."""
    if device.type == "cuda":
        local_rank = int(os.environ.get("LOCAL_RANK", rank))
        if local_rank >= torch.cuda.device_count():
            message = f"each process needs a GPU of its own, and this machine has {torch.cuda.device_count()}"
            raise PipelineError(Diagnostic(message, fix="Use fewer processes, or `--device cpu`."))
        torch.cuda.set_device(local_rank)
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    try:
        dist.init_process_group(backend, address, TIMEOUT, rank=rank, world_size=size)
        try:
            yield ProcessGroup(rank, size)
        finally:
            dist.destroy_process_group()
    except RuntimeError as error:
        # gloo has no error type of its own, so its errors are told by where they were raised.
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if not frame.f_globals["__name__"].startswith(dist.__name__):
            raise
        cause = str(error).partition("\n")[0]
        raise LostContact(Diagnostic("lost contact with another process", notes=(cause,), fix=RESUME)) from None
