"""`evaluate` never scores the rows that a run trained on as its test rows."""

import json
from pathlib import Path

import pytest

from tests.training.project import metrics_of

SPEC = """
inputs:
  x: {type: dense, from: [day]}
  y: {type: dense, from: [amount]}
layers:
  guess: {op: fc, input: x, size: 1}
  cost: {op: squared_error, input: guess, label: y}
data: {train: rows.csv, test: 0.25}
train: {epochs: 1}
"""


def write_days(days):
    Path("rows.csv").write_text("day,shop,amount\n" + "".join(f"{day},s{day % 10},{day % 7}\n" for day in days))


@pytest.fixture
def run(run):
    Path("spec.yaml").write_text(SPEC)
    write_days(range(40))
    return run


def test_reordered_rows_or_a_wider_split_are_refused(run, cli):
    run("out")
    unchanged = cli("evaluate", "out", "--json")
    assert json.loads(unchanged.out) == metrics_of("out")["test"] and "changed" not in unchanged.err
    assert "may now include training rows" in cli("evaluate", "out", "--set", "data.test=0.5", code=1).err
    write_days(reversed(range(40)))
    for model in (["out"], ["out", "--limit", 20], ["spec.yaml", "--set", "weights=out"]):
        assert "may now include training rows" in cli("evaluate", *model, code=1).err
    assert json.loads(cli("evaluate", "out", "--data", "rows.csv", "--json").out)["rows"] == 40


def test_appended_rows_are_scored_with_a_warning(run, cli):
    run("out")
    write_days(range(80))
    result = cli("evaluate", "out", "--json")
    assert json.loads(result.out)["rows"] == 20 and "has changed" in result.err


def test_a_split_by_group_survives_a_new_order(run, cli):
    run("out", "data.test={fraction: 0.5, group: shop}")
    write_days(reversed(range(40)))
    assert json.loads(cli("evaluate", "out", "--json").out)["loss"] == pytest.approx(metrics_of("out")["test"]["loss"])


def test_a_limit_does_not_move_a_split_by_time(run, cli):
    run("out", "data.test={fraction: 0.25, time: day}")
    assert json.loads(cli("evaluate", "out", "--limit", 20, "--json").out) == metrics_of("out")["test"]


def test_a_limit_does_not_move_a_split_of_the_last_events(run, cli):
    log = ["data.series={time: day, group: shop}", "inputs.past={type: dense, from: [amount], history: 2}"]
    layers = ["layers.mean={op: pool, input: past, how: mean}", "layers.guess.input=[x, mean]"]
    run("out", "data.test={last: 1}", *log, *layers)
    assert json.loads(cli("evaluate", "out", "--limit", 20, "--json").out) == metrics_of("out")["test"]
