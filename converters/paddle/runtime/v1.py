"""The functions with which a v1 config states its arguments, settings and data."""

import logging
from collections.abc import Callable
from typing import Any

from converters.paddle import notes
from converters.paddle.network.layer import current
from converters.paddle.notes import ConfigError
from converters.paddle.runtime.capture import ProviderUse, captured
from converters.paddle.training import settings as legacy

logger = logging.getLogger("paddle")

_TRUTH = {"True": True, "true": True, "1": True, "False": False, "false": False, "0": False}


def get_config_arg(name: str, type: Callable[[Any], Any], default: Any = None) -> Any:
    captured.arguments_read.add(name)
    given = captured.config_arguments.get(name)
    if type is bool and not given:
        return default
    try:
        return _TRUTH[str(given)] if type is bool else type(default if given is None else given)
    except (KeyError, TypeError, ValueError):
        problem = "has no default" if given is None else f"is {given!r}, which is not a valid {type.__name__}"
        raise ConfigError(f"the config argument `{name}` {problem}", f"Give it: --config-args {name}=VALUE") from None


def Settings(**values: Any) -> legacy.Settings:
    training = captured.training
    training.settings = training.settings or legacy.Settings()
    training.settings.update(**values)
    training.batch_size = training.settings.batch_size
    return training.settings


def settings(*arguments: Any, **options: Any) -> None:
    values = legacy.keys_of(*arguments, **options)
    stated = Settings(**values)
    for key in values.keys() & {"momentum", "decay_rate"}:
        current().defaults[key] = getattr(stated, key)


def define_py_data_sources2(train_list: Any, test_list: Any, module: Any, obj: Any, args: Any = None) -> None:
    def halves(value: Any) -> Any:
        return value if isinstance(value, list | tuple) and len(value) == 2 else (value, value)

    uses = zip(("train", "test"), (train_list, test_list), halves(module), halves(obj), halves(args), strict=True)
    for split, files, home, function, arguments in uses:
        if not isinstance(arguments or {}, dict):
            raise ConfigError(f"`args` must be a dict of arguments for the provider's init_hook, not {arguments!r}")
        if files is not None:
            captured.data[split] = ProviderUse(files, home, function, arguments or {}, notes.here())


def _older_data_source(name: str) -> Callable[..., None]:
    def declare(*_: Any, **__: Any) -> None:
        notes.warn(
            f"data declared with `{name}` is not converted",
            "Only providers of `define_py_data_sources2` are run. Name a data file under `data` in the spec.",
        )

    return declare


def config_assert(b: Any, msg: str) -> None:
    if not b:
        raise ConfigError(msg)


def _ignore(*_: Any, **__: Any) -> None:
    """Do nothing, for calls that only told the engine where and how to run."""


DATA_SOURCES = {
    "define_py_data_sources2": define_py_data_sources2,
    "define_py_data_source": _older_data_source("define_py_data_source"),
    "define_py_data_sources": _older_data_source("define_py_data_sources"),
}
OPTIMIZERS = {"settings": settings, "Optimizer": legacy.V1Optimizer} | legacy.V1_CLASSES
CONFIG_FUNCTIONS = (
    {"get_config_arg": get_config_arg, "Settings": Settings, "config_assert": config_assert}
    | {name: _older_data_source(name) for name in ("PyData", "ProtoData", "SimpleData", "Data")}
    | dict.fromkeys(("TrainData", "TestData", "MultiData", "cluster_config", "default_device", "model_type"), _ignore)
)
