"""Metrics for classification and regression. Each counts rows: on a sequence, every step."""

import math
from typing import Self

import numpy as np

from pipeline.ir.objectives import Goal, Tally, WeightedMetric, ratio
from pipeline.ir.options import Ref, Size
from pipeline.ir.scope import Scope
from pipeline.ir.sizes import at_least, same_size
from pipeline.ir.types import Level, Type
from pipeline.ir.values import Value
from pipeline.layers.classes import ClassChoice, class_id, require_class
from pipeline.layers.losses import check_label, is_binary, require_probabilities

DEFAULT_THRESHOLD = 0.5  # of two classes it picks the better, whether the scores are probabilities or not
ROUNDING = 1e-12  # the relative error of a long sum in float64


def table(value: Value) -> np.ndarray:
    """A dense or sparse value as a [rows, size] array."""
    if value.counts is None:
        return value.data.reshape(-1, value.type.size)
    found = np.zeros((len(value.counts), value.type.size), np.float32)
    rows = np.repeat(np.arange(len(found)), value.counts)
    np.add.at(found, (rows, value.data), 1 if value.values is None else value.values)
    return found


def class_scores(value: Value) -> np.ndarray:
    """[rows, size]: scores that compare between rows. A softmax's logits do so only once they are normalised."""
    scores = table(value)
    if value.type.logits_of != "softmax":
        return scores
    return scores - np.logaddexp.reduce(scores, 1, np.float64, keepdims=True)


def known_ids(label: Value) -> np.ndarray:
    """A label's ids, with -1, which no prediction equals, for each unknown word."""
    return np.where(np.isin(label.data, label.type.unknown_ids), -1, label.data)


def _known_classes(count: int, label: Value) -> np.ndarray:
    """[count]: whether each class is not one that stands for unknown words."""
    return ~np.isin(np.arange(count), label.type.unknown_ids)


class ClassificationMetric(WeightedMetric):
    """A metric on predicted classes. With a dense or sparse label, each column is a yes-or-no answer of its own.

    A label that its vocabulary does not know is never answered rightly, not even by "unknown".
    """

    input: Ref
    """Scores for each class, one probability of class 1, or ids."""
    label: Ref
    threshold: float = DEFAULT_THRESHOLD
    """The score above which a yes-or-no answer is yes. Of two classes, it is compared with the score of class 1.

    For the raw scores of a `hinge`, or of a yes-or-no loss with `logits: true`, the default is 0.
    """

    def check(self, scope: Scope, input: Type, label: Type) -> tuple[Level, ...]:
        if input.kind == "ids" or (label.kind == "ids" and not at_least(2, input.size)):
            scope.unused("threshold", "the answer is the best class, and not yes or no")
        if input.kind == "ids":
            scope.require_kind(label, "ids")
            return scope.same_steps(input, label)
        return check_label(scope, input, label, binary=True)

    def is_yes(self, input: Value) -> np.ndarray:
        scores = np.exp(class_scores(input)) if input.type.logits_of == "softmax" else table(input)
        return scores > (self.threshold if "threshold" in self.model_fields_set else input.type.threshold)

    def predicted_class(self, input: Value) -> np.ndarray:
        if input.type.kind == "ids":
            return input.data
        if input.type.size == 1 or (input.type.size == 2 and self.threshold != DEFAULT_THRESHOLD):
            return self.is_yes(input)[:, -1].astype(np.int64)
        return table(input).argmax(1)


class Accuracy(ClassificationMetric, op="accuracy", goal="max"):
    """The share of right answers."""

    top_k: Size = 1
    """An answer is right if the label is among this many best classes."""

    def check(self, scope: Scope, input: Type, label: Type) -> tuple[Level, ...]:
        if label.kind != "ids" or input.kind == "ids" or input.size == 1:
            scope.unused("top_k", "it needs a score for each class, and an id as the label")
        elif self.top_k != 1 and input.size == 2:
            scope.unused("threshold", "with `top_k`, both classes count as answers")
        return super().check(scope, input, label)

    def tally(self, input: Value, label: Value, sample_weight: Value | None = None) -> Tally:
        if label.type.kind != "ids":
            true = table(label) > 0.5
            is_unknown = true & ~_known_classes(label.type.size, label)
            right = ((self.is_yes(input) == true) & ~is_unknown).mean(1)
        elif self.top_k == 1 or input.type.kind == "ids" or is_binary(input.type, label.type):
            right = self.predicted_class(input) == known_ids(label)
        else:
            ranked = np.argsort(-table(input), axis=1, kind="stable")[:, : self.top_k]
            right = (ranked == known_ids(label)[:, None]).any(1)
        weight = self.row_weights(label if label.counts is None else input, sample_weight)
        return Tally([weight @ right, weight.sum()])


class ErrorRate(Accuracy, op="error_rate", goal="min"):
    """The share of wrong answers."""

    def result(self, tally: Tally) -> float:
        return 1 - ratio(*tally.totals)


class PrecisionRecall(ClassificationMetric, op="precision_recall", goal="max"):
    """Precision, recall and F1 of one class or, without `positive`, their macro and micro averages.

    A precision or recall of no cases is 1. Macro F1 is the F1 of the two macro averages. The class of unknown words
    scores 0, and is left out of the macro averages if it never occurs.
    """

    positive: ClassChoice | None = None
    """The class to report on: its name, or its id."""

    def check(self, scope: Scope, input: Type, label: Type) -> tuple[Level, ...]:
        if self.positive is not None:
            require_class(scope, label, self.positive)
        return super().check(scope, input, label)

    def tally(self, input: Value, label: Value, sample_weight: Value | None = None) -> Tally:
        weight, classes = self.row_weights(input, sample_weight), max(input.type.size, label.type.size)
        if label.type.kind == "ids":
            best = self.predicted_class(input)
            hits = np.bincount(best, weight * (best == label.data), classes)
            predicted, true = np.bincount(best, weight, classes), np.bincount(label.data, weight, classes)
        else:
            is_predicted, is_true = self.is_yes(input), table(label) > 0.5
            hits, predicted, true = weight @ (is_predicted & is_true), weight @ is_predicted, weight @ is_true
        is_known = _known_classes(classes, label)
        totals = np.array([hits * is_known, predicted, true, is_known])
        return Tally(totals if self.positive is None else totals[:, [class_id(label.type, self.positive)]])

    def result(self, tally: Tally) -> dict[str, float]:
        hits, predicted, true, known = tally.totals
        if_no_cases = (known > 0).astype(np.float64)
        precision, recall = (np.array(list(map(ratio, hits, whole, if_no_cases))) for whole in (predicted, true))
        if self.positive is not None:
            return f1_figures(precision[0], recall[0])
        micro_precision, micro_recall = (ratio(hits.sum(), whole.sum(), 1.0) for whole in (predicted, true))
        counted = known + predicted + true > 0
        macro = precision[counted].mean(), recall[counted].mean()
        return f1_figures(*macro, "macro_") | f1_figures(micro_precision, micro_recall, "micro_")


def f1_figures(precision: float, recall: float, prefix: str = "") -> dict[str, float]:
    f1 = ratio(2 * precision * recall, precision + recall, 0.0)
    return {f"{prefix}precision": float(precision), f"{prefix}recall": float(recall), f"{prefix}f1": f1}


class ScoreTally(Tally):
    """The weight of negatives and positives at each distinct score, in bounded memory."""

    MOST_SCORES = 2**20

    def __init__(self, scores: np.ndarray, weights: np.ndarray) -> None:
        self.parts = [(scores, weights)]  # [n] and [n, 2]
        self.size = len(scores)

    def merge(self, other: Self) -> None:
        self.parts += other.parts
        self.size += other.size
        if self.size > 2 * self.MOST_SCORES:
            self.compact()

    def compact(self) -> np.ndarray:
        """[distinct scores, 2], lowest score first. Past the limit, neighbouring scores count as tied."""
        scores, place = np.unique(np.concatenate([each for each, _ in self.parts]), return_inverse=True)
        stride = max(1, math.ceil(len(scores) / self.MOST_SCORES))
        weights = np.concatenate([each for _, each in self.parts])
        summed = np.stack([np.bincount(place // stride, column) for column in weights.T], 1)
        self.parts, self.size = [(scores[::stride], summed)], len(summed)
        return summed


def require_binary_label(scope: Scope, input: Type, label: Type) -> None:
    """Require dense scores, and a label of two classes or one dense value."""
    scope.require_dense(input)
    scope.require_kind(label, "ids", "dense")
    if not same_size(label.size, 2 if label.kind == "ids" else 1):
        message = f"needs a label of two classes, but `{label.name}` is {label}"
        raise scope.problem(message, label, fix="Use `accuracy` or `precision_recall`.", code="size")


class Auc(WeightedMetric, op="auc", goal="max"):
    """The area under the ROC curve: the chance that a positive row scores above a negative one."""

    input: Ref
    """Its last column is the score."""
    label: Ref
    """0 or 1."""

    def check(self, scope: Scope, input: Type, label: Type) -> tuple[Level, ...]:
        require_binary_label(scope, input, label)
        return scope.same_steps(input, label)

    def tally(self, input: Value, label: Value, sample_weight: Value | None = None) -> ScoreTally:
        positive, weight = label.data.reshape(-1) > 0.5, self.row_weights(input, sample_weight)
        return ScoreTally(class_scores(input)[:, -1].copy(), np.stack([weight * ~positive, weight * positive], 1))

    def result(self, tally: ScoreTally) -> float:
        negatives, positives = tally.compact().T
        return ratio(positives @ (negatives.cumsum() - negatives / 2), positives.sum() * negatives.sum())


class PrAuc(WeightedMetric, op="pr_auc", goal="max"):
    """The area under the precision-recall curve, as average precision. Guessing scores the share of positives."""

    input: Ref
    """Scores for each class, or one score of class 1."""
    label: Ref
    """A class id, or a dense 0 or 1."""
    positive: ClassChoice | None = None
    """The class to find: its name, or its id. Of two classes, the default is class 1."""

    def check(self, scope: Scope, input: Type, label: Type) -> tuple[Level, ...]:
        scope.require_kind(label, "ids", "dense")
        if label.kind == "dense":
            scope.require_size(label, 1)
            scope.unused("positive", "a dense label has no classes")
        elif self.positive is not None:
            require_class(scope, label, self.positive)
        elif not same_size(label.size, 2):
            raise scope.problem(f"needs `positive`, to say which class of `{label.name}` it is to find", label)
        return check_label(scope, input, label, binary=True)

    def tally(self, input: Value, label: Value, sample_weight: Value | None = None) -> ScoreTally:
        scores, weight = class_scores(input), self.row_weights(input, sample_weight)
        if label.type.kind == "dense":
            wanted, positive = 1, label.data.reshape(-1) > 0.5
        else:
            wanted = 1 if self.positive is None else class_id(label.type, self.positive)
            positive = label.data == wanted
        if input.type.size == 1:
            scores = np.concatenate([-scores, scores], 1)
        return ScoreTally(scores[:, wanted].copy(), np.stack([weight * ~positive, weight * positive], 1))

    def result(self, tally: ScoreTally) -> float:
        negatives, positives = tally.compact()[::-1].T
        precision = positives.cumsum() / np.maximum((positives + negatives).cumsum(), 1e-300)
        return ratio(positives @ precision, positives.sum())


class Brier(WeightedMetric, op="brier", goal="min"):
    """The mean squared error of probabilities, summed over the classes. Of two classes, only class 1 counts."""

    input: Ref
    """A probability for each class, or one of class 1."""
    label: Ref

    def check(self, scope: Scope, input: Type, label: Type) -> tuple[Level, ...]:
        levels = check_label(scope, input, label, binary=True)
        require_probabilities(scope, input, "softmax" if label.kind == "ids" and input.size != 1 else "sigmoid")
        return levels

    def tally(self, input: Value, label: Value, sample_weight: Value | None = None) -> Tally:
        error, weight = table(input).astype(np.float64), self.row_weights(input, sample_weight)
        if label.type.kind != "ids":
            error -= table(label)
        elif label.type.size == 2:
            error = error[:, -1:] - label.data[:, None]
        else:
            error[np.arange(len(error)), label.data] -= 1
        return Tally([weight @ (error**2).sum(1), weight.sum()])


class Mean(WeightedMetric, op="mean", goal="max"):
    """The mean, over all rows, of each row's sum."""

    input: Ref

    def check(self, scope: Scope, input: Type) -> tuple[Level, ...]:
        scope.require_kind(input, "dense", "ids")
        return input.levels

    def tally(self, input: Value, sample_weight: Value | None = None) -> Tally:
        weight = self.row_weights(input, sample_weight)
        return Tally([weight @ (input.data if input.type.kind == "ids" else table(input).sum(1)), weight.sum()])


class RegressionError(WeightedMetric, op="regression_error", goal="min"):
    """The root mean squared error, the mean absolute error, and R² (0 for always guessing the mean)."""

    input: Ref
    label: Ref

    def goal_of(self, figure: str) -> Goal:
        return "max" if figure == "r2" else "min"

    def check(self, scope: Scope, input: Type, label: Type) -> tuple[Level, ...]:
        scope.require_dense(label)
        return check_label(scope, input, label)

    def tally(self, input: Value, label: Value, sample_weight: Value | None = None) -> Tally:
        true, weight = table(label).astype(np.float64), self.row_weights(input, sample_weight)
        error = table(input) - true
        return Tally([weight @ each for each in (np.ones_like(true), error**2, abs(error), true, true**2)])

    def result(self, tally: Tally) -> dict[str, float]:
        count, squared, absolute, true, true_squared = tally.totals
        variations = true_squared - true**2 / np.maximum(count, 1e-300)
        variation = variations[variations > true_squared * ROUNDING].sum()  # a constant label has none
        return {
            "rmse": math.sqrt(ratio(squared.sum(), count.sum())),
            "mae": ratio(absolute.sum(), count.sum()),
            "r2": 1 - ratio(squared.sum(), variation),
        }
