"""Recurrent groups and their memories."""

import inspect
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from converters.paddle import notes
from converters.paddle.network.arguments import listed
from converters.paddle.network.attributes import BaseActivation, BiasAttr, Linear
from converters.paddle.network.layer import GroupScope, Layer, Section, current, placeholder, record, scope
from converters.paddle.network.parameters import bias
from converters.paddle.network.registry import generate_name, legacy, public
from converters.paddle.network.traversal import as_list

GENERATED = "__beam_search_predict__"  # legacy's name for the result of every search
_SIZED_BY_OPTION = ("fc", "embedding", "lstm_cell", "gru_cell")


class StaticInput:
    """A value that every step reads whole. A step network reads it by its own name."""

    def __init__(self, input: Layer, is_seq: bool = False, size: int | None = None) -> None:
        (self.input,) = listed([input])
        if size not in (None, input.size):
            raise notes.ConfigError(f"StaticInput has size={size}, but {input.label} has size {input.size}")


class BaseGeneratedInput:
    pass


public(StaticInput, becomes="a name read from outside the `step_network`")
public(BaseGeneratedInput)
public(StaticInput, "StaticInputV2", "v2_layer")  # release 0.10's names
public(BaseGeneratedInput, "BaseGeneratedInputV2", "v2_layer")


@legacy("an entry of `each`")
def SubsequenceInput(input: Layer) -> Layer:
    return input


class MemoryLayer(Layer):
    def __init__(self, name: str, size: int, target: str | None) -> None:
        super().__init__(None, name, size)
        self.section = "memories"
        self.target: Layer | str | None = target

    def set_input(self, input: Layer) -> None:
        (self.target,) = listed([input])

    def find_target(self) -> Layer | None:
        return self.network.find(self.target, self.scope) if isinstance(self.target, str) else self.target


@dataclass
class RecurrentGroup:
    """A group whose step function is running."""

    scope: GroupScope
    label: str
    first: int  # the place of its first layer among all
    steps: dict[Layer, Layer] = field(default_factory=dict)  # each step, and its sequence

    @property
    def layers(self) -> list[Layer]:
        return [each for each in current().layers[self.first :] if each.scope is self.scope]


@contextmanager
def open_group(name: str) -> Iterator[RecurrentGroup]:
    network = current()
    function = network.function or "recurrent_group"
    label = f"the unnamed {function}" if network.generated_in(name) else f"`{name}` ({function})"
    with scope(name) as inner:
        group = RecurrentGroup(inner, label, len(network.layers))
        yield group
        memories = [each for each in group.layers if isinstance(each, MemoryLayer)]
        # Connecting renames a memory, so all targets are found first.
        targets = [each.find_target() for each in memories]
        for each, target in zip(memories, targets, strict=True):
            _connect(each, target, group)


@legacy("an entry of `memories`")
def memory(
    name: str | None,
    size: int,
    memory_name: str | None = None,
    is_seq: bool = False,
    boot_layer: Layer | None = None,
    boot_bias: BiasAttr = None,
    boot_bias_active_type: BaseActivation | None = None,
    boot_with_const_id: int | None = None,
) -> Layer:
    if current().scope is None:
        raise notes.ConfigError("a memory can be made only inside the step function of a recurrent_group")
    if (boot_layer is not None) + bool(boot_bias) + (boot_with_const_id is not None) > 1:
        raise notes.ConfigError("a memory takes only one of boot_layer, boot_bias and boot_with_const_id")
    memory_name = memory_name or count_memory()
    layer = MemoryLayer(f"{name}+delay1" if name else memory_name, size, name)
    current().layers.append(layer)
    if boot_layer is not None:
        # Legacy looked the boot up outside, where the name of a step is that of its sequence.
        stepped = boot_layer.section == "each" and boot_layer.scope is layer.scope
        boot = boot_layer.reads[0] if stepped and boot_layer.reads else boot_layer
        return layer.set(boot=boot).steps_of(boot).with_kind(boot).image_like(boot).with_parents(boot)
    layer.with_levels(0).with_parents()
    if boot_with_const_id is not None:
        return layer.set(boot_id=boot_with_const_id).with_kind("ids")
    if boot_bias:
        act = None if isinstance(boot_bias_active_type, Linear) else boot_bias_active_type
        layer.set(boot_bias=bias(layer.name, boot_bias, size), boot_act=act)
    return layer


def count_memory() -> str:
    """Use up a memory's generated name. Legacy numbered them all, and the number is in the name of a boot bias."""
    return generate_name("memory", "memory")


def _connect(memory: MemoryLayer, target: Layer | None, group: RecurrentGroup) -> None:
    """Connect a memory to its target layer, once the step function has made all its layers."""
    if target is None:
        _refuse_unconnected(memory, group)
        target = memory
    boot = memory.options.get("boot")
    target_size = target.options.get("size") if target.op in _SIZED_BY_OPTION else None
    size = {} if memory.size == (boot.size if boot else target_size) else {"size": memory.size}
    memory.options = {"previous": target, **size, **memory.options}
    if isinstance(memory.target, str) or not memory.is_named:
        memory.name = memory.hint = f"{target.name}_before"
        memory.part = ""  # legacy had no layer of this name


def _refuse_unconnected(memory: MemoryLayer, group: RecurrentGroup) -> None:
    if not memory.target:
        notes.error(f"a memory in {group.label} has no name", "Call its set_input(layer).", origin=memory.origin)
        return
    named = ", ".join(f"`{each.name}`" for each in group.layers if each.is_named and each.section == "layers")
    notes.error(
        f"the memory reads `{memory.target}` at the step before, but no layer in {group.label} has that name",
        f"The step's named layers: {named or 'none'}.",
        f"Give name='{memory.target}' to the layer whose last value it should hold.",
        origin=memory.origin,
    )


def step_of(sequence: Layer, group: RecurrentGroup) -> Layer:
    step = record(None, sequence.name, sequence.size, of=sequence)
    step.section = "each"
    group.steps[step] = sequence
    return step.steps_of(sequence, extra=-1).with_kind(sequence).image_like(sequence)


def name_after_argument(layer: Layer, word: str) -> None:
    """Name a value in the spec after the step function's argument that receives it."""
    layer.name, layer.hint = generate_name("step", "step"), word
    current().generated[layer.name] = layer


def _argument_names(step: Callable[..., Any]) -> Iterator[str]:
    for each in inspect.signature(step).parameters.values():
        if each.kind is each.POSITIONAL_OR_KEYWORD:
            yield each.name.strip("_") or "step"


def step_results(returned: Any, group: RecurrentGroup) -> list[Layer]:
    given = as_list(returned)
    if not given or not all(isinstance(each, Layer) for each in given):
        raise notes.ConfigError(f"the step function of {group.label} must return layers, but returns {returned!r}")
    has_layers = any(each.section == "layers" for each in group.layers)
    for index, each in enumerate(given):
        if not has_layers or each.scope is not group.scope:
            given[index] = record("add", each.name, each.size, part="copy", input=each)
    return given


def record_group(op: str, name: str, size: int, group: RecurrentGroup, output: Layer, /, **options: Any) -> Layer:
    has_memories = any(isinstance(each, MemoryLayer) for each in group.layers)
    memories = Section(group.scope, "memories") if has_memories else None
    layer = record(op, name, size, **options, memories=memories, layers=Section(group.scope, "layers"), output=output)
    layer.variable, layer.hint = layer.site.variable, "steps" if op == "step_network" else op
    return layer


def _as_sequence(inner: Layer, network: Layer, part: str | None = None) -> Layer:
    """The sequence of a step's values, which the spec reads under the same name."""
    layer = record(None, inner.name, inner.size, part=part, of=[inner, network])
    layer.alias_of = network if inner is network.options["output"] and not inner.is_named else inner
    layer.steps_of(inner, extra=1).with_kind(inner).image_like(inner).with_parents(inner)
    if inner.op == "beam_search":
        publish_search(layer.with_levels(2))
    if inner.role == "loss":
        scored = []
        for each in inner.predictions:
            scored.append(_as_sequence(each, network, "steps") if each.scope is inner.scope else each)
        layer.alias_of = inner
        layer.loss(*scored).set(scored=scored)
    return layer


@legacy("step_network")
def recurrent_group(
    step: Callable[..., Any], input: Any, reverse: bool = False, name: str = "", targetInlink: Any = None
) -> Layer | list[Layer]:
    """`input` may also hold plain values, which the step function gets as they are."""
    given = as_list(input)
    with open_group(name) as group:
        arguments = [step_of(each, group) if isinstance(each, Layer) else as_argument(each) for each in given]
        results = step_results(step(*arguments), group)
    named = zip(arguments, _argument_names(step), strict=False)
    words = [word for each, word in named if isinstance(each, Layer) and each in group.steps]
    outside = finish_group(group, results, reverse, words)
    return outside if outside[1:] else outside[0]


def finish_group(group: RecurrentGroup, results: list[Layer], reverse: bool, words: list[str]) -> list[Layer]:
    """Record the step network, and give its results as sequences. `words` name its steps in the spec."""
    for each, word in zip(group.steps, itertools.chain(words, itertools.repeat("step")), strict=False):
        each.steps_are_optional = len(group.steps) > 1
        name_after_argument(each, word)
    name = group.scope.name
    main = next((each for each in results if each.role == "value"), results[0])
    if not group.steps:
        message = f"{group.label} has no sequence to step through: all its inputs are static"
        fix = "Pass the sequence itself, without StaticInput, and the step function gets one step of it at a time."
        notes.error(message, fix)
        outside = [placeholder(each.name, each.size) for each in results]
    else:
        network = record_group("step_network", name, main.size, group, main, each=group.steps, reverse=bool(reverse))
        network.steps_of(main, extra=1).defer(lambda: _adapt_to_levels(network, group, results))
        outside = [_as_sequence(each, network) for each in results]
    for each in outside:
        each.reverse = reverse
    return outside


def as_argument(given: Any) -> Any:
    if isinstance(given, BaseGeneratedInput):
        raise notes.ConfigError("a GeneratedInput can be given only to beam_search")
    if not isinstance(given, StaticInput):
        return given
    count_memory()
    return given.input


def _adapt_to_levels(network: Layer, group: RecurrentGroup, results: list[Layer]) -> None:
    """Adjust a step network once the sequence levels of its inputs are known."""
    if any(each.levels for each in group.steps.values()):  # else the checker says what is missing
        for step in [step for step, each in group.steps.items() if not each.levels]:
            step.alias_of = group.steps.pop(step)  # one row for each sample is the same at every step
    depths = {each.levels for each in group.steps.values()}
    if not network.options["reverse"] or 2 not in depths:
        return
    if depths == {2} and all(each.levels for each in results):
        network.options["reverse"] = False
        notes.warn(f"{group.label} ignores reverse=True: legacy walked sub-sequences forwards, and so does the spec")
    else:
        notes.warn(
            f"with reverse=True in {group.label}, legacy walked sub-sequences forwards and misplaced the results",
            "The spec walks them backwards, as was meant, so weights that legacy trained give other numbers.",
        )


def publish_search(search: Layer, name: str = GENERATED) -> None:
    """Make a beam search's result available under legacy's fixed name too."""
    record(None, name, search.size, of=search).with_kind("ids").alias_of = search
