"""The processes that train one model together."""

import os
import time
import traceback
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from pipeline.syntax.diagnostics import Diagnostic, PipelineError
from pipeline.training.heartbeat import INTERVAL, heartbeat

T = TypeVar("T")
TIMEOUT_VARIABLE, TIMEOUT_SECONDS = "PIPELINE_TIMEOUT", 300  # for an exchange of tensors, a heartbeat, and joining
LONG_TIMEOUT = timedelta(hours=6)  # for waiting while another process reads all the data, or writes a checkpoint
RESUME = "Add `--resume` to go on from the last checkpoint."


class LostContact(PipelineError):
    """Another process has ended, or does not answer."""


@dataclass(frozen=True)
class ProcessGroup:
    """This process's rank, and `torch.distributed`'s collectives in forms that do nothing in a single process."""

    rank: int = 0
    size: int = 1
    main_rank: int = 0
    group: dist.ProcessGroup | None = None  # for tensors
    waiting_group: dist.ProcessGroup | None = None  # gloo, with `LONG_TIMEOUT`: for `barrier`, and for objects

    @property
    def is_main(self) -> bool:
        """The main process alone reads and writes the run folder, so machines need not share a disk."""
        return self.rank == self.main_rank

    def shard(self, samples: int) -> tuple[int, int]:
        """Where this process's part of a batch starts and stops."""
        return samples * self.rank // self.size, samples * (self.rank + 1) // self.size

    def all_reduce(self, tensors: Sequence[Tensor]) -> None:
        """Sum each tensor over all processes, in place."""
        if self.size > 1:
            for tensor in tensors:
                dist.all_reduce(tensor, group=self.group)

    def all_reduce_sparse(self, tensor: Tensor) -> Tensor:
        """The sum of a coalesced sparse tensor over all processes. NCCL has no such call."""
        if self.size == 1:
            return tensor
        counts = [int(each) for each in self._all_gather(torch.tensor([len(tensor.values())]))]
        rows = self._concatenate(tensor.indices()[0], counts)
        values = self._concatenate(tensor.values(), counts)
        return torch.sparse_coo_tensor(rows.unsqueeze(0), values, tensor.shape, check_invariants=False).coalesce()

    def _concatenate(self, own: Tensor, counts: list[int]) -> Tensor:
        """All processes' tensors, which have these lengths. `all_gather` needs equal ones, so they travel padded."""
        padding = own.new_zeros(max(*counts, 1) - len(own), *own.shape[1:])
        parts = self._all_gather(torch.cat([own, padding]))
        return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])

    def _all_gather(self, tensor: Tensor) -> list[Tensor]:
        parts = [torch.empty_like(tensor) for _ in range(self.size)]
        dist.all_gather(parts, tensor, self.group)
        return parts

    def all_reduce_max(self, number: int) -> int:
        if self.size == 1:
            return number
        largest = torch.tensor([int(number)])
        dist.all_reduce(largest, dist.ReduceOp.MAX, self.group)
        return int(largest)

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        """Give each tensor the values that it has in the main process."""
        if self.size > 1:
            self.barrier()  # it may still be reading them
            for tensor in tensors:
                packed = tensor.detach().contiguous()  # cuDNN's weights are transposed views
                dist.broadcast(packed, self.main_rank, self.group)
                tensor.detach().copy_(packed)

    def barrier(self) -> None:
        """Wait for all processes. Call it after long work, which an exchange of tensors would not wait for."""
        if self.size > 1:
            dist.barrier(self.waiting_group)

    def all_gather_object(self, value: T) -> list[T]:
        found: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(found, value, self.waiting_group)
        return found

    def broadcast_object(self, value: Any) -> Any:
        """The main process's `value`."""
        values = [value]
        if self.size > 1:
            dist.broadcast_object_list(values, self.main_rank, self.waiting_group)
        return values[0]


SINGLE_PROCESS = ProcessGroup()


@contextmanager
def init_process_group(device: torch.device, rank: int, size: int, address: str = "env://") -> Iterator[ProcessGroup]:
    """Join the other processes. Within it, a collective that fails raises `LostContact`."""
    if device.type == "cuda":
        local_rank = int(os.environ.get("LOCAL_RANK", rank) if address == "env://" else rank)
        if local_rank >= torch.cuda.device_count():
            message = f"each process needs a GPU of its own, and this machine has {torch.cuda.device_count()}"
            raise PipelineError(Diagnostic(message, fix="Use fewer processes, or `--device cpu`."))
        torch.cuda.set_device(local_rank)
    timeout = configured_timeout()
    with _reporting_lost_contact():
        store, _, _ = next(dist.rendezvous(address, rank, size, timeout=timeout))
        store.set_timeout(timeout)
        store = _store_of_this_attempt(store, rank)
        # Groups are named by this count. A join that has failed leaves it ahead of that of fresh workers.
        dist.distributed_c10d._world.group_count = 0
        dist.init_process_group(_backend(device), timeout=timeout, store=store, rank=rank, world_size=size)
        with _closing(dist.group.WORLD), _waiting_group() as waiting_group:
            yield ProcessGroup(rank, size, group=dist.group.WORLD, waiting_group=waiting_group)


@contextmanager
def new_process_group(device: torch.device) -> Iterator[ProcessGroup]:
    """Join the processes of a default group that the caller owns, as Ray Train does. That group is left alone."""
    with (
        _reporting_lost_contact(),
        _closing(dist.new_group(None, configured_timeout(), _backend(device))) as group,
        _waiting_group() as waiting_group,
    ):
        yield ProcessGroup(dist.get_rank(), dist.get_world_size(), group=group, waiting_group=waiting_group)


@contextmanager
def _waiting_group() -> Iterator[dist.ProcessGroup]:
    """A group that waits for a busy process until `LONG_TIMEOUT`, and for a silent one until `PIPELINE_TIMEOUT`."""
    with (
        _closing(dist.new_group(None, configured_timeout() + INTERVAL, "gloo")) as heartbeat_group,
        _closing(dist.new_group(None, LONG_TIMEOUT, "gloo")) as group,
        heartbeat(heartbeat_group, group, configured_timeout()),
    ):
        yield group


def _backend(device: torch.device) -> str:
    return "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"


def configured_timeout() -> timedelta:
    """`PIPELINE_TIMEOUT`: how long a process may be silent."""
    given = os.environ.get(TIMEOUT_VARIABLE) or str(TIMEOUT_SECONDS)
    if not given.isdecimal() or not 0 < int(given) <= LONG_TIMEOUT.seconds:
        raise PipelineError(f"{TIMEOUT_VARIABLE} is `{given}`; give whole seconds, from 1 to {LONG_TIMEOUT.seconds}")
    return timedelta(seconds=int(given))


def _store_of_this_attempt(store: dist.Store, rank: int) -> dist.Store:
    """A part of the store that no group has used. torchrun's store still has the dead addresses after a restart."""
    if rank == 0:
        store.set("pipeline/attempt", uuid.uuid4().hex)
    deadline = time.monotonic() + configured_timeout().total_seconds()
    while time.monotonic() < deadline:
        attempt = store.get("pipeline/attempt").decode()
        if store.add(f"{attempt}/joined/{rank}", 1) == 1:
            return dist.PrefixStore(attempt, store)
        time.sleep(0.1)
    raise dist.DistStoreError("timed out waiting for rank 0 to join")


@contextmanager
def _closing(group: Any) -> Iterator[dist.ProcessGroup]:
    """Destroy the group, or abort it after an error: NCCL would wait for collectives that will never finish."""
    try:
        yield group
    except BaseException:
        dist.distributed_c10d._abort_process_group(group)
        raise
    dist.destroy_process_group(group)


@contextmanager
def _reporting_lost_contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # gloo has no error type of its own, so its errors are told by where they were raised.
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        cause = str(error).partition("\n")[0]
        if not frame.f_globals["__name__"].startswith(dist.__name__) and "gloo" not in cause:
            raise
        fix = RESUME
        if "timed out" in cause.lower() or "timeout" in cause.lower():
            seconds = configured_timeout().seconds
            fix += f" If a process was only slow, set {TIMEOUT_VARIABLE} to more than {seconds} seconds."
        raise LostContact(Diagnostic("lost contact with another process", notes=(cause,), fix=fix)) from None
