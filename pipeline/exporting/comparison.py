"""Comparing a file of fewer bits with the float32 file: its outputs, its metrics and its speed."""

import statistics
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from timeit import timeit

import numpy as np

from pipeline.backends.torch.module import Network
from pipeline.data import Rows, read_rows, sample_rows
from pipeline.exporting.interface import Interface
from pipeline.exporting.report import MetricChanges, OutputChange, Speed
from pipeline.exporting.trials import TrialBatch, rows_wanted
from pipeline.ir.graph import Graph
from pipeline.runtime.grouping import run_by_length
from pipeline.runtime.packed import Arrays, split
from pipeline.runtime.session import Session
from pipeline.runtime.signature import Field
from pipeline.store.model import Model
from pipeline.syntax.diagnostics import PipelineError
from pipeline.training.evaluation import score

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
    outputs = [field.name for field in interface.signature.outputs]
    cut = model.graph.with_inputs(outputs)
    graph = cut.select(name for name in (*cut.losses, *cut.metrics) if cut.ancestors([name]).intersection(outputs))
    if not graph.outputs:
        return None
    needed = model.graph.select([*graph.outputs, *outputs])
    network = Network(graph, model.weights)
    try:
        rows, source = _labelled_rows(model, needed, data, SCORED_BATCHES * rows_wanted(interface.signature))
        columns = [column for name in interface.inputs for column in interface.encoders[name].columns]
        feed = interface.feed({column: rows.columns[column] for column in columns})
        answers = [rows.batch.arrays | run_by_length(session, feed) for session in (full, narrow)]
        before, after = (score(network, [replace(rows.batch, arrays=each)], model.spec.train) for each in answers)
    except (PipelineError, StopIteration):
        return None
    return MetricChanges(rows.batch.samples, source, before.figures, after.figures)


def _labelled_rows(model: Model, graph: Graph, data: Path | None, count: int) -> tuple[Rows, str]:
    spec = model.spec
    if data is None and isinstance(spec.data.test, str):
        data = spec.path(spec.data.test, "data", "test")
    if data is None:
        return sample_rows(spec, model.encoders, graph, count), "the training files"
    return next(read_rows(data, model.encoders, graph.inputs, graph.pairings, count, limit=count)), data.name
