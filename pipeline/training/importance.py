"""Permutation importance: how the scores change when one column's values are shuffled among the rows."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from pipeline.data import Batch, Column, Encoders, Rows
from pipeline.data.batch import concatenate, layout_of
from pipeline.data.encoders.ops import NUMPY
from pipeline.ir.graph import Graph
from pipeline.ir.values import Value, from_ports, to_ports
from pipeline.store.scores import Scores

_PORT = "column"


def feature_columns(graph: Graph, encoders: Encoders, scored: Graph) -> dict[str, list[str]]:
    """Each column that can be shuffled alone, with the inputs that read it. `scored` is the graph that gives scores.

    Labels and weights are left out, and so are sequences whose lengths must match those of others.
    """
    found: dict[str, list[str]] = {}
    for name in graph.select(graph.outputs).inputs.keys() & scored.inputs.keys():
        columns = encoders[name].columns
        varies = any(level.length is None for level in graph.inputs[name].levels)
        goes_step_by_step = len(columns) > 1 and None in columns[0].lengths
        if not (goes_step_by_step or (varies and scored.pairings)):
            for source in dict.fromkeys(column.source for column in columns):
                found.setdefault(source, []).append(name)
    return dict(sorted(found.items()))


def permutation_importance(
    batch: Batch,
    raw: Iterable[Rows],
    columns: dict[str, list[str]],
    encoders: Encoders,
    score: Callable[[list[Batch]], Scores],
    repeats: int,
) -> dict[str, dict[str, float]]:
    """For each column, each figure's mean change; the largest in the first figure comes first.

    `raw` begins with the rows of `batch`.
    """
    packed, random = _packed_columns(raw, batch.samples), np.random.default_rng(0)
    intact, changes = score([batch]).figures, {}
    for source, inputs in columns.items():
        shuffled = []
        for _ in range(repeats):
            order, arrays = random.permutation(batch.samples), dict(batch.arrays)
            for encoder in (encoders[name] for name in inputs):
                orders = {column: order for column in encoder.columns if column.source == source}
                values = [_value(column, packed[column], orders.get(column)) for column in encoder.columns]
                arrays |= to_ports(encoder.name, encoder.input_value(NUMPY, values))
            shuffled.append(score([replace(batch, arrays=arrays)]).figures)
        changes[source] = {name: sum(each[name] for each in shuffled) / repeats - intact[name] for name in intact}
    return dict(sorted(changes.items(), key=lambda item: -_sort_key(item[1])))


def _value(column: Column, packed: Batch, order: np.ndarray | None) -> Value:
    return from_ports(_PORT, column.type, (packed if order is None else packed.take(order)).arrays)


def _sort_key(changes: dict[str, float]) -> float:
    name, change = next(iter(changes.items()))
    if math.isnan(change):
        return -math.inf
    return change if name == "loss" else abs(change)


def _packed_columns(raw: Iterable[Rows], count: int) -> dict[Column, Batch]:
    """The first `count` rows of each raw column, as a batch that can be reordered."""
    parts: dict[Column, list[Batch]] = {}
    for rows in raw:
        for column, value in rows.columns.items():
            parts.setdefault(column, []).append(_as_batch(column, value, rows.batch.samples).slice(0, count))
        if (count := count - rows.batch.samples) <= 0:
            break
    return {column: concatenate(each) for column, each in parts.items()}


def _as_batch(column: Column, value: Value, samples: int) -> Batch:
    return Batch(to_ports(_PORT, replace(value, type=column.type)), samples, layout_of({_PORT: column.type}))
