"""Which outputs of a model are forecasts, of which column and steps, and how to read them."""

from collections.abc import Container, Mapping
from dataclasses import dataclass

import numpy as np

from pipeline.data import Encoders
from pipeline.data.encoders.base import Encoder
from pipeline.ir.distributions import Distribution, quantile_name
from pipeline.ir.graph import Graph

_REARRANGING = ("from_sequence", "to_sequence", "reshape")


@dataclass(frozen=True)
class Units:
    """How an input has changed the numbers of its column."""

    mean: float = 0.0
    deviation: float = 1.0
    log: bool = False

    @classmethod
    def of(cls, encoder: Encoder) -> "Units":
        declared, fitted = encoder.declared, encoder.fitted
        if declared.standardize and fitted.mean and fitted.deviation:
            return cls(fitted.mean[0], fitted.deviation[0], declared.log)
        return cls(log=declared.log)

    def undo(self, values: np.ndarray) -> np.ndarray:
        values = values.astype(np.float64) * self.deviation + self.mean
        return np.sign(values) * np.expm1(abs(values)) if self.log else values


@dataclass(frozen=True)
class ForecastHead:
    """An output, and the label that it is trained on."""

    output: str
    label: str
    horizons: tuple[int, ...]
    units: Units = Units()


@dataclass(frozen=True)
class ForecastLayout:
    """The outputs that forecast one column, and the distribution that they describe."""

    target: str  # the column
    distribution: Distribution
    heads: tuple[ForecastHead, ...]  # by horizon

    @property
    def horizons(self) -> list[int]:
        return [horizon for head in self.heads for horizon in head.horizons]

    @property
    def names(self) -> list[str]:
        """The columns of a forecast. The mean of a logarithm tells nothing of the mean, so it is left out."""
        quantiles = list(map(quantile_name, self.distribution.levels)) or ["forecast"]
        has_mean = self.distribution.has_mean and not any(head.units.log for head in self.heads)
        return [*quantiles, *["mean"] * has_mean]

    def columns(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        """[samples, horizons, names], in the target's own units."""
        parts = []
        for head in self.heads:
            rows = arrays[head.output].reshape(-1, self.distribution.width)
            quantiles = np.sort(self.distribution.quantiles(rows), 1)  # those of a plain `fc` may cross
            values = np.column_stack([quantiles, rows[:, 0]])[:, : len(self.names)]
            parts.append(head.units.undo(values).reshape(-1, len(head.horizons), len(self.names)))
        return np.concatenate(parts, 1)

    def medians(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        """[samples, horizons], in the target's own units."""
        parts = []
        for head in self.heads:
            rows = arrays[head.output].reshape(-1, self.distribution.width)
            median = self.distribution.median(rows if self.distribution.has_mean else np.sort(rows, 1))
            parts.append(head.units.undo(median).reshape(-1, len(head.horizons)))
        return np.concatenate(parts, 1)

    def covers(self, arrays: Mapping[str, np.ndarray], actual: np.ndarray) -> np.ndarray:
        """[samples, horizons]: whether each actual value lies from the lowest quantile to the highest."""
        columns = self.columns(arrays)
        return (columns[..., 0] <= actual) & (actual <= columns[..., len(self.distribution.levels) - 1])


def reads_one_number(encoder: Encoder) -> bool:
    """Whether an input is one column of numbers, changed in no way that `Units` cannot undo."""
    declared = encoder.declared
    is_lossy = declared.standardize == "robust" or declared.quantiles or declared.fill == "indicator"
    is_plain = declared.type == "dense" and not (declared.date or declared.encoder or is_lossy)
    return is_plain and encoder.size == 1 and encoder.type.depth == bool(declared.window)


def forecast_layout(graph: Graph, encoders: Encoders, outputs: Container[str]) -> ForecastLayout | None:
    """The layout, from the losses whose label is `ahead`. None unless they forecast one column, each step once."""
    found: dict[ForecastHead, tuple[str, Distribution]] = {}
    for loss in (graph.nodes[name].layer for name in graph.losses):
        reads = {key: str(ref) for key, ref in loss.references()}
        output, label = reads.get("input", ""), reads.get("label", "")
        while label in graph.nodes and _only_rearranges(graph, label):
            label = graph.nodes[label].reads[0]
        encoder = encoders.inputs.get(label)
        gives_scores = getattr(loss, "logits", False) or loss.op == "hinge"
        if output not in outputs or output not in graph.nodes or gives_scores:
            continue
        if encoder and reads_one_number(encoder) and encoder.declared.offsets[0] > 0:
            described = (getattr(layer, "distribution", None) for layer in (graph.nodes[output].layer, loss))
            distribution = next(filter(None, described), Distribution())
            head = ForecastHead(output, label, tuple(encoder.declared.offsets), Units.of(encoder))
            found[head] = encoder.column_names[0], distribution
    if len(set(found.values())) != 1:
        return None
    target, distribution = next(iter(found.values()))
    layout = ForecastLayout(target, distribution, tuple(sorted(found, key=lambda head: head.horizons)))
    return layout if layout.horizons == sorted(set(layout.horizons)) else None


def _only_rearranges(graph: Graph, name: str) -> bool:
    layer = graph.nodes[name].layer
    return layer.op in _REARRANGING and getattr(layer, "act", None) == "identity" and not getattr(layer, "length", None)
