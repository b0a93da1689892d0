"""How a step grows with a table's width, and a check with the count of layers."""

import statistics
import subprocess
import sys
from collections.abc import Sequence

import pipeline
from benchmarks.processes import ROOT, Runs, Settings, Side
from benchmarks.timing import milliseconds, print_table, spread
from benchmarks.training_steps import our_step, times_of
from benchmarks.workloads import WORKLOADS, Workload

EXAMPLE = "specs/flights_horizons.yaml"


def _checking(layers: int) -> float:
    """Each layer is written out, so that reading the YAML counts too."""
    lines = [f"  l{n + 1}: {{op: fc, input: [l{n}, l{n // 2}], size: 8, act: relu}}" for n in range(layers)]
    text = "\n".join(["inputs: {l0: {type: dense, size: 8}}", "layers:", *lines])
    return milliseconds(lambda _: pipeline.check(pipeline.parse(text)), 0)


def _check_command() -> float:
    command = [sys.executable, "-m", "pipeline", "check", EXAMPLE]
    return milliseconds(lambda _: subprocess.run(command, cwd=ROOT, capture_output=True, check=True), 0)


def report(_: Sequence[Workload], settings: Settings, runs: Runs) -> None:
    clicks = WORKLOADS["clicks"].inputs
    steps = [Side(our_step, (clicks, (f"width={width}",), settings)) for width in (10**6, 10**7)]
    pairs = {
        "`clicks` step, 1 million wide": times_of(runs.of(steps)),
        "check of 1,000 layers": runs.of([Side(_checking, (layers,)) for layers in (1000, 10_000)]),
    }
    rows = (
        [name, spread(small), spread(large), f"{statistics.median(large) / statistics.median(small):.2f}"]
        for name, (small, large) in pairs.items()
    )
    print_table(["scaling, ms", "as named", "at 10x", "ratio"], rows)
    (times,) = runs.of([Side(_check_command, ())])
    print(f"`pipeline check {EXAMPLE}` takes {spread(times)} ms, from the start of the process to its end.\n")
