"""A small spec with data that it can learn, and ways to watch it train."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from pipeline.training import Trainer

SPEC = """
vars: {hidden: 8, rate: 0.02, dropout: 0}
inputs:
  x: {type: dense, size: 3}
  bag: {type: sparse, size: 30}
  label: {type: ids, size: 2}
layers:
  bagged: {op: fc, input: bag, size: 4, weight: {update: lazy}}
  hidden: {op: fc, input: [x, bagged], size: $hidden, act: tanh, dropout: $dropout}
  guess: {op: fc, input: hidden, size: 2, act: softmax}
  cost: {op: cross_entropy, input: guess, label: label}
  accuracy: {op: accuracy, input: guess, label: label}
data: {train: train.jsonl, validation: validation.jsonl, test: test.jsonl}
train: {epochs: 3, batch_size: 16, optimizer: {name: adam, learning_rate: $rate, l2: 0.001}}
"""
ROWS = {"train": 97, "validation": 300, "test": 50}  # an epoch has 7 steps, and its last has one row


def write_rows(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_project(folder, spec=SPEC):
    rng = np.random.default_rng(0)
    for name, count in ROWS.items():
        x = rng.normal(size=(count, 3)).round(3)
        bags = [np.unique(rng.integers(30, size=rng.integers(4))).tolist() for _ in x]
        rows = [{"x": a.tolist(), "bag": bag, "label": int(a[0] + a[1] > 0.7)} for a, bag in zip(x, bags, strict=True)]
        write_rows(folder / f"{name}.jsonl", rows)
    (folder / "spec.yaml").write_text(spec)


def sets(*assignments):
    return [part for each in assignments for part in ("--set", each)]


def weights_of(folder):
    return load_file(Path(folder, "weights.safetensors"))


def metrics_of(folder):
    return json.loads(Path(folder, "metrics.json").read_text())


def assert_same_run(got, want):
    """To the last bit."""
    np.testing.assert_equal(weights_of(got), weights_of(want))
    assert metrics_of(got) == metrics_of(want)


def assert_close_weights(got, want, atol):
    found = weights_of(got)
    for name, values in weights_of(want).items():
        np.testing.assert_allclose(found[name], values, atol=atol, err_msg=name)


def after_steps(monkeypatch, action):
    """Call `action(trainer)` after each training step."""
    step = Trainer.step

    def watched(self, *arguments):
        loss = step(self, *arguments)
        action(self)
        return loss

    monkeypatch.setattr(Trainer, "step", watched)
