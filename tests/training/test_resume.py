"""A run that is stopped, in any way, goes on to the same weights."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from pipeline.training import checkpoint, loop
from tests.training.project import after_steps, assert_same_run, sets, write_rows

# Everything that has state of its own.
BUSY = [
    "dropout=0.2",
    "layers.normal={op: batch_norm, input: hidden}",
    "layers.guess.input=normal",
    "train.average=0.3",
    "train.schedule={name: cosine, warmup: 3}",
    "train.keep=best",
    "train.validate_every=4",
]


def signal_at(monkeypatch, number, *steps):
    after_steps(monkeypatch, lambda trainer: trainer.done.steps in steps and os.kill(os.getpid(), number))


@pytest.mark.parametrize(("number", "steps"), [(signal.SIGINT, (1, 4, 7, 10)), (signal.SIGTERM, (13, 14, 21))])
def test_a_signal_saves_the_run(run, monkeypatch, number, steps):
    run("whole", *BUSY)
    signal_at(monkeypatch, number, *steps)
    for step in steps:
        assert f"after step {step}," in run("out", "--resume", *BUSY, code=128 + number).err
    run("out", "--resume", *BUSY)
    assert_same_run("out", "whole")


@pytest.mark.parametrize(
    "rule", ["adagrad", "rmsprop", "{name: sgd, momentum: 0.5}", "{name: adamax, formula: classic}"]
)
def test_each_kind_of_optimiser_resumes_exactly_with_sibling_towers(run, monkeypatch, rule):
    towers = [f"layers.{name}={{op: fc, input: x, size: 2}}" for name in ("left", "right")]
    options = [*towers, "layers.guess.input=[hidden, left, right]", f"train.optimizer={rule}", "train.epochs=1"]
    run("whole", *options)
    signal_at(monkeypatch, signal.SIGTERM, 3)
    run("out", *options, code=143)
    run("out", "--resume", *options)
    assert_same_run("out", "whole")


@pytest.mark.parametrize(("flag", "change"), [("--resume", "train.epochs=3"), ("--overwrite", "hidden=5")])
def test_the_old_model_stays_until_the_new_one_is_whole(run, monkeypatch, flag, change):
    run("whole", change)
    run("out", "train.epochs=1")
    before = {path: path.read_bytes() for path in Path("out").glob("[!.]*.*")}
    signal_at(monkeypatch, signal.SIGTERM, 9)
    run("out", flag, change, code=143)
    assert {path: path.read_bytes() for path in Path("out").glob("[!.]*.*")} == before
    result = run("out", "--resume", change)
    assert "Resuming after step 9." in result.err and "out/model.onnx" in result.out
    assert_same_run("out", "whole")
    assert {each.name for each in Path("out").iterdir()} == {each.name for each in Path("whole").iterdir()}


def test_a_run_that_dies_while_it_replaces_another_is_completed(run, cli, monkeypatch):
    run("whole", "hidden=5")
    run("out")
    replace = Path.replace

    def die_at_the_spec(path, target):
        if target == Path("out/spec.yaml"):
            raise KeyboardInterrupt
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", die_at_the_spec)
        run("out", "--overwrite", "hidden=5", code=130)
    assert "has not finished" in cli("evaluate", "out", code=1).err
    run("out", "--resume", "hidden=5")
    assert_same_run("out", "whole")


KILLED_WHILE_SAVING = """
import os, signal, sys
from pipeline.cli import main

flushed, flush = [], os.fsync

def die_in_the_third_checkpoint(file):
    if file.name.endswith("checkpoint.safetensors"):
        flushed.append(file)
        if len(flushed) == 3:
            file.truncate(100)
            os.kill(os.getpid(), signal.SIGKILL)
    flush(file)

os.fsync = die_in_the_third_checkpoint
main(sys.argv[1:])
"""


def test_kill_9_in_the_middle_of_a_checkpoint(run, cli):
    run("whole", *BUSY)
    arguments = ["run", "spec.yaml", "--out", "out", "--device", "cpu", *sets(*BUSY, "train.checkpoint_every=2")]
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING, *arguments]).returncode == -signal.SIGKILL
    assert "has not finished" in cli("evaluate", "out", code=1).err
    assert "Resuming after step 4." in run("out", "--resume", *BUSY).err
    assert_same_run("out", "whole")
    assert not list(Path("out").glob(".*.unfinished"))


def test_a_full_disk_keeps_the_last_checkpoint(run, monkeypatch):
    run("whole")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with monkeypatch.context() as patch:
        after_steps(
            patch, lambda it: it.done.steps == 5 and resource.setrlimit(resource.RLIMIT_FSIZE, (999, limits[1]))
        )
        try:
            said = run("out", "train.checkpoint_every=3", code=1).err
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "cannot write out/checkpoint.safetensors" in said and "step 3 is intact" in said
    run("out", "--resume")
    assert_same_run("out", "whole")


def test_a_long_epoch_is_saved_by_time(run, monkeypatch):
    saved = []
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(checkpoint.RunState, "save", lambda self, path: saved.append(self.batches))
    run("out", "train.batch_size=1", "train.epochs=1")
    assert saved == [50, 0]


def test_a_finished_run_takes_more_epochs(run):
    run("whole")
    run("out", "train.epochs=1")
    for _ in range(2):
        run("out", "--resume")
        assert_same_run("out", "whole")


def test_resume_refuses_another_spec_or_other_data(run):
    run("out")
    assert "`layers.hidden.size` was 8, and is now 9" in run("out", "--resume", "hidden=9", code=1).err
    assert "`train.batch_size` was 16, and is now 8" in run("out", "--resume", "train.batch_size=8", code=1).err
    assert "has reached epoch 3" in run("out", "--resume", "train.epochs=2", code=1).err
    lines = Path("train.jsonl").read_text().splitlines(keepends=True)
    Path("train.jsonl").write_text("".join(reversed(lines)))
    assert "`data.train` was" in run("out", "--resume", code=1).err
    Path("out/checkpoint.safetensors").write_text("junk")
    assert "checkpoint.safetensors is damaged" in run("out", "--resume", code=1).err
    assert Path("out/model.onnx").exists()


def test_resume_notices_a_change_late_in_the_data(run, monkeypatch):
    monkeypatch.setattr("pipeline.training.job.CHECKSUM_BATCH", 1)
    run("out", "train.epochs=1")
    lines = Path("train.jsonl").read_text().splitlines(keepends=True)
    Path("train.jsonl").write_text("".join(lines[:80] + lines[:79:-1]))
    assert "`data.train (all rows)` was" in run("out", "--resume", code=1).err


@pytest.mark.parametrize("checks_each_loss", [True, False], ids=["as on the cpu", "as on a gpu"])
def test_a_non_finite_loss_names_the_step_and_the_layer(run, monkeypatch, checks_each_loss):
    monkeypatch.setattr("pipeline.training.trainer.CHECKED_DEVICES", ("cpu",) * checks_each_loss)
    rows = [{"x": [1, 2, 3], "bag": [1], "label": 0} for _ in range(80)]
    rows[40]["x"][0] = 1000
    write_rows("train.jsonl", rows)
    exploding = ["layers.grown={op: activation, input: x, act: exp}", "layers.guess.input=[hidden, grown]"]
    said = run("out", "train.shuffle=false", *exploding, code=1).err
    assert "not finite at step 3 (epoch 1)" in said and "first bad layer is `grown`" in said
    assert not Path("out/weights.safetensors").exists()


def test_weights_that_overflow_in_the_last_step_are_not_saved(run):
    options = ["train.epochs=1", "train.batch_size=100", "train.reduction=sum"]
    said = run("out", *options, "train.optimizer={name: sgd, learning_rate: 1e38}", code=1).err
    assert "not finite after step 1" in said and not list(Path("out").glob("*.safetensors"))
