"""Variables and loops. What a loop writes keeps the location of the loop's text."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from pipeline.syntax.diagnostics import Location, suggest
from pipeline.syntax.expressions import compute
from pipeline.syntax.tree import MAX_DEPTH, MAX_VALUES, Tree, refuse

NAME = re.compile(r"[A-Za-z_]\w*")
RANGE = re.compile(r"(-?\d{1,18}) *\.\. *(-?\d{1,18})(?: +by +(-?[1-9]\d{0,17}))?")
MAX_TEXT = 10_000

Bindings = Mapping[str, Any]


def is_loop(tree: Tree) -> bool:
    return isinstance(tree.value, dict) and "for" in tree.value and "do" in tree.value


class Expander:
    """Expands trees against a spec's `vars`, which may use each other in any order."""

    def __init__(self, variables: Tree | None) -> None:
        self.written: dict[str, Tree] = {}
        if variables and variables.value is not None:
            if not isinstance(variables.value, dict):
                refuse("`vars` maps names to values", variables.at)
            self.written = variables.value
        self.known: dict[str, Any] = {}
        self.resolving: list[str] = []
        self.values = 0

    def variables(self) -> dict[str, Any]:
        return {name: self.lookup(name, {}, tree.at) for name, tree in self.written.items()}

    def expand(self, tree: Tree, local: Bindings) -> Tree:
        self.count_values(1, tree.at)
        value = tree.value
        if is_loop(tree):
            value = list(self.items([tree], local))
        elif isinstance(value, dict):
            value = self.entries(value, local, {})
        elif isinstance(value, list):
            value = list(self.items(value, local))
        elif isinstance(value, str) and "$" in value:
            return self.located(self.substitute(value, local, tree.at), tree, 0)
        return Tree(value, tree.at, tree.key_at)

    def located(self, value: Any, place: Tree, depth: int) -> Tree:
        """A variable's value, located where it is used."""
        self.count_values(1, place.at)
        if depth > MAX_DEPTH:
            refuse(f"values are nested more than {MAX_DEPTH} deep", place.at)
        if isinstance(value, dict):
            value = {key: self.located(each, place, depth + 1) for key, each in value.items()}
        elif isinstance(value, list):
            value = [self.located(each, place, depth + 1) for each in value]
        return Tree(value, place.at, None if depth else place.key_at)

    def count_values(self, values: int, at: Location) -> None:
        self.values += values
        if self.values > MAX_VALUES:
            refuse(f"the spec expands to more than {MAX_VALUES:,} values", at)

    def entries(self, written: dict[str, Tree], local: Bindings, found: dict[str, Tree]) -> dict[str, Tree]:
        for key, entry in written.items():
            if is_loop(entry) and isinstance(entry.value["do"].value, dict):
                body = entry.value["do"]
                for bindings in self.iterations(entry, local):
                    self.entries({key: body} if is_loop(body) else body.value, bindings, found)
                continue
            name = self.text(self.substitute(key, local, entry.head), entry.head) if "$" in key else key
            if name in found:
                if found[name].head == entry.head:
                    fix = f"Put the loop's variable in the name, as in `{key}_${list(local)[-1]}`."
                    refuse(f"the loop defines `{name}` more than once", entry.head, fix)
                refuse(f"`{name}` is given twice, first at line {found[name].head.line}", entry.head)
            found[name] = self.expand(entry, local)
        return found

    def items(self, written: list[Tree], local: Bindings) -> Iterator[Tree]:
        for item in written:
            if not is_loop(item):
                yield self.expand(item, local)
                continue
            for bindings in self.iterations(item, local):
                yield from self.items(item.value["do"].as_list(), bindings)

    def iterations(self, loop: Tree, local: Bindings) -> Iterator[Bindings]:
        """The bindings of each iteration. Several variables of one loop advance together."""
        for key, entry in loop.value.items():
            if key not in ("for", "do"):
                refuse(f"a loop has only `for` and `do`, not `{key}`", entry.head)
        header = loop.value["for"]
        if not isinstance(header.value, dict) or not header.value:
            refuse("`for` maps a variable to its values", header.at, "For example:  for: {i: 1..24}")
        columns = {name: self.sequence(tree, local) for name, tree in header.value.items()}
        if len({len(values) for values in columns.values()}) > 1:
            counts = ", ".join(f"`{name}` has {len(values)}" for name, values in columns.items())
            fix = "For every combination, write one loop inside another."
            refuse(f"the variables of one loop advance together, but {counts} values", header.at, fix)
        for values in zip(*columns.values(), strict=True):
            self.count_values(1, header.at)
            yield {**local, **dict(zip(columns, values, strict=True))}

    def sequence(self, tree: Tree, local: Bindings) -> list[Any] | range:
        values = self.expand(tree, local).plain()
        if isinstance(values, str) and (bounds := RANGE.fullmatch(values)):
            first, last, step = (int(each or 1) for each in bounds.groups())
            values = range(first, last + (1 if step > 0 else -1), step)
        if not isinstance(values, list | range):
            fix = "Write a list, such as `[5, 10]`, or a range, such as `1..24` or `5..120 by 5`."
            refuse(f"a loop cannot run over `{values}`", tree.at, fix)
        if len(values) > MAX_VALUES:
            self.count_values(len(values), tree.at)
        return values

    def substitute(self, text: str, local: Bindings, at: Location) -> Any:
        """Replace each `$name` and `$(...)`. A text that is just one of them keeps the value's type."""
        parts: list[Any] = []
        position = 0
        while (start := text.find("$", position)) >= 0:
            parts.append(text[position:start])
            if name := NAME.match(text, start + 1):
                value, position = self.lookup(name[0], local, at), name.end()
            elif text.startswith("$(", start):
                position = _closing(text, start + 1, at) + 1
                value = compute(text[start + 2 : position - 1], lambda name: self.lookup(name, local, at), at)
            elif text.startswith("${", start):
                refuse("`${...}` is not a variable", at, "Write `$name` or `$(name)`.")
            else:
                value, position = "$", start + (2 if text.startswith("$$", start) else 1)
            if start == 0 and position == len(text):
                return value
            parts.append(self.text(value, at))
        joined = "".join(parts) + text[position:]
        if len(joined) > MAX_TEXT:
            refuse(f"a text expands to more than {MAX_TEXT:,} characters", at)
        return joined

    @staticmethod
    def text(value: Any, at: Location) -> str:
        if value is None or isinstance(value, list | dict):
            refuse("only a number or a text can be part of a name", at)
        return str(value).lower() if isinstance(value, bool) else str(value)

    def lookup(self, name: str, local: Bindings, at: Location) -> Any:
        if name in local:
            return local[name]
        if name not in self.known:
            if name not in self.written:
                refuse(f"there is no variable `{name}`", at, self.variable_fix(name, [*local, *self.written]))
            if name in self.resolving:
                circle = [*self.resolving[self.resolving.index(name) :], name]
                refuse(f"variables are defined in a circle: {' -> '.join(circle)}", at)
            if len(self.resolving) > MAX_DEPTH // 2:
                refuse(f"variables refer to each other more than {MAX_DEPTH // 2} deep", at)
            self.resolving.append(name)
            self.known[name] = self.expand(self.written[name], {}).plain()
            self.resolving.pop()
        return self.known[name]

    @staticmethod
    def variable_fix(name: str, known: list[str]) -> str:
        if prefix := max((each for each in known if name.startswith(each)), key=len, default=None):
            return f"To follow `{prefix}` with more text, write `$({prefix}){name[len(prefix) :]}`."
        return suggest(name, known) or "Define it under `vars`, or write `$$` for a dollar sign."


def _closing(text: str, opening: int, at: Location) -> int:
    depth = 0
    for index in range(opening, len(text)):
        depth += {"(": 1, ")": -1}.get(text[index], 0)
        if depth == 0:
            return index
    refuse("`$(` is never closed", at, "Inside `{...}` or `[...]`, put quotes around an expression that has commas.")


def escaped(value: Any) -> Any:
    """An expanded value, written so that expanding it again changes nothing."""
    if isinstance(value, dict):
        return {escaped(key): escaped(each) for key, each in value.items()}
    if isinstance(value, list):
        return [escaped(each) for each in value]
    return str(value).replace("$", "$$") if isinstance(value, str) else value
