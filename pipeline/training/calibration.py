"""Fits the `calibrate` and `threshold` layers of a trained network, on rows that it has not learned from."""

import math
from collections.abc import Callable
from itertools import islice

import numpy as np
import torch
from torch.nn import functional

from pipeline.backends.torch.module import Network
from pipeline.data import Dataset
from pipeline.ir.types import Type
from pipeline.layers.calibration import LARGEST_LOGIT, FittedAfterTraining, Threshold
from pipeline.layers.classes import class_id
from pipeline.layers.losses import TINY
from pipeline.syntax.diagnostics import Diagnostic
from pipeline.training.evaluation import BATCH_SIZE, collect_values

MOST_ROWS = 200_000
MOST_VALUES = 4_000_000
PRIOR_PRECISION = 1.0  # of a normal prior around no change, which keeps a fit on few or separable rows finite


def fit_calibration(network: Network, rows: Dataset | None, split: str, say: Callable[[object], None]) -> bool:
    """Set those layers' weights in place, each from what the layers before it give. Returns whether there are any."""
    graph = network.graph
    layers = {name: node.layer for name, node in graph.nodes.items() if isinstance(node.layer, FittedAfterTraining)}
    for name, layer in layers.items():
        node = graph.nodes[name]
        scores, labels = _inputs_and_labels(network, rows, layer) if rows else (np.zeros(0), np.zeros(0))
        if len(np.unique(labels)) < 2:
            message = f"`{name}` is not fitted: the {split} rows do not have two classes of `{layer.label}`"
            say(Diagnostic(message, node.at, severity="warning"))
            continue
        if isinstance(layer, Threshold):
            cut, outcome, is_reached = _fit_threshold(layer, graph.type_of(layer.label), scores[:, -1], labels)
            fitted = {"cut": torch.tensor([cut])}
            if not is_reached:
                message = f"no cut gives `{name}` a precision of {layer.precision}, so it has the highest possible"
                say(Diagnostic(message, node.at, severity="warning"))
        else:
            fitted, outcome = _fit_scaling(scores, labels)
        for role, values in fitted.items():
            network.tensors()[node.parameters[role]].detach().copy_(values)
        say(f"Fitted `{name}` on {len(labels):,} {split} rows: {outcome}.")
    return bool(layers)


def _inputs_and_labels(network: Network, rows: Dataset, layer: FittedAfterTraining) -> tuple[np.ndarray, np.ndarray]:
    """The layer's input as probabilities [rows, size], and its labels. Of very many rows, a random part."""
    type = network.graph.type_of(layer.input)
    most = min(MOST_ROWS, max(BATCH_SIZE, MOST_VALUES // type.size))
    batches = rows.batches(BATCH_SIZE, seed=0 if rows.rows > most else None)
    found = collect_values(network, islice(batches, math.ceil(most / BATCH_SIZE)), [layer.input, layer.label])
    scores = torch.from_numpy(found[layer.input]).reshape(-1, type.size)
    if type.logits_of:
        scores = scores.softmax(1) if type.logits_of == "softmax" else scores.sigmoid()
    return scores.numpy(), found[layer.label]


def _fit_scaling(scores: np.ndarray, labels: np.ndarray) -> tuple[dict[str, torch.Tensor], str]:
    """The `scale` and `bias` with the least cross entropy."""
    given, true = torch.from_numpy(scores).double(), torch.from_numpy(labels)
    is_single = given.shape[1] == 1
    logs = given.logit().clamp(-LARGEST_LOGIT, LARGEST_LOGIT) if is_single else given.clamp(min=TINY).log()
    log_scale = torch.zeros(1, dtype=torch.float64, requires_grad=True)  # so the order of the classes never flips
    bias = torch.zeros(given.shape[1], dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([log_scale, bias], max_iter=100, line_search_fn="strong_wolfe")

    def entropy() -> torch.Tensor:
        logits = logs * log_scale.exp() + bias
        return functional.cross_entropy(functional.pad(logits, (1, 0)) if is_single else logits, true)

    def objective() -> torch.Tensor:
        optimizer.zero_grad()
        loss = entropy() + PRIOR_PRECISION / 2 * (log_scale.square().sum() + bias.square().sum()) / len(true)
        loss.backward()
        return loss

    before = entropy().item()
    optimizer.step(objective)
    outcome = f"scale {log_scale.exp().item():.3f}, cross entropy from {before:.4f} to {entropy().item():.4f}"
    return {"scale": log_scale.detach().exp(), "bias": bias.detach()}, outcome


def _fit_threshold(layer: Threshold, label: Type, scores: np.ndarray, labels: np.ndarray) -> tuple[float, str, bool]:
    """The threshold on the probability of class 1, what it achieves, and whether that is all that was asked for."""
    positive = 1 if layer.positive is None else class_id(label, layer.positive)
    sign = 1 if positive else -1
    # From the surest positive down: entry i predicts the first i + 1 distinct scores as positive.
    negated, place = np.unique(-sign * scores.astype(np.float64), return_inverse=True)
    true_positives, predicted = np.bincount(place, labels == positive).cumsum(), np.bincount(place).cumsum()
    positives, negatives = true_positives[-1], predicted[-1] - true_positives[-1]
    precision, recall = true_positives / predicted, true_positives / positives
    true_negatives = negatives - (predicted - true_positives)
    is_reached = not layer.precision or precision.max() >= layer.precision
    if layer.precision:
        merit = np.where(precision >= min(layer.precision, precision.max()), recall, -1)
    elif layer.recall:
        merit = np.where(recall >= layer.recall, precision, -1)
    else:
        merit = {
            "f1": 2 * true_positives / (predicted + positives),
            "accuracy": true_positives + true_negatives,
            "balanced_accuracy": recall + true_negatives / negatives,
        }[layer.maximize or "f1"]
    best = int(merit.argmax())
    # Halfway to the next score, so that rounding moves no row across it.
    cut = -sign * (negated[best] + np.append(negated, negated[-1] + 1)[best + 1]) / 2
    # Two neighbouring floats have none between them, and a score is class 1 only if it is above the cut.
    if np.float32(cut) > cut and np.float32(cut) in scores:
        cut = np.nextafter(np.float32(cut), np.float32(-np.inf))
    name = f"`{label.class_names[positive]}`" if label.class_names else f"class {positive}"
    rule = f"{name} where its probability is above {max(0, cut if positive else 1 - cut):.4f}"
    return float(cut), f"{rule}, for precision {precision[best]:.3f} and recall {recall[best]:.3f}", is_reached
