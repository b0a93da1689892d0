"""Select the layers that the spec keeps, and turn them into a `Recording`."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from converters.core.recording import BlockUse, Entry, EntryList, Recording, SourceParameter
from converters.paddle import notes
from converters.paddle.input_types import InputType
from converters.paddle.network import inference, iterations, layouts, naming, units
from converters.paddle.network.attributes import BaseActivation
from converters.paddle.network.inference import DataSlot
from converters.paddle.network.layer import GroupScope, Layer, LegacyNetwork, Repeated, Section, current
from converters.paddle.network.traversal import ancestors
from converters.paddle.network.units import LayerUnit
from pipeline.syntax.diagnostics import suggest

_MAGNIFYING = ("log", "reciprocal", "sqrt")


@dataclass
class LegacyRecording(Recording):
    types: dict[str, InputType]  # of the inputs
    v2: bool


@dataclass
class Selection:
    """The part of a network that is kept, before its input types are known."""

    network: LegacyNetwork
    outputs: list[Layer]
    everything: bool

    @property
    def layers(self) -> list[Layer]:
        recorded = self.network.layers
        if self.everything:
            return list(recorded)
        kept = set(ancestors(self.outputs))
        # An evaluator comes along when all that legacy's version of it read is there.
        metrics = [layer for layer in recorded if layer.role == "metric" and _legacy_reads(layer) <= kept]
        kept.update(ancestors(metrics))
        return [layer for layer in recorded if layer in kept]

    @property
    def parameters(self) -> list[SourceParameter]:
        used = {weight.parameter for layer in self.layers for weight in layer.weights}
        return [parameter for name, parameter in self.network.parameters.items() if name in used]

    @property
    def declared(self) -> list[DataSlot]:
        """The data layers in the order of their declaration."""
        return list(inference.slots(self.layers).values())

    @property
    def slots(self) -> list[DataSlot]:
        """The data layers in the order in which legacy bound positional columns to them."""
        declared = {slot.name: slot for slot in self.declared}
        order = self.network.input_names if self.everything else []
        return [declared[name] for name in dict.fromkeys(order or declared) if name in declared]

    def discount_unlisted_costs(self, fed: Collection[str] | None) -> None:
        """Leave costs that are no outputs out of the reported loss. Legacy ran them, but did not report them.

        `fed` names the inputs that the provider gives, if there is one.
        """
        counted = {each for each in ancestors(self.outputs) if each.role == "loss"}
        if not (self.everything and counted):
            return
        network = self.network
        for cost in [each for each in network.layers if each.role == "loss" and each.op and each not in counted]:
            data = [each for each in ancestors([cost]) if each.is_data]
            unlisted = [each for each in data if each.name not in network.input_names]
            if not unlisted:
                cost.set(reported=False)
                effect = "legacy trained on it but left it out of the reported cost, and so does the spec"
            elif fed is None or all(each.name in fed for each in unlisted):
                cost.set(scale=0)
                effect = f"legacy was not fed {unlisted[0].label} for it, so the spec gives it `scale: 0`"
            else:
                unfed = {each for each in unlisted if each.name not in fed}
                for each in list(network.layers):
                    if unfed.intersection(ancestors([each])):
                        network.layers.remove(each)
                effect = f"the provider gives no {unlisted[0].label} for it, so it is left out"
            message = f"{cost.label} is a cost that is not among the outputs: {effect}"
            notes.warn(message, "To count it, list it in outputs(...).", origin=cost.origin)

    def to_recording(self, types: Mapping[str, InputType]) -> LegacyRecording:
        """The finished network. Input types that `types` lacks are inferred from use."""
        layers = self.layers
        read = {other for layer in layers for other in layer.reads}.union(self.outputs)
        unread = {layer for layer in layers if layer.is_data and layer not in read and layer.name not in types}
        for layer in sorted(unread, key=layers.index):
            notes.inform(f"the data layer `{layer.name}` is left out: nothing reads it", origin=layer.origin)
        inputs = inference.infer_types([layer for layer in layers if layer not in unread], types)
        for layer in layers:
            self._run_deferred(layer)
        layers = [layer for layer in self.layers if layer not in unread]
        _keep_saturation(layers)
        _warn_of_nested_costs(layers)
        layouts.share_across_layouts(layers)
        layouts.match_generation_configs(layers, self.network.parameters)
        builder = _EntryBuilder(layers)
        return LegacyRecording(
            inputs=[builder.entry(layer, type.spec_options(layer.shape)) for layer, type in inputs.items()],
            parameters=self.parameters,
            layers=builder.entries(None, "layers"),
            outputs=[builder.names[layer] for layer in _predictions(self.outputs)],
            types={builder.names[layer]: type for layer, type in inputs.items()},
            v2=self.network.v2,
        )

    def _run_deferred(self, layer: Layer) -> None:
        """Run the layer's `defer` functions. What they record goes just before it, as if made by the same call."""
        network = self.network
        while layer.deferred:
            count = len(network.layers)
            with network.resumed(layer):
                layer.deferred.pop(0)()
            added = network.layers[count:]
            del network.layers[count:]
            place = network.layers.index(layer)
            network.layers[place:place] = added
            for each in added:
                each.levels = inference.levels_of(each)
                self._run_deferred(each)


def select(outputs: Sequence[Layer] | None = None, extra: Sequence[Layer] = ()) -> Selection:
    """Keep what `outputs` and `extra` need; or, as for a v1 config, every layer."""
    if outputs is not None:
        chosen = [*outputs, *extra]
        if not chosen or not all(isinstance(each, Layer) for each in chosen):
            raise notes.ConfigError(f"the network must be a layer or a list of layers, but is {list(outputs)!r}")
        for each in chosen:
            each.complete()
        return Selection(chosen[0].network, chosen, everything=False)
    network = current()
    if not network.layers:
        raise notes.ConfigError("the config makes no layers", "If a function builds the network, name it with --entry.")
    for name in network.input_names + network.output_names:
        if network.find(name) is None:
            fix = suggest(name, [layer.name for layer in network.layers if layer.is_named])
            message = f"`{name}` is listed as an input or output, but no layer has that name"
            notes.error(message, *filter(None, [fix]), origin=network.listed_at[name])
    chosen = [layer for name in network.output_names if (layer := network.find(name))]
    if not chosen:
        read = {other for layer in network.layers if layer.role != "metric" for other in layer.reads}
        ends = (layer for layer in network.layers if layer not in read and layer.scope is None)
        chosen = [layer for layer in ends if layer.role != "metric" and not layer.is_data]
    return Selection(network, chosen, everything=True)


def _legacy_reads(layer: Layer) -> set[Layer]:
    own = ancestors([layer], lambda each: each.reads if each.name == layer.name else [])
    return {each for each in own if each.name != layer.name}


def _predictions(outputs: list[Layer]) -> list[Layer]:
    """The outputs, each cost replaced by the layers that feed it."""
    costs: dict[Layer, list[Layer]] = {}
    for layer in ancestors(outputs):
        if layer.role == "loss" or layer.predictions:
            costs[layer] = layer.predictions
        elif layer.reads and all(each in costs for each in layer.reads):  # such as a sum of costs
            costs[layer] = layer.reads
    reached = ancestors(outputs, lambda layer: costs.get(layer, []))
    values = (layer for layer in reached if layer not in costs and layer.role == "value")
    return [layer for layer in values if layer.scope is None and not layer.is_data]


def _warn_of_nested_costs(layers: list[Layer]) -> None:
    predictions = [other for layer in layers if layer.role == "loss" for other in layer.predictions]
    for layer in ancestors(predictions):
        if layer.role == "loss":
            notes.warn(
                f"{layer.label} is a cost that feeds another cost, and the spec minimises both",
                "Legacy trained on this one as it stands, and passed no gradient back through it.",
                "To weigh each sample, give it weight= instead.",
                origin=layer.origin,
            )


def _keep_saturation(layers: list[Layer]) -> None:
    """Clip the argument of sigmoid and softmax as legacy did, where a later layer magnifies the effect (3e-6)."""

    def act(layer: Layer) -> str:
        return layer.activation.native if layer.activation else "identity"

    def passes_on(layer: Layer) -> list[Layer]:
        unchanged = act(layer) in ("identity", *_MAGNIFYING) and not layer.weights
        return layer.reads if unchanged else []

    for layer in ancestors([each for each in layers if act(each) in _MAGNIFYING], passes_on):
        if act(layer) in ("sigmoid", "softmax") and "act" in layer.options:
            layer.options["act"] = f"clipped_{act(layer)}"


class _EntryBuilder:
    """Turns layers into entries, in which nothing is left of the objects that the config held."""

    def __init__(self, layers: list[Layer]) -> None:
        self.loops = iterations.of_layers(layers)
        grouped = units.grouped(layers)
        self.naming = naming.Naming(layers, grouped, self.loops)
        self.names = self.naming.of_layers
        self.uses: dict[Layer, list[BlockUse]] = defaultdict(list)
        self._note_uses(grouped)
        self.sections: dict[tuple[GroupScope | None, str], list[Layer]] = defaultdict(list)
        for layer in layers:
            if not layer.alias_of:
                self.sections[layer.scope, layer.section].append(layer)

    def _note_uses(self, members: list[LayerUnit]) -> None:
        for unit in members:
            if unit.block is not None:
                given = self._plain({key: value for key, value in unit.run.arguments.items() if self._is_plain(value)})
                name, result = self.naming.of_uses[unit]
                use = BlockUse(unit.block, unit.run.frame.f_code.co_name, name, result, given, unit.loops)
                for layer in unit.layers:
                    self.uses[layer].append(use)
                self._note_uses(unit.members)

    def _is_plain(self, value: object) -> bool:
        if isinstance(value, Layer):
            return value in self.names
        return isinstance(value, int | float | str | BaseActivation)

    def entries(self, scope: GroupScope | None, section: str) -> EntryList:
        return EntryList(self.entry(layer, self._plain(layer.options)) for layer in self.sections[scope, section])

    def entry(self, layer: Layer, options: dict[str, Any]) -> Entry:
        entry = Entry(self.names[layer], layer.op, options, layer.origin, layer.function)
        entry.label, entry.variable = naming.config_name(layer), naming.config_variable(layer)
        entry.iterations, entry.uses = self.loops[layer], tuple(self.uses[layer])
        return entry

    def _plain(self, value: Any) -> Any:
        match value:
            case Layer():
                return self.names[value]
            case Repeated():
                return f"{self.names[value.layer]}.{value.use}"
            case BaseActivation():
                return value.native
            case Section():
                return self.entries(value.scope, value.key)
            case dict():
                return {self._plain(key): self._plain(item) for key, item in value.items()}
            case list() | tuple():
                return [self._plain(item) for item in value]
            case np.generic() | np.ndarray():
                return value.tolist()
        return value
