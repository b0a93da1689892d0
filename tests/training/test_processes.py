"""Several processes, on gloo over loopback, train what one would."""

import os
import signal
from pathlib import Path

import pytest
import torch

from pipeline.spawning import TrainingWorker
from pipeline.training.distributed import LostContact, ProcessGroup, init_process_group
from tests.training.launching import WORKERS, torchrun
from tests.training.project import (
    ROWS,
    SPEC,
    after_steps,
    assert_close_weights,
    assert_same_run,
    metrics_of,
)

# A table and a matrix that are just large enough, and do not split evenly.
LARGE_SPEC = (
    SPEC.replace("size: 30}", "size: 4099}")
    .replace("size: 4, weight", "size: 32, weight")
    .replace("hidden: 8", "hidden: 4097")
    .replace("l2: 0.001}", "l2: 0.001, epsilon: 1e-3, clip_norm: 1}, checkpoint_every: 3, keep: best")
    .replace("rate: 0.02", "rate: 0.002")
)


@pytest.fixture
def workers(monkeypatch):
    """Those that `--processes` has started."""
    found, send = [], TrainingWorker.send
    monkeypatch.setattr(TrainingWorker, "send", lambda worker, config: found.append(worker) or send(worker, config))
    return found


def assert_like_one_process(got, want):
    assert_close_weights(got, want, atol=1e-5)
    for split in ("validation", "test"):
        ours, theirs = metrics_of(got)[split], metrics_of(want)[split]
        assert ours["rows"] == ROWS[split] and ours["metrics"] == theirs["metrics"]
        assert ours["loss"] == pytest.approx(theirs["loss"], abs=1e-5)


def test_a_killed_worker_ends_the_job_and_it_resumes_to_one_process_weights(run, workers, monkeypatch):
    options = ["train.checkpoint_every=3", "train.optimizer.clip_norm=0.5", "train.keep=best"]
    run("one", *options)
    with monkeypatch.context() as patch:
        after_steps(patch, lambda trainer: trainer.done.steps == 10 and workers[0].process.kill())
        said = run("two", "--processes", 2, *options, code=1).err
    assert "worker process 1 was killed by SIGKILL" in said and "--resume" in said
    assert "Resuming after step 9." in run("two", "--processes", 2, "--resume", *options).err
    assert_like_one_process("two", "one")


@pytest.mark.slow
def test_a_signal_stops_all_processes_and_one_can_go_on(run, monkeypatch):
    run("one")
    after_steps(monkeypatch, lambda trainer: trainer.done.steps == 9 and os.kill(os.getpid(), signal.SIGTERM))
    assert "after step 9," in run("two", "--processes", 2, code=143).err
    run("two", "--resume")
    assert_like_one_process("two", "one")


def test_a_worker_that_cannot_start_is_reported(run, monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "not a number")
    assert "PYTHONHASHSEED" in run("out", "--processes", 2, code=1).err


@pytest.mark.slow
def test_a_silent_worker_ends_the_job_and_all_talk_on_loopback(run, workers, monkeypatch):
    monkeypatch.setenv("PIPELINE_TIMEOUT", "10")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "eth0")
    interfaces = []

    def freeze(trainer):
        interfaces.append(os.environ["NCCL_SOCKET_IFNAME"])
        workers[0].process.send_signal(signal.SIGSTOP)

    after_steps(monkeypatch, freeze)
    said = run("two", "--processes", 2, code=1).err
    assert "lost contact" in said and "PIPELINE_TIMEOUT to more than 10 seconds" in said
    assert workers[0].process.poll() is not None
    assert interfaces[0].startswith("=lo") and os.environ["NCCL_SOCKET_IFNAME"] == "eth0"


@pytest.mark.slow
def test_a_busy_process_is_waited_for_and_a_silent_one_is_not():
    torchrun(3, WORKERS / "waiting.py")


@pytest.mark.slow
def test_a_worker_that_goes_silent_at_a_barrier_ends_the_job(run, workers, monkeypatch):
    monkeypatch.setenv("PIPELINE_TIMEOUT", "10")
    barrier = ProcessGroup.barrier

    def freeze(group):
        workers[0].process.send_signal(signal.SIGSTOP)
        barrier(group)
        barrier(group)  # the worker may have passed the first already

    monkeypatch.setattr(ProcessGroup, "barrier", freeze)
    said = run("two", "--processes", 2, code=1).err
    assert "lost contact" in said and "PIPELINE_TIMEOUT to more than 10 seconds" in said


@pytest.mark.slow
def test_a_worker_that_goes_silent_as_it_starts_ends_the_job(run, monkeypatch):
    monkeypatch.setenv("PIPELINE_TIMEOUT", "1")
    monkeypatch.setattr(TrainingWorker, "send", lambda worker, _: worker.process.send_signal(signal.SIGSTOP))
    assert "PIPELINE_TIMEOUT to more than 1 seconds" in run("two", "--processes", 2, code=1).err


@pytest.mark.slow
def test_a_run_can_follow_one_whose_processes_failed_to_join(run, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(LostContact):
        patch.setenv("PIPELINE_TIMEOUT", "1")
        init_process_group(torch.device("cpu"), 0, 2, Path("store").absolute().as_uri()).__enter__()
    monkeypatch.setenv("PIPELINE_TIMEOUT", "60")
    assert "in 2 processes" in run("two", "--processes", 2).err


@pytest.mark.slow
@pytest.mark.parametrize("shard", ["none", "tables"])
def test_compiled_steps_train_what_one_eager_process_would(run, shard, monkeypatch):
    Path("spec.yaml").write_text(LARGE_SPEC)
    run("one")
    compiled, compile = [], torch.compile
    monkeypatch.setattr(torch, "compile", lambda step, **options: compiled.append(step) or compile(step, **options))
    run("two", "--processes", 2, "train.compile=true", f"train.shard={shard}")
    assert compiled
    assert_like_one_process("two", "one")


def test_a_wrong_timeout_is_refused(run, monkeypatch):
    for name, value in {"RANK": "0", "WORLD_SIZE": "2", "PIPELINE_TIMEOUT": "5m"}.items():
        monkeypatch.setenv(name, value)
    assert "PIPELINE_TIMEOUT is `5m`" in run("out", code=1).err


def test_too_many_processes_are_refused(run):
    assert "from 1 to 64" in run("out", "--processes", 1000, code=1).err


def test_torchrun(run):
    run("one")
    done = torchrun(2, "-m", "--", "pipeline", "run", "spec.yaml", "--out", "two", "--device", "cpu")
    assert "reducer.cpp" not in done.stderr  # where DDP's warnings come from
    assert done.stdout.count("two/report.html") == 1 and Path("two/model.onnx").exists()
    assert_like_one_process("two", "one")


@pytest.mark.slow
def test_a_restart_that_moves_rank_0_gives_the_weights_of_an_unbroken_run(run):
    done = torchrun(3, "--max-restarts=1", WORKERS / "restarted.py")
    assert "has no checkpoint on any of the machines" in done.stderr and "Resuming after step 9." in done.stderr
    assert_same_run("machine0/broken", "machine0/unbroken")
    assert not list(Path().glob("machine[12]/*"))


@pytest.mark.gpu
def test_two_gpus(run):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    run("one", "--device", "cuda")
    run("two", "--device", "cuda", "--processes", 2)
    assert_like_one_process("two", "one")
