"""The length of a run, and the factor on the learning rate along it."""

import math
from bisect import bisect_left
from dataclasses import dataclass

from pipeline.compiler.schema.optimizer import Schedule
from pipeline.compiler.schema.train import Train

VALIDATIONS = 20  # of a run that has `steps` and no `validate_every`


@dataclass
class Position:
    """How much training is done."""

    epochs: int = 0
    steps: int = 0
    samples: int = 0


@dataclass(frozen=True)
class RunLength:
    """How much training there is to do."""

    steps: int
    epochs: int  # the last may be cut short
    samples: int
    epoch_steps: int
    validate_every: int | None

    @classmethod
    def of(cls, train: Train, rows: int) -> "RunLength":
        size = min(train.batch_size, rows)
        epoch_steps = math.ceil(rows / size)
        if train.steps is None:
            return cls(train.epochs * epoch_steps, train.epochs, train.epochs * rows, epoch_steps, train.validate_every)
        if train.shuffle:
            # A short batch makes a noisy step, which a small table would take very often. Other epochs have its rows.
            epoch_steps = rows // size
        steps = min(train.steps, train.epochs * epoch_steps) if "epochs" in train.model_fields_set else train.steps
        whole_epochs, rest = divmod(steps, epoch_steps)
        samples = whole_epochs * min(rows, epoch_steps * size) + rest * size
        every = train.validate_every or max(1, math.ceil(steps / VALIDATIONS))
        return cls(steps, whole_epochs + bool(rest), samples, epoch_steps, every)


def rate_factor(schedule: Schedule, done: Position, samples: int, run_samples: int | None) -> float:
    """The factor on the learning rate for the step after `done`, whose batch has `samples`.

    A count of samples includes that batch. A count of epochs or steps does not.
    """
    warm = min(1.0, (done.steps + 1) / schedule.warmup) if schedule.warmup else 1.0
    if schedule.name == "constant":
        return warm
    count = done.samples + samples if schedule.unit == "samples" else getattr(done, schedule.unit)
    if schedule.until is not None and schedule.factors:
        return warm * schedule.factors[bisect_left(schedule.until, count + (schedule.unit != "samples"))]
    if schedule.factor:
        periods = count / schedule.every
        factor = schedule.factor ** (math.floor(periods) if schedule.name == "step" else periods)
    elif schedule.rate is not None:
        factor = (1 + schedule.rate * count) ** -schedule.power
    else:
        if not (schedule.over or run_samples):
            raise ValueError("a schedule without `over` needs the number of samples in the run")
        part = min(1.0, count / schedule.over if schedule.over else done.samples / (run_samples or 1))
        if schedule.name == "cosine":
            factor = (1 + math.cos(math.pi * part)) / 2
        else:
            factor = (1 - part) ** schedule.power if part < 1 else 0.0
    return warm * max(factor, schedule.floor)
