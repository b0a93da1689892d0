"""Forms the process group: from the processes that torchrun or Ray started, or by starting workers on this machine."""

import json
import math
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import torch
import torch.distributed as dist

from pipeline.store.folder import RunFolder
from pipeline.store.portable import resolved_text
from pipeline.syntax.diagnostics import Diagnostic, PipelineError
from pipeline.training.distributed import (
    RESUME,
    SINGLE_PROCESS,
    LostContact,
    ProcessGroup,
    init_process_group,
    new_process_group,
)
from pipeline.training.job import Job

MOST_PROCESSES = 64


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
    """A restart can give rank 0 to another machine than the one whose disk has the run folder."""
    found = folder.resume_point
    written_at = process_group.all_gather_object(found.checkpoint.stat().st_mtime if found else -math.inf)
    return replace(process_group, main_rank=written_at.index(max(written_at)))


@contextmanager
def start_processes(job: Job, processes: int, launched: ProcessGroup) -> Iterator[ProcessGroup]:
    """With `processes` above 1, this is the main process, and starts the others."""
    device = torch.device(job.device)
    if processes == 1:
        yield launched
    elif launched.size > 1 or (dist.is_available() and dist.is_initialized()):
        message = "torchrun or another launcher has started the processes already"
        raise PipelineError(Diagnostic(message, fix="Leave out `--processes`."))
    elif not 1 < processes <= (most := torch.cuda.device_count() if device.type == "cuda" else MOST_PROCESSES):
        raise PipelineError(f"`--processes` can be from 1 to {most} on this {device.type} device, not {processes}")
    else:
        with _workers(job, processes) as address, init_process_group(device, 0, processes, address) as process_group:
            yield process_group


class _Worker:
    """A worker process. It ends by itself when its standard input closes, so none outlives the main process."""

    def __init__(self, rank: int, config: dict[str, object], log: Path) -> None:
        self.rank, self.log = rank, log
        self.ready = log.with_suffix(".ready")
        with log.open("wb") as output:
            command = [sys.executable, "-P", "-m", "pipeline.training.worker"]
            self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=output)
        self._config = json.dumps(config | {"rank": rank, "ready": str(self.ready)})

    def begin(self) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):
            self.process.stdin.write(self._config.encode() + b"\n")
            self.process.stdin.flush()

    def end(self) -> None:
        self.process.kill()
        with suppress(BrokenPipeError):
            self.process.communicate()

    def failure(self) -> Diagnostic | None:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(1)
        if not (code := self.process.returncode):
            return None
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else "failed"
        said = self.log.read_text(errors="replace").splitlines()[-20:]
        return Diagnostic(f"worker process {self.rank} {how}, so the run has ended", notes=tuple(said), fix=RESUME)


@contextmanager
def _workers(job: Job, processes: int) -> Iterator[str]:
    """Gives the rendezvous address, which is a file. The processes talk on loopback alone."""
    with tempfile.TemporaryDirectory(prefix="pipeline-workers-") as folder, ExitStack() as cleanup:
        address, threads = Path(folder, "store").as_uri(), torch.get_num_threads()
        cleanup.callback(torch.set_num_threads, threads)
        torch.set_num_threads(max(1, threads // processes))
        for name, value in _loopback_variables().items():
            if name in os.environ:
                cleanup.callback(os.environ.update, {name: os.environ[name]})
            else:
                cleanup.callback(os.environ.pop, name)
            os.environ[name] = value
        config = {
            "spec": resolved_text(job.spec), "folder": str(job.spec.folder), "out": str(job.folder.path),
            "options": {"device": job.device, "optimize": job.optimize, "limit": job.limit},
            "address": address, "size": processes, "threads": torch.get_num_threads(),
        }  # fmt: skip
        workers = []
        for rank in range(1, processes):
            workers.append(_Worker(rank, config, Path(folder, f"{rank}.log")))
            cleanup.callback(workers[-1].end)
        try:
            _start(workers)
            yield address
        except LostContact:
            if failures := [failure for each in workers if (failure := each.failure())]:
                raise PipelineError(*failures) from None
            raise


def _loopback_variables() -> dict[str, str]:
    """They replace the machine's own, which are for runs across machines."""
    if sys.platform == "win32":
        return {"GLOO_SOCKET_IFNAME": "Loopback Pseudo-Interface 1"}  # libuv's name for it, not Python's
    interface = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    # For NCCL, `=` asks for an exact match, and `Socket` rules out InfiniBand and network plugins.
    return {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": f"={interface}", "NCCL_NET": "Socket"}


def _start(workers: list[_Worker]) -> None:
    """Wait until all are ready: a rendezvous with a dead process would wait for the whole timeout."""
    for worker in workers:
        worker.begin()
    while not all(each.ready.exists() for each in workers):
        if any(each.process.poll() is not None for each in workers):
            raise LostContact("a worker process ended before training began")
        time.sleep(0.05)
