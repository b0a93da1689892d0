"""Training an `ensemble` by cross-validation."""

import json
from pathlib import Path

import numpy as np
import pytest

import pipeline
from pipeline.compiler.checker import check
from pipeline.compiler.spec import parse_spec
from pipeline.compiler.training import check_training
from pipeline.syntax.diagnostics import PipelineError
from tests.training.project import assert_close_weights, assert_same_run, metrics_of, sets, weights_of, write_rows

# `row` names each row, so a member can learn by heart the rows that it sees. `x` is the target, less noise.
SPEC = """
inputs:
  row: {type: ids, size: 60}
  x: {type: dense, size: 1}
  y: {type: dense, size: 1}
layers:
  by_heart: {op: member_fc, input: row, size: 1, members: 3, bias: false, weight: {init: 0}}
  by_rule: {op: member_fc, input: x, size: 1, members: 3, bias: false, weight: {init: 0}}
  prediction: {op: ensemble, input: [by_heart, by_rule]}
  cost: {op: squared_error, input: prediction, label: y}
data: {train: train.jsonl}
train: {steps: 12, batch_size: 60, validate_every: 2, optimizer: {name: sgd, learning_rate: 0.2}}
"""
X, NOISE = np.random.default_rng(0).normal(size=(2, 60))
Y = X + NOISE / 2


@pytest.fixture
def run(cli):
    write_rows("train.jsonl", [{"row": row, "x": [X[row]], "y": [Y[row]]} for row in range(60)])
    Path("spec.yaml").write_text(SPEC)
    return lambda out, *keys, flags=(): cli("run", "spec.yaml", "--out", out, "--device", "cpu", *sets(*keys), *flags)


def folds_of(weights):
    """[members, rows]: the rows whose own weight a member has not moved."""
    return weights["by_heart.weight"][..., 0] == 0


def test_each_member_learns_alone_and_keeps_its_best_weights(run, cli):
    run("run")
    weights = weights_of("run")
    held_out = folds_of(weights)
    assert (held_out.sum(0) == 1).all() and (held_out.sum(1) == 20).all()
    slopes, stopped_early = [], False
    for fold in held_out:
        slope, seen = 0.0, []
        for _ in range(12):
            slope -= 0.2 * 2 * ((slope * X - Y) * X)[~fold].sum() / 60
            seen.append(slope)
        errors = np.array([np.mean((slope * X - Y)[fold] ** 2) for slope in seen[1::2]])
        slopes.append(seen[1::2][np.flatnonzero(errors <= errors.min() * 1.015)[-1]])
        stopped_early |= slopes[-1] != slope
    assert stopped_early
    np.testing.assert_allclose(weights["by_rule.weight"].ravel(), slopes, rtol=1e-5)

    shares = np.exp(weights["prediction.shares"]) / np.exp(weights["prediction.shares"]).sum()
    assert shares[1] > 0.9  # learning by heart is of no use out of fold
    out_of_fold = shares[1] * (np.array(slopes) @ held_out) * X
    loss = metrics_of("run")["out_of_fold"]["loss"]
    assert loss == pytest.approx(np.mean((out_of_fold - Y) ** 2), rel=1e-4)
    assert json.loads(cli("evaluate", "run", "--json").out)["loss"] == pytest.approx(loss)

    whole = shares[0] * weights["by_heart.weight"][..., 0].mean(0) + shares[1] * np.mean(slopes) * X
    assert pipeline.evaluate("run", "train.jsonl").loss == pytest.approx(np.mean((whole - Y) ** 2), rel=1e-4)


def test_evaluate_refuses_rows_whose_folds_have_changed(run, cli):
    run("run")
    Path("train.jsonl").write_text("\n".join(reversed(Path("train.jsonl").read_text().splitlines())))
    assert "has changed since training" in cli("evaluate", "run", code=1).err


def test_it_resumes_exactly_and_scores_held_out_rows(run, cli):
    options = "data.test=0.2", "train.batch_size=16", "train.average=1"
    run("whole", *options)
    run("parts", *options, "train.steps=6")
    run("parts", *options, flags=["--resume"])
    assert_same_run("parts", "whole")
    assert metrics_of("whole")["test"]["loss"] == pytest.approx(pipeline.evaluate("whole").loss)


@pytest.mark.slow
def test_two_processes_train_the_same_ensemble(run):
    run("one")
    run("two", flags=["--processes", "2"])
    assert_close_weights("two", "one", atol=1e-4)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("member_fc, input: x,", "member_fc, input: shared,", "share the weights of `shared`"),
        ("input: prediction, label", "input: twice, label", "should compare the ensemble `prediction` itself"),
        ("input: x, size: 1, members: 3", "input: x, size: 1, members: 2", "needs inputs of one shape"),
        ("input: x, size: 1, members: 3", "input: by_heart, size: 1, members: 2", "the first axis of `by_heart` has 3"),
        ("[by_heart, by_rule]", "shared", r"needs \[members, size\]"),
    ],
)
def test_a_wrong_ensemble_is_refused(old, new, message):
    extra = "layers:\n  shared: {op: fc, input: x, size: 2}\n  twice: {op: scale, input: prediction, by: 2}"
    spec = parse_spec(SPEC.replace("layers:", extra).replace(old, new))
    with pytest.raises(PipelineError, match=message):
        check_training(spec, check(spec))


def test_a_sparse_label_trains_as_the_same_label_does_dense(run):
    rows = [{"row": row, "x": [X[row]], "y": [float(Y[row] > 0)], "bag": [0] * int(Y[row] > 0)} for row in range(60)]
    write_rows("train.jsonl", rows)
    run("dense")
    run("sparse", "inputs.y={type: sparse, size: 1, from: bag}")
    assert_close_weights("sparse", "dense", atol=1e-6)


def test_a_loss_without_a_label_trains_each_member(run):
    run("run", "layers.cost={op: sum_loss, input: prediction}", "outputs=[prediction]", "train.steps=1")
    weights = weights_of("run")
    slopes = [-0.2 * X[~fold].sum() / 60 for fold in folds_of(weights)]
    np.testing.assert_allclose(weights["by_rule.weight"].ravel(), slopes, rtol=1e-4)
