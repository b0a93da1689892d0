"""Reading in shares gives what one process gives."""

import io
import json
import pickle
import shutil
from itertools import chain
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv, parquet

from pipeline import train
from pipeline.compiler.spec import parse_spec
from pipeline.data import fit_encoders, open_splits
from pipeline.data.cells import dates
from pipeline.data.files import text
from pipeline.data.shares import local, pages, passes
from pipeline.data.shares.passes import Readers
from pipeline.data.shares.tasks import PartReader
from pipeline.store.model import fitted_graph
from pipeline.syntax.diagnostics import PipelineError
from tests.training.launching import WORKERS, torchrun
from tests.training.project import assert_close_weights, assert_same_run, metrics_of, sets

SPEC = """
inputs:
  x: {type: dense, from: [a, b], fill: median, standardize: true}
  city: {type: sparse, vocabulary: {min_count: 3}}
  user: {type: sparse, hash: 50}
  label: {type: ids, classes: auto}
layers:
  guess: {op: fc, input: [x, city, user], size: 2, act: softmax}
  cost: {op: cross_entropy, input: guess, label: label}
data: {train: "part-*.csv", validation: 0.2, test: "test-*.csv", bad_rows: 20, drop_missing: label}
train: {epochs: 2, batch_size: 64}
"""
SIZES = {"part-0": 150, "part-1": 7, "part-2": 0, "part-3": 300, "part-4": 41, "test-0": 20, "test-1": 33}


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for name, count in SIZES.items():
        rows = [
            f"{a:.3f},{'' if b > 1 else b},c{rng.zipf(2)},u{rng.integers(40)},{rng.integers(99)},{int(a > 0)}"
            for a, b in rng.normal(size=(count, 2))
        ]
        rows[3:3] = ["oops,1,c1,u1,5,0", "1,2,3", "1,2,c1,u1,5,", ",,,,,"] if count else []
        (tmp_path / f"{name}.csv").write_text("\n".join(["a,b,city,user,day,label", *rows, ""]))
    (tmp_path / "spec.yaml").write_text(SPEC)
    return tmp_path


class InProcessHelper:
    """It gets and gives copies, as a process does, and counts the parts that it has read without an error."""

    def __init__(self):
        self.reader, self.orders, self.parts_read = PartReader(), [], 0

    def start(self, order):
        assert not self.orders
        self.orders.append(pickle.dumps(order))

    def finish(self):
        outcome = self.reader.run(pickle.loads(self.orders.pop()), file := io.BytesIO())
        self.parts_read += bool(outcome)
        file.seek(0)
        return outcome, file


@pytest.fixture
def helper():
    return InProcessHelper()


class RecordingReader(PartReader):
    def __init__(self):
        super().__init__()
        self.parts = []

    def results(self, task, part, log):
        self.parts.append(part)
        return super().results(task, part, log)


def cut_into(monkeypatch, part_bytes):
    monkeypatch.setattr(passes, "PART_BYTES", part_bytes)
    monkeypatch.setattr(text, "LEAST_CHUNKS", 0)


def read(folder, overrides, helpers, spec=SPEC, own=None):
    spec = parse_spec(spec, overrides, folder)
    with Readers(own or PartReader(), helpers).in_use():
        encoders = fit_encoders(spec)
        splits = open_splits(spec, encoders, fitted_graph(spec, encoders))
    rows = [
        [each.arrays for each in part.batches(50, seed=1)] for part in (splits.train, splits.validation, splits.test)
    ]
    return encoders.to_json(), rows, list(map(str, splits.warnings)), splits.bad_rows, splits.profile


@pytest.mark.parametrize(
    "overrides",
    [
        [],
        ["data.validation={fraction: 0.2, stratify: label}", "data.test=0.1"],
        ["data.validation={fraction: 0.3, group: user}", "data.test={fraction: 0.1, time: day}"],
    ],
)
def test_uneven_shares_give_the_encoders_rows_and_messages_of_one_process(files, helper, overrides):
    np.testing.assert_equal(read(files, overrides, [helper]), read(files, overrides, []))
    assert helper.parts_read >= 4


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(local, "HELPER_BYTES", 1)
    monkeypatch.setattr(local.pa, "cpu_count", lambda: 2)
    monkeypatch.setattr(local.os, "sched_getaffinity", lambda _: {0, 1}, raising=False)


def test_a_local_process_reads_its_parts_and_leaves_no_files(files, two_cores):
    with local.local_helpers(parse_spec(SPEC, folder=files), None) as [helper]:
        shared = read(files, [], [helper], own=(own := RecordingReader()))
    assert {part.path.stem for part in own.parts} == {"part-0", "part-2", "part-4", "test-0"}
    assert not helper._folder.exists()
    np.testing.assert_equal(shared, read(files, [], []))


def test_a_run_starts_one_local_process_and_ends_it_before_training(files, two_cores, monkeypatch):
    started, start = [], local.LocalHelper
    monkeypatch.setattr(local, "LocalHelper", lambda: started.append(start()) or started[-1])

    def stop(loop):
        [helper] = started
        assert helper._tasks and helper._process.poll() is not None
        raise KeyboardInterrupt

    monkeypatch.setattr("pipeline.training.loop.Loop.run", stop)
    with pytest.raises(KeyboardInterrupt):
        train("spec.yaml", "run", quiet=True)


def assert_parts_read_as_the_whole(monkeypatch, helper, folder, overrides, spec=SPEC, part_bytes=900):
    """Sums are rounded otherwise in parts, so the rows are compared with the whole file's up to that."""
    _, whole_rows, *whole = read(folder, overrides, [], spec)
    cut_into(monkeypatch, part_bytes)
    alone = read(folder, overrides, [], spec)
    np.testing.assert_equal(read(folder, overrides, [helper], spec), alone)
    assert helper.parts_read >= 2
    assert alone[2:4] == tuple(whole[:2])
    for ours, theirs in zip(chain(*alone[1]), chain(*whole_rows), strict=True):
        for port, array in theirs.items():
            np.testing.assert_allclose(ours[port], array, atol=1e-6)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("test", ["0.1", "{fraction: 0.1, stratify: label}", "{fraction: 0.1, time: day}"])
def test_byte_ranges_of_one_file_give_the_rows_and_messages_of_the_whole(files, helper, monkeypatch, ending, test):
    header, *rows = (files / "part-3.csv").read_text().splitlines()
    lines = ["\ufeffA title", header, *reversed(rows)]  # so that the wrong rows are in the last part
    (files / "all.csv").write_text(ending.join(lines), newline="")
    assert_parts_read_as_the_whole(monkeypatch, helper, files, ["data.train=all.csv", f"data.test={test}"])


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_ranges_and_row_groups_of_other_formats(files, helper, monkeypatch, format):
    options = csv.ParseOptions(invalid_row_handler=lambda _: "skip")
    table = csv.read_csv(files / "part-3.csv", parse_options=options)
    table = table.take(np.arange(len(table))[::-1])
    parquet.write_table(table, files / "all.parquet", row_group_size=37)
    (files / "all.jsonl").write_text("".join(json.dumps(row) + "\n\n" for row in table.to_pylist()))
    assert_parts_read_as_the_whole(monkeypatch, helper, files, [f"data.train=all.{format}"], part_bytes=4000)


@pytest.mark.parametrize("part_bytes", [40, 300])
def test_a_quoted_cell_that_runs_over_a_cut_is_read_once(files, helper, monkeypatch, part_bytes):
    like_rows = "\n1,2,c1,u1,5,0" * 9
    rows = [f'{row},1,"c{row % 3}{like_rows * (row % 2)}",u{row},5,{row % 2}' for row in range(20)]
    (files / "all.csv").write_text("\n".join(["a,b,city,user,day,label", *rows, "oops,1,c1,u1,5,0"]))
    assert_parts_read_as_the_whole(
        monkeypatch, helper, files, ["data.train=all.csv", "data.test=0.1"], part_bytes=part_bytes
    )


@pytest.mark.parametrize("row", ["\ufeff1,2,c1,u1,5,0", '1,2,5" tall,u1,5,"0\n"'])
def test_a_row_is_read_alike_at_a_cut_and_elsewhere(files, monkeypatch, row):
    (files / "all.csv").write_text("\n".join(["a,b,city,user,day,label", *["1,2,c1,u1,5,1", "3,2,c1,u1,5,0", row] * 4]))
    overrides = ["data.train=all.csv", "data.test=0.2"]
    _, whole_rows, whole_notes, *_ = read(files, overrides, [])
    cut_into(monkeypatch, 5)
    _, rows, notes, *_ = read(files, overrides, [])
    np.testing.assert_equal([each["label"] for each in chain(*rows)], [each["label"] for each in chain(*whole_rows)])
    assert {each.splitlines()[0] for each in notes} == {each.splitlines()[0] for each in whole_notes}


def test_a_part_knows_the_decimal_marks_that_earlier_parts_have_shown(files, helper, monkeypatch):
    cut_into(monkeypatch, 500)
    values = ["1"] * 100 + ["2,5"] + ["1"] * 100 + ["1,250", "1"] * 100
    rows = [f'"{value}",1,c1,u1,5,{row % 2}' for row, value in enumerate(values)]
    (files / "all.csv").write_text("\n".join(["a,b,city,user,day,label", *rows]))
    monkeypatch.setattr("pipeline.data.fitting.with_conventions", lambda spec, encoders, known: encoders)
    found = read(files, ["data.train=all.csv", "inputs.x.standardize=false"], [helper])
    assert found[3] == 4  # those of the test files
    assert {value for batch in found[1][0] for value in batch["x"][:, 0]} <= {1, 2.5, 1.25}


def test_too_many_bad_rows_in_all_parts_together_end_the_reading_as_in_one_process(files, helper, monkeypatch):
    rows = [f"{'oops' if row % 50 == 49 else 1},1,c1,u1,5,{row % 2}" for row in range(200)]
    (files / "all.csv").write_text("\n".join(["a,b,city,user,day,label", *rows]))
    cut_into(monkeypatch, 700)
    messages = []
    for helpers in ([helper], []):
        with pytest.raises(PipelineError, match=r"(?s)4 bad rows in 200.*all\.csv:151: row 150") as error:
            read(files, ["data.train=all.csv", "data.bad_rows=3"], helpers)
        messages.append(str(error.value))
    assert messages[0] == messages[1]


def test_a_title_as_wide_as_the_header_does_not_shift_a_helpers_split(files, helper, monkeypatch):
    (files / "all.csv").write_text("Sales,,,,,\n" + (files / "part-3.csv").read_text())
    spec = SPEC.replace(", drop_missing: label", "")  # so that counting the rows needs no column
    assert_parts_read_as_the_whole(monkeypatch, helper, files, ["data.train=all.csv"], spec)


def test_the_first_error_in_the_files_is_reported_though_counting_meets_a_later_one(files, helper):
    (files / "part-0.csv").write_text("a,b,city,user,day,label\noops,2,c1,u1,5,0\n")
    (files / "part-1.csv").write_text('a,b,city,user,day,label\n1,2,"c1,u1,5,0\n')
    with pytest.raises(PipelineError, match=r"part-0\.csv:2.*oops"):
        read(files, ["data.bad_rows=0"], [helper])


def test_a_column_of_wrong_times_is_refused_at_its_first_row(files, monkeypatch):
    rows = [f"1,2,c1,u1,day {row},0" for row in range(100)]
    (files / "all.csv").write_text("\n".join(["a,b,city,user,day,label", *rows]))
    monkeypatch.setattr(dates, "parse_date", parse_date := Mock(return_value=None))
    with pytest.raises(PipelineError, match=r"all\.csv:2.*should be a date"):
        read(files, ["data.train=all.csv", "data.bad_rows=0", "data.test={fraction: 0.1, time: day}"], [])
    assert parse_date.call_count == 1


def test_a_helper_names_the_true_line_of_a_wrong_row_in_parts_that_were_not_counted(files, helper, monkeypatch):
    header, *rows = (files / "part-3.csv").read_text().splitlines()
    rows[40:40], rows[80:80] = ["1,2"], ["1,2"]
    (files / "all.csv").write_text("\n".join([header, *rows[7:]]))
    assert_parts_read_as_the_whole(monkeypatch, helper, files, ["data.train=all.csv", "data.validation=test-0.csv"])


def test_a_helper_expects_the_notation_that_the_start_of_the_data_shows(files, helper, monkeypatch):
    rows = [f"{row},5;1;c1;u1;5;{row % 2}" for row in range(60)]
    (files / "all.csv").write_text("\n".join(["a;b;city;user;day;label", *rows]))
    cut_into(monkeypatch, 500)
    read(files, ["data.train=all.csv", "data.test=0.1"], [helper], own=(own := RecordingReader()))
    assert [part.start for part in own.parts] == [0, 0, 0]  # the first of the two parts, in each pass


def test_a_part_is_told_the_positions_of_its_own_strata_alone(files, helper, monkeypatch):
    rows = [f"1,2,c1,u{row // 3},5,{row % 2}" for row in range(300)]
    (files / "all.csv").write_text("\n".join(["a,b,city,user,day,label", *rows]))
    overrides = ["data.train=all.csv", "data.validation={fraction: 0.3, stratify: user}", "data.test=0.1"]
    helper.reader = RecordingReader()
    assert_parts_read_as_the_whole(monkeypatch, helper, files, overrides, part_bytes=450)
    assert 0 < max(len(part.cursor.dealt("validation")) for part in helper.reader.parts) < 15


def test_three_processes_get_their_shards_of_the_batches_of_one_and_keep_a_third_each(files):
    assert torchrun(3, WORKERS / "spread_rows.py").stdout.count("all agree") == 3


@pytest.mark.slow
def test_machines_without_the_files_or_with_other_ones_train_on_the_main_ones(cli, files):
    main, empty, stale = (files / f"disk-{rank}" for rank in range(3))
    for disk in (main, empty, stale):
        disk.mkdir()
    for path in files.glob("*.csv"):
        shutil.copy(path, main)
        (stale / path.name).write_text("a,b,city,user,day,label\n9,9,old,u1,5,0\n")
    torchrun(3, WORKERS / "separate_disks.py")
    cli("run", "spec.yaml", "--out", "one")
    assert (main / "run/encoders.json").read_text() == Path("one/encoders.json").read_text()
    assert_close_weights(main / "run", "one", atol=1e-5)


def test_a_run_that_began_before_text_files_had_parts_resumes_in_its_own_order(cli, files, monkeypatch):
    spec = SPEC.replace("standardize: true", "log: true").replace("bad_rows:", "cache: cache, bad_rows:")
    (files / "spec.yaml").write_text(spec.replace("fill: median", "fill: 0"))  # so that the parts change no encoder
    monkeypatch.setattr("pipeline.data.dataset.RESIDENT_BYTES", 0)  # so that the order depends on the parts
    monkeypatch.setattr("pipeline.data.dataset.WINDOW_BYTES", 4000)
    cli("run", "spec.yaml", "--out", "unbroken")
    with monkeypatch.context() as patch:
        patch.setattr("pipeline.training.job.CUTS_TEXT", "an entry that is not read")
        cli("run", "spec.yaml", "--out", "old", *sets("train.epochs=1"))
    shutil.rmtree("cache")
    cut_into(monkeypatch, 900)
    cli("run", "spec.yaml", "--out", "new")  # it fills the cache with other blocks
    cli("run", "spec.yaml", "--out", "old", "--resume")
    assert_same_run("old", "unbroken")
    assert metrics_of("new") != metrics_of("unbroken")


def test_a_page_cache_fetches_each_byte_once(tmp_path):
    class Source(io.BytesIO):
        fetched = 0

        def read(self, size):
            self.fetched += len(found := super().read(size))
            return found

    content = np.random.default_rng(0).bytes(5 * pages.PAGE_BYTES + 7)
    source = Source(content)
    cache = pages.PageCache(pa.PythonFile(source, mode="r"), tmp_path / "pages")
    assert cache.open().read_at(9, len(content) - 5) == content[-5:] and source.fetched == 7
    assert cache.open().get_stream(10, 100_000).read() == content[10:100_010]
    assert cache.open().read() == cache.open().read() == content and source.fetched == len(content)


def test_a_helpers_wrong_row_is_reported_at_its_line(files, helper):
    (files / "part-0.csv").write_text("a,b,city,user,day,label\n1,2,c1,u1,5,0\n")
    messages = []
    for helpers in ([helper], []):
        with pytest.raises(PipelineError, match=r"part-1\.csv:6") as error:
            read(files, ["data.bad_rows=0"], helpers)
        messages.append(str(error.value))
    assert messages[0] == messages[1]


def test_two_processes_train_the_weights_of_one_and_resume_as_one(cli, files):
    cli("run", "spec.yaml", "--out", "one")
    cli("run", "spec.yaml", "--out", "two", "--processes", 2, *sets("train.epochs=1"))
    cli("run", "spec.yaml", "--out", "two", "--resume")
    assert json.loads(Path("two/encoders.json").read_text()) == json.loads(Path("one/encoders.json").read_text())
    assert metrics_of("two")["bad_rows"] == metrics_of("one")["bad_rows"] == 12
    assert_close_weights("two", "one", atol=1e-5)
