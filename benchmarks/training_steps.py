"""One training step, with the batch in memory."""

import multiprocessing
import resource
from collections.abc import Callable, Iterator, Sequence

import torch

from benchmarks.timing import Task, figure, interleaved, print_table
from benchmarks.workloads import Batch, Workload
from pipeline.training import Trainer


def _batches(workload: Workload) -> list[Batch]:
    spec, graph = workload.load()
    rows = spec.train.batch_size
    return workload.batches(graph, rows, max(4, workload.distinct_rows // rows))


def our_step(workload: Workload, device: str) -> Task:
    spec, graph = workload.load()
    trainer, batches = Trainer(graph, spec.train, device=device), _batches(workload)
    return lambda number: trainer.step(batches[number % len(batches)], spec.train.batch_size)


def their_step(workload: Workload, device: str) -> Task:
    model = workload.baseline().to(device)
    optimizer = model.optimizer()
    prepared = (model.tensors(batch) for batch in _batches(workload))
    batches = [([each.to(device) for each in inputs], labels.to(device)) for inputs, labels in prepared]

    def step(number: int) -> None:
        optimizer.zero_grad()
        model.loss(*batches[number % len(batches)]).backward()
        optimizer.step()

    return step


def _peak_megabytes(make: Callable[[Workload, str], Task], workload: Workload, device: str) -> float:
    step = make(workload, device)
    for number in range(4):
        step(number)
    if device == "cuda":
        return torch.cuda.max_memory_allocated() / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def _rows(workloads: Sequence[Workload], device: str, seconds: float) -> Iterator[list[str]]:
    # A fresh process for each peak. They fork from a server that starts small, as a child inherits its parent's peak.
    with multiprocessing.get_context("forkserver").Pool(1, maxtasksperchild=1) as pool:
        for workload in workloads:
            variants = workload.variants()
            rivals = [(their_step, workload), *((our_step, each) for each in variants)]
            theirs, *ours = interleaved([make(each, device) for make, each in rivals], seconds, cycle=4)
            their_peak, *peaks = (pool.apply(_peak_megabytes, (*rival, device)) for rival in rivals)
            for each, time, peak in zip(variants, ours, peaks, strict=True):
                yield [
                    each.name,
                    figure(theirs),
                    figure(time),
                    f"{theirs / time:.2f}x",
                    figure(their_peak),
                    figure(peak),
                ]


def report(workloads: Sequence[Workload], device: str, seconds: float) -> None:
    heading = ["step", "PyTorch ms", "pipeline ms", "speed", "PyTorch peak MB", "pipeline peak MB"]
    print_table(heading, _rows(workloads, device, seconds))
