import importlib.metadata
import socket
import time
from dataclasses import replace

import numpy as np
import pytest

from benchmarks import epochs, gpu_check, inference
from benchmarks.processes import Runs, Settings, Side
from benchmarks.timing import speedup, spread
from benchmarks.workloads import WORKLOADS


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("name", [name for name, each in WORKLOADS.items() if not each.overrides])
def test_a_baseline_computes_every_output_that_its_spec_does(name, tmp_path):
    workload = WORKLOADS[name]
    graph = workload.inputs.load()[1]
    batches = workload.inputs.batches(graph, 5, 1)
    inference.prepare(workload, "cpu", tmp_path)
    (ours,) = inference.ours(workload, "cpu", tmp_path, batches)
    want = np.array(ours())
    assert want.shape[:2] == (len(graph.outputs), 5) and want.std(1).min() > 1e-4
    for baseline in {workload.baseline_for(device) for device in ("cpu", "cuda")}:
        (theirs,) = inference.eager(replace(workload, baseline=baseline), "cpu", tmp_path, batches)
        np.testing.assert_allclose(np.array(theirs()), want, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("case", list(epochs._cases(WORKLOADS.values())), ids=lambda case: case[0])
def test_each_workload_trains_through_the_command(case):
    _, workload, config = case
    step, _ = epochs._run_command(workload.inputs, config, Settings(seconds=0))
    assert step > 0


def test_sides_alternate_and_are_measured_once(monkeypatch):
    order = []
    monkeypatch.setattr(Side, "run", lambda side: order.extend(side.arguments) or len(order))
    a, b, runs = Side(print, ("a",)), Side(print, ("b",)), Runs(3)
    assert runs.of([a, None, b]) == [[1, 4, 5], [], [2, 3, 6]]
    assert runs.of([b]) == [[2, 3, 6]] and "".join(order) == "abbaab"


def test_the_median_is_held_against_the_fastest_baseline():
    assert spread([2, 1, 400]) == "2.00 (1.00 to 400)"
    assert speedup([[9, 9, 1], [], [6, 6, 7]], [2, 1, 3]) == "3.00x"


def test_a_check_that_runs_out_of_time_keeps_what_it_printed():
    command = ["sh", "-c", "echo first row; sleep 60"]
    outcome = gpu_check.run("slow", command, time.monotonic() + 0.5)
    assert (outcome.status, outcome.out) == ("out of time", "first row\n")


def test_the_gpu_report_shows_failures_and_no_private_names(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_check.getpass, "getuser", lambda: "alex")
    error = f"{gpu_check.ROOT}/a.py {tmp_path}/run /tmp/torchinductor_alex on {socket.gethostname()}"
    text = gpu_check.report("cuda", [], [gpu_check.Outcome("GPU tests", "failed", 3, err=error)], [])
    text = gpu_check.without_private_names(text, tmp_path)
    assert "| GPU tests | failed | 3 |" in text and f"numpy {np.__version__}" in text
    assert "<checkout>/a.py <scratch>/run /tmp/torchinductor_<user> on <host>" in text


def test_the_gpu_report_names_packages_that_are_missing_or_too_old(monkeypatch):
    def version(name):
        if name in ("duckdb", "onnxruntime-gpu"):
            raise importlib.metadata.PackageNotFoundError(name)
        return "0.1" if name == "onnx-ir" else "100.0+cpu"

    monkeypatch.setattr(importlib.metadata, "version", version)
    assert [each.split(">=")[0] for each in gpu_check.packages()[1]] == ["duckdb", "onnx-ir"]
