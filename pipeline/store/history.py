"""The loss curve and validations of a run, and the trials of a search."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from pydantic import TypeAdapter

from pipeline.store.scores import Scores, finite_or_none


@dataclass
class CurvePoint:
    """One point of the loss curve, which sums up consecutive steps."""

    step: int = 0  # the last of them
    samples: int = 0
    total: float = 0.0  # their summed loss
    rate: float = 0.0

    @property
    def loss(self) -> float:
        return self.total / self.samples


@dataclass(frozen=True)
class Evaluation:
    """The figures after an epoch, or after `validate_every` steps."""

    epoch: int  # the one that the step was in, counted from 1
    step: int
    train_loss: float  # per sample, since the evaluation before
    validation: Scores | None

    def to_json(self) -> dict[str, Any]:
        found = {"epoch": self.epoch, "step": self.step, **finite_or_none({"train_loss": self.train_loss})}
        return found | ({"validation": self.validation.to_json()} if self.validation else {})


@dataclass
class History:
    curve: list[CurvePoint] = field(default_factory=list)
    evaluations: list[Evaluation] = field(default_factory=list)
    open: CurvePoint = field(default_factory=CurvePoint)  # the steps since the curve's last point

    @property
    def evaluated_step(self) -> int:
        return self.evaluations[-1].step if self.evaluations else 0

    def close_point(self) -> None:
        if self.open.samples:
            self.curve.append(self.open)
            self.open = CurvePoint()

    def recent_loss(self) -> float:
        recent = [each for each in self.curve if each.step > self.evaluated_step]
        return sum(each.total for each in recent) / sum(each.samples for each in recent) if recent else math.nan

    def stored(self) -> dict[str, Any]:
        """The history as a checkpoint holds it, where the evaluations have the key `reviews`."""
        found = asdict(self)
        found["reviews"] = found.pop("evaluations")
        return found

    @classmethod
    def restored(cls, stored: dict[str, Any]) -> Self:
        return TypeAdapter(cls).validate_python(stored | {"evaluations": stored["reviews"]})


@dataclass(frozen=True)
class Trial:
    """One set of variables that `tune` tried, and its result."""

    number: int  # counted from 1
    vars: dict[str, Any]
    value: float | None  # of `train.monitor`
    failure: str | None = None
