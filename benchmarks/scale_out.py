"""Two processes of one thread each, against one: the time of a compute-bound run, and memory with a 2 GB table."""

import re
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pyarrow as pa
import torch
from pyarrow import parquet

import pipeline
from benchmarks.processes import Runs, Settings, Side
from benchmarks.timing import print_table, spread
from benchmarks.workloads import Workload
from pipeline.training import job, loop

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
train: {epochs: 2, batch_size: 4096}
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
ROWS, FILES = 100_000, 4


class _Measured(Exception):
    """Ends a run before its export."""


def _train(spec: str, processes: int) -> float:
    """Gives the seconds that the call took."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, 32)).astype(np.float32)
    columns = {
        "x": pa.FixedSizeListArray.from_arrays(x.ravel(), 32),
        "item": rng.integers(TABLE_ROWS, size=ROWS),
        "label": (x[:, 0] * x[:, 1] > 0).astype(np.int64),
    }
    torch.set_num_threads(processes)  # they share these
    with tempfile.TemporaryDirectory() as folder:
        for part, rows in enumerate(pa.table(columns).to_batches(ROWS // FILES)):
            parquet.write_table(pa.table(rows), Path(folder, f"rows-{part}.parquet"))
        Path(folder, "spec.yaml").write_text(spec)
        start = time.perf_counter()
        pipeline.train(Path(folder, "spec.yaml"), Path(folder, "run"), device="cpu", processes=processes, quiet=True)
        return time.perf_counter() - start


def seconds(processes: int) -> tuple[float, float]:
    """From the first read to the saved weights; and the whole call, with the workers' start and the export."""
    run_job, taken = job.run_job, []

    def timed(*arguments: Any) -> Any:
        start = time.perf_counter()
        result = run_job(*arguments)
        taken.append(time.perf_counter() - start)
        return result

    with mock.patch.object(job, "run_job", timed):
        whole = _train(COMPUTE_BOUND, processes)
    return taken[0], whole


def peak_megabytes(processes: int) -> float:
    """The largest peak of any process, up to the end of the last checkpoint."""
    run = loop.Loop.run

    def measured(self: loop.Loop) -> None:
        run(self)
        children = [pid for file in Path("/proc/self/task").glob("*/children") for pid in file.read_text().split()]
        assert len(children) >= processes - 1
        status = "".join(Path("/proc", pid, "status").read_text() for pid in ["self", *children])
        raise _Measured(max(map(int, re.findall(r"VmHWM:\s*(\d+)", status))) / 1024)

    try:
        with mock.patch.object(loop.Loop, "run", measured):
            _train(LARGE_TABLE, processes)
    except _Measured as found:
        return found.args[0]
    raise AssertionError("the loop did not run")


def report(_: Sequence[Workload], settings: Settings, runs: Runs) -> None:
    one, two = (list(zip(*each, strict=True)) for each in runs.of([Side(seconds, (count,)) for count in (1, 2)]))
    pairs = {"reading and training, s": (one[0], two[0]), "the whole run, s": (one[1], two[1])}
    if Path("/proc/self/task").exists():
        pairs["peak memory of each, MiB"] = tuple(runs.of([Side(peak_megabytes, (count,)) for count in (1, 2)]))
    rows = (
        [name, spread(alone), spread(both), f"{statistics.median(both) / statistics.median(alone):.2f}"]
        for name, (alone, both) in pairs.items()
    )
    print_table(["on the CPU", "1 process", "2 processes", "ratio"], rows)
