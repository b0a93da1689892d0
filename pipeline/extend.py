"""What another package needs to define a layer, a loss or a metric. See docs/architecture.md."""

from pipeline.ir.layer import Activated, Layer, Weights
from pipeline.ir.objectives import Loss, Metric, Tally
from pipeline.ir.ops import Ops
from pipeline.ir.options import Options, Ref, Refs, Size
from pipeline.ir.parameters import Bias, Weight, constant, fan_in, normal
from pipeline.ir.scope import Scope
from pipeline.ir.segments import flat
from pipeline.ir.traits import PURE, Traits
from pipeline.ir.types import Type, dense, ids
from pipeline.ir.values import Tensor, Value

__all__ = [
    "PURE",
    "Activated",
    "Bias",
    "Layer",
    "Loss",
    "Metric",
    "Ops",
    "Options",
    "Ref",
    "Refs",
    "Scope",
    "Size",
    "Tally",
    "Tensor",
    "Traits",
    "Type",
    "Value",
    "Weight",
    "Weights",
    "constant",
    "dense",
    "fan_in",
    "flat",
    "ids",
    "normal",
]  # fmt: skip
