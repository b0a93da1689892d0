"""Under torchrun: compares training rows that are spread over the processes with those of one process."""

import itertools
import os
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from pyarrow import parquet

from pipeline.compiler.spec import parse_spec
from pipeline.data import dataset, fit_encoders, open_splits, spool
from pipeline.data.batch import concatenate
from pipeline.data.shares import passes
from pipeline.store.model import fitted_graph
from pipeline.training.distributed import init_process_group
from pipeline.training.reading import shared_reading

SPEC = """
inputs:
  row: {type: ids, size: 1000}
  steps: {type: dense, size: 1, sequence: true}
  label: {type: ids, classes: auto}
layers:
  last: {op: pool, input: steps, how: last}
  vector: {op: embedding, input: row, size: 2}
  guess: {op: fc, input: [last, vector], size: 3, act: softmax}
  cost: {op: cross_entropy, input: guess, label: label}
data: {train: rows.parquet, validation: 0.1}
"""
ROWS = 1000
passes.PART_BYTES, spool.BLOCK_BYTES, dataset.WINDOW_BYTES, dataset.PIECE_BYTES = 1000, 500, 4000, 2000


def write_rows():
    rng = np.random.default_rng(0)
    steps = [rng.normal(size=(rng.integers(1, 9), 1)).tolist() for _ in range(ROWS)]
    table = pa.table({"row": np.arange(ROWS), "steps": steps, "label": rng.choice(["a", "b", "c"], ROWS)})
    parquet.write_table(table, "rows.parquet", row_group_size=83)


def assert_same_shards(spread, whole, group):
    for resident, size, seed, skip in itertools.product([0, 1 << 30], [2, 64, 449, 5000], [None, 1], [0, 1]):
        dataset.RESIDENT_BYTES = resident
        got = list(itertools.chain.from_iterable(spread.shards(size, seed, 3, skip)))
        for (shard, samples), batch in zip(got, whole.batches(size, seed, 3, skip), strict=True):
            want = batch.slice(*group.shard(batch.samples))
            assert samples == batch.samples and shard.samples == want.samples
            assert all(np.array_equal(shard.arrays[port], array) for port, array in want.arrays.items())


with init_process_group(torch.device("cpu"), int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])) as group:
    if group.is_main:
        write_rows()
    group.barrier()
    spec = parse_spec(SPEC, folder=Path.cwd())
    encoders = fit_encoders(spec)
    graph = fitted_graph(spec, encoders)
    whole = open_splits(spec, encoders, graph).train
    with shared_reading(spec, None, group) as reading:
        spread = reading.open_splits(spec, encoders, graph, None).train

    assert spread.rows == whole.rows == 900
    assert 0.25 < spread.spool.blocks[:, 0].sum() / whole.rows < 0.4
    assert_same_shards(spread, whole, group)
    assert_same_shards(replace(spread, bucket_by_length=True), replace(whole, bucket_by_length=True), group)

    rows = concatenate(list(whole.batches(ROWS)))
    assert spread.checksums == {port: zlib.crc32(array.tobytes()) for port, array in rows.arrays.items()}
    np.testing.assert_equal(spread.count_ids("label", 3), np.bincount(rows.arrays["label"]))
    np.testing.assert_equal(next(spread.replicated(500).batches(ROWS)).arrays, rows.slice(0, 500).arrays)
    print("all agree")
