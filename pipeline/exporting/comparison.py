"""Comparing a file of fewer bits with the float32 file: its outputs, its metrics and its speed."""

import statistics
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from timeit import timeit

import numpy as np
import torch

from pipeline.backends.torch.module import Network
from pipeline.data import Rows, read_rows, sample_rows
from pipeline.exporting.interface import Interface
from pipeline.exporting.report import MetricChanges, OutputChange, Speed
from pipeline.exporting.trials import TrialBatch, rows_wanted
from pipeline.ir.graph import Graph
from pipeline.ir.objectives import Metric
from pipeline.runtime.grouping import run_by_length
from pipeline.runtime.packed import Arrays, split
from pipeline.runtime.session import Session
from pipeline.runtime.signature import Field
from pipeline.store.model import Model
from pipeline.syntax.diagnostics import PipelineError

SCORED_BATCHES = 32  # metrics are taken on this many times the rows that a file is verified on
TIMED_SECONDS, FEWEST_ROUNDS, MOST_ROUNDS = 0.5, 3, 50


def output_change(field: Field, got: Arrays, exact: Arrays, samples: int) -> OutputChange:
    def decisions(arrays: Arrays) -> list[list[int]]:
        rows = (sample[field.data.name] for sample in split([field], arrays, [1] * samples))
        return [(each.reshape(-1, field.size).argmax(1) if field.kind == "dense" else each).tolist() for each in rows]

    changed = statistics.fmean(a != b for a, b in zip(decisions(got), decisions(exact), strict=True))
    a, b = got[field.data.name], exact[field.data.name]
    if field.kind != "dense" or a.shape != b.shape or not np.isfinite(b).any():
        return OutputChange(field.name, None, None, changed)
    apart = np.abs(a - b, where=np.isfinite(b), out=np.zeros_like(b))
    is_choice = field.size > 1 and np.allclose(b.reshape(-1, field.size).sum(1), 1, atol=1e-3)
    return OutputChange(field.name, float(apart.max()), float(apart.mean()), changed if is_choice else None)


def compare_speed(full: Session, narrow: Session, trial: TrialBatch) -> Speed:
    """The median time of a run of each. They alternate, so that a busy machine slows both alike."""
    rounds: list[list[float]] = []
    end = time.monotonic() + TIMED_SECONDS
    while len(rounds) < FEWEST_ROUNDS or (len(rounds) < MOST_ROUNDS and time.monotonic() < end):
        rounds.append([timeit(partial(session, trial.feed), number=1) for session in (full, narrow)])
    before, after = (1000 * np.median(rounds, 0)).tolist()
    return Speed(narrow.device, before, after)


def compare_metrics(
    model: Model, interface: Interface, full: Session, narrow: Session, data: Path | None
) -> MetricChanges | None:
    """The spec's loss and metrics on each file's answers. None if none reads an output, or no rows have labels."""
    graph = _scoring_graph(model.graph, [field.name for field in interface.signature.outputs])
    if not graph.outputs:
        return None
    needed = model.graph.select([*graph.outputs, *(field.name for field in interface.signature.outputs)])
    network = Network(graph, model.weights).eval()
    try:
        rows, source = _labelled_rows(model, needed, data, SCORED_BATCHES * rows_wanted(interface.signature))
        columns = [column for name in interface.inputs for column in interface.encoders[name].columns]
        feed = interface.feed({column: rows.columns[column] for column in columns})
        batches = [rows.batch.arrays | run_by_length(session, feed) for session in (full, narrow)]
        before, after = (_figures(network, batch, rows.batch.samples) for batch in batches)
    except (PipelineError, StopIteration):
        return None
    return MetricChanges(rows.batch.samples, source, before, after)


def _scoring_graph(graph: Graph, outputs: list[str]) -> Graph:
    """The losses and metrics that read these layers, which become inputs."""
    cut = replace(
        graph,
        inputs={**graph.inputs, **{name: graph.type_of(name) for name in outputs}},
        nodes={name: node for name, node in graph.nodes.items() if name not in outputs},
    )
    return cut.select(name for name in (*cut.losses, *cut.metrics) if cut.ancestors([name]).intersection(outputs))


def _labelled_rows(model: Model, graph: Graph, data: Path | None, count: int) -> tuple[Rows, str]:
    spec = model.spec
    if data is None and isinstance(spec.data.test, str):
        data = spec.path(spec.data.test, "data", "test")
    if data is None:
        return sample_rows(spec, model.encoders, graph, count), "the training files"
    return next(read_rows(data, model.encoders, graph.inputs, graph.pairings, count, limit=count)), data.name


@torch.no_grad()
def _figures(network: Network, batch: Arrays, samples: int) -> dict[str, float]:
    graph = network.graph
    read = {name for metric in graph.metrics for name in graph.nodes[metric].reads}
    computed = network.compute(batch, [*graph.losses, *read])
    values = {name: value.map(torch.Tensor.numpy) for name, value in computed.items()}
    figures = {"loss": sum(values[name].data.sum() for name in graph.losses) / samples} if graph.losses else {}
    for name, node in graph.nodes.items():
        if isinstance(metric := node.layer, Metric):
            result = metric.result(metric.tally(**metric.bind(values)))
            figures |= {f"{name}.{key}": result[key] for key in result} if isinstance(result, dict) else {name: result}
    return {name: float(value) for name, value in figures.items()}
