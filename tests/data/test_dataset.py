"""Shuffling, skipping, bucketing, the cache, and memory."""

import errno
import io
import os
import threading
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline.data import dataset, reader, spool
from pipeline.syntax.diagnostics import PipelineError

INPUTS = "x: {type: ids, size: 3000}, steps: {type: ids, size: 3000, sequence: true}"


@pytest.fixture
def shards(write, monkeypatch):
    """Three files, and windows so small that each holds a tenth of the rows."""
    monkeypatch.setattr(spool, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(dataset, "RESIDENT_BYTES", 0)
    monkeypatch.setattr(dataset, "WINDOW_BYTES", 30_000)
    monkeypatch.setattr(dataset, "PIECE_BYTES", 7000)
    for shard in range(3):
        write(
            f"part{shard}.jsonl", [{"x": x, "steps": [x] * (x % 20)} for x in range(shard * 1000, shard * 1000 + 1000)]
        )


def order(rows, size=32, **options):
    return [batch.arrays["x"].tolist() for batch in rows.batches(size, **options)]


@pytest.mark.parametrize("bucket", ["false", "true"])
@pytest.mark.parametrize(("size", "resident"), [(32, 0), (700, 0), (32, 10**6)])
def test_an_epoch_has_each_row_once_and_can_be_resumed(load, shards, monkeypatch, bucket, size, resident):
    monkeypatch.setattr(dataset, "RESIDENT_BYTES", resident)
    rows = load(INPUTS, f"train: part*, bucket_by_length: {bucket}").splits.train
    assert np.concatenate(order(rows, size)).tolist() == list(range(3000))
    epoch = order(rows, size, seed=1, epoch=2)
    assert sorted(np.concatenate(epoch)) == list(range(3000)) and {len(batch) for batch in epoch[:-1]} == {size}
    assert epoch not in (order(rows, size, seed=1, epoch=3), order(rows, size, seed=2, epoch=2))
    for skip in (0, 1, 3, 50, len(epoch)):
        assert order(rows, size, seed=1, epoch=2, skip=skip) == epoch[skip:]
        assert order(rows, size, skip=skip) == order(rows, size)[skip:]
    for batch in rows.batches(size, seed=1):
        share = batch.slice(3, 9).arrays
        assert share["steps"].tolist() == np.repeat(share["x"], share["x"] % 20).tolist()


def test_rows_are_read_alike_without_preadv_as_on_windows(load, shards, monkeypatch):
    rows = load(INPUTS, "train: part*").splits.train
    epoch = order(rows, seed=1)
    monkeypatch.delattr(os, "preadv", raising=False)
    assert order(rows, seed=1) == epoch


def test_batches_mix_the_shards(load, shards):
    epoch = order(load(INPUTS, "train: part*").splits.train, seed=0)
    assert np.mean([len({x // 1000 for x in batch}) for batch in epoch]) > 2.9


def test_bucketing_gives_batches_of_similar_length(load, shards):
    epoch = order(load(INPUTS, "train: part*, bucket_by_length: true").splits.train, seed=0)
    assert np.median([np.ptp(np.array(batch) % 20) for batch in epoch]) <= 4


def test_leaving_an_epoch_ends_its_thread(load, shards):
    batches = load(INPUTS, "train: part*").splits.train.batches(8, seed=0)
    next(batches)
    del batches
    assert not [thread for thread in threading.enumerate() if "prefetch" in thread.name]


def test_a_limit_reads_no_further(load, shards, write):
    write("part2.jsonl", "not JSON")
    assert load(INPUTS, "train: part*", limit=1200).values("x") == list(range(1200))


def test_the_cache_is_used_until_something_changes(load, write, tmp_path, monkeypatch):
    passes, read = [], reader.read_chunks
    monkeypatch.setattr(reader, "read_chunks", lambda *arguments: passes.append(1) or read(*arguments))

    def values(options="fill: mean"):
        passes.clear()
        loaded = load(f"x: {{type: dense, {options}}}", "train: a.csv, cache: kept, bad_rows: 1")
        assert "left out 1 bad row" in str(loaded.splits.warnings[0])
        return loaded.values("x"), len(passes)

    path = write("a.csv", "x\n1\nNA\n3\nbad\n")
    assert [values(), values()] == [([[1], [2], [3]], 2), ([[1], [2], [3]], 0)]
    assert values("fill: 0") == ([[1], [0], [3]], 1)
    for kept in tmp_path.glob("kept/*/train.rows"):
        os.truncate(kept, 4)
    assert values() == ([[1], [2], [3]], 1)
    path.write_text("x\n1\nNA\n11\nbad\n")
    assert values() == ([[1], [6], [11]], 2)


def test_memory_does_not_grow_with_the_rows(load, tmp_path, monkeypatch):
    monkeypatch.setattr(dataset, "RESIDENT_BYTES", 1 << 20)
    monkeypatch.setattr(dataset, "WINDOW_BYTES", 1 << 20)

    def peak(rows):
        column = pa.FixedSizeListArray.from_arrays(np.arange(rows * 50, dtype=np.float32), 50)
        pq.write_table(pa.table({"x": column}), tmp_path / "a.parquet", use_dictionary=False)
        tracemalloc.start()
        train = load("x: {type: dense, size: 50, standardize: true}", "train: a.parquet").splits.train
        assert sum(batch.samples for batch in train.batches(500, seed=0)) == rows
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    small = peak(25_000)
    assert peak(250_000) < 1.3 * small


def test_rows_that_are_added_after_a_failed_write_are_read_back(write, load):
    class FullOnce(io.FileIO):
        is_full = True

        def flush(self):
            if self.is_full:
                self.is_full = False
                raise OSError(errno.ENOSPC, "No space left on device")

    write("a.csv", "x\n1\n2\n")
    rows = load("x: {type: dense, size: 1}", "train: a.csv").splits.train
    lost, kept = rows.batches(1)
    found = spool.Spool(rows.spool.types, FullOnce(write("rows", b""), "r+"))
    with pytest.raises(PipelineError, match="cannot write the encoded rows"):
        found.add(lost)
    found.add(kept)
    found.finish()
    assert found.read([0]).arrays["x"].tolist() == [[2]]
