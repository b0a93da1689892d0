"""Which iteration of each Python loop made a layer."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence

from converters.core.recording import LoopIteration
from converters.paddle.network.layer import Layer
from converters.paddle.network.sites import LoopState, Site, positions


def of_layers(layers: Sequence[Layer]) -> dict[Layer, tuple[LoopIteration, ...]]:
    """Number the runs of the config's loops, and the iterations of each."""
    runs: dict[Hashable, int] = {}
    states: dict[int, list[LoopState]] = defaultdict(list)
    calls: dict[tuple[int, int], dict[Hashable, Site]] = defaultdict(dict)
    given: dict[tuple[int, int], list[str]] = defaultdict(list)
    places: dict[Layer, list[tuple[int, int]]] = {}
    for layer in layers:
        site, place = layer.site, places.setdefault(layer, [])
        for state in site.loops:
            run = runs.setdefault((state.loop, *place), len(runs))
            so_far = states[run]
            # `for size in [64, 64]` leaves its variable as it was, but makes the same call again.
            again = state is site.loops[-1] and calls[run, len(so_far) - 1].get(positions(site.calls), site) is not site
            if not so_far or so_far[-1].key != state.key or again:
                so_far.append(state)
            so_far[-1] = state  # the later in the body, the more of its variables are set
            place.append((run, len(so_far) - 1))
            if layer.is_named:
                given[place[-1]].append(layer.name)
        if place:
            calls[place[-1]][positions(site.calls)] = site
    numbered = {}
    for run, each in states.items():
        numbered[run] = _iterations(run, each, [given[run, index] for index in range(len(each))])
    return {layer: tuple(numbered[run][index] for run, index in place) for layer, place in places.items()}


def _iterations(run: int, states: list[LoopState], given: list[list[str]]) -> list[LoopIteration]:
    """Label a loop's iterations by the variable that appears in most layer names. `given` holds each one's names."""
    choices: dict[str, list[int | str]] = {}
    for variable in states[0].values:
        values = [state.values.get(variable, "") for state in states]
        fit = all(re.fullmatch(r"\w+", str(value), re.ASCII) and type(value) is type(values[0]) for value in values)
        if fit and len(set(values)) == len(values) and variable.strip("_").isidentifier():
            choices[variable.strip("_")] = values

    def uses(variable: str) -> int:
        patterns = (rf"(?<!\d){value}(?!\d)" for value in choices[variable])
        pairs = zip(patterns, given, strict=True)
        return sum(bool(re.search(pattern, name)) for pattern, names in pairs for name in names)

    best = max(choices, key=uses, default=None)
    if best is None or not (uses(best) or choices[best][0] in states[0].key):
        return [LoopIteration(run, index, "i", index) for index in range(len(states))]
    return [LoopIteration(run, index, best, value) for index, value in enumerate(choices[best])]
