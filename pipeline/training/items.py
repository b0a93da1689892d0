"""Fills what retrieval layers store about each item: its count in the training rows, and its vector."""

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np
import torch

from pipeline.backends.torch.module import Network
from pipeline.data import Batch, Dataset
from pipeline.data.batch import concatenate
from pipeline.ir.graph import Graph
from pipeline.ir.node import Node
from pipeline.layers.retrieval import InBatchSoftmax, ItemScores, SampledSoftmax
from pipeline.syntax.diagnostics import Diagnostic, PipelineError
from pipeline.training.evaluation import eval_mode

BATCH_SIZE = 4096


def _counting_losses(graph: Graph) -> list[tuple[Node, str]]:
    """Each with its label."""
    return [
        (node, node.layer.label)
        for node in graph.nodes.values()
        if isinstance(node.layer, InBatchSoftmax | SampledSoftmax) and "counts" in node.parameters
    ]


def _indexes(graph: Graph) -> list[tuple[Node, ItemScores]]:
    return [(node, node.layer) for node in graph.nodes.values() if isinstance(node.layer, ItemScores)]


def stores_items(graph: Graph) -> bool:
    return bool(_counting_losses(graph) or _indexes(graph))


class ItemStatistics:
    """Writes into a network's buffers. Every process of a run computes the same."""

    def __init__(self, network: Network, train: Dataset) -> None:
        self.network, self.graph, self.train = network, network.graph, train

    def update(self) -> None:
        self._count()
        self.update_vectors()

    def _count(self) -> None:
        for node, label in _counting_losses(self.graph):
            counts = self.train.count_ids(label, self.graph.inputs[label].size)
            self._buffer(node, "counts").copy_(torch.from_numpy(counts))

    def update_vectors(self) -> None:
        """Run each item tower, with the present weights, on one row of each item."""
        for node, layer in _indexes(self.graph):
            vectors, has_vector = self._buffer(node, "vectors").zero_(), self._buffer(node, "has_vector").zero_()
            rows = self._first_rows[node.name]
            with eval_mode(self.network):
                for start in range(0, rows.samples, BATCH_SIZE):
                    values = self.network.compute(rows.slice(start, start + BATCH_SIZE).arrays, [layer.items, layer.id])
                    vectors[values[layer.id].data] = values[layer.items].data.flatten(1)
                    has_vector[values[layer.id].data] = 1

    def _buffer(self, node: Node, role: str) -> torch.Tensor:
        return self.network.tensors()[node.parameters[role]]

    @cached_property
    def _first_rows(self) -> dict[str, Batch]:
        return {node.name: self._first_row_of_each(node, layer) for node, layer in _indexes(self.graph)}

    def _first_row_of_each(self, node: Node, layer: ItemScores) -> Batch:
        needed = self.graph.select([layer.items, layer.id]).inputs
        if unread := needed.keys() - self.graph.select(self.graph.losses).inputs.keys():
            message = f"`{node.name}` needs the input `{min(unread)}` for its item vectors, but no loss depends on it"
            raise PipelineError(Diagnostic(message, node.at, fix="Give it the `items` and the id that the loss has."))
        id_type = self.graph.inputs[layer.id]
        is_unknown = np.isin(np.arange(id_type.size), id_type.unknown_ids)
        shares = self.train.map_shares(partial(_first_rows_of_ids, layer.id, is_unknown))
        found = sorted((each for share in shares for each in share), key=lambda each: each[0])
        rows = concatenate([batch for _, batch in found])
        return rows.take(np.unique(rows.arrays[layer.id], return_index=True)[1])


def _first_rows_of_ids(
    port: str, is_skipped: np.ndarray, batches: Iterator[tuple[int, Batch]]
) -> list[tuple[int, Batch]]:
    """The batches, with only the rows whose id is new."""
    is_done, found = is_skipped.copy(), []
    for start, batch in batches:
        ids, rows = np.unique(batch.arrays[port], return_index=True)
        found.append((start, batch.take(rows[~is_done[ids]])))
        is_done[ids] = True
    return found
