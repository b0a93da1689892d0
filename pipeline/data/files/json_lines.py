"""JSON Lines: an object on each line."""

import contextlib
import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from pipeline.compiler.schema.column_names import folded
from pipeline.data.cells.scalars import from_python
from pipeline.data.errors import file_error
from pipeline.data.files.table import LineTable

ONE_ON_EACH_LINE = "JSON Lines has one whole object on each line, with no brackets around them or commas between."
HEAD_BYTES = 100_000


class JsonLines(LineTable):
    def _header(self, expected: Sequence[str]) -> list[str]:
        """The keys of the first rows: a row may leave out what is missing. An expected key is looked for further."""
        names: dict[str, None] = {}
        unseen = set(map(folded, expected))
        size = 0
        with self._text() as file:
            lines = ((number, line) for number, line in enumerate(file, 1) if not self._is_blank(line))
            for number, line in lines:
                size += len(line)
                if not names and (line.lstrip().startswith("[") or line.strip() == "{"):
                    raise file_error(self.path, "this is not JSON Lines", ONE_ON_EACH_LINE, number)
                with contextlib.suppress(ValueError):  # it is reported when the rows are read
                    new = [key for key in self._row(line) if key not in names]
                    names |= dict.fromkeys(new)
                    unseen.difference_update(map(folded, new))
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
        keys = {name: self.names[position] for name, position in positions.items()}
        return {name: from_python([row.get(key) for row in rows]) for name, key in keys.items()}
