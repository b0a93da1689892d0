"""The turn of each Python loop in which a layer was made."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence

from converters.core.recording import LoopIteration
from converters.paddle.network.layer import Layer
from converters.paddle.network.sites import Site, Turn, positions


def iterations(layers: Sequence[Layer]) -> dict[Layer, tuple[LoopIteration, ...]]:
    """Number the runs of the config's loops, and the turns of each."""
    runs: dict[Hashable, int] = {}
    turns: dict[int, list[Turn]] = defaultdict(list)
    calls: dict[tuple[int, int], dict[Hashable, Site]] = defaultdict(dict)
    given: dict[tuple[int, int], list[str]] = defaultdict(list)
    places: dict[Layer, list[tuple[int, int]]] = {}
    for layer in layers:
        site, place = layer.site, places.setdefault(layer, [])
        for turn in site.turns:
            run = runs.setdefault((turn.loop, *place), len(runs))
            so_far = turns[run]
            # `for size in [64, 64]` leaves its variable as it was, but makes the same call again.
            again = turn is site.turns[-1] and calls[run, len(so_far) - 1].get(positions(site.calls), site) is not site
            if not so_far or so_far[-1].state != turn.state or again:
                so_far.append(turn)
            so_far[-1] = turn  # the later in the body, the more of its variables are set
            place.append((run, len(so_far) - 1))
            given[place[-1]] += [layer.name] * layer.is_named
        if place:
            calls[place[-1]][positions(site.calls)] = site
    numbered = {
        run: _iterations(run, each, [given[run, index] for index in range(len(each))]) for run, each in turns.items()
    }
    return {layer: tuple(numbered[run][index] for run, index in place) for layer, place in places.items()}


def _iterations(run: int, turns: list[Turn], given: list[list[str]]) -> list[LoopIteration]:
    """Count the turns by the variable that the config put into most names; `given` holds those of each turn."""
    choices: dict[str, list[int | str]] = {}
    for variable in turns[0].values:
        values = [turn.values.get(variable, "") for turn in turns]
        fit = all(re.fullmatch(r"\w+", str(value), re.ASCII) and type(value) is type(values[0]) for value in values)
        if fit and len(set(values)) == len(values) and variable.strip("_").isidentifier():
            choices[variable.strip("_")] = values

    def uses(variable: str) -> int:
        patterns = (rf"(?<!\d){value}(?!\d)" for value in choices[variable])
        pairs = zip(patterns, given, strict=True)
        return sum(bool(re.search(pattern, name)) for pattern, names in pairs for name in names)

    best = max(choices, key=uses, default=None)
    if best is None or not (uses(best) or choices[best][0] in turns[0].state):
        return [LoopIteration(run, index, "i", index) for index in range(len(turns))]
    return [LoopIteration(run, index, best, value) for index, value in enumerate(choices[best])]
