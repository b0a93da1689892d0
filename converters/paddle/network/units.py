"""Find the config's functions that make the same kind of layers again and again. The spec writes those as blocks."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType, FrameType

from converters.paddle.network.layer import Layer
from converters.paddle.network.sites import Call, positions

_LINES_AROUND_A_BLOCK = 3


@dataclass(eq=False)
class LayerUnit:
    """One entry of the spec: a layer or, if it has members, a use of a block."""

    layers: list[Layer]
    calls: tuple[Call, ...]  # those that led to it, outermost first
    name: str | None  # given by the config
    members: list["LayerUnit"] = field(default_factory=list)
    block: int | None = None

    @property
    def run(self) -> Call:
        """The call of the function that a block's use stands for."""
        return self.layers[0].site.calls[len(self.calls)]

    @property
    def loops(self) -> int:
        """How many loops it is in."""
        return sum(len(call.loops) for call in self.calls)

    @property
    def kind(self) -> Hashable:
        return self.block if self.members else self.layers[0].op

    @property
    def result(self) -> "LayerUnit":
        """The last member of a block's use, not counting the evaluators that come with a cost."""
        return max(reversed(self.members), key=lambda each: each.layers[0].role != "metric")


def grouped(layers: Sequence[Layer]) -> list[LayerUnit]:
    """The spec's entries in order, with repeated calls as uses of blocks. Inner functions are grouped first."""
    written = (each for each in layers if not each.is_data and not each.alias_of)
    units = [LayerUnit([each], each.site.calls, each.name if each.is_named else None) for each in written]
    heights: dict[CodeType, int] = defaultdict(int)
    for unit in units:
        for height, call in enumerate(reversed(unit.calls[1:])):
            heights[call.frame.f_code] = max(height, heights[call.frame.f_code])
    numbers = itertools.count()
    for function in sorted(heights, key=heights.__getitem__):
        owners: dict[LayerUnit, LayerUnit] = {}
        for uses in _similar_uses(units, function):
            block = next(numbers)
            for use in uses:
                use.block = block
                owners |= dict.fromkeys(use.members, use)
        units = list(dict.fromkeys(owners.get(unit, unit) for unit in units))
    return units


def _similar_uses(units: list[LayerUnit], function: CodeType) -> Iterator[list[LayerUnit]]:
    """The calls of a function, in sets that make the same layers and are shorter as a block."""
    runs: dict[tuple[FrameType, int], list[LayerUnit]] = defaultdict(list)
    for unit in units:
        if depths := [depth for depth, call in enumerate(unit.calls) if call.frame.f_code is function]:
            runs[unit.calls[depths[-1]].frame, depths[-1]].append(unit)
    alike: dict[Hashable, list[LayerUnit]] = defaultdict(list)
    has_loops = False
    for (_, depth), members in runs.items():
        has_loops |= any(call.loops for each in members for call in each.calls[depth:])
        if use := _use(members, depth):
            shape = tuple((positions(each.calls[depth:]), each.kind, each.name is None) for each in members)
            alike[shape].append(use)
    if has_loops and len(alike) > 1:  # loops of several lengths read better where they run
        return
    for uses in alike.values():
        count, size = len(uses), len(uses[0].members)
        if count + size + _LINES_AROUND_A_BLOCK < count * size:
            yield uses


def _use(members: list[LayerUnit], depth: int) -> LayerUnit | None:
    """One call as a block's use. None if it has a step network, or if its names do not share one argument."""
    layers = [layer for each in members for layer in each.layers]
    if any(layer.scope for layer in layers):
        return None
    use = LayerUnit(layers, members[0].calls[:depth], None, members)
    if given := [each.name for each in members if each.name]:
        texts = [value for value in use.run.arguments.values() if isinstance(value, str) and value[:1].isalpha()]
        stems = [text for text in [*texts, use.result.name] if text and all(text in name for name in given)]
        if not stems:
            return None
        use.name = max(stems, key=len)
    return use
