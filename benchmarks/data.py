"""Time and peak memory of `pipeline run` for one epoch, at some rows and at ten times as many."""

import argparse
import gzip
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from benchmarks.timing import print_table, spread

SHARD_ROWS = 50_000
ENDING = """
  chance: {op: fc, input: hidden, size: 2, act: softmax}
  cost: {op: cross_entropy, input: chance, label: label}
train: {epochs: 1, batch_size: 1024, optimizer: {name: adagrad, learning_rate: 0.02}}
"""
CLICKS = """
inputs:
  counts: {type: dense, from: i1..i13, fill: 0, log: true, standardize: true}
  fields: {type: sparse, from: c1..c26, hash: 100000}
  label: {type: ids, size: 2}
data: {train: "*.tsv.gz", columns: [label, i1..i13, c1..c26]}
layers:
  hidden: {op: fc, input: [counts, fields], size: 32, act: relu}"""
VECTORS = """
inputs:
  vector: {type: dense, size: 140}
  label: {type: ids, size: 2}
data: {train: "*.parquet"}
layers:
  hidden: {op: fc, input: vector, size: 32, act: relu}"""
SERIES = """
inputs:
  past: {type: dense, from: value, window: 24, standardize: true}
  label: {type: ids, from: value, ahead: 6, buckets: [0]}
data: {train: "*.csv", series: {time: hour, group: sensor, every: 1}}
layers:
  hidden: {op: pool, input: past, how: mean}"""


def _clicks(folder: Path, shard: int, rng: np.random.Generator) -> None:
    counts = [pa.array(rng.geometric(0.01, SHARD_ROWS), mask=rng.random(SHARD_ROWS) < 0.2) for _ in range(13)]
    fields = [rng.zipf(1.3, SHARD_ROWS) * 2_654_435_761 % 10**8 for _ in range(26)]
    table = pa.table([rng.integers(2, size=SHARD_ROWS), *counts, *fields], names=[""] * 40)
    with gzip.open(folder / f"{shard}.tsv.gz", "wb", compresslevel=1) as file:
        pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False, delimiter="\t"))


def _vectors(folder: Path, shard: int, rng: np.random.Generator) -> None:
    vector = pa.FixedSizeListArray.from_arrays(rng.standard_normal(SHARD_ROWS * 140, np.float32), 140)
    table = pa.table({"vector": vector, "label": rng.integers(2, size=SHARD_ROWS)})
    pyarrow.parquet.write_table(table, folder / f"{shard}.parquet")


def _series(folder: Path, shard: int, rng: np.random.Generator) -> None:
    hour, sensor = np.divmod(shard * SHARD_ROWS + np.arange(SHARD_ROWS), 100)
    table = pa.table({"hour": hour, "sensor": sensor, "value": rng.standard_normal(SHARD_ROWS).round(3)})
    pyarrow.csv.write_csv(table, folder / f"{shard}.csv")


WORKLOADS: dict[str, tuple[Callable[[Path, int, np.random.Generator], None], str]] = {
    "Criteo-style TSV, gzip": (_clicks, CLICKS),
    "Parquet, 140 floats": (_vectors, VECTORS),
    "CSV, windows of 24": (_series, SERIES),
}


def _run(folder: Path) -> tuple[float, float]:
    """Seconds, and the peak of resident megabytes."""
    command = [sys.executable, "-m", "pipeline", "run", folder / "spec.yaml", "--out", folder / "run", "--overwrite"]
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=log, stderr=log).pid, 0)
        if status:
            log.seek(0)
            raise SystemExit(log.read())
    return time.perf_counter() - start, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def _row(name: str, shards: int, runs: int) -> list[str]:
    write, spec = WORKLOADS[name]
    seconds, megabytes = [], []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "spec.yaml").write_text(spec + ENDING)
        for new in (range(shards), range(shards, 10 * shards)):
            for shard in new:
                write(Path(folder), shard, np.random.default_rng(shard))
            times, peaks = zip(*(_run(Path(folder)) for _ in range(runs)), strict=True)
            seconds.append(spread(times))
            megabytes.append(spread(peaks))
    return [name, *seconds, *megabytes]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.data", description=__doc__)
    parser.add_argument("--shards", type=int, default=2, help=f"files of {SHARD_ROWS:,} rows in the smaller run")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    print(f"{options.shards * SHARD_ROWS:,} rows, and ten times as many. Median (range) of {options.runs} runs.\n")
    rows = (_row(name, options.shards, options.runs) for name in WORKLOADS)
    print_table(["data", "s", "s at 10x", "peak MB", "peak MB at 10x"], rows)


if __name__ == "__main__":
    main()
