"""`--set KEY=VALUE`, applied to the tree as it was written, before variables expand."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from pipeline.syntax.diagnostics import Location, Source, suggest
from pipeline.syntax.loader import parse_tree
from pipeline.syntax.tree import Tree, refuse

COMMAND_LINE = "--set "  # how the name of an override's source starts

Overrides: TypeAlias = Sequence[str] | Mapping[str, Any]  # `["train.epochs=3"]`, or `{"train.epochs": 3}`


def assignments(overrides: Overrides) -> list[str]:
    """Each override as `KEY=VALUE`."""
    if isinstance(overrides, Mapping):
        return [f"{key}={json.dumps(value, ensure_ascii=False, default=_plain)}" for key, value in overrides.items()]
    return [overrides] if isinstance(overrides, str) else list(overrides)


def _plain(value: Any) -> Any:
    """numpy's values as Python's, and a path or a date as its text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def is_override(at: Location) -> bool:
    return at.source.name.startswith(COMMAND_LINE)


def override(root: Tree, assignment: str, main_key: Callable[[str], str | None]) -> Tree:
    """A copy of the tree with one dotted key set. A bare name of a variable stands for `vars.NAME`.

    `main_key` spells out an option in its short form, so that `optimizer.learning_rate` can join `optimizer: adam`.
    """
    key, equals, text = assignment.partition("=")
    at = Location(Source(COMMAND_LINE + assignment))
    if not equals or not key.strip():
        refuse("`--set` takes KEY=VALUE", at, "For example:  --set train.epochs=3")
    path = key.strip().split(".")
    variables = root.entries_of("vars")
    if path[0] in variables and not root.get(path[0]):
        path = ["vars", *path]
    # A misspelt variable would be set, and never read.
    if path[0] == "vars" and path[1:] and not re.search(rf"\b{re.escape(path[1])}\b", root.at.source.text):
        refuse(f"the spec has no variable `{path[1]}`", at, suggest(path[1], variables))
    value = parse_tree(Source(at.source.name, text)).plain()
    return _assign(root, path, Tree.of(value, at), main_key)


def _assign(tree: Tree, path: list[str], value: Tree, main_key: Callable[[str], str | None]) -> Tree:
    if not path:
        return value
    if isinstance(tree.value, list):
        if not (path[0].isdecimal() and int(path[0]) < len(tree.value)):
            refuse(f"`{path[0]}` is not a position in a list of {len(tree.value)}", value.at)
        items = list(tree.value)
        items[int(path[0])] = _assign(items[int(path[0])], path[1:], value, main_key)
        return Tree(items, tree.at, tree.key_at)
    if not isinstance(tree.value, dict | None):
        refuse(f"`{tree.value}` has no key `{path[0]}`", value.at, "Set the whole value, as in KEY='{a: 1, b: 2}'.")
    entries = dict(tree.value or {})
    # Names may hold dots themselves: take the longest that exists.
    used = next((n for n in range(len(path), 0, -1) if ".".join(path[:n]) in entries), 1)
    key = ".".join(path[:used])
    entry = entries.get(key) or Tree(None, value.at)
    if path[used:] and not isinstance(entry.value, dict | list | None) and (main := main_key(key)):
        entry = Tree({} if isinstance(entry.value, bool) else {main: entry}, entry.at, entry.key_at)
    entries[key] = _assign(entry, path[used:], value, main_key)
    return Tree(entries, tree.at, tree.key_at)
