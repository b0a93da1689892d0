"""YAML text to a located tree. Unlike in YAML 1.1, `1e-3` is a number, and `no` and `007` are text."""

import re
from pathlib import Path
from typing import Any

import yaml

from pipeline.syntax.diagnostics import Location, Source
from pipeline.syntax.tree import MAX_BYTES, MAX_DEPTH, MAX_VALUES, Tree, refuse

INTEGER = re.compile(r"[-+]?(0|[1-9]\d{0,17}|[1-9]\d{0,2}(_\d{3}){1,5})", re.ASCII)
REAL = re.compile(r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)", re.ASCII)
WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def scalar(text: str) -> Any:
    """What an unquoted scalar means."""
    if INTEGER.fullmatch(text):
        return int(text)
    return float(text) if REAL.fullmatch(text) else WORDS.get(text.lower(), text)


def read_tree(path: Path) -> Tree:
    whole = Location(Source(str(path)))
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            refuse(f"a spec may be at most {MAX_BYTES // 10**6} MB", whole)
        text = content.decode("utf-8-sig")
    except OSError as error:
        refuse(f"cannot read the spec: {error.strerror}", whole)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        refuse("the file is not UTF-8 text", Location(whole.source, line), "Save it with the UTF-8 encoding.")
    return parse_tree(Source(str(path), text))


def parse_tree(source: Source) -> Tree:
    try:
        return _Composer(source).document()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        at = Location(source, mark.line + 1, mark.column + 1) if mark else Location(source)
        refuse(f"not valid YAML: {error.problem}", at, _syntax_fix(at, error))
    except yaml.reader.ReaderError as error:
        refuse(f"not valid YAML: {error.reason}", Location(source), "Save the file as plain UTF-8 text.")


def _syntax_fix(at: Location, error: yaml.MarkedYAMLError) -> str | None:
    line = at.source.lines[at.line - 1] if 0 < at.line <= len(at.source.lines) else ""
    if "\t" in line:
        return "This line holds a tab. Indent with spaces."
    if line.startswith("```"):
        return "Remove the ``` lines that came with a copied block."
    for number, earlier in enumerate(at.source.lines[: at.line], 1):
        if re.match(r"[ -]*([^#:]*:)?\xa0", earlier):
            return f"Line {number} holds a no-break space, as text from a web page may. Use plain spaces."
    if "${" in line:
        return "Write a variable as `$name` or `$(name)`."
    if "$(" in line and "flow" in (error.context or ""):
        return "Inside `{...}` or `[...]`, put quotes around an expression that has commas or brackets."
    if error.context and error.context_mark:
        return f"This was found {error.context} that starts at line {error.context_mark.line + 1}."
    return None


class _Composer:
    """Builds the tree from parser events, so that the limits apply before anything recurses or multiplies."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.events = yaml.parse(source.text, LOADER)
        self.anchors: dict[str, tuple[Tree, int, int]] = {}  # the tree, its count of values, its height
        self.values = 0
        self.deepest = 0

    def document(self) -> Tree:
        found = []
        for event in self.events:
            if isinstance(event, yaml.NodeEvent) and (tree := self.tree(event, 0)).value is not None:
                found.append(tree)
        if len(found) > 1:
            refuse("a spec is one YAML document, but a second one starts here", found[1].at)
        return found[0] if found else Tree(None, Location(self.source))

    def locate(self, event: Any) -> Location:
        start, end = event.start_mark, event.end_mark
        width = end.column - start.column if end.line == start.line else 1
        return Location(self.source, start.line + 1, start.column + 1, width)

    def count(self, values: int, depth: int, at: Location) -> None:
        self.values += values
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            refuse(f"values are nested more than {MAX_DEPTH} deep", at)
        if self.values > MAX_VALUES:
            refuse(f"the spec holds more than {MAX_VALUES:,} values, counting each use of an alias", at)

    def tree(self, event: Any, depth: int) -> Tree:
        at = self.locate(event)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                refuse(f"the alias `*{event.anchor}` has no complete anchor before it", at)
            tree, values, height = self.anchors[event.anchor]
            self.count(values, depth + height, at)
            return Tree(tree.value, tree.at)
        if event.tag not in (None, "!", "tag:yaml.org,2002:str"):
            refuse(f"the tag `{event.tag}` has no meaning in a spec", at)
        values, deepest, self.deepest = self.values, self.deepest, 0
        self.count(1, depth, at)
        if isinstance(event, yaml.ScalarEvent):
            tree = Tree(event.value if event.style or event.tag else scalar(event.value), at)
        elif isinstance(event, yaml.SequenceStartEvent):
            tree = Tree([], at)
            while not isinstance(item := next(self.events), yaml.SequenceEndEvent):
                tree.value.append(self.tree(item, depth + 1))
        else:
            tree = Tree(self.entries(depth + 1), at)
        if event.anchor:
            self.anchors[event.anchor] = tree, self.values - values, self.deepest - depth
        self.deepest = max(self.deepest, deepest)
        return tree

    def entries(self, depth: int) -> dict[str, Tree]:
        own: dict[str, Tree] = {}
        merged: dict[str, Tree] = {}
        while not isinstance(key := next(self.events), yaml.MappingEndEvent):
            key_at = self.locate(key)
            if not isinstance(key, yaml.ScalarEvent):
                refuse("a key must be a name", key_at)
            entry = self.tree(next(self.events), depth)
            entry.key_at = key_at
            if key.value == "<<" and not key.style:
                for base in entry.as_list():
                    if not isinstance(base.value, dict):
                        refuse("`<<` merges mappings only", entry.at)
                    merged = base.value | merged
            elif key.value in own:
                first = own[key.value].head.line
                refuse(f"`{key.value}` is given twice, first at line {first}", key_at, "Rename or remove one.")
            else:
                own[key.value] = entry
        return merged | own
