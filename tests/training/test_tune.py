"""`pipeline tune`."""

import json
import os
import signal
import sys
from itertools import count
from pathlib import Path

import pytest

import pipeline
from tests.training.project import SPEC, after_steps, metrics_of, write_project

SEARCH = "tune: {trials: 7, vars: {hidden: [2, 6], rate: {min: 1e-4, max: 0.1, log: true}}}"


@pytest.fixture
def tune(cli, tmp_path):
    write_project(tmp_path, SPEC.replace("epochs: 3", "epochs: 1") + SEARCH)
    return lambda out, *flags, code=0: cli("tune", "spec.yaml", "--out", out, "--device", "cpu", *flags, code=code)


def trials_of(folder):
    return json.loads(Path(folder, "trials.json").read_text())["trials"]


def test_a_search_resumes_and_its_best_spec_repeats_the_best_trial(tune, cli, monkeypatch):
    tune("whole")
    steps = count()
    after_steps(monkeypatch, lambda _: next(steps) == 17 and os.kill(os.getpid(), signal.SIGINT))
    tune("out", code=130)
    assert len(trials_of("out")) == 2 and "--resume" in tune("out", code=1).err
    assert "has changed" in tune("out", "--resume", "--set", "train.seed=1", code=1).err
    assert "pipeline run out/best.yaml" in tune("out", "--resume").out
    assert trials_of("out") == trials_of("whole") and next(steps) == 7 * 7
    cli("run", "out/best.yaml", "--out", "best", "--device", "cpu")
    assert metrics_of("best")["validation"]["loss"] == min(each["value"] for each in trials_of("out"))
    assert "$hidden" in Path("out/best.yaml").read_text()


def test_bad_values_fail_their_trial_alone_and_none_is_tried_twice(tune):
    said = tune("out", "--set", "tune.vars={rate: [-1, 0.05, 1e38]}", "--set", "train.monitor=accuracy").err
    assert sorted(each["vars"]["rate"] for each in trials_of("out") if each["failure"]) == [-1, 1e38]
    assert len(trials_of("out")) == 3 and "No untried values" in said
    assert "rate: 0.05" in Path("out/best.yaml").read_text()


@pytest.mark.parametrize(
    ("assignment", "said"),
    [
        ("tune=null", "no `tune` section"),
        ("tune.vars={hiden: [1]}", "Did you mean `hidden`?"),
        ("data.validation=null", "validation data"),
        ("data.train=missing.jsonl", "missing.jsonl"),
    ],
)
def test_a_wrong_search_is_refused(tune, assignment, said):
    assert said in tune("out", "--set", assignment, code=1).err
    assert not Path("out").exists()


def test_without_optuna_the_function_and_the_command_say_how_to_install_it(tune, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    for name in ("pipeline.api.tuning", "pipeline.training.search"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    with pytest.raises(pipeline.PipelineError, match=r"pipeline-nn\[tune\]"):
        pipeline.tune("spec.yaml", "out")
    assert "pipeline-nn[tune]" in tune("out", code=1).err
