"""The sections `train.optimizer`, `train.schedule` and `train.average`."""

from collections.abc import Collection
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from pipeline.ir.options import Abbreviated, Fraction, NonNegative, Positive, Size

_ADAM: dict[str, Any] = {"betas": (0.9, 0.999), "epsilon": 1e-8}
# The options that each rule has of its own, with torch's defaults.
RULE_DEFAULTS: dict[str, dict[str, Any]] = {
    "sgd": {"learning_rate": 1e-3, "momentum": 0.0, "nesterov": False},
    "adagrad": {"learning_rate": 1e-2, "momentum": 0.0, "epsilon": 1e-10},
    "rmsprop": {"learning_rate": 1e-2, "momentum": 0.0, "rho": 0.99, "epsilon": 1e-8, "centered": False},
    "adadelta": {"learning_rate": 1.0, "momentum": 0.0, "rho": 0.9, "epsilon": 1e-6},
    "adam": {"learning_rate": 1e-3, **_ADAM},
    "adamw": {"learning_rate": 1e-3, **_ADAM, "l2": 1e-2},
    "adamax": {"learning_rate": 2e-3, **_ADAM},
}
CLASSIC_DEFAULTS: dict[str, dict[str, Any]] = {
    "adagrad": {"epsilon": 1e-6},
    "rmsprop": {"rho": 0.95, "epsilon": 1e-6},
    "adadelta": {"rho": 0.95},
    "adamax": {"epsilon": 0.0},
}
# The options that each schedule needs, and those that it may have.
SCHEDULE_OPTIONS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "constant": ((), ()),
    "cosine": ((), ("over", "unit", "floor")),
    "linear": ((), ("over", "unit", "floor")),
    "polynomial": (("power",), ("over", "unit", "floor")),
    "exponential": (("factor",), ("every", "unit", "floor")),
    "step": (("factor",), ("every", "unit", "floor")),
    "inverse": (("rate",), ("power", "unit", "floor")),
    "piecewise": (("until", "factors"), ("unit",)),
}


class NamedRule(Abbreviated):
    main_key = "name"

    def allow_only(self, name: str, allowed: Collection[str]) -> None:
        if unused := sorted(self.model_fields_set - set(allowed)):
            raise ValueError(f"has `{unused[0]}`, which {name} does not use")


class Optimizer(NamedRule):
    """A text alone is the `name`. What is left out takes torch's default for that rule."""

    name: Literal["sgd", "adagrad", "rmsprop", "adadelta", "adam", "adamw", "adamax"] = "adam"
    """The update rule."""
    learning_rate: NonNegative | None = None
    """The size of a step, before the schedule's and a weight's own factors."""
    formula: Literal["torch", "classic"] = "torch"
    """`classic` has the rate inside the velocity, epsilon inside the root, and L2 outside the running averages."""
    momentum: NonNegative | None = None
    """For sgd, adagrad, rmsprop and adadelta."""
    nesterov: bool = False
    """For sgd: look ahead along the velocity."""
    rho: Fraction | None = None
    """For rmsprop and adadelta: how much of a running average each step keeps."""
    centered: bool = False
    """For rmsprop: divide by the gradient's deviation, not by its root mean square."""
    betas: tuple[Fraction, Fraction] | None = None
    """For adam, adamw and adamax: how much of each of the two moments a step keeps."""
    epsilon: NonNegative | None = None
    """For all but sgd: keeps the divisor away from zero."""
    l1: NonNegative = 0.0
    """The L1 penalty, which moves each weight towards zero by a fixed amount."""
    l2: NonNegative | None = None
    """Weight decay. The default is 0, and 0.01 for adamw."""
    clip: Positive | None = None
    """Clamp each element of the gradient to this size."""
    clip_norm: Positive | None = None
    """Scale the whole gradient down to this length."""

    @model_validator(mode="after")
    def _only_its_own_options(self) -> Self:
        self.allow_only(self.name, ["name", "formula", "l1", "l2", "clip", "clip_norm", *RULE_DEFAULTS[self.name]])
        return self

    def setting(self, key: str) -> Any:
        """An option's value, or else its default for this rule and formula; 0 for one that the rule lacks."""
        classic = CLASSIC_DEFAULTS.get(self.name, {}) if self.formula == "classic" else {}
        given = getattr(self, key)
        return (RULE_DEFAULTS[self.name] | classic).get(key, 0.0) if given is None else given


class Schedule(NamedRule):
    """A factor on the learning rate as training goes on. A text alone is the `name`."""

    name: Literal["constant", "cosine", "linear", "polynomial", "exponential", "step", "inverse", "piecewise"] = (
        "constant"
    )
    """The shape of the curve."""
    warmup: NonNegativeInt = 0
    """The rate rises in a line over this many first steps."""
    unit: Literal["epochs", "steps", "samples"] = "epochs"
    """What `over`, `every`, `rate` and `until` count."""
    over: Positive | None = None
    """For cosine, linear and polynomial: when the factor reaches 0. The default is the end of the run."""
    power: float = 1.0
    """For polynomial, `(1 - n / over) ** power`, and for inverse."""
    factor: Positive | None = None
    """For exponential, `factor ** (n / every)`, and for step, which rounds the exponent down."""
    every: Positive = 1.0
    """For exponential and step: how long one `factor` takes."""
    rate: NonNegative | None = None
    """For inverse: `(1 + rate * n) ** -power`."""
    until: list[NonNegative] | None = None
    """For piecewise: the last epoch, step or sample of each piece but the last, counted from 1."""
    factors: list[NonNegative] | None = None
    """For piecewise: the factor of each piece."""
    floor: NonNegative = 0.0
    """The factor never falls below this."""

    @model_validator(mode="after")
    def _only_its_own_options(self) -> Self:
        needed, optional = SCHEDULE_OPTIONS[self.name]
        self.allow_only(f"the {self.name} schedule", ["name", "warmup", *needed, *optional])
        if missing := [f"`{key}`" for key in needed if key not in self.model_fields_set or getattr(self, key) is None]:
            raise ValueError(f"needs {' and '.join(missing)}")
        if self.until is not None and len(self.factors or ()) != len(self.until) + 1:
            raise ValueError("needs one more of `factors` than of `until`: the last piece has no end")
        if any(later <= earlier for earlier, later in pairwise(self.until or ())):
            raise ValueError("needs `until` to rise")
        return self

    @property
    def spans_the_run(self) -> bool:
        return self.over is None and "over" in SCHEDULE_OPTIONS[self.name][1]


class Average(Abbreviated):
    """Validate and save the mean of the recent weights. A number alone is the `window`."""

    main_key = "window"

    window: Annotated[float, Field(gt=0)]
    """A window closes when it holds this share of all steps so far. The mean is over the last two windows."""
    max_steps: Size | None = None
    """The most steps in a window. The default is one epoch."""
