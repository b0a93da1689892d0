"""Move settings that many layers repeat, such as those of a shared weight, into `vars`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from converters.core.names import numbered

_MIN_USES = 3
_MIN_TEXT_LENGTH = 30


def with_variables(network: dict[str, Any]) -> dict[str, Any]:
    uses: dict[str, list[tuple[dict[str, Any], str, str]]] = defaultdict(list)
    for holder, key, option in _settings(network):
        uses[repr(holder[key])].append((holder, key, option))
    taken = set(re.findall(r"\$\(?(\w+)", repr(network)))  # by loops and blocks
    variables = {}
    for text, places in uses.items():
        if len(places) >= _MIN_USES and len(text) >= _MIN_TEXT_LENGTH and "$" not in text:
            holder, key, option = places[0]
            stem = re.sub(r"^[\W\d_]+|[\W_]+$", "", re.sub(r"\W+", "_", holder[key].get("name", ""), flags=re.ASCII))
            name = next(each for each in numbered(stem or option) if each not in taken and each not in variables)
            variables[name] = holder[key]
            for holder, key, _ in places:
                holder[key] = f"${name}"
    return {"vars": variables, **network}


def _settings(value: Any) -> Iterator[tuple[dict[str, Any], str, str]]:
    """Where each layer's weights and dropout are set: the mapping, the key in it, and the option."""
    for key, item in value.items() if isinstance(value, dict) else ():
        if "op" not in value or key == "layers":
            yield from _settings(item)
        elif key == "weights" and isinstance(item, dict):
            yield from ((item, name, "weight") for name, each in item.items() if isinstance(each, dict))
        elif isinstance(item, dict):
            yield value, key, key
