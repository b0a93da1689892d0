"""Parameters: their options in a spec, and their shapes and initial values in the graph."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, Self

from pydantic import model_validator

from pipeline.ir.options import Abbreviated, NonNegative, Positive, Size
from pipeline.ir.sizes import is_known


class Init(Abbreviated):
    """Starting values: a number, `{mean, std}` for a normal distribution, or `{min, max}` for a uniform one."""

    main_key = "mean"

    mean: float = 0.0
    """The middle of a normal distribution or, without `std`, a constant."""
    std: NonNegative = 0.0
    """Its standard deviation."""
    min: float | None = None
    """The lower end of a uniform distribution."""
    max: float | None = None
    """Its upper end."""

    @model_validator(mode="after")
    def _one_distribution(self) -> Self:
        if (self.min, self.max) != (None, None):
            if self.min is None or self.max is None or self.mean or self.std:
                raise ValueError("should be a number, `{mean, std}` or `{min, max}`")
            if self.min > self.max:
                raise ValueError("has `min` above `max`")
        return self


def constant(value: float) -> Init:
    return Init.model_construct(mean=value)


def normal(std: float) -> Init:
    return Init.model_construct(std=std)


@lru_cache
def fan_in(inputs: int) -> Init:
    """Uniform within 1/sqrt(inputs), as torch starts its layers."""
    if not is_known(inputs):
        return normal(1.0)  # never used: weights are made only once all sizes are known
    return Init.model_construct(min=-1 / math.sqrt(inputs), max=1 / math.sqrt(inputs))


ZEROS, ONES = constant(0.0), constant(1.0)


class Lora(Abbreviated):
    """A number alone is the `rank`."""

    main_key = "rank"

    rank: Size
    """The width of the two thin matrices."""
    alpha: Positive | None = None
    """Their product is multiplied by `alpha / rank`. By default, by 1."""

    @property
    def scale(self) -> float:
        return (self.alpha or self.rank) / self.rank


class Weight(Abbreviated):
    """Settings of one stored tensor. A text alone is its `name`."""

    main_key = "name"

    name: str | None = None
    """Layers that give the same name share the tensor. The default is `LAYER.ROLE`."""
    init: Init | None = None
    """Starting values, in place of the layer's own."""
    frozen: bool = False
    """Training leaves it as it is."""
    learning_rate: NonNegative = 1.0
    """A factor on the optimiser's rate."""
    momentum: NonNegative | None = None
    """Replaces the optimiser's."""
    l1: NonNegative | None = None
    """Replaces the optimiser's."""
    l2: NonNegative | None = None
    """Replaces the optimiser's."""
    clip: Positive | None = None
    """Clamp each element of the gradient to this size. Replaces the optimiser's."""
    update: Literal["exact", "lazy", "early"] = "exact"
    """`lazy` steps only the rows of a table that a batch uses, with any optimiser. `early` steps this weight first,
    and passes the gradient back through its new value, at the cost of one more backward pass."""
    lora: Lora | None = None
    """Keep a matrix as it starts, and train a low-rank change to it. The saved weight has that change merged in."""

    @model_validator(mode="before")
    @classmethod
    def _spelled_out(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) and given.lower() not in ("yes", "no", "on", "off") else given


class Matrix(Weight):
    """A weight stored `[in, out]`."""

    transposed: bool = False
    """Store it `[out, in]`, to share it with a layer that goes the other way."""


Bias = bool | Weight  # false, true, or its settings
DEFAULT = Weight.model_construct()


@dataclass(frozen=True)
class Parameter:
    name: str
    shape: tuple[int, ...]
    init: Init
    options: Weight
    by_row: bool = False  # every use goes through `lookup` or `sparse_matmul`, so its gradient can be sparse
    statistic: bool = False  # a running statistic: stored, and updated by its layer
    adapts: str | None = None  # of one of LoRA's thin matrices: the weight that it changes

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def trained(self) -> bool:
        return not (self.statistic or self.options.frozen)
