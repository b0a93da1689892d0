"""Tables in, named columns out, and drift."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from fastapi.testclient import TestClient

import pipeline
from pipeline.data import fit_encoders, open_splits
from pipeline.data.drift import ColumnDrift
from pipeline.runtime.session import Session
from pipeline.serving.app import Service
from pipeline.serving.limits import Limits
from pipeline.store.model import fitted_graph
from tests.notebook.rooms import SPEC, rooms

NEW = rooms(300, seed=1)
IN_CENTS = NEW.assign(price=NEW["price"] * 100)
COLUMNS = ["calibrated.no", "calibrated.yes", "calibrated.class", "decision", "decision.class"]


@pytest.fixture(scope="module")
def model(run):
    return pipeline.Predictor(run.folder / "model.onnx", device="cpu")


def drifted(found):
    return [(each.column, each.kind) for each in found if each.has_drifted]


def test_every_way_in_gives_the_answers_of_the_file(run, model, tmp_path):
    NEW.to_csv(tmp_path / "new.csv", index=False)
    expected, records = pipeline.predict(run.folder, tmp_path / "new.csv").to_pandas(), NEW.to_dict("records")
    assert list(expected) == COLUMNS
    for answers in (pipeline.predict(run.folder, NEW), model.predict(pl.from_pandas(NEW)), model.predict(records)):
        pd.testing.assert_frame_equal(answers.to_pandas(), expected, atol=1e-5)
    pd.testing.assert_frame_equal(model.predict(records[:9]).to_pandas(), expected[:9], atol=1e-5)
    one = model.predict(records[3])
    assert one["calibrated.yes"] == pytest.approx([expected["calibrated.yes"][3]], abs=1e-5)
    assert one["decision.class"].tolist() == [expected["decision.class"][3]]


def test_one_row_is_answered_without_the_table_reader(model, monkeypatch):
    monkeypatch.delattr("pipeline.api.predictor.answers_of")
    assert model.predict(NEW.iloc[0].to_dict())["calibrated"].shape == (1, 2)


def test_answers_can_be_read_again_and_tell_their_notes_once(run, tmp_path, capsys):
    answers = pipeline.predict(run.folder / "model.onnx", NEW, keep=["guest"])
    assert len(list(answers)) == answers.write(tmp_path / "a.csv") == 300
    assert answers.to_arrow().equals(answers.to_arrow())
    assert pl.DataFrame(answers).columns == ["guest", *COLUMNS]
    np.testing.assert_array_equal(answers["guest"], NEW["guest"])
    assert capsys.readouterr().err.count("missing values were filled") == 1
    with pytest.raises(KeyError, match=r"calibrated\.yes"):
        answers["chance"]


def test_a_wrong_row_is_refused_as_in_a_file(model):
    row = NEW.iloc[0].to_dict()
    with pytest.raises(pipeline.PipelineError, match=r"row 2: .*`cheap`"):
        model.predict([row, row | {"price": "cheap"}])
    with pytest.raises(pipeline.PipelineError, match="no column `price`"):
        model.predict({key: value for key, value in row.items() if key != "price"})


def test_a_run_keeps_its_table_wherever_it_is_moved(run, tmp_path):
    moved = shutil.copytree(run.folder, tmp_path / "moved")
    assert str(run.folder) not in (moved / "spec.yaml").read_text()
    assert pipeline.evaluate(moved) == run.scores["test"]


def test_a_refused_table_leaves_no_folder(tmp_path):
    with pytest.raises(pipeline.PipelineError, match="no column `city`"):
        pipeline.train(pipeline.parse(SPEC), tmp_path / "run", data=NEW.drop(columns="city"))
    assert not (tmp_path / "run").exists()


def test_rows_like_the_training_rows_have_not_drifted(model):
    found = {(each.column, each.kind): each for each in model.predict(NEW).drift}
    assert not drifted(found.values())
    assert found["noise", "missing"].share == NEW["noise"].isna().mean()
    assert found["noise", "missing"].training_share == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize(
    ("table", "flag"),
    [
        (IN_CENTS, ("price", "out_of_range")),
        (NEW.assign(price=NEW["price"] / 100), ("price", "out_of_range")),
        (NEW.assign(noise=NEW["noise"].where(NEW.index % 2 == 0)), ("noise", "missing")),
        (NEW.replace("Rome", "Roma"), ("city", "unknown")),
    ],
)
@pytest.mark.parametrize("rows", [lambda table: table, lambda table: table[:50].to_dict("records")])
def test_drift_is_warned_of(model, table, flag, rows):
    with pytest.warns(pipeline.DataWarning, match=f"`{flag[0]}` has drifted"):
        assert drifted(model.predict(rows(table)).drift) == [flag]


def test_unknown_values_are_held_against_those_of_the_validation_rows(tmp_path):
    rooms().assign(floor=range(2000)).to_csv(tmp_path / "rooms.csv")
    spec = pipeline.parse(SPEC, overrides={"data.train": tmp_path / "rooms.csv"})
    encoders = fit_encoders(spec)
    profile = open_splits(spec, encoders, fitted_graph(spec, encoders)).profile
    assert profile["floor"].shares["unknown"] == 1
    assert profile["city"].shares["unknown"] == 0


def test_a_few_odd_values_are_not_drift():
    assert not ColumnDrift("noise", "missing", 1, 1, 0.1).has_drifted
    assert not ColumnDrift("noise", "missing", 1200, 10_000, 0.1).has_drifted
    assert ColumnDrift("price", "out_of_range", 1, 1, 0.0).has_drifted


def test_the_commands_report_drift(run, cli):
    IN_CENTS.to_csv("cents.csv")
    told = cli("predict", run.folder, "--data", "cents.csv", "-o", "out.csv").err
    assert "`price` has drifted: 100.0% of its values are out of range" in told
    assert ["price:", "out", "of", "range", "100.00%", "0.00%"] in [line.split() for line in told.splitlines()]
    result = cli("evaluate", run.folder, "--data", "cents.csv", "--full")
    assert "`price` has drifted" in result.err
    assert [each["column"] for each in json.loads(result.out)["drift"] if each["has_drifted"]] == ["price"]


def test_a_run_without_statistics_still_counts(run, tmp_path):
    old = Path(shutil.copytree(run.folder, tmp_path / "old"), "encoders.json")
    old.write_text(json.dumps({key: each for key, each in json.loads(old.read_text()).items() if key != "profile"}))
    found = pipeline.evaluate(old.parent, IN_CENTS).drift
    assert {each.training_share for each in found} == {None}
    assert [each.column for each in found if each.count] == ["noise"]


def test_the_server_reports_drift(run):
    with TestClient(Service(Session(run.folder / "model.onnx"), "rooms", Limits())) as client:
        client.post("/predict", content=NEW[:30].to_json(orient="records"))
        answer = client.post("/predict", content=IN_CENTS[:10].to_json(orient="records"))
        metrics = client.get("/metrics").text.splitlines()
    assert answer.headers["Pipeline-Out-Of-Range"] == "price=10"
    for name, value in [("flagged_share", 0.25), ("training_flagged_share", 0.0), ("drifted", 1.0)]:
        assert f'pipeline_{name}{{column="price",kind="out_of_range"}} {value}' in metrics
    assert 'pipeline_drifted{column="city",kind="unknown"} 0.0' in metrics


def test_a_lone_name_stands_for_a_list_of_one(run, tmp_path):
    answers = pipeline.predict(run.folder, rooms(3), outputs="chance", keep="guest")
    assert answers.to_arrow().column_names == ["guest", "chance", "chance.class"]
    pipeline.export(run.folder, tmp_path / "chance.onnx", outputs="chance")
    assert Session(tmp_path / "chance.onnx").output_names == ["chance", "chance.class"]
    with pytest.raises(pipeline.PipelineError, match="`guests`"):
        pipeline.crossvalidate(pipeline.parse(SPEC), tmp_path / "folds", data=rooms(100), keep="guests")


def test_the_answers_of_a_predictor_do_not_replace_its_training_data(tmp_path):
    rooms(100).to_csv(data := tmp_path / "rooms.csv")
    pipeline.torch_module(pipeline.parse(SPEC, overrides={"data.train": data})).save(tmp_path / "run")
    for rows in (rooms(2), rooms(2).to_dict("records")):
        with pytest.raises(pipeline.PipelineError, match="would be lost"):
            pipeline.Predictor(tmp_path / "run").predict(rows).write(data)
