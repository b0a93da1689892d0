"""Starts the workers of `--processes`. It needs no torch, so that they can import it while the main process does."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pipeline.syntax.diagnostics import Diagnostic, PipelineError

MOST_PROCESSES = 64


class TrainingWorker:
    """A process that runs `training/worker.py`. It ends when its input closes, so none outlives the main process."""

    def __init__(self, rank: int, folder: Path) -> None:
        self.rank, self.folder = rank, folder
        self.log, self.ready = folder / f"{rank}.log", folder / f"{rank}.ready"
        command = [sys.executable, "-P", "-m", "pipeline.training.worker"]
        variables = os.environ | loopback_variables()
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=variables)

    def send(self, config: dict[str, object]) -> None:
        """Tell it what to train. It makes the file `ready` once it can join the others."""
        assert self.process.stdin
        line = json.dumps(config | {"rank": self.rank, "ready": str(self.ready)})
        with suppress(BrokenPipeError):
            self.process.stdin.write(line.encode() + b"\n")
            self.process.stdin.flush()

    def kill(self) -> None:
        self.process.kill()
        self.process.communicate()

    def failure(self, fix: str) -> Diagnostic | None:
        """How it ended, with the end of its output, if it has failed."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(1)
        if not (code := self.process.returncode):
            return None
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else "failed"
        output = self.log.read_text(errors="replace").splitlines()[-20:]
        return Diagnostic(f"worker process {self.rank} {how}, so the run has ended", notes=tuple(output), fix=fix)


@contextmanager
def spawn_workers(processes: int) -> Iterator[list[TrainingWorker]]:
    """Ranks 1 and above, of which this process is rank 0. They wait for `join_workers`."""
    if processes == 1:
        yield []
        return
    if not 1 < processes <= MOST_PROCESSES:
        raise PipelineError(f"`--processes` can be from 1 to {MOST_PROCESSES}, not {processes}")
    with tempfile.TemporaryDirectory(prefix="pipeline-workers-") as folder, ExitStack() as cleanup:
        workers = []
        for rank in range(1, processes):
            workers.append(TrainingWorker(rank, Path(folder)))
            cleanup.callback(workers[-1].kill)
        yield workers


def loopback_variables() -> dict[str, str]:
    """The environment that keeps gloo and NCCL on loopback. The machine's own is for runs across machines."""
    if sys.platform == "win32":
        return {"GLOO_SOCKET_IFNAME": "Loopback Pseudo-Interface 1"}  # libuv's name for it, not Python's
    interface = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    # For NCCL, `=` asks for an exact match, and `Socket` rules out InfiniBand and network plugins.
    return {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": f"={interface}", "NCCL_NET": "Socket"}
