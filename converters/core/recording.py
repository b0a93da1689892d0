"""A source model as plain data: native layers, and the source's parameters that their weights come from."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from converters.core.notes import Origin


@dataclass(frozen=True)
class LoopIteration:
    """The iteration of a source loop in which an entry was made."""

    loop: int  # the same for all iterations of one run of a loop
    index: int
    variable: str
    value: int | str  # differs between iterations, and can be part of a name


@dataclass(frozen=True)
class BlockUse:
    """One call of a source function that makes the same layers several times, and so can be a block."""

    block: int  # the same for all like runs, and higher than those of the runs inside
    function: str
    name: str
    result: str | None  # what the function calls the layer that has the use's name, unless the config gave that
    arguments: dict[str, Any]  # the function's, with layers and activations as the spec writes them
    loops: int  # how many of its layers' iterations lie outside it


@dataclass
class Updates:
    """How one parameter is trained. None leaves the choice to the spec's `train` section."""

    frozen: bool = False
    learning_rate: float | None = None  # a factor on the global rate
    momentum: float | None = None
    l1: float | None = None
    l2: float | None = None
    clip: float | None = None
    sparse: bool = False
    early: bool = False  # it was stepped before the gradient passed back through it


@dataclass(frozen=True)
class InitialValues:
    """Initial values: normal, or uniform within `spread` of the mean."""

    mean: float = 0.0
    spread: float = 0.0
    uniform: bool = False


@dataclass
class SourceParameter:
    """A parameter under the source framework's name, in its layout."""

    name: str
    dims: tuple[int, ...]
    origin: Origin | None = None
    updates: Updates = field(default_factory=Updates)
    start: InitialValues = InitialValues()
    named: bool = False  # by the user, so the spec keeps the name
    values: np.ndarray | None = None  # initial values that the source gives

    @property
    def size(self) -> int:
        return math.prod(self.dims)


@dataclass(frozen=True)
class WeightView:
    """The value of a parameter option: a source parameter, and the steps from its layout to the native one.

    The steps begin at the parameter's `dims`. The result is reshaped to the native shape at the end.
    """

    parameter: str
    steps: tuple[tuple[Callable[..., np.ndarray], tuple[Any, ...]], ...] = ()
    transposed: bool = field(default=False, compare=False)  # the native option of a matrix that is stored [out, in]

    def apply(self, function: Callable[..., np.ndarray], *arguments: Any) -> "WeightView":
        """Add the step `function(array, *arguments)`. It crosses to another process, so it cannot be a lambda."""
        return replace(self, steps=(*self.steps, (function, arguments)))

    def reshape(self, *shape: int) -> "WeightView":
        return self.apply(np.reshape, shape)

    def transpose(self, *axes: int) -> "WeightView":
        return self.apply(np.transpose, axes or None)

    def part(self, start: int, stop: int, axis: int = -1) -> "WeightView":
        return self.apply(np.take, range(start, stop), axis)

    def blocks(self, order: Sequence[int], axis: int = -1) -> "WeightView":
        """Cut an axis into equal blocks and put block `order[i]` in place i."""
        return self.apply(_reorder_blocks, tuple(order), axis)


def _reorder_blocks(array: np.ndarray, order: tuple[int, ...], axis: int) -> np.ndarray:
    blocks = np.split(array, len(order), axis)
    return np.concatenate([blocks[index] for index in order], axis)


@dataclass
class Entry:
    """An input or a layer. Its options are spec values, `WeightView`s, and the `EntryList` of a step network."""

    name: str
    op: str | None
    options: dict[str, Any]
    origin: Origin | None = None
    function: str = ""  # the source framework's function that made it
    label: str | None = None  # the source's word for it: the name that it gave, or its variable
    iterations: tuple[LoopIteration, ...] = ()
    uses: tuple[BlockUse, ...] = ()  # outermost first
    variable: str | None = None  # that holds it in the source


class EntryList(list[Entry]):
    """Entries that the spec holds as a mapping by name."""


@dataclass
class Recording:
    """The network that a spec is written from."""

    inputs: list[Entry]
    parameters: list[SourceParameter]
    layers: EntryList
    outputs: list[str]
