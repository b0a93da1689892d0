"""One training step, with the batch in memory."""

import resource
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from benchmarks.baselines import Baseline, match_our_settings
from benchmarks.processes import Runs, Settings, Side
from benchmarks.timing import figure, milliseconds, print_table, speedup, spread
from benchmarks.workloads import Inputs, Workload
from pipeline.training import Trainer


class Step(NamedTuple):
    milliseconds: float
    megabytes: float  # the peak, beyond what the process began with


def _peak_megabytes(device: str) -> float:
    if device == "cuda":
        return torch.cuda.max_memory_allocated() / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def our_step(inputs: Inputs, overrides: tuple[str, ...], settings: Settings) -> Step:
    before = _peak_megabytes(settings.device)
    spec, graph = inputs.load(*overrides)
    rows = spec.train.batch_size
    trainer, batches = Trainer(graph, spec.train, device=settings.device), inputs.timed_batches(graph, rows)
    time = milliseconds(lambda n: trainer.step(batches[n % len(batches)], rows), settings.seconds, len(batches))
    return Step(time, _peak_megabytes(settings.device) - before)


def torch_step(inputs: Inputs, baseline: type[Baseline], compiled: bool, settings: Settings) -> Step:
    device, before = settings.device, _peak_megabytes(settings.device)
    match_our_settings()
    spec, graph = inputs.load()
    model = baseline().to(device)
    optimizer = model.optimizer()
    update = torch.compile(optimizer.step) if compiled and model.compiles_optimizer else optimizer.step
    if compiled:
        model.use_compiler(device)
    prepared = map(model.tensors, inputs.timed_batches(graph, spec.train.batch_size))
    batches = [([each.to(device) for each in tensors], labels.to(device)) for tensors, labels in prepared]

    def step(number: int) -> None:
        optimizer.zero_grad()
        model.loss(*batches[number % len(batches)]).backward()
        update()

    return Step(milliseconds(step, settings.seconds, len(batches)), _peak_megabytes(device) - before)


def torch_sides(workload: Workload, settings: Settings) -> list[Side | None]:
    """Eager, and compiled."""
    given = workload.inputs, workload.baseline_for(settings.device)
    compiled = Side(torch_step, (*given, True, settings), may_fail=True)
    return [Side(torch_step, (*given, False, settings)), compiled if settings.compile else None]


def _our_side(workload: Workload, settings: Settings, *overrides: str) -> Side:
    return Side(our_step, (workload.inputs, (*workload.overrides, *overrides), settings))


def times_of(results: Sequence[Sequence[Step]]) -> list[list[float]]:
    return [[run.milliseconds for run in side] for side in results]


def _against_torch(workloads: Sequence[Workload], settings: Settings, runs: Runs) -> Iterator[list[str]]:
    for workload in workloads:
        compiled = replace(_our_side(workload, settings, "train.compile=true"), may_fail=True)
        ours = [_our_side(workload, settings), compiled if settings.compile and not workload.overrides else None]
        results = runs.of([*torch_sides(workload, settings), *ours])
        times = times_of(results)
        peaks = [figure(statistics.median(run.megabytes for run in side)) for side in (results[0], results[2])]
        yield [workload.name, *map(spread, times), *(speedup(times[:2], each) for each in times[2:]), *peaks]


def _against_checkout(workloads: Sequence[Workload], settings: Settings, runs: Runs) -> Iterator[list[str]]:
    assert settings.against
    for workload in workloads:
        ours = _our_side(workload, settings)
        if ours not in runs.results:  # some workloads differ only in their baseline
            theirs = replace(ours, checkout=settings.against, may_fail=True)  # it may lack a workload's layers
            other, this = times_of(runs.of([theirs, ours]))
            yield [workload.name, spread(other), spread(this), speedup([other], this)]


def report(workloads: Sequence[Workload], settings: Settings, runs: Runs) -> None:
    if settings.against:
        heading = ["step, ms", "other checkout", "this checkout", "speed"]
        print_table(heading, _against_checkout(workloads, settings, runs))
    else:
        sides = ["PyTorch", "PyTorch compiled", "pipeline", "pipeline compiled"]
        heading = ["step, ms", *sides, "speed", "speed compiled", "PyTorch MB", "pipeline MB"]
        print_table(heading, _against_torch(workloads, settings, runs))
