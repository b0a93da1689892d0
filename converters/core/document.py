"""A recording as the values of a spec: defaults left out, parameters as their settings, loops folded."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from converters.core.blocks import extract
from converters.core.loops import Default, Item, fold, without_defaults
from converters.core.names import spec_name
from converters.core.notes import Origin
from converters.core.recording import Entry, EntryList, InitialValues, Recording, SourceParameter, WeightView
from converters.core.variables import with_variables
from pipeline.compiler.schema.document import VERSION
from pipeline.ir.objectives import Metric
from pipeline.ir.parameters import ZEROS, Init, Parameter, normal
from pipeline.layers import find_layer
from pipeline.syntax.diagnostics import Location, Source
from pipeline.syntax.templates import escaped
from pipeline.syntax.tree import Tree

Settings = dict[WeightView, dict[str, Any]]

_NOWHERE = Location(Source("spec.yaml"))


def walk(value: Any, key: str = "") -> Iterator[tuple[str, Entry | WeightView]]:
    """Every entry and weight, at any depth, with the option that holds it."""
    if isinstance(value, Entry | WeightView):
        yield key, value
    if isinstance(value, Entry | dict):
        for name, item in (value.options if isinstance(value, Entry) else value).items():
            yield from walk(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from walk(item, key)


def trial_settings(recording: Recording) -> Settings:
    """A unique name for each weight, by which a first check reports its shape and default initialisation."""
    weights = dict.fromkeys(each for _, each in walk(recording.layers) if isinstance(each, WeightView))
    return {weight: {"name": f"{weight.parameter}#{index}"} for index, weight in enumerate(weights)}


def written_settings(recording: Recording, tensors: Mapping[WeightView, Parameter]) -> Settings:
    """The options that the spec gives each weight. `tensors` holds the native defaults, unless the network is wrong."""
    parameters = {parameter.name: parameter for parameter in recording.parameters}
    uses = [(key, each) for key, each in walk(recording.layers) if isinstance(each, WeightView)]
    counts = Counter(weight for _, weight in uses)
    settings: Settings = {}
    names: set[str] = set()
    for key, weight in uses:
        if weight in settings:
            continue
        parameter = parameters[weight.parameter]
        settings[weight] = {}
        if parameter.named or counts[weight] > 1:
            # One source parameter can be several tensors, as an LSTM's bias and peepholes are.
            name = spec_name(parameter.name)
            while name in names:
                name += f".{key}"
            names.add(name)
            settings[weight]["name"] = name
        settings[weight] |= _weight_options(parameter, tensors.get(weight))
    return settings


def _weight_options(parameter: SourceParameter, tensor: Parameter | None) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if not _same_init(parameter.start, tensor.init if tensor else _likely_init(parameter)):
        found["init"] = _init(parameter.start)
    updates = parameter.updates
    if updates.frozen:
        return found if tensor and tensor.statistic else found | {"frozen": True}
    given = {
        "learning_rate": None if updates.learning_rate == 1 else updates.learning_rate,
        "momentum": updates.momentum,
        "l1": updates.l1,
        "l2": updates.l2,
        "clip": updates.clip or None,
        "update": "lazy" if updates.sparse else "early" if updates.early else None,
    }
    return found | {key: _int_if_whole(value) for key, value in given.items() if value is not None}


def _init(start: InitialValues) -> Any:
    mean, spread = _rounded(start.mean), _rounded(start.spread)
    if not spread:
        return mean
    if start.uniform:
        return {"min": _rounded(start.mean - start.spread), "max": _rounded(start.mean + start.spread)}
    return {"mean": mean, "std": spread} if mean else {"std": spread}


def _int_if_whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e9 else value


def _rounded(number: float) -> float:
    """The number rounded to six digits, which keeps what the source wrote."""
    return _int_if_whole(float(f"{number:.6g}"))


def _likely_init(parameter: SourceParameter) -> Init:
    """What `init: normal` gives a bias or a matrix. It is used where the network fails the check."""
    return ZEROS if parameter.dims[0] <= 1 else normal(1 / math.sqrt(parameter.dims[0]))


def _same_init(start: InitialValues, init: Init) -> bool:
    native = InitialValues(init.mean, init.std)
    if init.min is not None and init.max is not None:
        native = InitialValues((init.max + init.min) / 2, (init.max - init.min) / 2, uniform=True)
    same_kind = native.uniform == start.uniform or not start.spread
    return same_kind and math.isclose(native.mean, start.mean) and math.isclose(native.spread, start.spread)


class SpecDraft:
    """The spec of a recording, given the settings of its weights and its further top-level keys."""

    def __init__(self, recording: Recording, settings: Settings, sections: dict[str, Any]) -> None:
        self.recording, self.settings, self.sections = recording, settings, sections
        self.entries = {each.name: each for _, each in walk(recording.layers) if isinstance(each, Entry)}
        self.inputs = {each.name: each for each in recording.inputs}
        self.loops = {name: each.iterations for name, each in (self.inputs | self.entries).items()}

    def located(self) -> Tree:
        """The spec for the checker: loops are written out, and each entry is placed at its line of the source."""
        inputs = {}
        for each in self.recording.inputs:
            inputs[escaped(each.name)] = Tree.of(escaped(each.options), _location(each.origin))
        network = {"inputs": Tree(inputs, _NOWHERE), "layers": self.recording.layers, "outputs": self.recording.outputs}
        return self._tree(self._document(network), _NOWHERE)

    def folded(self) -> dict[str, Any]:
        """The spec as it is written to the file, with loops, blocks and variables."""
        inputs = [Item(escaped(each.name), escaped(each.options), each.iterations) for each in self.recording.inputs]
        blocks, layers = extract(self._items(self.recording.layers))
        network = {
            "inputs": _mapping(inputs),
            "blocks": blocks,
            "layers": _mapping(layers),
            "outputs": self._fold(self.recording.outputs),
        }
        return self._document(with_variables(without_defaults(network)))

    def _items(self, entries: EntryList) -> list[Item]:
        return [Item(each.name, self._fold(self._layer(each)), each.iterations, each.uses) for each in entries]

    def _document(self, network: dict[str, Any]) -> dict[str, Any]:
        document = {"version": VERSION, **network, **escaped(self.sections)}
        return {key: value for key, value in document.items() if value}

    def _tree(self, value: Any, at: Location) -> Tree:
        if isinstance(value, Tree):
            return value
        if isinstance(value, EntryList):
            return Tree({each.name: self._layer_tree(each) for each in value}, at)
        if isinstance(value, dict):
            return Tree({key: self._tree(item, at) for key, item in value.items()}, at)
        return Tree([self._tree(item, at) for item in value] if isinstance(value, list) else value, at)

    def _layer_tree(self, entry: Entry) -> Tree:
        return self._tree(without_defaults(self._layer(entry)), _location(entry.origin, entry.op))

    def _fold(self, value: Any) -> Any:
        if isinstance(value, EntryList):
            return _mapping(self._items(value))
        if isinstance(value, dict):
            return {key: self._fold(item) for key, item in value.items()}
        if isinstance(value, list) and all(isinstance(item, str) and item in self.loops for item in value):
            return [item.value for item in fold([Item(None, name, self.loops[name]) for name in value])]
        return [self._fold(item) for item in value] if isinstance(value, list) else value

    def _layer(self, entry: Entry) -> dict[str, Any]:
        kind = find_layer(entry.op) if entry.op else None
        fields = {field.alias or key: field for key, field in kind.model_fields.items()} if kind else {}
        written: dict[str, Any] = {"op": entry.op} if entry.op else {}
        for key, given in map(self._merged, entry.options.items()):
            value = self._value(given)
            default = fields[key].default if key in fields else "identity" if key == "act" else None
            if key == "weights":
                value = {name: settings for name, settings in value.items() if settings}
            elif key == "input" and isinstance(value, list) and len(value) == 1:
                value = value[0]
            elif isinstance(given, WeightView) and not value and key in fields:
                value = True if default is False else default
            if value != default or (isinstance(value, bool) != isinstance(default, bool)):
                written[key] = value
            elif key in fields and isinstance(value, int | float | str):
                written[key] = Default(value)
            elif isinstance(given, WeightView):
                written[key] = Default({})
        return written

    def _merged(self, option: tuple[str, Any]) -> tuple[str, Any]:
        """The option, with `weights` replaced by one `weight` if all the matrices have the same settings."""
        if option[0] == "weights":
            first, *rest = option[1].values()
            if all(self._value(each) == self._value(first) for each in rest):
                return "weight", first
        return option

    def _value(self, value: Any) -> Any:
        if isinstance(value, WeightView):
            settings = escaped(self.settings[value]) | ({"transposed": True} if value.transposed else {})
            return settings["name"] if settings.keys() == {"name"} and "." in settings["name"] else settings
        if isinstance(value, EntryList):
            return value
        if isinstance(value, dict):
            return {escaped(key): self._value(item) for key, item in value.items()}
        return [self._value(item) for item in value] if isinstance(value, list) else escaped(_int_if_whole(value))


def _mapping(items: list[Item]) -> dict[Any, Any]:
    return {item.name: item.value for item in fold(items)}


def _location(origin: Origin | None, op: str | None = None) -> Location:
    """An entry's location. Metrics get their own column, or the checker would take one for a repeat of its cost."""
    kind = find_layer(op) if op else None
    is_metric = kind is not None and issubclass(kind, Metric)
    return Location(Source(origin.file), origin.line, int(is_metric)) if origin else _NOWHERE
