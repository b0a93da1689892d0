"""Several processes, on gloo over loopback, train what one would."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from pipeline.training import processes
from tests.training.project import ROWS, after_steps, metrics_of, weights_of


def assert_like_one_process(got, want):
    for name, values in weights_of(want).items():
        np.testing.assert_allclose(weights_of(got)[name], values, atol=1e-5)
    for split in ("validation", "test"):
        ours, theirs = metrics_of(got)[split], metrics_of(want)[split]
        assert ours["rows"] == ROWS[split] and ours["metrics"] == theirs["metrics"]
        assert ours["loss"] == pytest.approx(theirs["loss"], abs=1e-5)


def test_a_killed_worker_ends_the_job_and_it_resumes_to_one_process_weights(run, monkeypatch):
    options = ["train.checkpoint_every=3", "train.optimizer.clip_norm=0.5", "train.keep=best"]
    run("one", *options)
    with monkeypatch.context() as patch:
        workers, start = [], processes._start
        patch.setattr(processes, "_start", lambda started: workers.extend(started) or start(started))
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


def test_too_many_processes_are_refused(run):
    assert "from 1 to 64" in run("out", "--processes", 1000, code=1).err


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
def test_torchrun(run):
    run("one")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    meeting = ["--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1"]
    command = [*launcher, *meeting, "-m", "--", "pipeline", "run", "spec.yaml", "--out", "two", "--device", "cpu"]
    done = subprocess.run(
        command, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("two/report.html") == 1 and Path("two/model.onnx").exists()
    assert_like_one_process("two", "one")


@pytest.mark.gpu
def test_two_gpus(run):
    import torch

    if torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    run("one", "--device", "cuda")
    run("two", "--device", "cuda", "--processes", 2)
    assert_like_one_process("two", "one")
