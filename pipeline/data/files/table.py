"""What every format shares: opening a file, and finding the spec's columns among its own."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

import pyarrow as pa

from pipeline.compiler.schema.column_names import escape_dots, folded
from pipeline.data.cells.scalars import from_python
from pipeline.data.chunk import CHUNK_BYTES, KEPT, Chunk, File
from pipeline.data.errors import RowLog, file_error, in_file, listing, quoted
from pipeline.data.files.parts import FilePart
from pipeline.syntax.diagnostics import Diagnostic, PipelineError, closest

TITLE_LINES = 50  # in which a header is looked for
EMPTY_ROW = "in which every cell is empty"
_PARTITION = re.compile(r"([^=]+)=(.*)")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class Table(ABC):
    """One data file, of any format. Its columns are those of its header, and then those in its folders' names."""

    noun = "file"  # what messages call it

    def __init__(self, file: File, expected: Sequence[str]) -> None:
        self.file, self.path, self.reading = file, file.path, file.reading
        self.part = FilePart(self.path)  # what `read` covers
        partitions = _partitions(self.path)
        in_folders = set(map(folded, partitions))
        with self._explained():
            header = self._header([name for name in expected if folded(name) not in in_folders])
        self.width = len(header)
        # Each column costs some calls for each chunk, so a wide file gets larger chunks.
        self.chunk_bytes = CHUNK_BYTES * min(1 + self.width // 200, 32)
        in_header = set(map(folded, header))
        self._partitions = {name: value for name, value in partitions.items() if folded(name) not in in_header}
        self.names = [*header, *self._partitions] if header else []
        self._exact: dict[str, list[int]] = {}
        self._alike: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            self._exact.setdefault(name, []).append(position)
            self._alike.setdefault(folded(name), []).append(position)

    @abstractmethod
    def _header(self, expected: Sequence[str]) -> list[str]: ...

    @abstractmethod
    def _chunks(self, positions: dict[str, int], log: RowLog) -> Iterator[Chunk]: ...

    def cuts(self, part_bytes: int) -> list[int]:
        """Where the parts after the first start, for parts of about this size or more."""
        return []

    def only(self, part: FilePart) -> Self:
        """A table that reads one part of this file."""
        table = copy(self)
        table.part, table.file = part, replace(self.file, seen=part.cursor.seen)
        return table

    def read(self, columns: Sequence[str], log: RowLog) -> Iterator[Chunk]:
        """Chunks of these columns. One that is named `KEPT + column` is left exactly as the file has it."""
        if not self.names:
            return
        found = self.positions([name.removeprefix(KEPT) for name in columns])
        positions = {name: found[name.removeprefix(KEPT)] for name in columns}
        constants = {name: self._partitions[self.names[at]] for name, at in positions.items() if at >= self.width}
        with self._explained():
            for chunk in self._chunks({name: at for name, at in positions.items() if name not in constants}, log):
                for name, value in constants.items():
                    chunk.cells[name] = pa.repeat(pa.scalar(value, pa.string()), len(chunk))
                yield chunk

    def array(self, column: str, values: list[Any]) -> pa.Array:
        """Python values as a column's cells. A kept column of several types or of lists is held as JSON text."""
        types = set(map(type, values)) - {type(None)} if column.startswith(KEPT) else set()
        if len(types) > 1 or types & {list, dict}:
            return pa.array([json.dumps(each if each == each else None) for each in values], pa.json_())
        return from_python(values, self.file.notation(column))

    def has(self, column: str) -> bool:
        return folded(column) in self._alike

    def positions(self, columns: Sequence[str]) -> dict[str, int]:
        if absent := [name for name in columns if not self.has(name)]:
            raise PipelineError(self._lacks(absent))
        found = {name: self._exact.get(name) or self._alike[folded(name)] for name in columns}
        for name, places in found.items():
            if len(places) > 1:
                message = f"columns {places[0] + 1} and {places[1] + 1} are both called `{name}`"
                raise file_error(self.path, message, "Rename one of them.")
        return {name: places[0] for name, places in found.items()}

    def _lacks(self, absent: Sequence[str]) -> Diagnostic:
        message = f"the {self.noun} has no column{'s' * (len(absent) > 1)} {_listed(absent)}"
        match = closest(absent[0], self.names)
        fix = match and f"Did you mean `{match}`?"
        if match and escape_dots(match) != match:
            fix = f"To name the one column `{match}`, and not a range, write `{escape_dots(match)}`."
        notes = (f"Its columns are {_listed(self.names)}.",)
        return Diagnostic(message, in_file(self.path), notes, fix, code="no-column")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (UnicodeError, pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
            if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
                fix = "Save it as UTF-8, or set `data.encoding`, as in `cp1252` or `utf-16`."
                raise file_error(self.path, f"the file is not {self.reading.encoding} text", fix) from None
            raise file_error(self.path, f"cannot read the file: {str(error).splitlines()[0]}") from None


def _partitions(path: Path) -> dict[str, str | None]:
    """The columns in the names of a file's folders, as Hive, Spark and DuckDB write them: `sales/region=north/`."""
    matches = filter(None, map(_PARTITION.fullmatch, path.parent.parts))
    return {unquote(match[1]): None if match[2] == _NULL_PARTITION else unquote(match[2]) for match in matches}


def _listed(names: Sequence[str]) -> str:
    return listing([quoted(name) for name in names])
