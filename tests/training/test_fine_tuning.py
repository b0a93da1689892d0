"""Settings by pattern, LoRA and gradient accumulation."""

import numpy as np
import pytest
import torch

import pipeline
from pipeline.training import Trainer
from tests.training.project import SPEC, metrics_of, sets, weights_of, write_project

TOWERS = """
inputs: {a: {type: dense, shape: [1, 4, 4]}, b: {type: dense, shape: [1, 4, 4]}}
layers:
  left: {op: fc, input: a, size: 8}
  right: {op: fc, input: b, size: 8}
  map: {op: conv, input: a, channels: 2, kernel: 3}
  cost: {op: squared_error, input: sum, label: map}
  sum: {op: add, input: [left, right]}
train: {weights: {"*.weight": {lora: {rank: 1, alpha: 3}}}, optimizer: {name: sgd, learning_rate: 0.1}}
"""


@pytest.fixture
def run(cli, tmp_path):
    """Trains the project with these overrides, and gives the weights."""
    write_project(tmp_path)

    def trained(out, *overrides, flags=()):
        trained.err = cli("run", "spec.yaml", "--out", out, *sets("train.epochs=1", *overrides), *flags).err
        return weights_of(out)

    return trained


def test_later_patterns_win_and_a_factor_scales_the_step(run):
    one_step = "train.batch_size=97", "train.optimizer={name: sgd, learning_rate: 0.1}"
    start, plain = run("start", "train.epochs=0"), run("plain", *one_step)
    patterns = '{"*": {frozen: true}, guess: {frozen: false}, guess.w*: {learning_rate: 0.5}}'
    tuned = run("tuned", *one_step, f"train.weights={patterns}")
    assert "Training 18 of 206 parameters" in run.err
    for name, values in tuned.items():
        share = {"guess.bias": 1, "guess.weight": 0.5}.get(name, 0)
        np.testing.assert_allclose(values - start[name], share * (plain[name] - start[name]), atol=1e-7)
        assert not np.array_equal(plain[name], start[name])


def test_lora_saves_a_change_of_low_rank_and_resumes(run, cli):
    lora = 'train.weights={"*": {lora: 1}}'
    start, tuned = run("start", "train.epochs=0"), run("tuned", lora, "train.epochs=2")
    assert tuned.keys() == start.keys()
    for name in ("bagged.weight", "hidden.weight.x", "guess.weight"):
        assert np.linalg.matrix_rank(tuned[name] - start[name], tol=1e-5) == 1
    scores = pipeline.evaluate("tuned", "test.jsonl")
    assert scores.loss == pytest.approx(metrics_of("tuned")["test"]["loss"], rel=1e-5)
    run("halves", lora)
    np.testing.assert_equal(run("halves", lora, "train.epochs=2", flags=["--resume"]), tuned)


def test_lora_follows_its_formula_in_sibling_towers_and_convolutions(tmp_path):
    (tmp_path / "spec.yaml").write_text(TOWERS)
    spec = pipeline.load(tmp_path / "spec.yaml")
    trainer = Trainer(pipeline.check(spec), spec.train)
    before = {name: each.copy() for name, each in trainer.network.arrays().items()}
    for _ in range(2):
        trainer.step({"a": torch.rand(5, 1, 4, 4), "b": torch.rand(5, 1, 4, 4)}, 5)
    tensors, after = trainer.network.tensors(), trainer.network.arrays()
    for name in ("left.weight", "right.weight", "map.weight"):
        change = (3 * tensors[f"{name}.lora_a"] @ tensors[f"{name}.lora_b"]).detach().reshape(before[name].shape)
        assert change.abs().max() > 1e-3
        np.testing.assert_allclose(after[name], before[name] + change.numpy(), atol=1e-6)


def test_accumulating_takes_the_same_steps(run):
    whole, parts = run("whole"), run("parts", "train.accumulate=3")  # the last batch has fewer rows than parts
    for name in whole:
        np.testing.assert_allclose(parts[name], whole[name], atol=1e-5)
    losses = [metrics_of(each)["history"][0]["train_loss"] for each in ("parts", "whole")]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


@pytest.mark.slow
def test_accumulating_with_lora_in_two_processes(run):
    lora = "train.weights={hidden: {lora: 2}}"
    whole, parts = run("whole", lora), run("parts", lora, "train.accumulate=3", flags=["--processes", "2"])
    for name in whole:
        np.testing.assert_allclose(parts[name], whole[name], atol=1e-5)


@pytest.mark.parametrize(
    ("override", "code", "message"),
    [
        ("train.weights={hiden: {frozen: true}}", 1, "Did you mean `hidden`?"),
        ("train.weights={hidden: frozen}", 1, "hidden: {frozen: true}"),
        ("train.weights={hidden.bias: {lora: 2}}", 0, "names no matrix that is trained"),
        ("train.weights={hidden: {frozen: true, l2: 1}}", 0, "`l2` has no effect"),
        ("layers.guess.bias={lora: 2}", 1, "which needs a matrix"),
        ("train={accumulate: 2, weights: {guess: {update: early}}}", 1, "cannot be used with `update: early`"),
    ],
)
def test_mistakes_are_reported(cli, tmp_path, override, code, message):
    (tmp_path / "spec.yaml").write_text(SPEC)
    assert message in cli("check", "spec.yaml", "--set", override, code=code).err
