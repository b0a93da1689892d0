"""Which validation was best, and whether to stop."""

import math
from collections.abc import Sequence

from pipeline.compiler.spec import Spec
from pipeline.ir.graph import Graph
from pipeline.ir.objectives import Metric
from pipeline.store.history import Evaluation
from pipeline.store.scores import Scores
from pipeline.syntax.diagnostics import Diagnostic, PipelineError, suggest


def _default_goal(graph: Graph, monitor: str) -> str:
    """`min` or `max`. A metric declares its direction, and a loss is minimised."""
    name, _, figure = (monitor, "", "") if monitor in graph.nodes else monitor.rpartition(".")
    layer = graph.nodes[name].layer if monitor != "loss" else None
    return layer.goal_of(figure) if isinstance(layer, Metric) else "min"


class Monitor:
    """The validation figure that `train.monitor` names."""

    def __init__(self, spec: Spec, graph: Graph) -> None:
        self.name, self.stopping = spec.train.monitor, spec.train.early_stopping
        self.at = spec.locate("train", "monitor")
        self.maximize = (spec.train.goal or _default_goal(graph, self.name)) == "max"

    def value(self, scores: Scores) -> float:
        figures = scores.losses | scores.figures
        if self.name not in figures:
            parts = [each for each in figures if each.startswith(f"{self.name}.")]
            fix = f"Choose from: {', '.join(parts)}." if parts else suggest(self.name, figures)
            message = f"`train.monitor` is `{self.name}`, which is not one of the figures"
            raise PipelineError(Diagnostic(message, self.at, fix=fix))
        return figures[self.name]

    def objective(self, evaluation: Evaluation) -> float:
        """The figure, signed so that higher is better. An undefined one is worst."""
        value = self.value(evaluation.validation) if evaluation.validation else math.nan
        if math.isnan(value):
            return -math.inf
        return value if self.maximize else -value

    def best(self, evaluations: Sequence[Evaluation]) -> Evaluation:
        """The best evaluation: the earliest of equals or, while the figure has never been defined, the latest."""
        found = max(evaluations, key=self.objective)
        return evaluations[-1] if self.objective(found) == -math.inf else found

    def has_stalled(self, evaluations: Sequence[Evaluation]) -> bool:
        if self.stopping is None:
            return False
        record, waited = -math.inf, 0
        for objective in (self.objective(each) for each in evaluations if each.validation):
            if objective > record + self.stopping.min_change:
                record, waited = objective, 0
            else:
                waited += 1
        return waited >= self.stopping.patience
