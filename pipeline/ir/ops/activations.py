"""Activation functions. Each works along the last axis of [..., size]."""

import math
from collections.abc import Callable
from typing import Literal

from pipeline.ir.ops.tensors import TensorOps
from pipeline.ir.values import Tensor

RowActivation = Literal[
    "identity", "relu", "tanh", "sigmoid", "softmax", "gelu", "silu", "leaky_relu", "softplus", "softsign",
    "log_softmax", "abs", "square", "sqrt", "exp", "log", "reciprocal", "bounded_relu", "scaled_tanh",
    "clipped_sigmoid", "clipped_softmax", "clipped_softplus", "gelu_tanh",
]  # fmt: skip
Activation = Literal[RowActivation, "sequence_softmax"]


def _saturate(ops: TensorOps, x: Tensor, low: float, high: float | None) -> Tensor:
    """Clip the value, and let the gradient through."""
    return ops.with_gradient_of(ops.clip(x, low, high), x)


COMPOSED: dict[str, Callable[[TensorOps, Tensor], Tensor]] = {
    "identity": lambda ops, x: x,
    "softmax": lambda ops, x: ops.softmax(x),
    "log_softmax": lambda ops, x: ops.log_softmax(x),
    "gelu": lambda ops, x: ops.gelu(x),
    "gelu_tanh": lambda ops, x: x * 0.5 * (ops.apply("tanh", (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1),
    "silu": lambda ops, x: ops.silu(x),
    "leaky_relu": lambda ops, x: ops.leaky_relu(x, 0.01),
    "softsign": lambda ops, x: x / (ops.apply("abs", x) + 1),
    "square": lambda ops, x: x * x,
    "bounded_relu": lambda ops, x: ops.minimum(ops.apply("relu", x), 24.0),
    "scaled_tanh": lambda ops, x: ops.apply("tanh", x * (2 / 3)) * 1.7159,
    # onnxruntime's Sigmoid is exact only to 1e-7 absolute, which a logarithm of a small value would show.
    "clipped_sigmoid": lambda ops, x: 1 / (ops.apply("exp", -_saturate(ops, x, -40, 13)) + 1),
    "clipped_softplus": lambda ops, x: ops.apply("softplus", _saturate(ops, x, -40, 40)),
    "clipped_softmax": lambda ops, x: ops.softmax(
        _saturate(ops, x - ops.stop_gradient(ops.reduce("max", x, -1, keep=True)), -64, None)
    ),
}


def activate(ops: TensorOps, name: RowActivation, x: Tensor) -> Tensor:
    if name in COMPOSED:
        return COMPOSED[name](ops, x)
    return ops.apply(name, x)  # type: ignore[arg-type]  # the rest are primitive functions
