"""v2's `Parameters`. The values that a script sets or loads before it trains are kept; the rest read as zeros."""

from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np

from converters.core.recording import SourceParameter
from converters.core.weights import Values
from converters.paddle import checkpoint, notes
from converters.paddle.notes import ConfigError


class Parameters:
    def __init__(self, declared: Iterable[SourceParameter] = ()) -> None:
        self.shapes = {parameter.name: parameter.dims for parameter in declared}
        self.known: Values = {}
        self.archive: str | None = None  # which must then hold all of the network's

    def names(self) -> list[str]:
        return list(self.shapes)

    keys = names

    def __iter__(self) -> Iterator[str]:
        return iter(self.shapes)

    def __len__(self) -> int:
        return len(self.shapes)

    def has_key(self, key: str) -> bool:
        return key in self.shapes

    def get_shape(self, key: str) -> tuple[int, ...]:
        if key not in self.shapes:
            raise ConfigError(f"there is no parameter `{key}`", f"The parameters are {', '.join(self.shapes)}.")
        return self.shapes[key]

    def get(self, parameter_name: str) -> np.ndarray:
        shape, values = self.get_shape(parameter_name), self.known.get(parameter_name)
        return np.zeros(shape, np.float32) if values is None else values.reshape(shape).copy()

    def set(self, parameter_name: str, value: Any) -> None:
        shape, values = self.get_shape(parameter_name), np.array(value, np.float32)
        if values.size != np.prod(shape):
            raise ConfigError(f"parameter `{parameter_name}` has the shape {shape}, but this value has {values.shape}")
        self.known[parameter_name] = values.ravel()

    __getitem__ = get
    __setitem__ = set

    @staticmethod
    def from_tar(f: IO[bytes]) -> "Parameters":
        loaded = Parameters()
        loaded.known = checkpoint.read_open_archive(f, notes.collected)
        loaded.archive = str(getattr(f, "name", "an archive"))
        loaded.shapes = {name: (1, values.size) for name, values in loaded.known.items() if values is not None}
        return loaded

    def init_from_tar(self, f: IO[bytes], exclude_params: Any = ()) -> None:
        for name, values in checkpoint.read_open_archive(f, notes.collected).items():
            if name in self.shapes and name not in exclude_params and values is not None:
                self.set(name, values)

    def to_tar(self, f: Any) -> None:
        notes.inform("the parameters are not saved here")
