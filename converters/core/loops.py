"""Fold the entries that a Python loop made back into a spec loop.

Iterations fold when they differ only in numbers that are linear in the loop's variable, in that variable's text, or in
a few values that can be listed beside it. A loop is kept only if it expands to exactly the entries that it stands for.
"""

import bisect
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from converters.core.names import numbered
from converters.core.recording import BlockUse, LoopIteration
from pipeline.compiler.blocks import Blocks
from pipeline.syntax.diagnostics import Location, PipelineError, Source
from pipeline.syntax.templates import Expander
from pipeline.syntax.tree import Tree

_MIN_SAVING = 0.25  # of the text; for less, entries are clearer written out
_MAX_VARIABLES = 3


@dataclass(frozen=True)
class Item:
    """An entry of a mapping or, with no name, an element of a list."""

    name: str | None
    value: Any
    iterations: tuple[LoopIteration, ...] = ()
    uses: tuple[BlockUse, ...] = ()

    @property
    def is_loop(self) -> bool:
        return isinstance(self.value, dict) and self.value.keys() == {"for", "do"}


@dataclass(frozen=True)
class Default:
    """An option's default, which is written only if another iteration or another use of the block differs."""

    value: Any


class _NoTemplate(Exception):
    """No one template gives all of these values."""


def fold(items: Sequence[Item], level: int = 0, known: Mapping[str, Any] | None = None) -> list[Item]:
    """The items, with repeats folded into loops. `known` has a sample value of each variable that is in use already."""

    def at_level(item: Item) -> LoopIteration | None:
        return item.iterations[level] if level < len(item.iterations) else None

    folded: list[Item] = []
    for loop, run in itertools.groupby(items, lambda item: (at := at_level(item)) and at.loop):
        if loop is None:
            folded += run
        else:
            iterations = [fold(list(iteration), level + 1, known) for _, iteration in itertools.groupby(run, at_level)]
            folded += _fold_iterations(iterations, level, known or {})
    return list(_with_unique_names(folded))


def _with_unique_names(items: list[Item]) -> Iterator[Item]:
    taken = {item.name for item in items if not item.is_loop}
    for item in items:
        if item.name and item.is_loop:
            item = replace(item, name=next(name for name in numbered(item.name) if name not in taken))
            taken.add(item.name)
        yield item


def _fold_iterations(iterations: list[list[Item]], level: int, known: Mapping[str, Any]) -> Iterator[Item]:
    """Fold each run of similar iterations. The first layer of a stack has another input, so it often stays apart."""
    start = 0
    while start < len(iterations):
        # The longest run that folds, by bisection: if a run does not, no longer one does.
        stops = range(start + 2, len(iterations) + 1)
        stop = start + 1
        if _as_loop(iterations[start : start + 2], level, known):
            stop += bisect.bisect(stops, False, key=lambda end: not _as_loop(iterations[start:end], level, known))
        loop = _as_loop(iterations[start:stop], level, known)
        written = [item for iteration in iterations[start:stop] for item in iteration]
        shorter = loop is not None and _length([loop]) <= (1 - _MIN_SAVING) * _length(written)
        shorter &= len(written) > 2 or len(iterations) == 2  # two entries out of more follow a pattern by chance
        yield from [loop] if loop and shorter and _expand_equally([loop], written, known) else written
        start = stop


def without_defaults(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_defaults(item) for key, item in value.items() if not isinstance(item, Default)}
    return [without_defaults(item) for item in value] if type(value) is list else value


def with_defaults(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: with_defaults(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_defaults(item) for item in value]
    return value.value if isinstance(value, Default) else value


def _length(items: list[Item]) -> int:
    return sum(len(item.name or "") + len(repr(without_defaults(item.value))) + 2 for item in items)


def expanded(items: Sequence[Item], blocks: Mapping[str, Any], known: Mapping[str, Any] | None = None) -> Any:
    """The items as the compiler expands them, with loops and blocks written out."""
    expander, nowhere = Expander(None), Location(Source(""))
    tree = expander.expand(Tree.of(with_defaults(_collection(items)), nowhere), known or {})
    if blocks:
        written = Blocks.of_section(Tree.of(with_defaults(blocks), nowhere), expander)
        tree.value = written.expand(tree.value, inputs=())
    return tree.plain()


def _expand_equally(these: list[Item], those: list[Item], known: Mapping[str, Any]) -> bool:
    try:
        return repr(expanded(these, {}, known)) == repr(expanded(those, {}, known))
    except PipelineError:
        return False


def _as_loop(iterations: list[list[Item]], level: int, known: Mapping[str, Any]) -> Item | None:
    first = iterations[0][0]
    if len(iterations) < 2:
        return None
    values = [iteration[0].iterations[level].value for iteration in iterations]
    bodies = [_body(iteration) for iteration in iterations]
    template = _LoopTemplate(first.iterations[level].variable, values, taken=_variables(bodies) | set(known))
    try:
        body = template.of(bodies, None)
    except _NoTemplate:
        return None
    name = first.name and _loop_name([iteration[0].name or "" for iteration in iterations])
    header = {variable: _as_range(values) for variable, values in template.columns.items()}
    return Item(name, {"for": header, "do": body}, first.iterations[:level])


def _body(iteration: list[Item]) -> Any:
    """One iteration as the `do` of a loop: a mapping, a list, or a list's only element."""
    return iteration[0].value if len(iteration) == 1 and iteration[0].name is None else _collection(iteration)


def _collection(items: Sequence[Item]) -> Any:
    return [item.value for item in items] if items[0].name is None else {item.name: item.value for item in items}


def _variables(value: Any) -> set[str]:
    """The variables of the loops inside a value."""
    inside = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return set(value["for"] if Item(None, value).is_loop else ()).union(*map(_variables, inside))


def _loop_name(names: list[str]) -> str:
    alike = itertools.takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    shared = "".join(letters[0] for letters in alike)
    stem = re.sub(r"_*\d*(\$.*)?$", "", shared, count=1).removeprefix("each_")
    return f"each_{stem}" if stem else "each"


def _as_range(values: list[Any]) -> Any:
    if len(values) > 2 and all(type(each) is int for each in values) and 0 <= values[0] < values[1]:
        step = values[1] - values[0]
        if values == list(range(values[0], values[-1] + 1, step)) and (step == 1 or len(values) > 3):
            return f"{values[0]}..{values[-1]}" + (f" by {step}" if step > 1 else "")
    return values


class _LoopTemplate:
    """Builds a loop's body: what differs between the iterations is written in terms of the loop's variables."""

    def __init__(self, variable: str, values: list[Any], taken: set[str]) -> None:
        self.taken, self.values = taken, values
        self.columns: dict[str, list[Any]] = {}
        self.variable = self._column(variable, values)

    def _column(self, stem: str, values: list[Any]) -> str:
        for name, known in self.columns.items():
            if repr(known) == repr(values):
                return name
        if len(self.columns) == _MAX_VARIABLES:
            raise _NoTemplate
        while stem in self.taken or stem in self.columns:
            stem += "_"
        self.columns[stem] = values
        return stem

    def of(self, samples: list[Any], key: str | None) -> Any:
        """A template for the samples, which are the values of `key` in each iteration."""
        first = samples[0]
        if all(each == first for each in samples):
            return first
        samples = [each.value if isinstance(each, Default) else each for each in samples]
        first = samples[0]
        if any(isinstance(each, dict | list) for each in samples):
            if any(type(each) is not type(first) or len(each) != len(first) for each in samples):
                raise _NoTemplate
            if isinstance(first, list):
                return [self.of(list(column), key) for column in zip(*samples, strict=True)]
            names = [self.of(list(column), None) for column in zip(*samples, strict=True)]
            columns = zip(*(each.values() for each in samples), strict=True)
            return {name: self.of(list(column), name) for name, column in zip(names, columns, strict=True)}
        try:
            return self._computed(samples)
        except _NoTemplate:
            # Sizes, rates and activations read well as a list; the names of layers do not.
            if not key or not key.isidentifier() or any(isinstance(each, str) and key != "act" for each in samples):
                raise
            return f"${self._column(key, samples)}"

    def _computed(self, samples: list[Any]) -> str:
        if all(type(each) is int for each in samples):
            return _reference(self._linear(samples), "")
        if not all(isinstance(each, str) for each in samples):
            raise _NoTemplate
        split = self._around_word if isinstance(self.values[0], str) else self._around_numbers
        pieces, expressions = split(samples)
        text = pieces[0]
        for expression, after in zip(expressions, pieces[1:], strict=True):
            text += _reference(expression, after) + after
        return text

    def _around_word(self, samples: list[str]) -> tuple[list[str], list[str]]:
        word = self.values[0]
        for pieces in (samples[0].split(word), samples[0].split(word, 1), samples[0].rsplit(word, 1)):
            if [value.join(pieces) for value in self.values] == samples:
                return pieces, [self.variable] * (len(pieces) - 1)
        raise _NoTemplate

    def _around_numbers(self, samples: list[str]) -> tuple[list[str], list[str]]:
        """The text between the numbers that vary, and an expression for each of those."""
        split = [re.split(r"(\d+)", each) for each in samples]
        if len({len(each) for each in split}) > 1:
            raise _NoTemplate
        pieces, expressions = [""], []
        for column in zip(*split, strict=True):
            if len(set(column)) == 1:
                pieces[-1] += column[0]
            elif all(each.isdecimal() and str(int(each)) == each for each in column):
                expressions.append(self._linear([int(each) for each in column]))
                pieces.append("")
            else:
                raise _NoTemplate
        return pieces, expressions

    def _linear(self, numbers: list[int]) -> str:
        values = self.values
        if not isinstance(values[0], int):
            raise _NoTemplate
        slope = (numbers[1] - numbers[0]) // (values[1] - values[0])
        offset = numbers[0] - slope * values[0]
        if numbers != [slope * value + offset for value in values]:
            raise _NoTemplate
        term = self.variable if abs(slope) == 1 else f"{abs(slope)} * {self.variable}"
        if slope < 0:
            return f"{offset} - {term}"
        return f"{term} {'-' if offset < 0 else '+'} {abs(offset)}" if offset else term


def _reference(expression: str, following: str) -> str:
    bare = expression.isidentifier() and not re.match(r"\w", following)
    return f"${expression}" if bare else f"$({expression})"
