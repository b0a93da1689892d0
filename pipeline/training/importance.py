"""Permutation importance: how the scores change when one column's values are shuffled among the rows."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pipeline.data import Batch, Column, Encoders, Rows
from pipeline.data.batch import layout_of
from pipeline.data.encoders.ops import NUMPY
from pipeline.ir.graph import Graph
from pipeline.ir.values import Value, from_ports, to_ports
from pipeline.store.scores import Scores

Importance = dict[str, dict[str, float]]  # by column: the change of each figure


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


def raw_batch(rows: Rows) -> Batch:
    """The raw columns as a batch, whose ports are named after each column's `repr`."""
    arrays: dict[str, np.ndarray] = {}
    for column, value in rows.columns.items():
        arrays |= to_ports(repr(column), replace(value, type=column.type))
    return Batch(arrays, rows.batch.samples, layout_of({repr(column): column.type for column in rows.columns}))


def permutation_importance(
    batch: Batch,
    raw: Batch,
    columns: dict[str, list[str]],
    encoders: Encoders,
    score: Callable[[list[Batch]], Scores],
    repeats: int,
) -> Importance:
    """The mean changes; the column with the largest in the first figure comes first. `raw` has the rows of `batch`."""
    random = np.random.default_rng(0)
    intact, changes = score([batch]).figures, {}
    for source, inputs in columns.items():
        shuffled = []
        for _ in range(repeats):
            order, arrays = random.permutation(batch.samples), dict(batch.arrays)
            for encoder in (encoders[name] for name in inputs):
                values = [_value(raw, each, order if each.source == source else None) for each in encoder.columns]
                arrays |= to_ports(encoder.name, encoder.input_value(NUMPY, values))
            shuffled.append(score([replace(batch, arrays=arrays)]).figures)
        changes[source] = {name: sum(each[name] for each in shuffled) / repeats - intact[name] for name in intact}
    return dict(sorted(changes.items(), key=lambda item: -_sort_key(item[1])))


def _value(raw: Batch, column: Column, order: np.ndarray | None) -> Value:
    """One column of a `raw_batch`, with its rows in this order."""
    if order is not None:
        raw = replace(raw, layout=layout_of({repr(column): column.type})).take(order)
    return from_ports(repr(column), column.type, raw.arrays)


def _sort_key(changes: dict[str, float]) -> float:
    name, change = next(iter(changes.items()))
    if math.isnan(change):
        return -math.inf
    return change if name == "loss" else abs(change)
