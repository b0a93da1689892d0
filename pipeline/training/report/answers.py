"""Plots of a model's answers against the labels: ROC, calibration, confusion and residuals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.backends.torch.module import Network
from pipeline.data import Dataset
from pipeline.ir.graph import Graph
from pipeline.ir.types import Type
from pipeline.layers.losses import is_binary
from pipeline.training.evaluation import BATCH_SIZE, eval_mode, host_values
from pipeline.training.report.charts import Trace, chart, figure, table

MOST_SAMPLES = 20_000
MOST_VALUES = 2_000_000  # of all answers together; it bounds the time that wide ones take
MOST_ANSWERS = 4
MOST_CLASSES = 12
DIAGONAL = Trace("", [0, 1], [0, 1], "guide")


@dataclass(frozen=True)
class Answers:
    layer: str
    label: str
    predicted: np.ndarray  # [rows, width]
    true: np.ndarray  # ids [rows], or [rows, width]
    is_multi_label: bool
    threshold: float = 0.5  # of a yes-or-no answer


def _comparable(predicted: Type, true: Type) -> bool:
    fits = predicted.size == true.size or is_binary(predicted, true)
    return predicted.kind == "dense" and true.kind != "sparse" and predicted.depth == true.depth and fits


def compared_layers(graph: Graph) -> dict[tuple[str, str], str]:
    """For each layer and label that a loss compares row by row, the loss's op."""
    found = {}
    for name in graph.losses:
        layer = graph.nodes[name].layer
        predicted, true = (getattr(layer, key, None) for key in ("input", "label"))
        if not (isinstance(predicted, str) and isinstance(true, str)):
            continue
        if _comparable(graph.type_of(predicted), graph.type_of(true)):
            found[str(predicted), str(true)] = layer.op
    return found


def collect_answers(network: Network, rows: Dataset) -> tuple[list[Answers], int]:
    """The answers of the first compared layers on the first samples, and the number of these samples."""
    compared = dict(list(compared_layers(network.graph).items())[:MOST_ANSWERS])
    columns: dict[str, list[np.ndarray]] = {name: [] for pair in compared for name in pair}
    samples = size = 0
    with eval_mode(network):
        for batch in rows.batches(BATCH_SIZE) if compared else ():
            for name, value in host_values(network, batch.arrays, columns).items():
                data = value.data.reshape(-1, value.type.size) if value.type.kind == "dense" else value.data
                columns[name].append(data)
                size += value.data.size
            samples += batch.samples
            if samples >= MOST_SAMPLES or size >= MOST_VALUES:
                break
    joined = {name: np.concatenate(parts) for name, parts in columns.items() if parts}
    found = [
        Answers(
            predicted,
            true,
            joined[predicted],
            joined[true],
            is_multi_label=op == "binary_cross_entropy",
            threshold=network.graph.type_of(predicted).threshold,
        )
        for (predicted, true), op in compared.items()
        if joined
    ]
    aligned = [each for each in found if len(each.predicted) == len(each.true) > 0]
    return [each for each in aligned if np.isfinite(each.predicted).all()], samples


def plots(answers: Answers, class_names: Sequence[str]) -> list[str]:
    predicted, true = answers.predicted, answers.true
    is_probability = predicted.min() >= 0 and predicted.max() <= 1
    if true.ndim == 2 and not answers.is_multi_label:
        return _residuals(predicted.ravel(), true.ravel())
    if true.ndim == 2:
        predicted, true, class_names = predicted.reshape(-1, 1), (true.ravel() > 0.5).astype(np.int64), ("no", "yes")
    is_yes = predicted[:, 0] > answers.threshold
    guess = predicted.argmax(1) if predicted.shape[1] > 1 else is_yes.astype(np.int64)
    confusion = _confusion(guess, true, class_names)
    if predicted.shape[1] > 2:
        confidence, is_right = predicted.max(1), guess == true
        calibration = _calibration(confidence, is_right, "confidence", "share right") if is_probability else ""
        return [calibration, confusion]
    score = predicted[:, -1] if is_probability or predicted.shape[1] == 1 else predicted[:, 1] - predicted[:, 0]
    calibration = _calibration(score, true == 1, "predicted chance", "observed share") if is_probability else ""
    return [_roc(score, true == 1), calibration, confusion]


def _roc(score: np.ndarray, positive: np.ndarray) -> str:
    if positive.all() or not positive.any():
        return ""
    place = np.unique(-score, return_inverse=True)[1]
    false, true = (np.append(0, np.bincount(place, each).cumsum() / each.sum()) for each in (~positive, positive))
    return chart("ROC", "false positive rate", "true positive rate", DIAGONAL, Trace("", false, true))


def _calibration(chance: np.ndarray, happened: np.ndarray, x_name: str, y_name: str) -> str:
    tenths = np.array_split(np.argsort(chance, kind="stable"), min(10, len(chance)))
    means = Trace("", [chance[each].mean() for each in tenths], [happened[each].mean() for each in tenths], "marked")
    return chart("Calibration, by tenths of the rows", x_name, y_name, DIAGONAL, means)


def _confusion(guess: np.ndarray, true: np.ndarray, class_names: Sequence[str]) -> str:
    ids, frequency = np.unique(np.concatenate([true, guess]), return_counts=True)
    shown = np.sort(ids[np.argsort(-frequency, kind="stable")[:MOST_CLASSES]])
    names = [class_names[each] if each < len(class_names) else str(each) for each in shown]
    names += ["(others)"] * (len(ids) > len(shown))
    counts = np.zeros((len(names), len(names)), np.int64)
    cells = [np.where(np.isin(each, shown), shown.searchsorted(each), len(shown)) for each in (true, guess)]
    np.add.at(counts, tuple(cells), 1)
    rows = [[name, *(f"{count:,}" for count in row)] for name, row in zip(names, counts, strict=True)]
    shares = counts / np.maximum(1, counts.sum(1, keepdims=True))
    return figure("Confusion: a row for each label, a column for each answer", table([["", *names], *rows], shares))


def _residuals(predicted: np.ndarray, true: np.ndarray) -> list[str]:
    ends, error = [predicted.min(), predicted.max()], (true - predicted).astype(np.float64)
    counts, edges = np.histogram(error - error.min(), 30)  # a narrow range far from 0 has no room for bins
    outline = Trace("", edges.repeat(2) + error.min(), np.pad(counts.repeat(2), 1))
    labels = Trace("", predicted, true, "dots"), Trace("", ends, ends, "guide")
    residuals = Trace("", predicted, error, "dots"), Trace("", ends, [0, 0], "guide")
    return [
        chart("Label against answer", "answer", "label", *labels),
        chart("Residuals", "answer", "label - answer", *residuals),
        chart("Spread of the residuals", "label - answer", "values", outline),
    ]
