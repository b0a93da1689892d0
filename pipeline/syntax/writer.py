"""Writes a spec as YAML: one layer on each line, quotes only where they are needed."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

WIDTH = 120

_PLAIN = re.compile(r"(?:[^\W\d]|[$/]|\.\.?/|\d+\.\.|\d+[^\W\d_eExXoObB])[\w$./()*+%\- ]*(?<! )")
# Words that some version of YAML reads as a boolean or as null.
_RESERVED = {"true", "false", "yes", "no", "on", "off", "null"}


def dump(document: Mapping[str, Any], header: str = "") -> str:
    """YAML text of plain mappings, lists and scalars. Each line of `header` becomes a comment."""
    lines = [f"# {line}".rstrip() for line in header.splitlines()]
    spaced = False
    for key, value in document.items():
        section = list(_entry(f"{_scalar(key)}:", value, ""))
        if lines and (spaced or len(section) > 1):
            lines.append("")
        lines += section
        spaced = len(section) > 1
    return "\n".join(lines) + "\n"


def _entry(lead: str, value: Any, indent: str) -> Iterator[str]:
    """The lines of one `key:` or `-` with its value."""
    line = f"{indent}{lead} {_flow(value)}"
    inner = indent + "  "
    if not value or not isinstance(value, Mapping | list | tuple) or (len(line) <= WIDTH and not _holds_entries(value)):
        yield line
    elif isinstance(value, Mapping) and "op" in value and not _holds_entries(value) and _fit(_pairs(value), inner):
        yield from _wrapped(f"{indent}{lead} {{", _pairs(value), "}", inner)
    elif isinstance(value, Mapping):
        yield indent + lead
        for key, item in value.items():
            yield from _entry(f"{_scalar(key)}:", item, inner)
    elif any(isinstance(item, Mapping | list | tuple) for item in value):
        yield indent + lead
        for item in value:
            yield from _entry("-", item, inner)
    else:
        yield from _wrapped(f"{indent}{lead} [", [_scalar(item) for item in value], "]", inner)


def _holds_entries(value: Any) -> bool:
    """Inputs and layers each get a line of their own, and so does what contains them."""
    items = value.values() if isinstance(value, Mapping) else ()
    return any(isinstance(item, Mapping) and ("op" in item or "type" in item or _holds_entries(item)) for item in items)


def _fit(items: list[str], indent: str) -> bool:
    return all(len(indent) + len(item) < WIDTH for item in items)


def _wrapped(line: str, items: list[str], closing: str, indent: str) -> Iterator[str]:
    for item in items:
        if len(line) + len(item) >= WIDTH:
            yield line.rstrip()
            line = indent
        line += f"{item}, "
    yield line.removesuffix(", ") + closing


def _pairs(value: Mapping[str, Any]) -> list[str]:
    return [f"{_scalar(key)}: {_flow(item)}" for key, item in value.items()]


def _flow(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(_pairs(value)) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_flow, value)) + "]"
    return _scalar(value)


def _scalar(value: Any) -> str:
    if isinstance(value, str):
        plain = _PLAIN.fullmatch(value) and value.lower() not in _RESERVED
        return value if plain else re.sub("[\x7f-\x9f\u2028\u2029]", _escape, json.dumps(value, ensure_ascii=False))
    if isinstance(value, float):
        # YAML 1.1 takes 1e-05 for text.
        return re.sub(r"^(-?\d+)e", r"\1.0e", repr(value)).replace("e-0", "e-")
    return json.dumps(value)


def _escape(found: re.Match[str]) -> str:
    return f"\\u{ord(found[0]):04x}"
