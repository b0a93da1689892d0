"""Decide which input each position of a provider's rows feeds."""

from collections.abc import Sequence

from converters.core.notes import Origin
from converters.paddle import notes
from converters.paddle.input_types import InputType
from converters.paddle.network.inference import DataSlot
from converters.paddle.notes import ConfigError
from converters.paddle.selection import Selection


def _fit(slots: Sequence[DataSlot], types: Sequence[InputType]) -> bool:
    return len(slots) == len(types) and all(slot.fits(type) for slot, type in zip(slots, types, strict=True))


def _names(slots: Sequence[DataSlot]) -> str:
    return ", ".join(slot.name for slot in slots)


def bind(selected: Selection, types: Sequence[InputType], origin: Origin | None) -> list[str]:
    """The input's name for each position: in legacy's order where the types fit it, else in declaration order."""
    legacy = selected.slots
    in_use = {slot.name for slot in legacy}
    declared = [slot for slot in selected.declared if slot.name in in_use]
    fix = "The spec binds by name. To choose for yourself, give input_types and the rows as dicts by name."
    if slots := next((each for each in (legacy, declared, selected.declared) if _fit(each, types)), None):
        if slots is not legacy:
            order = "in the order of their declaration"
            other = f"Legacy would have used the order {_names(legacy)}, which the provider's types do not fit."
        else:
            order = "in that order, as they did in legacy"
            other = f"They are declared in another order: {_names(declared)}."
        if slots is not legacy or _names(legacy) != _names(declared):
            notes.warn(f"the provider's values feed {_names(slots)}, {order}", other, fix, origin=origin)
        return [slot.name for slot in slots]
    if len(types) == len(legacy):
        # No order fits, so the mistake is in a type, and checking the network says which.
        return [slot.name for slot in legacy]
    raise ConfigError(
        f"the provider gives {len(types)} values a row, but the network has {len(legacy)} inputs",
        f"The provider gives {', '.join(map(str, types))}.",
        f"The network reads {_names(legacy)}.",
        "Give the provider one type an input, best by name: input_types={'NAME': TYPE, ...}.",
        origin=origin,
    )
