"""Forms the process group, of the processes that torchrun or Ray started, or of the workers of `--processes`."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import torch
import torch.distributed as dist

from pipeline.spawning import TrainingWorker, loopback_variables
from pipeline.store.folder import RunFolder
from pipeline.store.portable import resolved_text
from pipeline.syntax.diagnostics import Diagnostic, PipelineError
from pipeline.training.distributed import (
    RESUME,
    SINGLE_PROCESS,
    LostContact,
    ProcessGroup,
    configured_timeout,
    init_process_group,
    new_process_group,
)
from pipeline.training.job import Job


@contextmanager
def join_launched_processes(job: Job, resume: bool) -> Iterator[ProcessGroup]:
    """The processes that a launcher has started, or else this one alone."""
    device = torch.device(job.device)
    if dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1:
        joining = new_process_group(device)
    elif "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        joining = init_process_group(device, int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    else:
        yield SINGLE_PROCESS
        return
    with joining as process_group:
        yield _with_main_at_latest_checkpoint(process_group, job.folder) if resume else process_group


def _with_main_at_latest_checkpoint(process_group: ProcessGroup, folder: RunFolder) -> ProcessGroup:
    """The group whose main process sees the newest checkpoint. A restart can give rank 0 to another machine."""
    found = folder.resume_point
    written_at = process_group.all_gather_object(found.checkpoint.stat().st_mtime if found else -math.inf)
    return replace(process_group, main_rank=written_at.index(max(written_at)))


@contextmanager
def join_workers(job: Job, workers: list[TrainingWorker], launched: ProcessGroup) -> Iterator[ProcessGroup]:
    """This process, as the main one, with the workers of `--processes`. Without workers, it is `launched`."""
    if not workers:
        yield launched
        return
    device, size = torch.device(job.device), len(workers) + 1
    if dist.is_available() and dist.is_initialized():
        message = "torchrun or another launcher has started the processes already"
        raise PipelineError(Diagnostic(message, fix="Leave out `--processes`."))
    if device.type == "cuda" and size > (gpus := torch.cuda.device_count()):
        raise PipelineError(f"`--processes` can be from 1 to {gpus} on this cuda device, not {size}")
    address = (workers[0].folder / "store").as_uri()
    with _sharing_this_machine(size), ExitStack() as cleanup:
        for worker in workers:
            cleanup.callback(worker.kill)  # now, so that the report and the export have their memory
        try:
            _send_job(workers, job, address)
            with init_process_group(device, 0, size, address) as process_group:
                yield process_group
        except LostContact:
            if failures := [failure for each in workers if (failure := each.failure(RESUME))]:
                raise PipelineError(*failures) from None
            raise


@contextmanager
def _sharing_this_machine(processes: int) -> Iterator[None]:
    """Within it, this process has its share of the threads, and talks on loopback alone."""
    threads, variables = torch.get_num_threads(), loopback_variables()
    replaced = {name: os.environ[name] for name in variables if name in os.environ}
    torch.set_num_threads(max(1, threads // processes))
    os.environ.update(variables)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        for name in variables:
            del os.environ[name]
        os.environ.update(replaced)


def _send_job(workers: list[TrainingWorker], job: Job, address: str) -> None:
    """Returns when all are ready: a rendezvous with a dead process would wait for the whole timeout."""
    config = {
        "spec": resolved_text(job.spec),
        "folder": str(job.spec.folder),
        "out": str(job.folder.path),
        "options": {"device": job.device, "optimize": job.optimize, "limit": job.limit},
        "address": address,
        "size": len(workers) + 1,
        "threads": torch.get_num_threads(),
    }
    for worker in workers:
        worker.send(config)
    deadline = time.monotonic() + configured_timeout().total_seconds()  # then the rendezvous reports a silent one
    while time.monotonic() < deadline and not all(each.ready.exists() for each in workers):
        if any(each.process.poll() is not None for each in workers):
            raise LostContact("a worker process ended before training began")
        time.sleep(0.05)
