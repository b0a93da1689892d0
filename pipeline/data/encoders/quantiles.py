"""Ways to scale numbers that outliers do not disturb: by the interquartile range, and by rank."""

from collections.abc import Sequence

import numpy as np

from pipeline.data.encoders.ops import EncoderOps
from pipeline.ir.values import Tensor

SOFT_LIMIT = 3.0


def interquartile_range(ordered: np.ndarray) -> float:
    """Where most values are equal, half the whole range. Where all are, 1."""
    if not len(ordered):
        return 1.0
    lower, upper = np.quantile(ordered, [0.25, 0.75])
    return float(upper - lower or (ordered[-1] - ordered[0]) / 2 or 1)


def softly_clipped(ops: EncoderOps, x: Tensor) -> Tensor:
    """Nearly `x` around zero, and never beyond `SOFT_LIMIT`."""
    x = ops.clip(x, -1e6, 1e6)  # so that its square is finite
    return x / ops.apply("sqrt", x * x / SOFT_LIMIT**2 + 1)


def quantile_edges(ordered: np.ndarray, bins: int) -> list[float]:
    """The edges of equally full bins, both ends included. Equal edges are merged, which leaves fewer bins."""
    if not len(ordered):
        return [0.0]
    return np.unique(np.quantile(ordered, np.linspace(0, 1, bins + 1), method="nearest")).tolist()


def ranks(ops: EncoderOps, x: Tensor, edges: Sequence[Sequence[float]]) -> Tensor:
    """[rows, features, values]: 0 up to a feature's first edge, 1 from its last, and an equal rise across each bin."""
    halvings = max(len(each) - 1 for each in edges).bit_length()
    starts = np.full((len(edges), 2**halvings), np.inf)
    widths = np.ones_like(starts)
    for feature, each in enumerate(edges):
        starts[feature, : len(each)] = each
        widths[feature, : len(each) - 1] = np.diff(each)

    def for_each_feature(values: Sequence[float]) -> Tensor:
        return ops.constant(np.reshape(values, (-1, 1)))

    x = ops.maximum(x, for_each_feature([each[0] for each in edges]))
    x = ops.minimum(x, for_each_feature([each[-1] for each in edges]))
    # A binary search for each value's bin, in the flattened table of all features.
    table = ops.constant(starts.ravel())
    first = place = ops.constant(np.arange(len(edges))[:, None] * 2**halvings, "int")
    for step in reversed([2**power for power in range(halvings)]):
        place = place + ops.cast(x >= ops.gather(table, place + step), "int") * step
    within = (x - ops.gather(table, place)) / ops.gather(ops.constant(widths.ravel()), place)
    return (ops.cast(place - first, "float") + within) / for_each_feature([max(1, len(each) - 1) for each in edges])
