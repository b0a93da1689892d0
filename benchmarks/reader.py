"""Time to read click logs as `pipeline run` does: one pass to fit the encoders, and one to encode the rows."""

import argparse
import gzip
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.data import CLICKS, ENDING, SHARD_ROWS, _clicks
from benchmarks.timing import print_table, spread
from pipeline.compiler.spec import Spec, parse_spec
from pipeline.data import fit_encoders
from pipeline.store.model import fitted_graph
from pipeline.training.distributed import SINGLE_PROCESS
from pipeline.training.reading import shared_reading


def _seconds(spec: Spec, cores: int) -> float:
    pa.set_cpu_count(cores)
    start = time.perf_counter()
    with shared_reading(spec, None, SINGLE_PROCESS) as reading:
        encoders = reading.on_main(lambda: fit_encoders(spec))
        assert encoders
        reading.open_splits(spec, encoders, fitted_graph(spec, encoders), None)
    return time.perf_counter() - start


def _row(folder: str, pattern: str, runs: int) -> list[str]:
    spec = parse_spec(CLICKS.replace("*.tsv.gz", pattern) + ENDING, folder=folder)
    cores = pa.cpu_count()
    times = [(_seconds(spec, 1), _seconds(spec, cores)) for _ in range(runs)]
    return [pattern, *map(spread, zip(*times, strict=True))]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.reader", description=__doc__)
    parser.add_argument("--shards", type=int, default=20, help=f"copies of a file of {SHARD_ROWS:,} rows")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    print(f"{options.shards * SHARD_ROWS:,} rows. Median (range) of {options.runs} runs.\n")
    with tempfile.TemporaryDirectory() as folder:
        first = Path(folder, "0.tsv.gz")
        _clicks(Path(folder), 0, np.random.default_rng(0))
        for shard in range(1, options.shards):
            shutil.copy(first, Path(folder, f"{shard}.tsv.gz"))
        Path(folder, "all.tsv").write_bytes(gzip.decompress(first.read_bytes()) * options.shards)
        rows = (_row(folder, pattern, options.runs) for pattern in ("*.tsv.gz", "all.tsv"))
        print_table(["files", "1 core, s", f"{pa.cpu_count()} cores, s"], rows)


if __name__ == "__main__":
    main()
