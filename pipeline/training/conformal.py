"""Conformal calibration: quantile bands are stretched until they hold their share of the validation labels."""

from collections.abc import Callable

import numpy as np

from pipeline.backends.torch.module import Network
from pipeline.data import Dataset
from pipeline.data.encoders.statistics import Reservoir
from pipeline.layers.forecasting.distributions import QuantileLoss, Quantiles
from pipeline.syntax.diagnostics import Diagnostic
from pipeline.training.evaluation import BATCH_SIZE, eval_mode, host_values

LEAST_STRETCH, MOST_STRETCH = 0.1, 10.0


def calibrate_bands(network: Network, validation: Dataset | None, say: Callable[[object], None]) -> bool:
    """Set the `stretch` of each `quantiles` layer that has `calibrate`. Returns whether any weight changed."""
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
        band, needed = node.layer.distribution.band, _needed_stretches(network, validation, name, labels[name])
        if not len(needed):
            continue
        stretch = float(np.clip(np.quantile(needed, band), LEAST_STRETCH, MOST_STRETCH))
        network.tensors()[node.parameters["stretch"]].detach().mul_(stretch)
        before, after = np.mean(needed <= 1), np.mean(needed <= stretch)
        held = f"The band of `{name}` held {before:.1%} of the validation labels."
        say(f"{held} Stretched {stretch:.2f} times, it holds {after:.1%}.")
        changed = True
    return changed


def _needed_stretches(network: Network, rows: Dataset, name: str, label: str) -> np.ndarray:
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
