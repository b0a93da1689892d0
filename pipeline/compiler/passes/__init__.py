"""Rewrites of a typed graph that keep its outputs, its gradients and the names of its weights."""

from collections.abc import Mapping

import numpy as np

from pipeline.compiler.passes.final_state import fuse_final_states
from pipeline.compiler.passes.folding import fold_batch_norms
from pipeline.compiler.passes.sharing import share_repeated_work
from pipeline.ir.graph import Graph


def optimized(graph: Graph) -> Graph:
    """The graph for computing `graph.outputs` only, in training or inference."""
    graph = graph.select(graph.outputs)  # drops dead layers
    return fuse_final_states(share_repeated_work(graph)).select(graph.outputs)


def optimized_for_inference(graph: Graph, weights: Mapping[str, np.ndarray]) -> tuple[Graph, Mapping[str, np.ndarray]]:
    return fold_batch_norms(optimized(graph), weights)
