"""Array operations, with numpy's meaning and broadcasting.

Floats and ids live on the device. Lengths, counts and the integers and masks computed from them live on the host, so
that sizes are known without waiting for a GPU. Operations move their arguments as needed; the operators (`+`, `<`) do
not, so use `to_device` before an operator joins a length with ids. Operators do not convert either: `cast` first.
"""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any, Literal, Protocol, TypeAlias

from pipeline.ir.values import DType, Tensor

Extent: TypeAlias = Any  # an int, or a scalar integer tensor such as `size` gives on ONNX
Function = Literal[
    "abs", "ceil", "cos", "erf", "exp", "floor", "log", "reciprocal", "relu", "sigmoid", "sign", "sin", "softplus",
    "sqrt", "tanh",
]  # fmt: skip
Fused = Literal["tanh", "relu"]
Reduction = Literal["sum", "mean", "max", "min", "logsumexp"]


class TensorOps(Protocol):
    """The defaults are for a backend that has no devices and no gradients."""

    training: bool

    def constant(self, values: Any, dtype: DType = "float") -> Tensor:
        """A number, or nested lists of numbers."""

    def full(self, shape: Sequence[Extent], value: float, dtype: DType = "float") -> Tensor: ...

    def arange(self, count: Extent) -> Tensor: ...

    def uniform(self, shape: Sequence[Extent]) -> Tensor:
        """Random numbers in [0, 1)."""

    def cast(self, x: Tensor, dtype: DType) -> Tensor:
        """Also turns an `Extent` into a tensor."""

    def to_device(self, x: Tensor) -> Tensor:
        return x

    def to_host(self, x: Tensor) -> Tensor:
        """For lengths that depend on data. It waits for the device."""
        return x

    def size(self, x: Tensor, axis: int = 0) -> Extent: ...

    def reshape(self, x: Tensor, shape: Sequence[Extent]) -> Tensor:
        """At most one -1, and then no other size may be zero."""

    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor: ...

    def unsqueeze(self, x: Tensor, axis: int) -> Tensor: ...

    def squeeze(self, x: Tensor, axis: int) -> Tensor: ...

    def broadcast(self, x: Tensor, shape: Sequence[Extent]) -> Tensor: ...

    def concat(self, parts: Sequence[Tensor], axis: int = 0) -> Tensor: ...

    def slice(self, x: Tensor, start: Extent, stop: Extent | None, axis: int = 0) -> Tensor: ...

    def split(self, x: Tensor, sizes: Sequence[int], axis: int = 0) -> Sequence[Tensor]:
        """Consecutive slices that cover the axis. Its gradient costs less than that of each slice by itself."""
        return [self.slice(x, start, stop, axis) for start, stop in pairwise(accumulate(sizes, initial=0))]

    def pad(self, x: Tensor, before: int, after: int, axis: int = 0, value: float = 0) -> Tensor: ...

    def gather(self, x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
        """`numpy.take`. Indices may have any shape, and are never negative."""

    def gather_along(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        """`numpy.take_along_axis`, without broadcasting."""

    def scatter_add(self, x: Tensor, indices: Tensor, count: Extent) -> Tensor:
        """[count, ...]: row `i` of x is added to row `indices[i]`."""

    def nonzero(self, mask: Tensor) -> Tensor:
        """The positions at which a 1-D mask holds."""

    def apply(self, function: Function, x: Tensor) -> Tensor: ...

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None, act: Fused | None = None) -> Tensor:
        """act([rows, in] @ [in, out] + [out])."""
        total = x @ weight if bias is None else x @ weight + bias
        return self.apply(act, total) if act else total

    def gelu(self, x: Tensor) -> Tensor:
        return x * (self.apply("erf", x / math.sqrt(2)) + 1) * 0.5

    def silu(self, x: Tensor) -> Tensor:
        return x * self.apply("sigmoid", x)

    def leaky_relu(self, x: Tensor, slope: float) -> Tensor:
        return self.where(x > 0, x, x * slope)

    def dropout(self, x: Tensor, rate: float) -> Tensor:
        """In training, zeros the share `rate` of the values and divides the rest by `1 - rate`. Otherwise x."""
        return x

    def power(self, x: Tensor, exponent: Tensor | float) -> Tensor: ...

    def maximum(self, a: Tensor, b: Tensor | float) -> Tensor: ...

    def minimum(self, a: Tensor, b: Tensor | float) -> Tensor: ...

    def clip(self, x: Tensor, low: float | None, high: float | None) -> Tensor: ...

    def equal(self, a: Tensor, b: Tensor | float) -> Tensor: ...

    def where(self, mask: Tensor, a: Tensor | float, b: Tensor | float) -> Tensor:
        """At least one of `a` and `b` is a tensor."""

    def reduce(self, how: Reduction, x: Tensor, axis: int, keep: bool = False) -> Tensor:
        """Only a sum may be taken over an empty axis."""

    def cumsum(self, x: Tensor, axis: int = 0) -> Tensor: ...

    def argmax(self, x: Tensor, axis: int = -1) -> Tensor:
        """The first of equal values."""

    def top_k(self, x: Tensor, k: Extent) -> tuple[Tensor, Tensor]:
        """Values and positions along the last axis, largest first; equal values keep their order."""

    def softmax(self, x: Tensor, axis: int = -1) -> Tensor: ...

    def log_softmax(self, x: Tensor, axis: int = -1) -> Tensor: ...

    def nll_loss(self, logs: Tensor, labels: Tensor) -> Tensor:
        """[rows, 1]: minus the entry of each row of `logs` that its label names."""
        return -self.gather_along(logs, self.unsqueeze(labels, 1), 1)

    def stop_gradient(self, x: Tensor) -> Tensor:
        return x

    def scale_gradient(self, x: Tensor, factor: float) -> Tensor:
        """x itself. In the backward pass its gradient is multiplied by `factor`."""
        return x

    def clip_gradient(self, x: Tensor, limit: float) -> Tensor:
        """x itself. In the backward pass each element of its gradient is clamped to [-limit, limit]."""
        return x

    def custom_gradient(self, x: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
        """x itself. In the backward pass its gradient goes through `change`.

        A network that uses it is run layer by layer on torch, which is slower than as a recorded program.
        """
        return x

    def with_gradient_of(self, value: Tensor, objective: Tensor) -> Tensor:
        """`value` itself, with the gradient of `objective`, which has the same shape."""
        return value

    def layer_norm(self, x: Tensor, weight: Tensor, bias: Tensor | None, epsilon: float) -> Tensor:
        """Over the last axis."""

    def attend(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        mask: Tensor,
        scale: float,
        drop: float,
        bias: Tensor | None = None,
    ) -> Tensor:
        """`softmax(queries @ keys.T * scale) @ values` on [sequences, heads, steps, size], over the keys in `mask`.

        A query that sees no key gets zeros. Training drops the share `drop` of the softmax.
        `bias` is [heads, queries, keys], and is added to the scaled scores.
        """
        scores = (queries * scale) @ self.transpose(keys, [0, 1, 3, 2])
        if bias is not None:
            scores = scores + bias
        mixed = self.softmax(scores + self.where(mask, self.constant(0), -1e30)) @ values
        return mixed * self.reduce("max", self.cast(mask, "float"), -1, keep=True)  # zeros where no key is seen
