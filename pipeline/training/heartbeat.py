"""A heartbeat between the processes, which tells one that has gone silent from one that is only busy."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

import torch
import torch.distributed as dist

INTERVAL = timedelta(seconds=0.5)
UNUSED_TAG = 2**20  # nothing is ever sent with it


@contextmanager
def heartbeat(group: dist.ProcessGroup, watched: dist.ProcessGroup, timeout: timedelta) -> Iterator[None]:
    """Within it, every wait on `watched` fails once a process has been silent, or has left, for `timeout`.

    Both groups are gloo's. `group` is for the heartbeat alone, so that no beat queues behind a large message.
    """
    leaving = threading.Event()
    thread = threading.Thread(target=_beat, args=(group, watched, timeout, leaving), name="pipeline-heartbeat")
    thread.start()
    try:
        yield
        # The others may still have long work to do. If one is lost now, this process has its result all the same.
        with suppress(RuntimeError):
            dist.barrier(watched)
    finally:
        leaving.set()
        thread.join()  # a thread that returns from gloo while Python exits would abort the process


def _beat(group: dist.ProcessGroup, watched: dist.ProcessGroup, timeout: timedelta, leaving: threading.Event) -> None:
    """All processes stop at the same beat: the first after one of them leaves, or the one that fails."""
    any_leaves = torch.zeros(1)
    with suppress(RuntimeError):
        while not any_leaves:
            any_leaves.fill_(leaving.wait(INTERVAL.total_seconds()))
            deadline = time.monotonic() + timeout.total_seconds()
            dist.all_reduce(any_leaves, group=group)
    # Until the deadline, this process may still learn why the other has left, which makes the better message.
    if not leaving.wait(deadline - time.monotonic()):
        _disconnect(watched)


def _disconnect(group: dist.ProcessGroup) -> None:
    """Fail all operations on a gloo group, pending and future.

    gloo has no abort, but on Linux it closes all of a group's connections when a receive times out.
    A receive from a dead process fails without timing out, so each is tried.
    """
    for rank in set(range(group.size())) - {group.rank()}:
        with suppress(RuntimeError):
            group.recv([torch.zeros(1)], rank, UNUSED_TAG).wait(timedelta(milliseconds=1))
