"""Two processes of one thread each, against one: the time of a compute-bound run, and memory with a 2 GB table."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import torch
from pyarrow import parquet

import pipeline
from benchmarks.processes import Runs, Settings, Side
from benchmarks.timing import print_table, spread
from benchmarks.workloads import Workload
from pipeline.training import loop

COMPUTE_BOUND = """
inputs:
  x: {type: dense, size: 32}
  label: {type: ids, size: 2}
layers:
  first: {op: fc, input: x, size: 1024, act: relu}
  second: {op: fc, input: first, size: 1024, act: relu}
  third: {op: fc, input: second, size: 1024, act: relu}
  guess: {op: fc, input: third, size: 2, act: softmax}
  cost: {op: cross_entropy, input: guess, label: label}
data: {train: "rows-*.parquet", validation: 0.02}
train: {batch_size: 4096}
"""
TABLE_ROWS = 2**23
LARGE_TABLE = f"""
inputs:
  item: {{type: ids, size: {TABLE_ROWS}}}
  label: {{type: ids, size: 2}}
layers:
  vector: {{op: embedding, input: item, size: 64}}
  guess: {{op: fc, input: vector, size: 2, act: softmax}}
  cost: {{op: cross_entropy, input: guess, label: label}}
data: {{train: "rows-*.parquet", validation: 0.02}}
train: {{epochs: 1, batch_size: 4096, optimizer: adagrad, shard: tables}}
"""
ROWS, FILES = 200_000, 4  # one process takes about a minute for the compute-bound run


class _Measured(Exception):
    """Ends a run before its export."""


@contextmanager
def _project(spec: str) -> Iterator[Path]:
    """The path of the spec, in a temporary folder with its data."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, 32)).astype(np.float32)
    columns = {
        "x": pa.FixedSizeListArray.from_arrays(x.ravel(), 32),
        "item": rng.integers(TABLE_ROWS, size=ROWS),
        "label": (x[:, 0] * x[:, 1] > 0).astype(np.int64),
    }
    with tempfile.TemporaryDirectory() as folder:
        for part, rows in enumerate(pa.table(columns).to_batches(ROWS // FILES)):
            parquet.write_table(pa.table(rows), Path(folder, f"rows-{part}.parquet"))
        Path(folder, "spec.yaml").write_text(spec)
        yield Path(folder, "spec.yaml")


def seconds(processes: int, epochs: int) -> float:
    """The whole of `pipeline run`, from Python's start to its exit, so that no side has its imports done for it."""
    command = [sys.executable, "-m", "pipeline", "run", "spec.yaml", "--device", "cpu"]
    command += ["--processes", str(processes), "--set", f"train.epochs={epochs}"]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    with _project(COMPUTE_BOUND) as spec:
        start = time.perf_counter()
        subprocess.run(command, cwd=spec.parent, env=one_thread, check=True)
        return time.perf_counter() - start


def peak_megabytes(processes: int) -> float:
    """The largest peak of any process, up to the end of the last checkpoint."""
    run = loop.Loop.run

    def measured(self: loop.Loop) -> None:
        run(self)
        children = [pid for file in Path("/proc/self/task").glob("*/children") for pid in file.read_text().split()]
        assert len(children) >= processes - 1
        status = "".join(Path("/proc", pid, "status").read_text() for pid in ["self", *children])
        raise _Measured(max(map(int, re.findall(r"VmHWM:\s*(\d+)", status))) / 1024)

    torch.set_num_threads(processes)  # they share these
    try:
        with _project(LARGE_TABLE) as spec, mock.patch.object(loop.Loop, "run", measured):
            pipeline.train(spec, spec.with_name("run"), device="cpu", processes=processes, quiet=True)
    except _Measured as found:
        return found.args[0]
    raise AssertionError("the loop did not run")


def report(_: Sequence[Workload], settings: Settings, runs: Runs) -> None:
    measures: dict[str, Callable[[int], float]] = {
        "the whole command, s": partial(seconds, epochs=2),
        "the same with no epoch, s": partial(seconds, epochs=0),
    }
    if Path("/proc/self/task").exists():
        measures["peak memory of each, MiB"] = peak_megabytes
    rows = []
    for name, measure in measures.items():
        one, two = runs.of([Side(measure, (processes,)) for processes in (1, 2)])
        rows.append([name, spread(one), spread(two), f"{statistics.median(two) / statistics.median(one):.3f}"])
    print_table(["on the CPU", "1 process", "2 processes", "ratio"], rows)
