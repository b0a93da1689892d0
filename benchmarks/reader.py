"""Time to read click logs as `pipeline run` does: one pass to fit the encoders, and one to encode the rows."""

import argparse
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.data import CLICKS, ENDING, SHARD_ROWS, _clicks
from benchmarks.timing import figure, print_table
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


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.reader", description=__doc__)
    parser.add_argument("--shards", type=int, default=20, help=f"copies of a file of {SHARD_ROWS:,} rows")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    times: dict[int, list[float]] = {1: [], pa.cpu_count(): []}
    with tempfile.TemporaryDirectory() as folder:
        _clicks(Path(folder), 0, np.random.default_rng(0))
        for shard in range(1, options.shards):
            shutil.copy(Path(folder, "0.tsv.gz"), Path(folder, f"{shard}.tsv.gz"))
        for _ in range(options.repeats):
            for cores, found in times.items():
                found.append(_seconds(parse_spec(CLICKS + ENDING, folder=folder), cores))
    print(f"{options.shards * SHARD_ROWS:,} rows\n")
    rows = [
        [str(cores), *(figure(of(found)) for of in (statistics.median, min, max))] for cores, found in times.items()
    ]
    print_table(["cores", "median s", "least", "most"], rows)


if __name__ == "__main__":
    main()
