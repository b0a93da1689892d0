"""Losses and metrics over a data set."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import torch

from pipeline.backends.torch.module import Network
from pipeline.backends.torch.precision import matmul_precision
from pipeline.compiler.schema.train import Train
from pipeline.data import Batch, Dataset
from pipeline.ir.graph import Graph
from pipeline.ir.objectives import Metric, Tally, ratio
from pipeline.ir.values import Value
from pipeline.store.scores import Scores
from pipeline.training.distributed import SINGLE_PROCESS, ProcessGroup
from pipeline.training.feeding import ahead_on_gpu
from pipeline.training.sharding import serving_other_processes

BATCH_SIZE = 256  # or the training batch, where that is larger


def evaluation_graph(graph: Graph) -> Graph:
    """The part of a graph that evaluation runs."""
    return graph.select([*graph.losses, *graph.metrics])


@contextmanager
def eval_mode(network: Network) -> Iterator[None]:
    training = network.training
    network.eval()
    try:
        with torch.no_grad(), serving_other_processes(network):
            yield
    finally:
        network.train(training)


def host_values(network: Network, batch: Mapping[str, Any], names: Iterable[str]) -> dict[str, Value]:
    """The named values, as numpy arrays."""
    return {name: value.map(lambda each: each.cpu().numpy()) for name, value in network.compute(batch, names).items()}


def collect_values(network: Network, batches: Iterable[Batch], names: Sequence[str]) -> dict[str, np.ndarray]:
    """The named values of all these batches, by port."""
    parts = defaultdict[str, list[np.ndarray]](list)
    with eval_mode(network):
        for batch in batches:
            for port, tensor in network(batch.arrays, names).items():
                parts[port].append(tensor.cpu().numpy())
    return {port: np.concatenate(each) for port, each in parts.items()}


@dataclass
class _Totals:
    losses: dict[str, float]
    tallies: dict[str, Tally] = field(default_factory=dict)
    rows: int = 0

    def add(self, other: "_Totals") -> None:
        self.rows += other.rows
        for name, loss in other.losses.items():
            self.losses[name] += loss
        for name, tally in other.tallies.items():
            if self.tallies.setdefault(name, tally) is not tally:
                self.tallies[name].merge(tally)


def first_rows(batches: Iterable[Batch], count: int | None) -> Iterator[Batch]:
    for batch in batches:
        if count is not None and count <= batch.samples:
            yield batch.slice(0, count)
            return
        yield batch
        count = count and count - batch.samples


def score(
    network: Network,
    dataset: Dataset | Iterable[Batch],
    train: Train,
    process_group: ProcessGroup = SINGLE_PROCESS,
    *,
    most_rows: int | None = None,
    stop: Callable[[], bool] = bool,
) -> Scores:
    """The losses and metrics of the first `most_rows` rows, or of all. `stop` cuts it short.

    Several processes take the batches in turn, and all get the same result.
    """
    graph, size = network.graph, max(BATCH_SIZE, train.batch_size)
    metrics = {name: node.layer for name, node in graph.nodes.items() if isinstance(node.layer, Metric)}
    losses = graph.losses
    needed = tuple(dict.fromkeys([*losses, *(read for name in metrics for read in graph.nodes[name].reads)]))
    own, totals = _Totals(dict.fromkeys(losses, 0.0)), _Totals(dict.fromkeys(losses, 0.0))
    batches = dataset.batches(size) if isinstance(dataset, Dataset) else dataset
    batches = islice(first_rows(batches, most_rows), process_group.rank, None, process_group.size)
    with eval_mode(network), matmul_precision(train.precision):
        for arrays, samples in ahead_on_gpu(network, ((each.arrays, each.samples) for each in batches), needed):
            if stop():
                break
            values = host_values(network, arrays, needed)
            sums = {name: float(values[name].data.sum(dtype="float64")) for name in losses}
            tallies = {name: metric.tally(**metric.bind(values)) for name, metric in metrics.items()}
            own.add(_Totals(sums, tallies, samples))
    for each in process_group.all_gather_object(own):
        totals.add(each)
    figures: dict[str, float] = {}
    for name, tally in totals.tallies.items():
        result = metrics[name].result(tally)
        if isinstance(result, dict):
            figures |= {f"{name}.{key}": each for key, each in result.items()}
        else:
            figures[name] = result
    per_sample = {name: ratio(total, totals.rows) for name, total in totals.losses.items()}
    return Scores(totals.rows, per_sample, {name: float(each) for name, each in figures.items()})
