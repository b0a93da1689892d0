"""The names of legacy's API that are refused. In `unconverted.txt`, each paragraph is a fix and then its names."""

from pathlib import Path
from typing import Any, NoReturn

from converters.paddle.notes import ConfigError


class _Refused:
    """A name that can be imported, and raises an error with its fix when it is used."""

    def __init__(self, name: str, fix: str) -> None:
        self._name, self._fix = name, fix

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        raise ConfigError(f"legacy's `{self._name}` is not converted", self._fix)

    __getitem__ = __setitem__ = __bool__ = __contains__ = __mro_entries__ = __call__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self()


_PARAGRAPHS = [each.split("\n", 1) for each in Path(__file__).with_suffix(".txt").read_text("utf-8").split("\n\n")]
REFUSED = {name: _Refused(name, fix) for fix, names in _PARAGRAPHS for name in names.split()}
