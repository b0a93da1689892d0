"""The item vectors that a retrieval model has stored."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from pipeline.ir.types import dense
from pipeline.layers.retrieval import ItemScores
from pipeline.runtime.signature import Field
from pipeline.serving.predictions import AnswerBatch, Predictions
from pipeline.store.model import load_model, source_files
from pipeline.syntax.diagnostics import Diagnostic, PipelineError, suggest


def item_vectors(model: str | Path, layer: str | None = None) -> Predictions:
    """A row for each item that an `item_scores` layer can find, with its name under `item`, and its `vector`.

    Items that have no names, as hashed ones, have their ids. `layer` chooses among several such layers.
    """
    loaded = load_model(model)
    indexes = {name: node.layer for name, node in loaded.graph.nodes.items() if isinstance(node.layer, ItemScores)}
    if not indexes:
        other = "For the value of any layer, use `pipeline predict --outputs LAYER`."
        raise PipelineError(Diagnostic(f"{model} stores no item vectors: it has no `item_scores` layer", fix=other))
    if layer is None and len(indexes) == 1:
        layer = next(iter(indexes))
    if layer is None or layer not in indexes:
        fix = suggest(layer or "", indexes, most=len(indexes))
        raise PipelineError(Diagnostic("`--layer` should name one of the `item_scores` layers", fix=fix))
    stored = {role: loaded.weights[name] for role, name in loaded.graph.nodes[layer].parameters.items()}
    ids, names = np.flatnonzero(stored["has_vector"]), loaded.encoders[indexes[layer].id].names
    items = pa.array(names).take(ids) if names else pa.array(ids)
    rows = AnswerBatch({"vector": stored["vectors"][ids]}, {"item": items})
    field = Field.of("vector", dense(stored["vectors"].shape[1]))
    return Predictions([field], [rows], lambda: source_files(loaded.spec))
