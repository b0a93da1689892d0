"""`train.steps`: a run whose length is given in steps."""

import pytest

from pipeline.compiler.schema.train import Train
from pipeline.training.schedule import RunLength
from tests.training.project import after_steps, assert_same_run, metrics_of


@pytest.mark.parametrize(
    ("options", "steps", "epochs", "samples"),
    [
        ({"epochs": 3}, 21, 3, 291),
        ({"steps": 100}, 100, 17, 1600),  # whole batches only, and more than the default number of epochs
        ({"steps": 9, "shuffle": False}, 9, 2, 97 + 32),  # in file order, no row may be left out
        ({"steps": 100, "epochs": 2}, 12, 2, 192),
        ({"steps": 5, "batch_size": 500}, 5, 5, 485),
    ],
)
def test_the_length_of_a_run(options, steps, epochs, samples):
    length = RunLength.of(Train(**{"batch_size": 16} | options), 97)
    assert (length.steps, length.epochs, length.samples) == (steps, epochs, samples)


def test_the_schedule_and_the_validations_follow_the_steps(run, monkeypatch):
    rates = []
    after_steps(monkeypatch, lambda trainer: rates.append(trainer.rate))
    run("run", "train.steps=14", "train.schedule=linear", "train.validate_every=4")
    assert rates == pytest.approx([0.02 * (1 - step / 14) for step in range(14)])
    assert [(each["epoch"], each["step"]) for each in metrics_of("run")["history"]] == [
        (1, 4),
        (2, 8),
        (2, 12),
        (3, 14),
    ]


def test_a_run_resumes_with_more_steps(run):
    run("whole", "train.steps=14", "train.validate_every=4")
    run("parts", "train.steps=12", "train.validate_every=4")
    run("parts", "train.steps=14", "train.validate_every=4", "--resume")
    assert_same_run("parts", "whole")
    assert "reached step 14" in run("parts", "train.steps=9", "train.validate_every=4", "--resume", code=1).err
