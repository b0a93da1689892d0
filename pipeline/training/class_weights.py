"""`train.class_weights`, as a factor for each id of a label."""

import numpy as np

from pipeline.compiler.spec import Spec
from pipeline.data import Dataset, Encoders
from pipeline.ir.graph import Graph
from pipeline.syntax.diagnostics import Diagnostic, PipelineError, suggest


def class_factors(spec: Spec, graph: Graph, encoders: Encoders, rows: Dataset) -> dict[str, np.ndarray]:
    found = {}
    for label, given in spec.train.class_weights.items():
        size = graph.inputs[label].size
        if isinstance(given, dict):
            names = encoders.class_names(graph, label) or tuple(map(str, range(size)))
            if unknown := [name for name in given if name not in names]:
                at = spec.locate("train", "class_weights", label, unknown[0])
                raise PipelineError(
                    Diagnostic(f"`{label}` has no class `{unknown[0]}`", at, fix=suggest(unknown[0], names))
                )
            found[label] = np.array([given.get(name, 1.0) for name in names])
        elif isinstance(given, list):
            found[label] = np.array(given)
        else:
            counts = rows.count_ids(label, size)
            # Each class that occurs weighs the same in all, and a row weighs 1 on average.
            found[label] = counts.sum() / max(1, np.count_nonzero(counts)) / np.maximum(counts, 1)
    return found
