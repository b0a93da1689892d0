"""Reading in shares gives what one process gives."""

import json
from pathlib import Path

import numpy as np
import pytest

from pipeline.compiler.spec import parse_spec
from pipeline.data import fit_encoders, open_splits
from pipeline.data.shares import local
from pipeline.data.shares.passes import Readers
from pipeline.data.shares.tasks import Worker
from pipeline.store.model import fitted_graph
from pipeline.syntax.diagnostics import PipelineError
from tests.training.project import metrics_of, sets, weights_of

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
def files(tmp_path):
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


@pytest.fixture(scope="module")
def helper(tmp_path_factory):
    helper = local.LocalHelper(tmp_path_factory.mktemp("helper"))
    yield helper
    helper.end()


def read(folder, overrides, helpers):
    spec = parse_spec(SPEC, overrides, folder)
    with Readers(Worker(folder), helpers).in_use():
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
    before = helper._tasks
    np.testing.assert_equal(read(files, overrides, [helper]), read(files, overrides, []))
    assert helper._tasks >= before + 4


def test_a_helpers_wrong_row_is_reported_at_its_line(files, helper):
    (files / "part-0.csv").write_text("a,b,city,user,day,label\n1,2,c1,u1,5,0\n")
    messages = []
    (files / "part-3.csv").unlink()  # so that the error leaves the helper with no task
    (files / "part-4.csv").unlink()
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
    for name, weight in weights_of("one").items():
        np.testing.assert_allclose(weights_of("two")[name], weight, atol=1e-5)
