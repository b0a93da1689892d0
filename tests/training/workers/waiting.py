"""Ranks 0 and 2 wait for rank 1, which is first busy, then fails without ending, and then stops.

The script owns the default group, as Ray Train does.
"""

import os
import signal
import time

import pytest
import torch
import torch.distributed as dist

from pipeline.training.distributed import LostContact, new_process_group

TIMEOUT = 3
os.environ["PIPELINE_TIMEOUT"] = str(TIMEOUT)
CPU = torch.device("cpu")
dist.init_process_group("gloo")
rank, pids = dist.get_rank(), [None] * 3
dist.all_gather_object(pids, os.getpid())


def keep_busy():
    end = time.monotonic() + 2 * TIMEOUT
    while time.monotonic() < end:
        sum(range(10_000))
        time.sleep(0.01)


# Rank 2 has nothing left to do, and must not take the heartbeat with it.
with new_process_group(CPU) as group:
    message = torch.tensor([rank])
    if rank == 1:
        keep_busy()
        dist.send(message, 0, group.waiting_group)
    elif rank == 0:
        dist.recv(message, 1, group.waiting_group)
        assert message == 1

# Its connections stay open as long as `group` refers to them.
with pytest.raises(KeyError if rank == 1 else LostContact), new_process_group(CPU) as group:
    if rank == 1:
        raise KeyError
    group.barrier()
dist.barrier()

with pytest.raises(LostContact) as caught, new_process_group(CPU) as group:
    if rank == 1:
        os.kill(os.getpid(), signal.SIGSTOP)
    group.all_gather_object(rank)
if rank != 1:
    assert "PIPELINE_TIMEOUT to more than 3 seconds" in str(caught.value)
    # Only when both have given up does rank 1 go on.
    (dist.send if rank else dist.recv)(message, 2 - rank)
if rank == 0:
    os.kill(pids[1], signal.SIGCONT)
dist.barrier()
dist.destroy_process_group()
