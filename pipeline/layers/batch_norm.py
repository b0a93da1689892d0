"""Batch normalisation."""

import math
from typing import Annotated, Literal

from pydantic import Field

from pipeline.ir.layer import Activated, Weights
from pipeline.ir.ops import Ops
from pipeline.ir.options import Positive, Ref
from pipeline.ir.parameters import ONES, ZEROS, Bias, Weight, constant
from pipeline.ir.scope import Scope
from pipeline.ir.segments import shaped
from pipeline.ir.traits import Traits
from pipeline.ir.types import Type
from pipeline.ir.values import Value
from pipeline.layers.combine import plus_bias

UNIT_VARIANCE = constant(1.0)  # not `ONES`, because `init: normal` replaces this one


class BatchNorm(Activated, op="batch_norm", traits=Traits(has_state=True)):
    """Batch normalisation of each value, or each channel of an image, followed by a learned scale and bias.

    Training uses the batch's statistics, over all steps of a sequence, and keeps running averages for inference.
    """

    input: Ref
    momentum: Annotated[float, Field(ge=0, le=1)] = 0.1
    """The share of each batch in the running averages."""
    epsilon: Positive = 1e-5
    unbiased: bool = True
    """Whether the running variance divides by n - 1."""
    statistics: Literal["running", "batch"] = "running"
    """What inference uses. With `batch`, a row's result depends on the other rows."""
    weight: Weight | None = None
    bias: Bias = True
    mean: Weight | None = None
    variance: Weight | None = None

    @property
    def mixes_rows(self) -> bool:
        return self.statistics == "batch"

    def infer(self, scope: Scope, input: Type) -> Type:
        scope.require_dense(input)
        channels = input.shape[:1]
        scope.parameter("weight", channels, self.weight, ONES)
        scope.bias(channels, self.bias)
        scope.parameter("mean", channels, self.mean, ZEROS, statistic=True)
        scope.parameter("variance", channels, self.variance, UNIT_VARIANCE, statistic=True)
        for option in ("momentum", "unbiased") if self.statistics == "batch" else ():
            scope.unused(option, "with `statistics: batch`, the running averages are not used")
        return input

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        if ops.training or self.statistics == "running":
            stored = weights["weight"], weights.get("bias"), weights["mean"], weights["variance"]
            return input.with_data(ops.batch_norm(input.data, *stored, self.epsilon, self.momentum, self.unbiased))
        channels, pixels = input.type.shape[0], math.prod(input.type.shape[1:])
        channels_last = ops.transpose(ops.reshape(input.data, [-1, channels, pixels]), [0, 2, 1])
        rows = ops.reshape(channels_last, [-1, channels])
        count = ops.maximum(ops.cast(ops.size(rows), "float"), 1.0)
        centred = rows - ops.reduce("sum", rows, 0) / count
        std = ops.apply("sqrt", ops.reduce("sum", centred * centred, 0) / count + self.epsilon)
        normed = plus_bias(centred / std * weights["weight"], weights)
        restored = ops.transpose(ops.reshape(normed, [-1, pixels, channels]), [0, 2, 1])
        return input.with_data(shaped(ops, ops.reshape(restored, [-1, input.type.size]), input.type.shape))
