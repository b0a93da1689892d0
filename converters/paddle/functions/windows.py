"""Legacy's window arguments, as native options and as the size of the result."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from converters.paddle import notes
from converters.paddle.functions.geometry import Shape, brief
from converters.paddle.network.layer import Layer, current
from pipeline.ir.windows import WindowAxis


@dataclass(frozen=True)
class LegacyWindow:
    """Each list is in the native order, height before width."""

    kernel: Sequence[int]
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int] = ()

    def __post_init__(self) -> None:
        if min(*self.kernel, *self.stride, *self.dilation) < 1 or min(self.padding) < 0:
            raise notes.ConfigError(
                f"{current().function} needs sizes and strides of 1 or more, and a padding of 0 or more"
            )

    @property
    def axes(self) -> list[WindowAxis]:
        dilation = self.dilation or [1] * len(self.kernel)
        return list(map(WindowAxis, self.kernel, self.stride, self.padding, self.padding, dilation))

    def output_shape(self, input: Layer, shape: Shape, round_up: bool = False) -> list[int]:
        found = [
            axis.output_size(size + (axis.stride - 1) * round_up)
            for axis, size in zip(self.axes, shape[1:], strict=True)
        ]
        if min(found) < 1:
            raise notes.ConfigError(
                f"the window of {current().function} is {self.axes[-2].span} high and {self.axes[-1].span} wide, "
                f"but {input.label} is only {shape[-2]} high and {shape[-1]} wide",
                "Use a smaller window or more padding, or shrink the image less in the layers before.",
            )
        return found

    def options(self) -> dict[str, Any]:
        return {key: brief(given) for key, given in vars(self).items() if given}

    def tiling(self, input: Layer, shape: Shape, round_up: bool) -> dict[str, Any]:
        """For the ops whose stride is the kernel unless given. Rounding is stated only where it matters."""
        options = self.options()
        if self.stride == self.kernel:
            del options["stride"]
        floor = [axis.output_size(size) for axis, size in zip(self.axes, shape[1:], strict=True)]
        return options | ({} if self.output_shape(input, shape, round_up) == floor else {"round": "up"})
