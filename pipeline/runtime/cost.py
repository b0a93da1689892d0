"""An estimate of the memory that a network needs for a sample, from the sample's lengths."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pipeline.ir.graph import Graph, Node
from pipeline.layers.attention import Attention, SelfAttention

BYTES = 12  # for each value of the widest layer: about three float32 tensors of that size are alive at once


@dataclass(frozen=True)
class Cost:
    """Estimated bytes of memory, right within a small factor. They also serve as a measure of time."""

    per_sample: int = 0
    per_step: int = 0  # of a sequence, padding included
    per_pair: int = 0  # of steps in one sequence, as attention scores them
    per_entry: int = 0  # of a sparse row

    @classmethod
    def of_graph(cls, graph: Graph) -> "Cost":
        sample = step = pair = entry = 0
        for node in graph.nodes.values():
            types = [node.type, *map(graph.type_of, node.reads)]
            widths = [each.size for each in types if each.kind == "dense"]
            # An LSTM's gates, for one, are wider than its result.
            widths += [graph.parameters[name].shape[-1] for name in node.parameters.values()]
            width = max(widths, default=1)
            lengths = [level.length for each in types for level in each.levels]
            if None in lengths:
                step = max(step, width)
                pair = max(pair, _values_per_pair(graph, node))
            else:
                sample = max(sample, width * math.prod(level.length or 1 for level in node.type.levels))
            if any(each.kind == "sparse" for each in types):
                entry = max(entry, width)
        return cls(BYTES * sample, BYTES * step, BYTES * pair, BYTES * entry)

    @classmethod
    def of_spec(cls, spec: Mapping[str, Any]) -> "Cost":
        """A rougher estimate, from the stored spec of a file whose signature has none."""
        layers = spec["layers"].values()
        width = max((layer["size"] for layer in layers if isinstance(layer.get("size"), int)), default=1)
        heads = max((layer.get("heads", 1) for layer in layers if layer.get("op") == "self_attention"), default=0)
        return cls(BYTES * width, BYTES * width, BYTES * heads, BYTES * width)

    def of_sequence(self, steps: Any) -> Any:
        """The bytes for a sequence of this length, or for each of an array of lengths."""
        return (self.per_step + self.per_pair * steps) * steps


def _values_per_pair(graph: Graph, node: Node) -> int:
    layer = node.layer
    if isinstance(layer, SelfAttention):
        return layer.heads
    if isinstance(layer, Attention):
        query, sequence = graph.type_of(layer.query), graph.type_of(layer.input)
        if query.depth == sequence.depth:
            is_fused = layer.score == "dot" and not node.parameters
            return layer.heads if is_fused else query.size + sequence.size
    return 0
