"""Callbacks, splits and folds, fine-tuning with new words, and comparing runs."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import pipeline
from pipeline.data import fit_encoders
from pipeline.data.scored_rows import rows_of_split
from pipeline.store.model import fitted_graph
from tests.notebook.rooms import CALIBRATED, SPEC, rooms

QUIET = {"device": "cpu", "quiet": True}
LATER = rooms(1200, seed=2, cities=("Oslo", "Rome", "Lima"))


class Recorder(pipeline.Callback):
    def __init__(self):
        self.calls = []

    def on_start(self, spec, folder):
        self.calls.append("start")

    def on_evaluation(self, evaluation):
        self.calls.append(evaluation.epoch)

    def on_end(self, run):
        self.calls.append((run.folder / "model.onnx").exists())

    def on_error(self, error):
        self.calls.append(type(error))


@pytest.fixture(scope="module")
def tuned(run, tmp_path_factory):
    """A run that starts from `run` on rows with a new city, and that a callback stops."""
    start = {"weights": run.folder, "extend_vocabulary": True}
    spec, recorder = pipeline.parse(SPEC, overrides=CALIBRATED | {"train.start_from": start}), Recorder()
    callbacks = [recorder, lambda evaluation: np.int64(evaluation.epoch) == 2]
    folder = tmp_path_factory.mktemp("tuned")
    return pipeline.train(spec, folder, data=LATER, validation=LATER[:400], callbacks=callbacks, **QUIET), recorder


def test_callbacks_follow_a_run_and_can_stop_it(tuned, tmp_path):
    assert tuned[1].calls == ["start", 1, 2, True]
    recorder = Recorder()
    with pytest.raises(pipeline.PipelineError):
        pipeline.train(pipeline.parse(SPEC), tmp_path, data=LATER.assign(price="x"), callbacks=[recorder], **QUIET)
    assert recorder.calls == ["start", pipeline.PipelineError]


def test_with_a_longer_vocabulary_the_first_scores_are_those_of_the_parent(run, tuned):
    old, new = (each.model.encoders["places"].fitted.words for each in (run, tuned[0]))
    assert new == [[*old[0], "Lima"], old[1]]
    before = json.loads((tuned[0].folder / "metrics.json").read_text())["before_training"]
    assert before["loss"] == pytest.approx(pipeline.evaluate(run.folder, LATER[:400]).loss, 1e-6)


def test_a_new_class_leaves_the_weights_of_the_old_ones(run, tmp_path, capsys):
    LATER.assign(booked=LATER["booked"].where(LATER["floor"] > 1, "held")).to_csv(tmp_path / "later.csv")
    start = {"weights": run.folder, "extend_vocabulary": True}
    spec = pipeline.parse(SPEC, overrides={"train.start_from": start, "data.train": tmp_path / "later.csv"})
    module = pipeline.torch_module(spec)
    assert module.encoders["booked"].names == ("no", "yes", "held")
    told = capsys.readouterr().err
    assert "`city` keeps its 3 known values, and gains 1: `Lima`." in told
    assert "`booked` keeps its 2 known values, and gains 1: `held`." in told
    (name,) = (name for name, each in run.model.weights.items() if each.shape == (9, 2))
    np.testing.assert_array_equal(module.arrays()[name][[0, 1, 2, 4, 5, 6, 7, 8, 9], :2], run.model.weights[name])
    assert not (module.arrays()[name][:, 2] == module.arrays()[name][:, 1]).any()


def test_compare(run, tuned, cli):
    found = json.loads(cli("compare", run.folder, tuned[0].folder, "--json").out)
    assert found["scores"]["test accuracy"] == [each.scores["test"].metrics["accuracy"] for each in (run, tuned[0])]
    assert set(found["differences"]) == {"data.train", "data.validation", "report", "train.start_from"}
    first, second = found["records"]
    assert second["parents"] == [{"path": str(run.folder), "id": first["id"]}]
    assert first["started"] <= first["finished"] <= second["started"]
    assert first["data"]["train"] != second["data"]["train"]
    assert "not of the same rows" in cli("compare", run.folder, tuned[0].folder).out
    assert "not of the same rows" not in cli("compare", run.folder, run.folder).out
    same = pipeline.compare(run.folder, run.folder)
    assert not replace(same, scores=same.scores | {"test rows": [400, 360]}).has_same_data


def held_out(folder, table, **rules):
    """The rows of each split."""
    table.assign(number=table.index).to_csv(folder / "rooms.csv")
    spec = pipeline.parse(SPEC, overrides={"data": {"train": "rooms.csv", **rules}}, folder=folder)
    spec = pipeline.load(spec, overrides={"data.train": folder / "rooms.csv"})
    encoders = fit_encoders(pipeline.load(spec, overrides={"data.test": None}))
    found = {}
    for split in rules:
        rows = rows_of_split(spec, split, encoders, fitted_graph(spec, encoders), ["number"])
        found[split] = table.loc[[int(number) for each in rows for number in each.kept["number"].to_pylist()]]
    return found


def test_a_stratified_split_holds_out_the_same_share_of_each_class(tmp_path):
    table = LATER.assign(kind=np.random.default_rng(0).integers(0, 12, len(LATER)))
    rules = {name: {"fraction": share, "stratify": "kind"} for name, share in [("test", 0.2), ("validation", 0.3)]}
    for split, rows in held_out(tmp_path, table, **rules).items():
        error = rows["kind"].value_counts() - table["kind"].value_counts() * rules[split]["fraction"]
        assert error.abs().max() < 2
    lone = held_out(tmp_path, table, test={"fraction": 0.2, "stratify": "number"})["test"]
    assert len(lone) / len(table) == pytest.approx(0.2, abs=0.04)


@pytest.mark.parametrize("rule", [{}, {"stratify": "booked"}, {"group": "guest"}])
def test_folds_have_each_row_once(tmp_path, rule):
    splits = [held_out(tmp_path, LATER, test={"folds": 3, "fold": fold} | rule, validation=0.3) for fold in (1, 2, 3)]
    folds = [each["test"] for each in splits]
    assert sorted(pd.concat(folds).index) == list(LATER.index)
    assert [len(each["validation"]) / (1200 - len(each["test"])) for each in splits] == pytest.approx([0.3] * 3, 0.1)
    if "stratify" in rule:
        assert np.ptp([(each["booked"] == "yes").sum() for each in folds]) <= 1
    if "group" in rule:
        assert set(Counter(guest for each in folds for guest in each["guest"].unique()).values()) == {1}


def test_each_out_of_fold_answer_is_from_the_model_that_did_not_see_the_row(tmp_path):
    spec = pipeline.parse(SPEC, overrides={"train.epochs": 1})
    result = pipeline.crossvalidate(spec, tmp_path, data=LATER, folds=2, keep=["booked"], **QUIET)
    answers = pd.read_parquet(tmp_path / "out_of_fold.parquet")
    assert answers["(row)"].tolist() == list(range(1, 1201))
    assert answers["booked"].tolist() == LATER["booked"].tolist()
    for fold, rows in answers.groupby("(fold)"):
        expected = pipeline.predict(tmp_path / f"fold-{fold}/model.onnx", LATER.loc[rows.index])["chance.yes"]
        np.testing.assert_allclose(rows["chance.yes"], expected, atol=1e-5)
        assert (rows["chance.class"] == rows["booked"]).mean() == pytest.approx(result.figures("accuracy")[fold - 1])
    assert "fold 2" in str(result)
    with pytest.raises(pipeline.PipelineError, match="random folds would train on the future"):
        pipeline.crossvalidate(spec, tmp_path, overrides={"data.test": {"fraction": 0.1, "time": "guest"}})


def test_a_kept_column_that_an_output_would_replace_is_refused_before_any_fold_trains(tmp_path):
    table = rooms(100).assign(chance=1)
    with pytest.raises(pipeline.PipelineError, match="cannot keep the column `chance`"):
        pipeline.crossvalidate(pipeline.parse(SPEC), tmp_path / "folds", data=table, folds=2, keep=["chance"])
    assert not (tmp_path / "folds").exists()


def test_folds_that_ignore_the_groups_of_the_spec_are_warned_of(tmp_path, capsys):
    spec = pipeline.parse(SPEC, overrides={"data.test": {"fraction": 0.2, "group": "guest"}})
    with pytest.raises(pipeline.PipelineError, match="no column `guests`"):  # so that no fold trains
        pipeline.crossvalidate(spec, tmp_path, data=rooms(100), stratify="booked", keep="guests")
    assert "the spec splits by `guest`, but stratified folds" in capsys.readouterr().err
