"""Conformal calibration: quantile bands are scaled until they hold their share of the validation labels."""

from collections.abc import Callable

import numpy as np

from pipeline.backends.torch.module import Network
from pipeline.data import Dataset
from pipeline.data.encoders.statistics import Reservoir
from pipeline.layers.forecasting.distributions import QuantileLoss, Quantiles
from pipeline.syntax.diagnostics import Diagnostic
from pipeline.training.evaluation import BATCH_SIZE, eval_mode, host_values

LEAST_FACTOR, MOST_FACTOR = 0.1, 10.0


def calibrate_bands(network: Network, validation: Dataset | None, say: Callable[[object], None]) -> bool:
    """Scale the band of each `quantiles` layer that has `calibrate`. Returns whether any weight changed."""
    graph, changed = network.graph, False
    losses = [node.layer for node in graph.nodes.values() if isinstance(node.layer, QuantileLoss)]
    labels = {str(loss.input): str(loss.label) for loss in losses}
    for name, node in graph.nodes.items():
        if not (isinstance(node.layer, Quantiles) and node.layer.calibrate):
            continue
        if validation is None or name not in labels:
            message = f"`{name}` is not calibrated. That needs `data.validation`, a `quantile_loss`, and no ensemble"
            say(Diagnostic(message, node.at, severity="warning"))
            continue
        band, scores = node.layer.distribution.band, _conformity_scores(network, validation, name, labels[name])
        if not len(scores):
            continue
        factor = float(np.clip(np.quantile(scores, band), LEAST_FACTOR, MOST_FACTOR))
        network.tensors()[node.parameters["stretch"]].detach().mul_(factor)
        before, after = np.mean(scores <= 1), np.mean(scores <= factor)
        held = f"The band of `{name}` held {before:.1%} of the validation labels."
        say(f"{held} Stretched {factor:.2f} times, it holds {after:.1%}.")
        changed = True
    return changed


def _conformity_scores(network: Network, rows: Dataset, name: str, label: str) -> np.ndarray:
    """For a sample of the labels, the factor on the band, about its middle quantile, at which it just reaches each."""
    sample = Reservoir(1)
    with eval_mode(network):
        for batch in rows.batches(BATCH_SIZE):
            values = host_values(network, batch.arrays, [name, label])
            quantiles = values[name].data.astype(np.float64)
            middle = quantiles[:, quantiles.shape[1] // 2]
            error = values[label].data.ravel() - middle
            reach = np.where(error < 0, middle - quantiles[:, 0], quantiles[:, -1] - middle)
            sample.add(abs(error)[:, None] / np.maximum(reach, 1e-30)[:, None])
    return sample.column(0)
