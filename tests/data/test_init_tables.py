"""What `init` notices about a table, and the ensemble that it writes."""

import csv
import datetime
import json
from pathlib import Path

import numpy as np
import pytest
import yaml

SMALL = ["--set", "hidden=16", "--set", "folds=3"]


def write_table(path, **columns):
    with Path(path).open("w", newline="") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])


def days(first, count, step=1):
    return [datetime.date.fromisoformat(first) + datetime.timedelta(step * day) for day in range(count)]


def written():
    return yaml.safe_load(Path("spec.yaml").read_text())


def test_the_ensemble_learns_a_step_and_a_gap_and_carries_on_into_an_unseen_month(cli):
    rng = np.random.default_rng(0)
    size, is_missing = rng.lognormal(size=330), rng.random(330) < 0.2
    price = 5000 + np.arange(330) + np.where(is_missing, -200, 200 * (size > 1))
    write_table("a.csv", day=days("2023-01-01", 330), size=np.where(is_missing, "", size.astype(str)), price=price)
    cli("init", "a.csv", "--target", "price")
    assert written()["inputs"]["date"]["date"] == ["elapsed", "weekday"]
    cli("run", "spec.yaml", "--out", "run", *SMALL, "--set", "train.steps=250")
    assert json.loads(Path("run/metrics.json").read_text())["out_of_fold"]["metrics"]["error.r2"] > 0.9
    write_table("new.csv", day=["2023-11-26", "2023-12-24", "2023-12-24", "2023-12-24"], size=[3, 3, 0.3, ""])
    cli("predict", "run/model.onnx", "--data", "new.csv", "-o", "answers.csv")
    last_day, *later = np.loadtxt("answers.csv", skiprows=1)
    assert later[0] == last_day and later == pytest.approx([5530, 5330, 5130], abs=70)


@pytest.mark.parametrize(
    ("dates", "accurate", "fast"),
    [
        (days("2023-01-01", 110, 3), ["elapsed", "weekday"], ["weekday"]),
        (days("2023-01-01", 110, 4), ["elapsed", "day_of_year", "weekday"], ["month", "weekday"]),
        (days("2023-01-01", 5, 7) * 22, ["elapsed"], ["elapsed"]),
    ],
)
def test_the_month_is_used_only_if_every_month_occurs(cli, dates, accurate, fast):
    write_table("a.csv", day=dates, y=np.arange(110) * 1.5)
    for preset, parts in ("accurate", accurate), ("fast", fast):
        cli("init", "a.csv", "--target", "y", "--preset", preset, "--force")
        assert written()["inputs"]["date"]["date"] == parts


def test_it_proposes_splits_that_can_be_pasted(cli):
    rows = np.arange(120)
    write_table("a.csv", **{"sold, on": days("2023-01-01", 120), "userId": rows % 30, "zip": rows % 40, "y": rows % 2})
    said = cli("init", "a.csv", "--target", "y").err
    proposed = [line.partition("`data`:")[2] for line in said.splitlines() if "`data`:" in line]
    assert [yaml.safe_load(each)["test"] for each in proposed] == [
        {"fraction": 0.1, "time": "sold, on"},
        {"fraction": 0.1, "group": "userId"},
    ]
    assert all(each in Path("spec.yaml").read_text() for each in proposed)
    said = cli("init", "a.csv", "--target", "y", "--force", "--set", "data.test={fraction: 0.2, group: zip}").err
    assert "To test" not in said and written()["data"]["test"] == {"fraction": 0.2, "group": "zip"}


@pytest.mark.parametrize("preset", ["accurate", "fast"])
@pytest.mark.parametrize(("rare", "metric"), [(3, "pr_auc"), (30, "accuracy")])
def test_uneven_classes_are_not_scored_by_accuracy(cli, preset, rare, metric):
    write_table("a.csv", x=np.arange(100) % 7, y=["fraud"] * rare + ["good"] * (100 - rare))
    said = cli("init", "a.csv", "--target", "y", "--preset", preset).err
    layers = written()["layers"]
    assert layers.keys() & {"accuracy", "pr_auc"} == {metric}
    assert ("`fraud` has 3% of the rows" in said) == (rare == 3) == (layers[metric].get("positive") == "fraud")


def test_a_table_that_is_too_small_for_folds_gets_one_network(cli):
    write_table("a.csv", x=np.arange(20) % 7, y=np.arange(20) % 2)
    assert "an ensemble needs 50 rows" in cli("init", "a.csv", "--target", "y").err
    assert written()["layers"]["prediction"]["op"] == "fc"
