"""What a config has declared so far, besides its layers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from converters.core.notes import Origin
from converters.paddle.runtime.parameters import Parameters
from converters.paddle.training.settings import Training


class NetworkComplete(BaseException):
    """Raised to stop a script that has begun to train or infer, since its network is then known."""


@dataclass
class ProviderUse:
    """The training or the test half of a call of `define_py_data_sources2`."""

    files: str | list[str]  # a list file, or the list itself
    module: Any
    function: Any
    arguments: dict[str, Any]
    origin: Origin | None


@dataclass
class ReaderUse:
    """The reader handed to `trainer.train` or `trainer.test`."""

    batches: Callable[[], Any]
    feeding: Any
    origin: Origin | None


@dataclass
class Capture:
    config_arguments: dict[str, str] = field(default_factory=dict)
    arguments_read: set[str] = field(default_factory=set)
    training: Training = field(default_factory=Training)
    data: dict[str, ProviderUse | ReaderUse] = field(default_factory=dict)  # by split
    outputs: list[Any] | None = None  # v2: the layers that the script trains or infers
    extra_layers: list[Any] = field(default_factory=list)
    event_handler: Any = None
    shuffles: bool = False  # whether any reader was shuffled
    downloads: dict[str, Origin | None] = field(default_factory=dict)  # the modules of paddle.dataset read from
    dictionaries: dict[str, dict[str, int]] = field(default_factory=dict)  # that paddle.dataset gave
    parameters: Parameters = field(default_factory=Parameters)  # v2: those that it trains or infers with


# The child process converts one config, so there is one of these.
captured = Capture()
