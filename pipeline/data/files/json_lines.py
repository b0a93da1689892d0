"""JSON Lines: an object on each line."""

import contextlib
import json
from collections.abc import Sequence, Set
from typing import Any

import pyarrow as pa

from pipeline.compiler.schema.column_names import folded
from pipeline.data.chunk import KEPT
from pipeline.data.errors import file_error, quoted
from pipeline.data.files.text import LineTable

ONE_ON_EACH_LINE = "JSON Lines has one whole object on each line, with no brackets around them or commas between."
HEAD_BYTES = 100_000


class JsonLines(LineTable):
    def _header(self, expected: Sequence[str]) -> list[str]:
        """The keys of the first rows: a row may leave out what is missing. An expected key is looked for further."""
        names: dict[str, None] = {}
        unseen = set(map(folded, expected))
        met, spellings, size = set[str](), dict[str, str](), 0
        with self._text() as file:
            lines = ((number, line) for number, line in enumerate(file, 1) if not self._is_blank(line))
            for number, line in lines:
                size += len(line)
                if not names and (line.lstrip().startswith("[") or line.strip() == "{"):
                    raise file_error(self.path, "this is not JSON Lines", ONE_ON_EACH_LINE, number)
                with contextlib.suppress(ValueError):  # it is reported when the rows are read
                    row = self._row(line)
                    for key in [key for key in row if key not in met]:
                        # Two spellings are one column, unless one row has both or the spec reads both.
                        first = spellings.setdefault(folded(key), key)
                        if first in row or key in expected:
                            names[key] = None
                        unseen.discard(folded(key))
                    met.update(row)
                if size >= HEAD_BYTES * (100 if unseen else 1):
                    break
        return list(names) or list(expected)

    def _row(self, line: str) -> dict[str, Any]:
        try:
            row = json.loads(line.lstrip("\ufeff"))  # files that were joined have a byte order mark each
        except json.JSONDecodeError as error:
            raise ValueError(f"not valid JSON at column {error.pos + 1}: {error.msg}", ONE_ON_EACH_LINE) from None
        except RecursionError:
            raise ValueError("its lists are nested too deeply") from None
        if not isinstance(row, dict):
            raise ValueError("should be a JSON object", ONE_ON_EACH_LINE)
        return row

    def _cells(self, rows: list[dict[str, Any]], positions: dict[str, int]) -> dict[str, pa.Array]:
        keys = {name: name.removeprefix(KEPT) for name in positions}
        wanted = set(keys.values())
        with contextlib.suppress(KeyError):
            values = {key: [row[key] for row in rows] for key in wanted}
            return {name: self.array(name, values[key]) for name, key in keys.items()}
        others = other_spellings(rows, wanted)
        try:
            return {name: self.array(name, key_values(rows, key, others)) for name, key in keys.items()}
        except ValueError as error:
            raise file_error(self.path, str(error), "Rename one of them.") from None


def other_spellings(rows: list[dict[str, Any]], wanted: Set[str]) -> dict[str, list[str]]:
    """The keys of these rows that are not exactly a wanted one, by their folded form."""
    found: dict[str, list[str]] = {}
    for key in set().union(*rows) - wanted:
        found.setdefault(folded(key), []).append(key)
    return found


def key_values(rows: list[dict[str, Any]], key: str, others: dict[str, list[str]], absent: Any = None) -> list[Any]:
    """Each row's value under the key itself, or else under the one other spelling of it that the row has."""
    if not others or not (spellings := set(others.get(folded(key), ()))):
        return [row.get(key, absent) for row in rows]
    values = []
    for row in rows:
        found = [key] if key in row else sorted(spellings.intersection(row))
        if len(found) > 1:
            raise ValueError(f"a row has both {quoted(found[0])} and {quoted(found[1])}, and either may be `{key}`")
        values.append(row[found[0]] if found else absent)
    return values
