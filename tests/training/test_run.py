"""`pipeline run` and `evaluate`, and the run folder."""

import cProfile
import json
import shutil
from inspect import unwrap
from pathlib import Path

import numpy as np
import pytest
import torch

from pipeline.compiler.checker import check
from pipeline.store.folder import locked
from tests.training.project import ROWS, SPEC, assert_same_run, metrics_of, sets, weights_of, write_project, write_rows


def test_a_run_learns_and_says_where_its_files_are(run):
    result = run("out", "train.epochs=10")
    assert metrics_of("out")["test"]["metrics"]["accuracy"] > 0.85
    assert all(word in result.out for word in ("accuracy", "validation", "out/model.onnx", "out/report.html"))
    assert "epoch 10/10" in result.err and "epoch" not in result.out
    assert len({path.stat().st_mode for path in Path("out").glob("[a-z]*.*")}) == 1


def test_a_moved_folder_needs_nothing_else(run, cli):
    run("out", "hidden=5")
    Path("out").rename("moved")
    Path("test.jsonl").rename("rows.jsonl")
    for name in ("spec.yaml", "train.jsonl", "validation.jsonl"):
        Path(name).unlink()
    for model in ("moved", "moved/spec.yaml"):
        assert json.loads(cli("evaluate", model, "--data", "rows.jsonl", "--json").out) == metrics_of("moved")["test"]


def test_the_resolved_spec_repeats_the_run(run, cli):
    run("out", "hidden=5", "dropout=0.3")
    cli("run", "out/spec.yaml", "--out", "again", "--device", "cpu")
    assert_same_run("again", "out")


def test_evaluate_gives_the_loss_per_sample(cli):
    Path("spec.yaml").write_text(
        "inputs: {x: {type: dense, size: 1, sequence: true}}\n"
        "layers: {a: {op: sum_loss, input: x}, b: {op: sum_loss, input: x, scale: 2}, m: {op: mean, input: x}}\n"
        "data: {test: rows.jsonl}"
    )
    write_rows("rows.jsonl", [{"x": [[1], [2], [3]]}, {"x": []}] * 300)
    wanted = {"rows": 600, "loss": 9, "losses": {"a": 3, "b": 6}, "metrics": {"m": 2}}
    assert json.loads(cli("evaluate", "spec.yaml", "--json").out) == wanted


def test_a_second_run_needs_overwrite(run):
    run("out")
    Path("out/model.onnx.old").write_text("mine")
    before = {path: path.read_bytes() for path in Path("out").glob("*.*")}
    assert "--overwrite" in run("out", code=1).err
    assert "missing.jsonl" in run("out", "--overwrite", "data.train=missing.jsonl", code=1).err
    assert {path: path.read_bytes() for path in Path("out").glob("*.*")} == before
    run("out", "--overwrite", "hidden=5")
    assert weights_of("out")["guess.weight"].shape == (5, 2) and Path("out/model.onnx.old").exists()


def test_a_folder_of_other_files_is_left_alone(run):
    assert "not a run folder" in run(".", "--overwrite", code=1).err
    assert "is a file" in run("train.jsonl", code=1).err
    assert Path("spec.yaml").read_text() == SPEC


def test_default_folders_are_numbered(cli, tmp_path):
    write_project(tmp_path)
    for flags in ([], [], ["--resume"]):
        cli("run", "spec.yaml", "--set", "train.epochs=0", *flags)
    assert sorted(path.name for path in Path("runs").iterdir()) == ["spec", "spec-2"]


def test_a_refused_run_leaves_no_folder(run):
    write_rows("test.jsonl", [{"x": [1, 2], "bag": [], "label": 0}])
    assert "test.jsonl" in run("out", code=1).err
    assert not Path("out").exists()


def test_two_runs_cannot_write_one_folder(run):
    with locked(Path("out")):
        assert "another run is writing" in run("out", "--overwrite", code=1).err


def test_a_damaged_or_newer_folder_is_named(run, cli):
    run("out")
    for name, content, said in [
        ("run.json", '{"format": 99}', "Upgrade"),
        ("run.json", "{", "run.json is damaged"),
        ("encoders.json", "", "encoders.json is damaged"),
        ("weights.safetensors", "junk", "cannot read copy/weights.safetensors"),
    ]:
        shutil.copytree("out", "copy", dirs_exist_ok=True)
        Path("copy", name).write_text(content)
        assert said in cli("evaluate", "copy", code=1).err
    assert "has no `weights`" in cli("evaluate", "spec.yaml", code=1).err
    unfit = cli("evaluate", "spec.yaml", "--set", "weights=out", "--set", "hidden=5", code=1).err
    assert "`guess.weight` is [8, 2], but the layer needs [5, 2]" in unfit


def test_limit_reads_fewer_rows(run):
    assert "on 20 rows" in run("out", "--limit", 20).err
    assert metrics_of("out")["history"][0]["step"] == 2


def test_without_held_out_rows_the_training_rows_are_scored(run):
    run("out", "data={train: train.jsonl}")
    assert metrics_of("out")["train"]["rows"] == ROWS["train"]


def test_no_optimize_and_bf16_train_nearly_the_same_weights(run):
    run("usual")
    for option, tolerance in (("--no-optimize", 1e-5), ("train.precision=bf16", 0.05)):
        run("other", "--overwrite", option)
        np.testing.assert_allclose(*(weights_of(each)["guess.weight"] for each in ("other", "usual")), atol=tolerance)


@pytest.mark.parametrize(
    ("assignments", "said"),
    [
        (["train.monitor=acuracy"], "Did you mean `accuracy`?"),
        (["data.validation=null", "train.early_stopping=2"], "needs validation data"),
        (["train.class_weights.label=[1, 2, 3]"], "has 2 classes, but 3 class weights"),
        (["train.class_weights.x=balanced"], "`x` is not one"),
        (["layers.cost={op: argmax, input: guess}"], "no layer is a loss"),
        (["layers.accuracy.op=precision_recall", "train.monitor=accuracy"], "Choose from: accuracy.macro_precision"),
        (["inputs.bag.size=1000000000000", "layers.bagged.size=100"], "out of memory"),
        (["weights=nowhere"], "there is no weights file nowhere"),
    ],
)
def test_a_wrong_setting_is_refused_before_training(run, assignments, said):
    assert said in run("out", *assignments, code=1).err
    assert not Path("out").exists()


def test_check_suggests_lazy_updates_only_where_they_help(cli, tmp_path):
    write_project(tmp_path, SPEC.replace(", weight: {update: lazy}", "").replace("size: 30", "size: 1000000"))
    assert "update: lazy" in cli("check", "spec.yaml").err
    assert not cli("check", "spec.yaml", "--set", "train.optimizer=adagrad").err


@pytest.mark.parametrize(
    ("assignments", "said"),
    [
        (["train.monitor=accuracy"], "`train.monitor` has no effect"),
        (["train.goal=max"], "`train.goal` has no effect"),
        (["data.validation=null", "train.validate_every=2"], "`train.validate_every` has no effect"),
        (["train.compile=true", "layers.guess.weight.update=early"], "`train.compile` has no effect"),
        (["train.schedule={name: cosine, unit: steps}"], "`train.schedule.unit` has no effect"),
        (["train.schedule={name: cosine, floor: 1}"], "`train.schedule.name` has no effect"),
        (["train.optimizer={name: sgd, nesterov: true}"], "`train.optimizer.nesterov` has no effect"),
        (["layers.guess={op: fc, input: x, size: 2, act: softmax, bias: {l2: 0}, weight: {l2: 0}}"], "its own `l2`"),
        (["layers.aside={op: fc, input: x, size: 1, weight: {clip: 1}}"], "no loss depends on it"),
        (["layers.hidden.size=4", "tune.vars={hidden: [1, 2]}"], "`tune.vars.hidden` has no effect"),
        (["train.monitor=accuracy", "train.keep=best", "tune.vars={hidden: [1, 2], rate: [1]}"], None),
    ],
)
def test_check_warns_of_an_option_without_effect(cli, tmp_path, assignments, said):
    write_project(tmp_path)
    warnings = cli("check", "spec.yaml", *sets(*assignments)).err
    assert said in warnings if said else not warnings


def test_evaluate_takes_the_weights_that_set_names(run, cli):
    run("first", "train.epochs=1")
    run("second")
    assert json.loads(cli("evaluate", "first", "--set", "weights=second", "--json").out) == metrics_of("second")["test"]


def test_a_run_checks_its_graph_once_before_fitting_and_once_after(run):
    with cProfile.Profile() as profile:
        run("out", "inputs.label={type: ids, classes: auto}", "train.epochs=1")
    assert [each.callcount for each in profile.getstats() if each.code is unwrap(check).__code__] == [2]


def test_cuda_without_a_gpu_is_an_error(cli, tmp_path, monkeypatch):
    write_project(tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for command in ("run", "evaluate"):
        assert "--device cuda" in cli(command, "spec.yaml", "--device", "cuda", code=1).err


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["float32", "bf16"])
def test_a_gpu_run_learns_and_resumes_on_the_cpu(run, precision):
    assert "on cuda" in run("out", "--device", "cuda", f"train.precision={precision}", "train.epochs=9").err
    run("out", "--resume", f"train.precision={precision}", "train.epochs=10")
    assert metrics_of("out")["test"]["metrics"]["accuracy"] > 0.85
