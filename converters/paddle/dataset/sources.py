"""One interface to providers and readers: input types, and rows by name."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from converters.core.notes import Origin
from converters.paddle import notes
from converters.paddle.dataset import binding
from converters.paddle.input_types import InputType
from converters.paddle.notes import ConfigError
from converters.paddle.python2 import strings
from converters.paddle.python2.interpreter import Interpreter
from converters.paddle.python2.missing import Missing
from converters.paddle.runtime.capture import ProviderUse, ReaderUse, captured
from converters.paddle.runtime.provider import Provider
from converters.paddle.selection import Selection

_NO = (False, 0, "f", "false", "off")


@dataclass
class LegacyRows:
    rows: Callable[[], Iterator[Mapping[str, Any]]]
    names: list[str]  # the inputs that it feeds
    origin: Origin | None  # where the config names it
    state: Any  # what it keeps its dictionaries in
    types: dict[str, InputType] = field(default_factory=dict)  # a v2 network states its own
    code: Origin | None = None  # where its rows are made
    skips_bad_rows: bool = False
    shuffles: bool = True


def _by_name(row: Any, positions: Mapping[str, int]) -> Mapping[str, Any]:
    if isinstance(row, dict):
        return row
    values = row if isinstance(row, list | tuple) else list(row) if hasattr(row, "__iter__") else [row]
    return {name: values[position] for name, position in positions.items() if position < len(values)}


def from_reader(use: ReaderUse, selected: Selection) -> LegacyRows:
    names = [slot.name for slot in selected.slots]
    order = names if use.feeding is None else use.feeding
    positions = order if isinstance(order, dict) else {name: position for position, name in enumerate(order)}
    if unfed := [name for name in names if name not in positions]:
        raise ConfigError(
            f"`feeding` has no position for {', '.join(f'`{name}`' for name in unfed)}",
            f"It names {', '.join(positions)}, and the network reads {', '.join(names)}.",
            origin=use.origin,
        )

    def rows() -> Iterator[Mapping[str, Any]]:
        for batch in use.batches():
            captured.training.batch_size = captured.training.batch_size or len(batch)
            yield from (_by_name(row, positions) for row in batch)

    return LegacyRows(rows, names, use.origin, use.batches)


def _file_list(use: ProviderUse) -> list[str]:
    if not isinstance(use.files, str):
        return [name.strip() for name in use.files]
    lines = Path(use.files).read_text("utf-8-sig", "surrogateescape").split("\n")
    return [strings.from_bytes(strings.to_bytes(name)) for line in lines if (name := line.strip())]


def _find_provider(use: ProviderUse, python: Interpreter) -> Provider:
    module = python.import_module(use.module, fromlist=["_"]) if isinstance(use.module, str) else use.module
    if isinstance(module, Missing):
        python.missing_modules.pop(module._absence.module)
        raise ModuleNotFoundError(f"there is no module `{use.module}`")
    found = getattr(module, use.function, None) if isinstance(use.function, str) else use.function
    if not isinstance(found, Provider):
        others = [name for name, value in vars(module).items() if isinstance(value, Provider)]
        hint = f"Its providers are {', '.join(others)}." if others else "Put @provider(input_types=...) above it."
        raise ConfigError(f"`{use.module}` has no provider `{use.function}`", hint, origin=use.origin)
    return found


def _start(provider: Provider, use: ProviderUse, **arguments: Any) -> SimpleNamespace:
    """Run the hook. A list file that is missing matters only if the hook needs it, or once rows are read."""
    try:
        file_list = _file_list(use)
    except FileNotFoundError as absent:
        try:
            return provider([], **use.arguments, **arguments)
        except (LookupError, ValueError, ZeroDivisionError, AssertionError, StopIteration):
            raise absent from None
    return provider(file_list, **use.arguments, **arguments)


def from_provider(use: ProviderUse, selected: Selection, python: Interpreter, is_train: bool) -> LegacyRows:
    provider = _find_provider(use, python)
    code = Origin(provider.generator.__code__.co_filename, provider.generator.__code__.co_firstlineno)
    order = [slot.name for slot in selected.slots]
    settings = _start(provider, use, is_train=is_train, input_order=order)
    stated = settings.slots
    listed = list(stated.values()) if isinstance(stated, dict) else stated
    if not isinstance(listed, list | tuple) or not all(isinstance(type, InputType) for type in listed):
        raise ConfigError(
            f"the provider's input_types must be a list or dict of types, not {stated!r:.60}",
            "Set them in @provider(input_types=...), or as settings.input_types in its init_hook.",
            origin=code,
        )
    if isinstance(stated, dict):
        types = {slot.name: stated[slot.name] for slot in selected.declared if slot.name in stated}
        if unfed := [name for name in order if name not in stated]:
            raise ConfigError(
                f"the provider has no input type for {', '.join(f'`{name}`' for name in unfed)}",
                f"It names {', '.join(stated)}. Each data layer needs the same name there.",
                origin=next(slot.origin for slot in selected.slots if slot.name in unfed),
            )
    else:
        order = binding.bind(selected, stated, use.origin)
        types = dict(zip(order, stated, strict=True))
    if settings.calc_batch_size:
        notes.warn("`calc_batch_size` is not converted: batch_size counts rows", origin=code)
    positions = {name: position for position, name in enumerate(order)}

    def rows() -> Iterator[Mapping[str, Any]]:
        for name in settings.file_list or _file_list(use):
            for row in settings.generator(settings, name):
                if len(order) == 1 and not isinstance(row, dict):
                    row = [row]  # a row's only value is yielded bare
                elif isinstance(row, list | tuple) and len(row) > len(listed):
                    message = f"a row has {len(row)} values, but the provider declares {len(listed)}"
                    raise ConfigError(message, origin=code)
                yield _by_name(row, positions)

    shuffles = settings.should_shuffle.lower() if isinstance(settings.should_shuffle, str) else settings.should_shuffle
    skips = bool(settings.check and settings.check_fail_continue)
    return LegacyRows(rows, list(types), use.origin, settings, types, code, skips, shuffles not in _NO)
