"""A window that slides over the pixels of an image or a volume: its sizes, and the pixels that it covers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np


@dataclass(frozen=True)
class WindowAxis:
    """A window's kernel, stride, padding and dilation along one axis."""

    kernel: int
    stride: int = 1
    before: int = 0  # padding
    after: int = 0
    dilation: int = 1

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def output_size(self, size: int) -> int:
        """The number of positions at which the window fits."""
        return (self.before + size + self.after - self.span) // self.stride + 1

    def input_size(self, outputs: int) -> int:
        """The least input size that gives this output size."""
        return (outputs - 1) * self.stride + self.span - self.before - self.after

    def pixels(self, size: int) -> np.ndarray:
        """[outputs, kernel]: the pixel under each cell of the window, or -1 in the padding."""
        found = np.arange(self.output_size(size))[:, None] * self.stride + np.arange(self.kernel) * self.dilation
        return np.where((found >= self.before) & (found < self.before + size), found - self.before, -1)

    def outputs_over(self, size: int) -> np.ndarray:
        """[size, kernel]: the output for which each cell of the window reads each pixel, or -1 if none."""
        starts = np.arange(size)[:, None] + self.before - np.arange(self.kernel) * self.dilation
        output, rest = np.divmod(starts, self.stride)
        return np.where((rest == 0) & (output >= 0) & (output < self.output_size(size)), output, -1)


@dataclass(frozen=True)
class Window:
    """A sliding window: its kernel, stride, padding and dilation on each axis after the channels."""

    axes: tuple[WindowAxis, ...]

    def each(self, field: str) -> list[int]:
        return [getattr(axis, field) for axis in self.axes]

    def along(self, sizes: Sequence[int]) -> Iterator[tuple[WindowAxis, int]]:
        return zip(self.axes, sizes, strict=True)

    @property
    def cells(self) -> int:
        return math.prod(self.each("kernel"))

    def output_shape(self, sizes: Sequence[int]) -> tuple[int, ...]:
        return tuple(axis.output_size(size) for axis, size in self.along(sizes))

    def input_shape(self, outputs: Sequence[int]) -> tuple[int, ...]:
        return tuple(axis.input_size(count) for axis, count in self.along(outputs))


def extent(sizes: Sequence[int]) -> str:
    """Sizes as a message shows them, such as `3 x 3`."""
    return " x ".join(map(str, sizes))


@lru_cache(maxsize=64)
def pixel_table(window: Window, sizes: tuple[int, ...]) -> np.ndarray:
    """[outputs, cells]: `WindowAxis.pixels` for the flattened image. Padding is the position after the last pixel."""
    return _flattened([axis.pixels(size) for axis, size in window.along(sizes)], sizes)


@lru_cache(maxsize=64)
def output_table(window: Window, sizes: tuple[int, ...]) -> np.ndarray:
    """[pixels, cells]: `WindowAxis.outputs_over` for the flattened image. "None" is one past the last output."""
    return _flattened([axis.outputs_over(size) for axis, size in window.along(sizes)], window.output_shape(sizes))


def _flattened(tables: list[np.ndarray], ranges: Sequence[int]) -> np.ndarray:
    joined = np.zeros((1, 1), np.int64)
    for table, count in zip(tables, ranges, strict=True):
        outer, inner = joined[:, None, :, None], table[None, :, None, :]
        joined = np.where((outer < 0) | (inner < 0), -1, outer * count + inner).reshape(len(joined) * len(table), -1)
    return np.where(joined < 0, math.prod(ranges), joined)
