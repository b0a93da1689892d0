"""The scores of a model that ignores its inputs, and gives every row one constant answer."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from pipeline.backends.torch.module import Network
from pipeline.compiler.schema.train import Train
from pipeline.data import Batch
from pipeline.data.encoders.statistics import Reservoir
from pipeline.ir.graph import Graph
from pipeline.ir.values import Value, to_ports
from pipeline.layers.metrics import table
from pipeline.store.scores import Scores
from pipeline.training.evaluation import eval_mode, host_values, score

# The ops that compare their `input` with their `label` on the label's own scale.
COMPARING_OPS = {
    "cross_entropy", "binary_cross_entropy", "focal_loss", "squared_error", "absolute_error", "huber", "poisson_loss",
    "accuracy", "error_rate", "precision_recall", "auc", "pr_auc", "brier", "regression_error",
}  # fmt: skip
WIDEST = 2000  # a wider answer has no baseline, which would take about as long as the model
LEAST_PROBABILITY = 1e-12


@dataclass(frozen=True)
class _Prediction:
    """A layer that a constant stands in for, and the op that says which constant."""

    label: str
    op: str
    logits: bool


class Baseline:
    """The losses and metrics of a graph, with constants in place of the predictions that they score."""

    def __init__(self, graph: Graph, train: Train) -> None:
        self.train, self.types = train, {name: graph.type_of(name) for name in [*graph.inputs, *graph.nodes]}
        self.predictions = _predictions(graph)
        cut = graph.with_inputs(self.predictions)

        def is_scored(name: str) -> bool:
            needed = cut.select([name])
            is_constant = not needed.parameters and not self.predictions.keys().isdisjoint(needed.inputs)
            return is_constant and graph.nodes[name].layer.op in COMPARING_OPS

        losses = graph.losses if all(map(is_scored, graph.losses)) else []  # a part of the loss would mislead
        self.graph = cut.select([*losses, *filter(is_scored, graph.metrics)])
        self.labels = list(dict.fromkeys(each.label for each in self.predictions.values()))
        self.network = Network(self.graph, optimize=False)
        self.label_network = Network(graph.select(self.labels), optimize=False)

    def score(self, batches: Callable[[], Iterable[Batch]]) -> Scores | None:
        """Score the rows' own mean label, or their median under `absolute_error`. They are read twice."""
        if not self.graph.outputs:
            return None
        constants = self._constants(batches())

        def answered() -> Iterator[Batch]:
            for batch in batches():
                labels, arrays = self._labels(batch), dict(batch.arrays)
                for name, constant in constants.items():
                    label = labels[self.predictions[name].label]
                    data = np.repeat(constant[None], len(label.data if label.counts is None else label.counts), 0)
                    arrays |= to_ports(name, Value(self.types[name], data, label.lengths))
                yield replace(batch, arrays=arrays)

        scores = score(self.network, answered(), self.train)
        for name in self.graph.metrics:
            if scores.metrics.get(f"{name}.recall") == 0:  # the metric gives a precision of 1 for no answers at all
                del scores.metrics[f"{name}.precision"]
        return scores

    def _labels(self, batch: Batch) -> dict[str, Value]:
        with eval_mode(self.label_network):
            return host_values(self.label_network, batch.arrays, self.labels)

    def _constants(self, batches: Iterable[Batch]) -> dict[str, np.ndarray]:
        sums = {name: np.zeros(self.types[name].size) for name in self.labels}
        counts = dict.fromkeys(self.labels, 0)
        for_median = [each.label for each in self.predictions.values() if each.op == "absolute_error"]
        samples = {name: Reservoir(self.types[name].size) for name in for_median if self.types[name].kind == "dense"}
        for batch in batches:
            for name, value in self._labels(batch).items():
                if value.type.kind == "ids":
                    sums[name] += np.bincount(value.data, minlength=value.type.size)
                    counts[name] += len(value.data)
                    continue
                rows = table(value)
                sums[name] += rows.sum(0, np.float64)
                counts[name] += len(rows)
                if name in samples:
                    samples[name].add(rows)
        means = {name: total / max(1, counts[name]) for name, total in sums.items()}
        medians = {name: np.median(sample.rows, 0) for name, sample in samples.items() if len(sample.rows)}
        constants = {}
        for name, answer in self.predictions.items():
            centres = means | medians if answer.op == "absolute_error" else means
            constants[name] = self._as_prediction(name, centres[answer.label])
        return constants

    def _as_prediction(self, name: str, centre: np.ndarray) -> np.ndarray:
        answer, type = self.predictions[name], self.types[name]
        if type.kind == "ids":
            return np.asarray(centre.argmax())
        has_classes = self.types[answer.label].kind == "ids" and type.size > 1
        if type.size > len(centre):  # two scores for a dense 0 or 1
            centre = np.append(1 - centre, centre)
        centre = centre[-type.size :]
        if answer.logits:
            is_softmax = answer.op == "cross_entropy" or (answer.op == "focal_loss" and has_classes)
            probability = centre.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
            centre = np.log(probability if is_softmax else probability / (1 - probability))
        return centre.reshape(type.shape).astype(np.float32)


def _predictions(graph: Graph) -> dict[str, _Prediction]:
    """The learned layers that are compared with a label that is not learned. A loss decides before a metric does."""
    found: dict[str, _Prediction] = {}
    other_losses = [graph.nodes[name] for name in graph.losses if graph.nodes[name].layer.op not in COMPARING_OPS]
    on_other_scale = {name for node in other_losses for name in node.reads}  # such as the margins of a hinge
    for layer in (graph.nodes[name].layer for name in [*graph.losses, *graph.metrics]):
        if layer.op not in COMPARING_OPS:
            continue
        reads = dict(layer.references())
        answer, label = graph.type_of(reads["input"]), graph.type_of(reads["label"])
        is_learned = graph.select([reads["input"]]).parameters and not graph.select([reads["label"]]).parameters
        fits = answer.size == label.size <= WIDEST or {answer.size, label.size} == {1, 2}
        if is_learned and fits and not answer.scored and reads["input"] not in on_other_scale:
            logits = bool(getattr(layer, "logits", False))
            found.setdefault(reads["input"], _Prediction(reads["label"], layer.op, logits))
    return found
