"""Extends a trained model's vocabularies for fine-tuning, and moves the rows of its weights along with the words."""

from collections.abc import Iterator, Mapping

import numpy as np

from pipeline.backends.torch.module import initial_values
from pipeline.data import Encoder
from pipeline.data.errors import listing, quoted
from pipeline.data.spellings import Spellings
from pipeline.ir.graph import Graph

FRESH = -1
OldIds = np.ndarray  # for each id now, the old id whose row it takes, or `FRESH`


def extended(old: Encoder, fresh: Encoder) -> Encoder:
    """An encoder with each column's old words, and after them those that only `fresh` has."""
    merged = []
    for old_words, words in zip(old.fitted.words or (), fresh.fitted.words or (), strict=True):
        known = set(old_words)
        respell = str if old.declared.has_tokens else Spellings(old_words).respell
        merged.append(old_words + [word for word in words if respell(word) not in known])
    return fresh.with_fitted(words=merged)


def additions(old: Encoder, new: Encoder) -> Iterator[str]:
    """A sentence for each column, on what is new in it."""
    columns = zip(new.column_names, old.fitted.words or (), new.fitted.words or (), strict=True)
    for column, old_words, words in columns:
        added = [quoted(word) for word in words[len(old_words) :]]
        news = f"gains {len(added):,}: {listing(added)}" if added else "gains none"
        yield f"`{column}` keeps its {len(old_words):,} known values, and {news}."


def old_ids(old: Encoder, new: Encoder) -> OldIds:
    """The old id of each id. A new word takes that of unknown words, and a new class starts afresh."""
    parts, start = [], 0
    for index, (old_words, words) in enumerate(zip(old.fitted.words or (), new.fitted.words or (), strict=True)):
        has_unknown = bool(old.unknown_ids)
        rest = np.full(len(words) - len(old_words) + has_unknown, old.unknown_ids[index] if has_unknown else FRESH)
        parts += [start + np.arange(len(old_words)), rest]
        start += len(old_words) + has_unknown
    return np.concatenate(parts)


class WeightResizer:
    """Fits saved weights to a graph in which some inputs have more ids."""

    def __init__(self, graph: Graph, grown: Mapping[str, OldIds], seed: int) -> None:
        self.graph, self.seed, self.ids = graph, seed, dict(grown)
        self.labels = {name for loss in graph.losses for name in graph.nodes[loss].reads if name in grown}
        for name, node in graph.nodes.items():
            if node.layer.op in ("concat", "to_dense") and not self.ids.keys().isdisjoint(node.reads):
                self.ids[name] = self._joined([each for _, each in node.layer.references()])

    def _joined(self, names: list[str]) -> OldIds:
        parts, start = [], 0
        for name in names:
            ids = self.ids.get(name, np.arange(self.graph.type_of(name).size))
            parts.append(np.where(ids == FRESH, FRESH, ids + start))
            start += ids.max() + 1
        return np.concatenate(parts)

    def resized(self, weight: str, saved: np.ndarray) -> np.ndarray:
        """The saved values with a row for each id. An axis that no one vocabulary explains stays as it is."""
        parameter = self.graph.parameters[weight]
        if saved.shape == parameter.shape or saved.ndim != len(parameter.shape):
            return saved
        users = [node for node in self.graph.nodes.values() if weight in node.parameters.values()]
        near = self.labels.union(name for node in users for name in node.reads if name in self.ids)
        is_fresh = np.zeros(parameter.shape, bool)
        for axis, (old_size, size) in enumerate(zip(saved.shape, parameter.shape, strict=True)):
            fitting = [ids for ids in map(self.ids.__getitem__, near) if (ids.max() + 1, len(ids)) == (old_size, size)]
            if size != old_size and len({ids.tobytes() for ids in fitting}) == 1:
                saved = saved.take(fitting[0], axis)
                is_fresh.swapaxes(0, axis)[fitting[0] == FRESH] = True
        if saved.shape != parameter.shape or not is_fresh.any():
            return saved
        return np.where(is_fresh, initial_values(parameter, self.seed).numpy(), saved)
