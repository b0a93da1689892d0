"""Names for the spec: those that the config gave, else its variables, else what kind of layer it is."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence

from converters.core.names import numbered, spec_name
from converters.core.recording import LoopIteration
from converters.paddle import notes
from converters.paddle.network.layer import Layer
from converters.paddle.network.sites import positions, receiver
from converters.paddle.network.units import LayerUnit

_MEANINGLESS = {"tmp", "temp", "net", "x", "layer", "ret", "input", "ipt"}
_VAGUE_HINTS = {"layer", "mixed", "addto", "slope_intercept", "seq_pooling"}  # the native op says it better

Loops = Mapping[Layer, tuple[LoopIteration, ...]]
Repeats = list[LayerUnit]  # what one call makes in each iteration of its loops


class Naming:
    """A name for each layer, different from all others, inside step networks too."""

    def __init__(self, layers: Sequence[Layer], units: list[LayerUnit], loops: Loops) -> None:
        self.loops = loops
        self.of_layers: dict[Layer, str] = {}
        self.of_uses: dict[LayerUnit, tuple[str, str | None]] = {}  # as `name` and `result` of a `BlockUse`
        self._taken: set[str] = set()
        given = [layer for layer in layers if layer.is_named and not layer.alias_of]
        _refuse_duplicates([layer for layer in given if layer.role != "metric"])
        for layer in sorted(given, key=lambda each: (not each.is_data, each.role == "metric", each.scope is not None)):
            self.of_layers[layer] = self._claim(layer.name if layer.is_data else spec_name(layer.name), layer)
        self._name(units, _NameGenerator(units, None, loops).names(self._taken))
        for layer in layers:
            if layer.alias_of:
                self.of_layers[layer] = self.of_layers[layer.alias_of]

    def _claim(self, name: str, layer: Layer) -> str:
        candidates = itertools.chain([name, f"{name}_step"] if layer.scope else [], numbered(name))
        name = next(each for each in candidates if each not in self._taken)
        self._taken.add(name)
        return name

    def _name(self, units: list[LayerUnit], invented: dict[LayerUnit, str]) -> None:
        for unit in units:
            name = spec_name(unit.name or invented[unit])
            if unit.members:
                self._name_use(unit, name)
            elif not unit.name:
                self.of_layers[unit.layers[0]] = self._claim(name, unit.layers[0])

    def _name_use(self, use: LayerUnit, name: str) -> None:
        """Name a block's layers as the compiler does: `USE.LAYER`, and the last one as the use."""
        local = _NameGenerator(use.members, use, self.loops).names(set())
        self.of_uses[use] = name, local.get(use.result)
        self._name(use.members, {unit: name if unit is use.result else f"{name}.{own}" for unit, own in local.items()})


def config_name(layer: Layer) -> str | None:
    """The config's own word for a layer, or for the one that it is part of."""
    return layer.name if layer.network.generated_in(layer.name) is None else config_variable(layer)


def config_variable(layer: Layer) -> str | None:
    generated = layer.network.generated_in(layer.name)
    owner = layer.network.generated[generated] if generated else None
    return layer.variable or (owner.variable if owner else None)


def _refuse_duplicates(layers: list[Layer]) -> None:
    first: dict[tuple[str, str], Layer] = {}
    for layer in layers:
        other = first.setdefault((layer.full_name, layer.section if layer.scope else ""), layer)
        if other is not layer:
            place, fix = f", at line {other.origin.line}" if other.origin else "", "Give this one another name."
            if positions(layer.site.calls) == positions(other.site.calls):
                place, fix = ", from an earlier iteration of the loop", "Put the loop's variable into the name."
            elif layer.origin == other.origin and layer.site.calls[-1].frame is not other.site.calls[-1].frame:
                place, fix = ", from an earlier call of this function", "Pass the function a name for each call."
            notes.error(f"there is already a layer called `{layer.name}`{place}", fix, origin=layer.origin)


def _meaningful(variable: str | None) -> str:
    word = (variable or "").strip("_")
    return "" if word in _MEANINGLESS else word


def _hint(unit: LayerUnit) -> str:
    if not unit.members:
        layer = unit.layers[0]
        return layer.op if layer.op and layer.hint in _VAGUE_HINTS else layer.hint
    return re.sub(r"\W", "", unit.run.frame.f_code.co_name).strip("_").removesuffix("_layer")


class _NameGenerator:
    """Names the unnamed units of the spec, or of one use of a block. Repeats share a stem, so that loops can fold."""

    def __init__(self, units: list[LayerUnit], within: LayerUnit | None, loops: Loops) -> None:
        self.depth, self.outer_loops = (len(within.calls), within.loops) if within else (0, 0)
        self.loops = loops
        self.last_made = {call.frame: unit for unit in units for call in unit.calls}
        self.runs = Counter(frame.f_code for frame in self.last_made)
        self.of_layer = {unit.layers[0]: unit for unit in units if not unit.members}
        made: Counter[int] = Counter()
        repeats: dict[Hashable, Repeats] = defaultdict(list)
        for unit in units:
            if not unit.name:
                made[id(unit.layers[0].site)] += 1
                repeats[positions(unit.calls), made[id(unit.layers[0].site)], unit.kind].append(unit)
        self.groups = list(repeats.values())

    def names(self, taken: set[str]) -> dict[LayerUnit, str]:
        parts = [group for group in self.groups if self._owner(group[0])]
        stems = self._stems([group for group in self.groups if not self._owner(group[0])], taken)
        for group in parts:
            for unit in group:
                owner = self._owner(unit) or unit
                stem, label = (owner.name, "") if owner.name else stems.get(owner, (_hint(owner), ""))
                stems[unit] = f"{stem}_{self._ending(unit)}", label
        found: dict[LayerUnit, str] = {}
        total, seen = Counter(stems.values()), Counter[tuple[str, str]]()
        for unit, (stem, label) in stems.items():
            seen[stem, label] += 1
            found[unit] = stem + (str(seen[stem, label]) if total[stem, label] > 1 else "") + label
        return found

    def _owner(self, unit: LayerUnit) -> LayerUnit | None:
        """The layer that the config got from the call that also made this one, as `simple_lstm` makes a projection."""
        layer = unit.layers[0]
        generated = layer.network.generated_in(layer.name)
        owner = layer.network.generated[generated] if generated else layer.network.find(layer.name, layer.scope)
        found = self.of_layer.get(owner.alias_of or owner) if owner and not unit.members else None
        return None if found is unit else found

    @staticmethod
    def _ending(unit: LayerUnit) -> str:
        layer = unit.layers[0]
        rest = layer.name.replace(layer.network.generated_in(layer.name) or layer.name, "").strip("_")
        return "_".join(filter(None, [rest, layer.part])) or _hint(unit)

    def _stems(self, groups: list[Repeats], taken: set[str]) -> dict[LayerUnit, tuple[str, str]]:
        """For each unit, the name of its group, and the label of its iteration."""
        variables = {group[0]: self._variable(group) for group in groups}
        hints: dict[str, set[str]] = defaultdict(set)
        for unit, variable in variables.items():
            hints[variable].add(_hint(unit))
        by_stem: dict[str, list[dict[LayerUnit, str]]] = defaultdict(list)
        for group in groups:
            variable, hint = variables[group[0]], _hint(group[0])
            stem = f"{variable}_{hint}" if variable and len(hints[variable]) > 1 and hint not in variable else variable
            self._join(by_stem[stem or hint], group)
        found: dict[LayerUnit, tuple[str, str]] = {}
        for stem, labelled in by_stem.items():
            firsts = [next(iter(labels)) for labels in labelled]
            for first, labels, name in zip(firsts, labelled, self._distinct_names(stem, firsts), strict=True):
                if any(name + label in taken for label in labels.values()) and _hint(first) not in name:
                    name += f"_{_hint(first)}"
                # After `fc1`, a loop from 2 goes on with `fc2`.
                before = self._value_before(list(labels))
                joined = before is not None and f"{name}{before}" in by_stem.keys() | taken
                found |= {unit: (name, label.removeprefix("_" * joined)) for unit, label in labels.items()}
        return found

    def _join(self, labelled: list[dict[LayerUnit, str]], group: Repeats) -> None:
        """Add a group to those of its stem. The one layer just before a loop from 1 counts as its iteration 0."""
        labels = {unit: "".join(f"_{each.value}" for each in self._iterations(unit) if group[1:]) for unit in group}
        before = self._value_before(group)
        if before is not None and labelled and list(labelled[-1].values()) == [""]:
            (single,) = labelled[-1]
            if [call.frame for call in single.calls] == [call.frame for call in group[0].calls]:
                labelled[-1] = {single: f"_{before}"} | {unit: f"_{self._iterations(unit)[0].value}" for unit in group}
                return
        labelled.append(labels)

    def _iterations(self, unit: LayerUnit) -> tuple[LoopIteration, ...]:
        return self.loops[unit.layers[0]][self.outer_loops : unit.loops]

    def _value_before(self, group: Repeats) -> int | None:
        values = [each.value for each in self._iterations(group[0])]
        return values[0] - 1 if len(values) == 1 and isinstance(values[0], int) and values[0] > 0 else None

    def _variable(self, group: Repeats) -> str:
        """The config's variable for a group. The result of a function that runs several times takes its caller's."""
        unit = group[0]
        calls = unit.calls[self.depth :]
        if not unit.members and not unit.layers[0].variable:
            return ""
        variable = _meaningful(receiver(calls))
        while calls[1:] and calls[-1].returned and self.last_made[calls[-1].frame] is unit and not calls[-1].loops:
            shared, calls = self.runs[calls[-1].frame.f_code] > 1, calls[:-1]
            variable = (_meaningful(calls[-1].variable) or variable) if shared or not variable else variable
        return variable

    def _distinct_names(self, stem: str, units: list[LayerUnit]) -> list[str]:
        """Tell apart units of one stem, by their callers' variables (left_hidden, right_hidden) or by numbers."""
        if len(units) == 1:
            return [stem]
        callers = []
        for unit in units:
            variables = (_meaningful(call.variable) for call in reversed(unit.calls[self.depth :]))
            callers.append(next((each for each in variables if each and not f"{stem}_".startswith(f"{each}_")), ""))
        stems = [f"{caller}_{stem}" if caller and len(set(callers)) > 1 else stem for caller in callers]
        total, seen = Counter(stems), Counter[str]()
        names = []
        for each in stems:
            seen[each] += 1
            names.append(each if total[each] == 1 else f"{each}{'_' * each[-1].isdigit()}{seen[each]}")
        return names
