"""Stand-ins for modules that are not there. Many are imported for plotting or images and never touch the network."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from converters.core.notes import Origin


@dataclass
class MissingModule:
    """Why a module is not there, and what to do if it is needed after all."""

    module: str
    cause: str
    fix: str
    origin: Origin | None = None  # of the import
    touched: bool = False


class MissingModuleError(BaseException):
    """A stand-in was needed for a real value. Not an Exception, so that the user's handlers let it through."""

    def __init__(self, placeholder: "Missing") -> None:
        self.absence = placeholder._absence
        super().__init__(f"`{placeholder._name}` is needed here, but {self.absence.cause}")


class Missing:
    """A missing module, or anything taken from one. It can be passed around and called, but gives no value."""

    is_network: Callable[[Any], bool] = staticmethod(lambda _: False)  # which arguments make a call matter

    def __init__(self, name: str, absence: MissingModule) -> None:
        self._name = name
        self._absence = absence

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            self._absence.touched = True
            return []
        if name in ("__array__", "__array_struct__"):
            self._needed()
        if name.startswith("_"):
            raise AttributeError(name)
        self._absence.touched = True
        return Missing(f"{self._name}.{name}", self._absence)

    def __call__(self, *arguments: Any, **options: Any) -> "Missing":
        given = [*arguments, *options.values()]
        given += [item for value in given if isinstance(value, list | tuple) for item in value]
        if any(Missing.is_network(value) for value in given):
            self._needed()
        return Missing(f"{self._name}()", self._absence)

    def __repr__(self) -> str:
        return f"<{self._name}, from a missing module>"

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, Missing)

    def __mro_entries__(self, _: Any) -> tuple[type, ...]:
        return ()

    def _needed(self, *_: Any) -> NoReturn:
        raise MissingModuleError(self)


_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_VALUES = ("bool", "int", "index", "float", "len", "iter", "contains", "getitem", "neg", "fspath", "reduce_ex", "enter")
for _special in (*_ARITHMETIC, *("r" + name for name in _ARITHMETIC), *_VALUES, "exit", "lt", "le", "gt", "ge"):
    setattr(Missing, f"__{_special}__", Missing._needed)
