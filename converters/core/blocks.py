"""Write similar calls of a Python function as uses of one block, if the block expands to exactly the same entries."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from converters.core.loops import Default, Item, expanded, fold, with_defaults
from converters.core.names import numbered
from converters.core.recording import BlockUse
from pipeline.layers import find_layer
from pipeline.syntax.diagnostics import PipelineError

_RESERVED = ("op", "name", "for", "do", "layers", "true", "false", "null")


def extract(items: Sequence[Item]) -> tuple[dict[str, Any], list[Item]]:
    """The `blocks` section, and the items with uses in place of their layers."""
    layers = {item.name for item in items}
    blocks: dict[str, Any] = {}
    for number in sorted({use.block for item in items for use in item.uses}):
        calls: dict[str, list[Item]] = {}
        for item in items:
            if item.uses and item.uses[-1].block == number:
                calls.setdefault(item.uses[-1].name, []).append(item)
        others = {item.name for item in items} - {item.name for call in calls.values() for item in call}
        replaced = None if others & calls.keys() else _try_block(list(calls.values()), blocks, layers)
        if replaced is None:
            replaced = {item.name: [replace(item, uses=item.uses[:-1])] for call in calls.values() for item in call}
        items = [new for item in items for new in replaced.get(item.name, [item])]
    return blocks, list(items)


def _try_block(
    calls: list[list[Item]], blocks: dict[str, Any], layers: Collection[str | None]
) -> dict[str | None, list[Item]] | None:
    """Add one block for these calls, and return what replaces each item. None if no one block gives them all."""
    uses = [call[0].uses[-1] for call in calls]
    keys = [_keys(use, call) for use, call in zip(uses, calls, strict=True)]
    if len(calls) < 2 or any(list(each.values()) != list(keys[0].values()) for each in keys):
        return None
    columns = [_with_all_options(column) for column in zip(*calls, strict=True)]  # one layer of each call
    calls = [list(call) for call in zip(*columns, strict=True)]
    template = _BlockTemplate(uses, keys, layers)
    body = [Item(keys[0][each[0].name], template.layer(each), each[0].iterations[uses[0].loops :]) for each in columns]
    body.sort(key=lambda item: item.name == uses[0].result)  # the last layer takes the name of the use
    known = {name: values[0] for name, values in template.columns.items()} | {"name": uses[0].name}
    defaults = template.defaults()
    name = _block_name(uses[0].function, blocks)
    block: dict[str, Any] = {"args": defaults} if defaults else {}
    block["layers"] = {item.name: item.value for item in fold(body, known=known)}
    written = []
    for index, (use, call) in enumerate(zip(uses, calls, strict=True)):
        given = {key: values[index] for key, values in template.columns.items()}
        options = {key: Default(value) if _same(value, defaults[key]) else value for key, value in given.items()}
        written.append(Item(use.name, {"op": name, **options}, call[0].iterations[: use.loops], call[0].uses[:-1]))
    try:
        exact = expanded(written, blocks | {name: block}) == expanded([item for call in calls for item in call], blocks)
    except PipelineError:
        exact = False
    if not exact:
        return None
    blocks[name] = block
    removed: dict[str | None, list[Item]] = {item.name: [] for call in calls for item in call}
    return removed | {call[0].name: [use] for use, call in zip(written, calls, strict=True)}


def _with_all_options(items: tuple[Item, ...]) -> list[Item]:
    """The same layer of each call, with the same keys. An option that one lacks gets its default."""
    kind = find_layer(items[0].value["op"])
    off = {key: field.default for key, field in kind.model_fields.items()} | {"dropout": 0} if kind else {}
    options = dict.fromkeys(key for item in items for key in item.value)
    return [replace(item, value={key: item.value.get(key, Default(off.get(key))) for key in options}) for item in items]


def _block_name(function: str, blocks: Collection[str]) -> str:
    stem = re.sub(r"\W", "", function).strip("_").removesuffix("_layer")
    if not stem or find_layer(stem):
        stem += "_block"
    return next(name for name in numbered(stem) if name not in blocks)


def _keys(use: BlockUse, call: list[Item]) -> dict[Any, str]:
    """The name of each of a call's items inside the block."""

    def key(name: str) -> str:
        if name == use.name and use.result:
            return use.result
        inside = name.startswith(f"{use.name}.")
        return name.removeprefix(f"{use.name}.") if inside else _with_variable(name, "name", use.name)

    return {item.name: key(item.name or "") for item in call}


def _with_variable(text: str, variable: str, value: object) -> str:
    """The text with `$variable` in place of the first whole-word occurrence of its value."""
    pattern = rf"(?<![^\W_]){re.escape(str(value))}(?![^\W_])(_?)"
    return re.sub(pattern, lambda found: f"$({variable})_" if found[1] else f"${variable}", text, count=1)


def _same(these: Any, those: Any) -> bool:
    return repr(with_defaults(these)) == repr(with_defaults(those))


class _BlockTemplate:
    """Builds a block's body: what differs between the calls becomes an argument, with the Python function's name."""

    def __init__(self, uses: list[BlockUse], keys: list[dict[Any, str]], layers: Collection[str | None]) -> None:
        self.uses, self.keys, self.layers = uses, keys, layers
        self.columns: dict[str, list[Any]] = {}
        self.passed = {name: [use.arguments.get(name) for use in uses] for name in uses[0].arguments}

    def layer(self, items: Sequence[Item]) -> dict[str, Any]:
        return {key: self._template([item.value[key] for item in items], key) for key in items[0].value}

    def _template(self, samples: list[Any], key: str) -> Any:
        """A template for the samples, which are the values of `key` in each call."""
        first = samples[0]
        if isinstance(first, dict | list) and all(type(each) is type(first) for each in samples):
            alike = all(len(each) == len(first) for each in samples)
            if alike and isinstance(first, list) and not all(isinstance(each, int | float) for each in first):
                return [self._template(list(column), key) for column in zip(*samples, strict=True)]
            if alike and key == "weights":
                names = [self._template(list(column), "input") for column in zip(*samples, strict=True)]
                columns = zip(*(each.values() for each in samples), strict=True)
                weights = [self._template(list(column), "weight") for column in columns]
                return dict(zip(names, weights, strict=True))
            if isinstance(first, dict) and all(each.keys() == first.keys() for each in samples):
                return {name: self._template([each[name] for each in samples], name) for name in first}
        if all(_same(each, first) for each in samples):
            return next((each for each in samples if not isinstance(each, Default)), first)
        values = with_defaults(samples)
        return self._name_template(values) or self._from_argument(values) or f"${self._argument(key, values)}"

    def _name_template(self, values: list[Any]) -> str | None:
        """A template for strings: the name of one of the block's own layers, or a name that contains an argument."""
        if not all(isinstance(each, str) for each in values):
            return None
        calls = zip(values, self.keys, self.uses, strict=True)
        if len(local := {own.get(text) or _with_variable(text, "name", use.name) for text, own, use in calls}) == 1:
            return local.pop()
        for name, known in self.passed.items():
            if len({_with_variable(text, name, each) for text, each in zip(values, known, strict=True)}) == 1:
                return _with_variable(values[0], self._argument(name, known), known[0])
        return None

    def _from_argument(self, values: list[Any]) -> str | None:
        """A reference to an argument that has these values, or of which they are a multiple."""
        for name, known in [*self.passed.items(), *self.columns.items()]:
            if _same(values, known):
                return f"${self._argument(name, values)}"
        for name, known in self.passed.items():
            whole = all(type(each) is int and each > 0 for each in known + values)
            if whole and values == [values[0] // known[0] * each for each in known]:
                return f"$({self._argument(name, known)} * {values[0] // known[0]})"
        return None

    def _argument(self, stem: str, values: list[Any]) -> str:
        """The argument that has these values. If there is none, it is added."""
        allowed = (name for name in numbered(stem) if name not in _RESERVED)
        return next(name for name in allowed if _same(self.columns.setdefault(name, values), values))

    def defaults(self) -> dict[str, Any]:
        """The block's `args`, in the function's order. The most common value is the default, unless it is a layer."""
        order = [name for name in self.passed if name in self.columns]
        self.columns = {name: self.columns[name] for name in [*order, *self.columns]}
        found = {}
        for name, values in self.columns.items():
            commonest, count = Counter(map(repr, values)).most_common(1)[0]
            value = next(each for each in values if repr(each) == commonest)
            usual = 2 * count >= len(values) and count > 1 and not (isinstance(value, str) and value in self.layers)
            found[name] = value if usual else None
        return found
