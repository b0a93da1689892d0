"""Runs a kernel's tasks on all of torch's threads."""

import ctypes
import os
from array import array
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import torch

NEXT_TASK, NEXT_THREAD = range(2)  # a job's first two fields, which its threads count up


def job_type(fields: str) -> np.dtype:
    """The record that a kernel takes. Each thread claims task numbers until they reach `tasks`."""
    return np.dtype([(name, np.int64) for name in ("next_task", "next_thread", "tasks", *fields.split())])


def place(tensor: torch.Tensor) -> int:
    """A tensor's address in units of one float, as the kernels count."""
    return tensor.data_ptr() // 4


@cache
def _openmp() -> Any:
    """OpenMP's entry point in torch, if any. Its threads spin between operations, and would starve a pool of ours."""
    start = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if start is not None:
        start.argtypes, start.restype = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint], None
    return start


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A thread pool for each process, as threads do not survive a fork."""
    return ThreadPoolExecutor(os.cpu_count())


def launch(kernel: Any, type: np.dtype, **fields: int | torch.Tensor) -> None:
    """Run a numba `cfunc` on a job with these fields; the others are 0. A tensor is passed as its place."""
    given = (fields.get(name, 0) for name in type.names or ())
    job = array("q", [each if isinstance(each, int) else place(each) for each in given])
    threads, address = min(int(fields["tasks"]), torch.get_num_threads()), job.buffer_info()[0]
    if threads <= 1:
        kernel.ctypes(address)
    elif start := _openmp():
        start(kernel.address, address, torch.get_num_threads(), 0)
    else:
        list(_pool(os.getpid()).map(kernel.ctypes, [address] * threads))
