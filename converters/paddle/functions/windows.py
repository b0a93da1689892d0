"""Legacy's window arguments, as native options and as the size of the result."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from converters.paddle import notes
from converters.paddle.functions.geometry import Shape, compact
from converters.paddle.network.layer import Layer, current
from pipeline.ir.windows import Window, WindowAxis


@dataclass(frozen=True)
class LegacyWindow:
    """The window of a convolution or pooling. Each list is in the native order, height before width."""

    kernel: Sequence[int]
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int] = ()

    def __post_init__(self) -> None:
        if min(*self.kernel, *self.stride, *self.dilation) < 1 or min(self.padding) < 0:
            message = f"{current().function} needs sizes and strides of 1 or more, and a padding of 0 or more"
            raise notes.ConfigError(message)

    @property
    def native(self) -> Window:
        dilation = self.dilation or [1] * len(self.kernel)
        return Window(tuple(map(WindowAxis, self.kernel, self.stride, self.padding, self.padding, dilation)))

    def output_shape(self, input: Layer, shape: Shape, round_up: bool = False) -> Shape:
        extended = [size + stride - 1 for size, stride in zip(shape[1:], self.stride, strict=True)]
        found = self.native.output_shape(extended if round_up else shape[1:])
        if min(found) < 1:
            *_, height, width = self.native.each("span")
            raise notes.ConfigError(
                f"the window of {current().function} is {height} high and {width} wide, "
                f"but {input.label} is only {shape[-2]} high and {shape[-1]} wide",
                "Use a smaller window or more padding, or shrink the image less in the layers before.",
            )
        return found

    def options(self) -> dict[str, Any]:
        return {key: compact(given) for key, given in vars(self).items() if given}

    def tiling(self, input: Layer, shape: Shape, round_up: bool) -> dict[str, Any]:
        """The options of an op whose stride defaults to its kernel. Rounding is stated only where it matters."""
        options = self.options()
        if self.stride == self.kernel:
            del options["stride"]
        if self.output_shape(input, shape, round_up) != self.native.output_shape(shape[1:]):
            options["round"] = "up"
        return options
