"""Training through the `pipeline run` command, from a Parquet file, against hand-written steps with no data loading."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import pipeline
from benchmarks.processes import Runs, Settings, Side
from benchmarks.timing import print_table, speedup, spread
from benchmarks.training_steps import our_step, times_of, torch_sides
from benchmarks.workloads import SPECS, Batch, Inputs, Workload, grouped_lengths

EPOCHS = 3
LEGACY_CONFIGS = {"clicks": "clicks_legacy.py"}
COMMAND = [sys.executable, "-P", "-m", "pipeline"]  # -P: PYTHONPATH names the checkout, whatever the working folder


def _table(graph: pipeline.Graph, batch: Batch) -> pa.Table:
    columns = {}
    for name, type in graph.inputs.items():
        values = batch[f"{name}.ids" if type.kind == "sparse" else name]
        counts = batch.get(f"{name}.counts", batch.get(f"{name}.lengths"))
        if type.kind == "dense":
            counts = np.full(len(values), type.size)
        offsets = None if counts is None else np.append(0, counts.cumsum())
        columns[name] = values if offsets is None else pa.ListArray.from_arrays(offsets, values.ravel())
    return pa.table(columns)


def _run_command(inputs: Inputs, config: str | None, settings: Settings) -> tuple[float, float]:
    """Milliseconds for a step, from the end of the first epoch to that of the last; and seconds for the command."""
    spec, graph = inputs.load()
    steps = max(1, round(inputs.epoch_steps * settings.seconds))
    (batch,) = inputs.batches(graph, spec.train.batch_size * steps, 1)
    with tempfile.TemporaryDirectory() as folder:
        source, data = SPECS / inputs.file, Path(folder, "rows.parquet")
        pq.write_table(_table(graph, batch), data)
        if config:
            subprocess.run([*COMMAND, "convert", SPECS / config, "-o", f"{folder}/converted", "--no-data"], check=True)
            source = Path(folder, "converted/spec.yaml")
        command = [*COMMAND, "run", source, "--out", f"{folder}/run", "--device", settings.device]
        command += ["--set", f"data.train={data}", "--set", f"train.epochs={EPOCHS}"]
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
            lines = [(time.perf_counter(), line) for line in process.stdout]
        seconds = time.perf_counter() - start
    ends = [moment for moment, line in lines if line.startswith("epoch ")]
    if process.returncode or len(ends) != EPOCHS:
        raise RuntimeError("".join(line for _, line in lines))
    return 1000 * (ends[-1] - ends[0]) / (EPOCHS - 1) / steps, seconds


def _cases(workloads: Sequence[Workload]) -> Iterator[tuple[str, Workload, str | None]]:
    """A name, a workload and a legacy config to convert, once for each file of rows."""
    seen = set()
    for workload in workloads:
        inputs = workload.inputs
        if inputs not in seen and not workload.overrides and inputs.lengths is not grouped_lengths:
            seen.add(inputs)
            yield workload.name, workload, None
            if workload.name in LEGACY_CONFIGS:
                yield f"{workload.name}, converted", workload, LEGACY_CONFIGS[workload.name]


def _rows(workloads: Sequence[Workload], settings: Settings, runs: Runs) -> Iterator[list[str]]:
    for name, workload, config in _cases(workloads):
        command = Side(_run_command, (workload.inputs, config, settings))
        if settings.against:
            results = runs.of([replace(command, checkout=settings.against), command])
            other, this = ([step for step, _ in side] for side in results)
            yield [name, spread(other), spread(this), speedup([other], this)]
            continue
        bare = Side(our_step, (workload.inputs, (), settings))
        *results, commands = runs.of([*torch_sides(workload, settings), bare, command])
        times = times_of(results)
        steps, seconds = zip(*commands, strict=True)
        yield [name, *map(spread, [*times, steps]), speedup(times[:2], steps), spread(seconds)]


def report(workloads: Sequence[Workload], settings: Settings, runs: Runs) -> None:
    if settings.against:
        columns = ["other checkout", "this checkout", "speed"]
    else:
        columns = ["PyTorch", "PyTorch compiled", "pipeline step", "`pipeline run`", "speed", "whole command, s"]
    print_table(["step in an epoch, ms", *columns], _rows(workloads, settings, runs))
