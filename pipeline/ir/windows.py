"""A window that slides over the pixels of an image or a volume: its sizes, and the pixels that it covers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np


@dataclass(frozen=True)
class Sweep:
    """How a window moves along one axis."""

    kernel: int
    stride: int = 1
    before: int = 0  # padding
    after: int = 0
    dilation: int = 1

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def stops(self, size: int) -> int:
        """The output size: the number of positions at which the window fits."""
        return (self.before + size + self.after - self.span) // self.stride + 1

    def covered(self, stops: int) -> int:
        """The least input size that gives this output size."""
        return (stops - 1) * self.stride + self.span - self.before - self.after

    def pixels(self, size: int) -> np.ndarray:
        """[stops, kernel]: the pixel under each cell of the window, or -1 in the padding."""
        found = np.arange(self.stops(size))[:, None] * self.stride + np.arange(self.kernel) * self.dilation
        return np.where((found >= self.before) & (found < self.before + size), found - self.before, -1)

    def stops_over(self, size: int) -> np.ndarray:
        """[size, kernel]: the stop at which each cell of the window lies on each pixel, or -1 if it never does."""
        stop, rest = np.divmod(
            np.arange(size)[:, None] + self.before - np.arange(self.kernel) * self.dilation, self.stride
        )
        return np.where((rest == 0) & (stop >= 0) & (stop < self.stops(size)), stop, -1)


@dataclass(frozen=True)
class Window:
    """A sliding window: its kernel, stride, padding and dilation on each axis after the channels."""

    sweeps: tuple[Sweep, ...]

    def each(self, field: str) -> list[int]:
        return [getattr(sweep, field) for sweep in self.sweeps]

    def along(self, sizes: Sequence[int]) -> Iterator[tuple[Sweep, int]]:
        return zip(self.sweeps, sizes, strict=True)

    @property
    def cells(self) -> int:
        return math.prod(self.each("kernel"))

    def stops(self, sizes: Sequence[int]) -> tuple[int, ...]:
        return tuple(sweep.stops(size) for sweep, size in self.along(sizes))

    def covered(self, stops: Sequence[int]) -> tuple[int, ...]:
        return tuple(sweep.covered(count) for sweep, count in self.along(stops))


def extent(sizes: Sequence[int]) -> str:
    """Sizes as a message shows them, such as `3 x 3`."""
    return " x ".join(map(str, sizes))


@lru_cache(maxsize=64)
def pixel_table(window: Window, sizes: tuple[int, ...]) -> np.ndarray:
    """[stops, cells]: `Sweep.pixels` for the flattened image. Padding is the position after the last pixel."""
    return _flattened([sweep.pixels(size) for sweep, size in window.along(sizes)], sizes)


@lru_cache(maxsize=64)
def stop_table(window: Window, sizes: tuple[int, ...]) -> np.ndarray:
    """[pixels, cells]: `Sweep.stops_over` for the flattened image. Never is the position after the last stop."""
    return _flattened([sweep.stops_over(size) for sweep, size in window.along(sizes)], window.stops(sizes))


def _flattened(tables: list[np.ndarray], ranges: Sequence[int]) -> np.ndarray:
    joined = np.zeros((1, 1), np.int64)
    for table, count in zip(tables, ranges, strict=True):
        outer, inner = joined[:, None, :, None], table[None, :, None, :]
        joined = np.where((outer < 0) | (inner < 0), -1, outer * count + inner).reshape(len(joined) * len(table), -1)
    return np.where(joined < 0, math.prod(ranges), joined)
