"""Helpers that are processes of this machine, so that one training process reads with all cores."""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pyarrow as pa

from pipeline.compiler.spec import Spec
from pipeline.data.shares.passes import Reply, can_share, parts_of
from pipeline.data.shares.tasks import Order, PartReader
from pipeline.data.splits import files_of
from pipeline.syntax.diagnostics import Diagnostic, PipelineError

HELPER_BYTES = 16 << 20  # of files for each process, which takes a second or two to start
MOST_PROCESSES = 16  # about as many as the main process can keep up with


class LocalHelper:
    """A process that reads parts. It ends by itself when its standard input closes, and so with the main process."""

    def __init__(self) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="pipeline-reading-"))
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, self._folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)},
            process_group=0,  # Ctrl-C is for the main process
        )
        self._tasks = 0

    def start(self, order: Order) -> None:
        assert self._process.stdin
        self._tasks += 1
        self._result.with_suffix(".task").write_bytes(pickle.dumps(order))  # a pipe would block while it starts
        with suppress(BrokenPipeError):
            self._process.stdin.write(os.fsencode(self._result.name) + b"\n")
            self._process.stdin.flush()

    def finish(self) -> Reply:
        assert self._process.stdout
        try:
            return pickle.load(self._process.stdout), self._result.open("rb")
        except (EOFError, pickle.UnpicklingError):
            message = f"a process that reads the data has ended with code {self._process.wait()}"
            raise PipelineError(Diagnostic(message, fix="To read in one process, set OMP_NUM_THREADS=1.")) from None

    @property
    def _result(self) -> Path:
        """Two files take turns: one is read while the other is written."""
        return self._folder / str(self._tasks % 2)

    def end(self) -> None:
        with suppress(BrokenPipeError), self._process:  # it closes the pipes, and waits
            self._process.kill()
        shutil.rmtree(self._folder, ignore_errors=True)


@contextmanager
def local_helpers(spec: Spec, limit: int | None) -> Iterator[list[LocalHelper]]:
    """One for each further core, as far as the training files are large enough, and have parts."""
    paths = files_of(spec, "train") if can_share(spec, limit) else []
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else pa.cpu_count()
    size = sum(path.stat().st_size for path in paths)
    count = min(cores, pa.cpu_count(), size // HELPER_BYTES, MOST_PROCESSES)  # Arrow's count follows OMP_NUM_THREADS
    if count > 1:
        count = min(count, len(parts_of(spec, paths)))
    with ExitStack() as cleanup:
        helpers = []
        for _ in range(count - 1):
            helpers.append(LocalHelper())
            cleanup.callback(helpers[-1].end)
        yield helpers


def _serve(folder: Path) -> None:
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # an encoder from another package may print
    pa.array([0])  # Arrow's first conversion imports pandas, which is best done while there is no part yet
    reader = PartReader(folder)
    for line in sys.stdin:
        result = folder / line.strip()
        with result.open("wb") as file:
            outcome = reader.run(pickle.loads(result.with_suffix(".task").read_bytes()), file)
        pickle.dump(outcome, replies)
        replies.flush()


if __name__ == "__main__":
    with suppress(BrokenPipeError):  # the main process was killed
        _serve(Path(sys.argv[1]))
    shutil.rmtree(sys.argv[1], ignore_errors=True)
