"""Host memory for large tables and for batches."""

import math
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

HUGE_PAGES_FROM = 2**20  # floats: numpy asks Linux for huge pages from 4 MB on
LINE = 16  # floats in a cache line
POOLED_BUFFERS = 8

_pool: list[torch.Tensor] = []
_pool_lock = threading.RLock()


def empty_floats(shape: Sequence[int]) -> torch.Tensor:
    """An uninitialised tensor, in huge pages if it is large: small pages cost more faults and TLB misses."""
    count = math.prod(shape)
    if count < HUGE_PAGES_FROM:
        return torch.empty(tuple(shape), dtype=torch.float32, device="cpu")
    memory = np.empty(count + LINE, np.float32)
    start = -memory.ctypes.data // 4 % LINE
    return torch.from_numpy(memory[start : start + count].reshape(shape))


def reuse_freed_memory() -> None:
    """Keep glibc from returning a step's tensors to the system, only to fault their pages in again in the next step.

    Its thresholds for that rise to the largest block that has been freed, up to 32 MB. See mallopt(3).
    """
    np.empty(31 << 20, np.uint8)


def pooled_floats(count: int) -> torch.Tensor:
    """Memory that returns to a pool when its tensor is freed. New memory for each step would cost page faults."""
    with _pool_lock:
        _pool.sort(key=len)
        fit = next((index for index, each in enumerate(_pool) if len(each) >= count), None)
        if fit is None:
            del _pool[-1:]  # so that growing batches do not leave a trail of smaller buffers
        memory = empty_floats([count + count // 4]).zero_() if fit is None else _pool.pop(fit)
    lent = memory.numpy()[:count]
    weakref.finalize(lent, _give_back, memory)
    return torch.from_numpy(lent)


def _give_back(memory: torch.Tensor) -> None:
    with _pool_lock:
        if len(_pool) < POOLED_BUFFERS:
            _pool.append(memory)


def zeros_like(tensor: torch.Tensor) -> torch.Tensor:
    on_host = tensor.is_cpu and tensor.dtype == torch.float32
    return empty_floats(tensor.shape).zero_() if on_host else torch.zeros_like(tensor)


def as_tensor(given: Any) -> torch.Tensor:
    """An array as a tensor. Only read-only memory such as Arrow's is copied, because torch warns of it."""
    return torch.as_tensor(given.copy() if isinstance(given, np.ndarray) and not given.flags.writeable else given)
