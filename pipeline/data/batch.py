"""A batch of samples in the packed layout, with vectorised slicing, reordering and concatenation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.ir.types import Type
from pipeline.ir.values import LENGTH_SUFFIXES, ports

# For each port, the port that counts its items, or None if it has one item for each sample. Counts come first.
Layout = Mapping[str, str | None]


def layout_of(types: Mapping[str, Type]) -> Layout:
    layout: dict[str, str | None] = {}
    for name, type in types.items():
        counter = None
        suffixes = list(LENGTH_SUFFIXES[: type.depth])
        if type.kind == "sparse":
            suffixes.append(".counts")
        for suffix in suffixes:
            layout[name + suffix] = counter
            counter = name + suffix
        layout |= {port.name: counter for port in ports(name, type) if port.name not in layout}
    return layout


def offsets_of(counts: np.ndarray) -> np.ndarray:
    """[len(counts) + 1]: where each run starts, and where the last ends."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


@dataclass(frozen=True)
class Batch:
    arrays: dict[str, np.ndarray]  # by port name
    samples: int
    layout: Layout

    @cached_property
    def _offsets(self) -> dict[str, np.ndarray]:
        return {port: offsets_of(self.arrays[port]) for port in set(self.layout.values()) if port}

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())

    def slice(self, start: int, stop: int) -> "Batch":
        """These samples, as views of the same memory."""
        start, stop = min(start, self.samples), min(stop, self.samples)
        spans: dict[str | None, slice] = {None: slice(start, stop)}
        arrays, offsets = {}, self._offsets
        for port, counter in self.layout.items():
            span = spans[counter]
            arrays[port] = self.arrays[port][span]
            if port in offsets:
                spans[port] = slice(offsets[port][span.start], offsets[port][span.stop])
        return Batch(arrays, stop - start, self.layout)

    def take(self, samples: np.ndarray) -> "Batch":
        """These samples, copied in this order."""
        items: dict[str | None, np.ndarray] = {None: samples}
        arrays = {}
        for port, counter in self.layout.items():
            taken = arrays[port] = self.arrays[port].take(items[counter], axis=0)
            if port in self._offsets:
                ends = offsets_of(taken)
                shifts = self._offsets[port][items[counter]] - ends[:-1]  # from each run's new place to its old one
                items[port] = np.repeat(shifts, taken) + np.arange(ends[-1])
        return Batch(arrays, len(samples), self.layout)

    def steps(self) -> np.ndarray:
        """[samples]: the steps of all of a sample's sequences together."""
        total = np.zeros(self.samples, np.int64)
        for port, counter in self.layout.items():
            if port in self._offsets and port.endswith(LENGTH_SUFFIXES):
                total += np.diff(self._offsets[port][self._offsets[counter]]) if counter else self.arrays[port]
        return total


def concatenate(batches: Sequence[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    layout = batches[0].layout
    arrays = {port: np.concatenate([batch.arrays[port] for batch in batches]) for port in layout}
    return Batch(arrays, sum(batch.samples for batch in batches), layout)
