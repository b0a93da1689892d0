"""Parts of a file that can be read on their own."""

from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pipeline.data.notation import Conventions


@dataclass
class Cursor:
    """What a part must know of the parts before it. Reading the part moves it on."""

    rows: int = 0
    lines: int = 0
    overrun: int = 0  # the bytes by which a quoted cell has run on into this part
    seen: dict[str, Conventions] = field(default_factory=dict)  # by column, in this file
    positions: dict[str, Counter[str]] = field(default_factory=dict)  # of each random split, in all files

    def start_file(self) -> None:
        self.rows, self.lines, self.overrun, self.seen = 0, 0, 0, {}

    def with_seen(self, seen: dict[str, Conventions]) -> "Cursor":
        """A copy that shares nothing with its arguments."""
        return deepcopy(replace(self, seen=seen))

    def reads_as(self, other: "Cursor") -> bool:
        """Whether a part has the same cells, with the same meaning, from either."""
        return self.overrun == other.overrun and _equal(self.seen, other.seen, Conventions())

    def splits_as(self, other: "Cursor") -> bool:
        """Whether a part's rows go to the same splits from either."""
        return _equal(self.positions, other.positions, Counter())

    def numbers_as(self, other: "Cursor") -> bool:
        """Whether a part's rows and lines get the same numbers from either."""
        return (self.rows, self.lines) == (other.rows, other.lines)

    def advance(self, start: "Cursor", end: "Cursor") -> None:
        """Move on as another cursor has, over the same part."""
        self.rows += end.rows - start.rows
        self.lines += end.lines - start.lines
        self.overrun, self.seen = end.overrun, end.seen
        for split, dealt in end.positions.items():
            self.positions.setdefault(split, Counter()).update(dealt - start.positions.get(split, Counter()))


@dataclass(frozen=True)
class FilePart:
    """A range of a Parquet file's row groups, or the lines of a text file that start in a range of its bytes."""

    path: Path
    start: int = 0
    stop: int | None = None  # None for the file's last part
    cursor: Cursor = field(default_factory=Cursor)


def _equal(first: dict[str, Any], second: dict[str, Any], default: object) -> bool:
    return all(first.get(key, default) == second.get(key, default) for key in first.keys() | second.keys())
