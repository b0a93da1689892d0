"""Input types: what the network's use of a data layer allows, and what it suggests where no type is declared."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from converters.core.notes import Origin
from converters.paddle import notes
from converters.paddle.input_types import InputType
from converters.paddle.network.layer import Layer, Requirement

_MAX_LEVELS = 2


@dataclass(frozen=True)
class DataSlot:
    """A data layer with the requirements on its type, to which a provider's column is bound."""

    name: str
    size: int
    origin: Origin | None
    type: InputType | None  # declared in the config itself, as v2 does
    needs: tuple[Requirement, ...]
    min_levels: int

    def fits(self, given: InputType) -> bool:
        """Whether the type meets the requirements. As in legacy, ranges of ids are not compared."""
        allowed = all(given.kind in need.kinds for need in self.needs if need.kinds)
        return allowed and given.depth >= self.min_levels and (given.kind == "ids" or given.size == self.size)

    def guess(self, levels: int) -> InputType:
        choices = [need.kinds for need in self.needs if need.kinds] or [("dense",)]
        agreed = [kind for kinds in choices for kind in kinds if all(kind in others for others in choices)]
        return InputType((agreed or choices[0])[0], self.size, levels)

    def sized(self, given: InputType, declared: bool) -> InputType:
        """The type with the size that the network's parameters were made for."""
        if given.kind == "ids":
            return replace(given, size=self._range(given.size if declared else None))
        if given.size != self.size:
            report = notes.error if given.kind == "dense" else notes.warn
            message = f"the data layer `{self.name}` has size {self.size}, but its type is {given}"
            report(message, "Give both the same size.", origin=self.origin)
        return replace(given, size=self.size)

    def _range(self, declared: int | None) -> int:
        """The range of an input of ids. Legacy compared none of the stated ranges, and real projects get them wrong."""
        ranges = [need.size for need in self.needs if need.size]
        size = self.size if self.size in ranges else min(ranges, default=declared or self.size)
        if declared is None or declared <= size:
            return size
        if declared == self.size and all(need.classes for need in self.needs if need.size):
            return declared  # it is stated twice, so the checker should refuse the layer that is too narrow
        message = f"the type of `{self.name}` allows {declared} ids, but the network takes only {size}"
        notes.warn(message, f"The spec refuses ids above {size - 1}.", origin=self.origin)
        return size


def slots(layers: Sequence[Layer]) -> dict[Layer, DataSlot]:
    needs: dict[Layer, list[Requirement]] = defaultdict(list)
    for layer in layers:
        source = layer
        while isinstance(source.kind_source, Layer):
            source = source.kind_source
        needs[source] += layer.needs
    least = _propagate_levels([each for each in layers if not each.steps_are_optional], {}, backwards=True)
    return {
        layer: DataSlot(layer.name, layer.size, layer.origin, layer.data_type, tuple(needs[layer]), least[layer])
        for layer in layers
        if layer.is_data
    }


def infer_types(layers: Sequence[Layer], given: Mapping[str, InputType]) -> dict[Layer, InputType]:
    """The type of each data layer. Afterwards every layer knows its `kind` and `levels`."""
    found = slots(layers)
    known = {layer: type for layer, slot in found.items() if (type := given.get(slot.name, slot.type))}
    fixed = {layer: type.depth for layer, type in known.items()}
    least = _propagate_levels(layers, fixed, backwards=True)
    guessed = {layer: slot.guess(least[layer]) for layer, slot in found.items() if layer not in known}
    types = {layer: slot.sized(known.get(layer) or guessed[layer], layer in known) for layer, slot in found.items()}
    if guessed:
        _warn_of_guesses({layer: types[layer] for layer in guessed})
    levels = _propagate_levels(layers, {layer: type.depth for layer, type in types.items()}, backwards=False)
    for layer in layers:
        layer.levels = levels[layer]
    for layer, type in types.items():
        layer.with_kind(type.kind)
    return types


def levels_of(layer: Layer) -> int:
    """The sequence levels of a layer that is recorded after `infer_types`."""
    if layer.fixed_levels is not None:
        return layer.fixed_levels
    return max((other.levels + layer.extra_levels for other in layer.shares_steps_with), default=0)


def _warn_of_guesses(types: dict[Layer, InputType]) -> None:
    names: dict[InputType, list[str]] = defaultdict(list)
    for layer, type in types.items():
        names[type].append(layer.name)
    first = next(iter(types))
    notes.warn(
        "no provider gives the types of these inputs, so they are inferred from their use",
        *(f"{type}: {', '.join(each)}" for type, each in names.items()),
        f"To change one, pass its type: --input-type '{first.name}={types[first]}'",
        origin=first.origin,
    )


def _propagate_levels(layers: Sequence[Layer], fixed: dict[Layer, int], backwards: bool) -> dict[Layer, int]:
    """The fewest sequence levels that agree along the network. Contradictions are left for the checker to report."""
    fixed = {layer: layer.fixed_levels for layer in layers if layer.fixed_levels is not None} | fixed
    asked = {layer: max((need.levels for need in layer.needs if backwards), default=0) for layer in layers}
    levels = asked | fixed
    follows: dict[Layer, list[tuple[Layer, int]]] = defaultdict(list)
    for layer in layers:
        for other in layer.shares_steps_with:
            if other in levels:
                follows[other].append((layer, layer.extra_levels))
                if backwards:
                    follows[layer].append((other, -layer.extra_levels))
    waiting = list(layers)
    while waiting:
        layer = waiting.pop()
        for other, extra in follows[layer]:
            if other not in fixed and (raised := min(levels[layer] + extra, _MAX_LEVELS)) > levels[other]:
                levels[other] = raised
                waiting.append(other)
    return levels
