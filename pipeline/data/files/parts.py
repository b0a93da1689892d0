"""Parts of a file that can be read on their own."""

from collections import Counter
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path

from pipeline.data.notation import Conventions


@dataclass
class Cursor:
    """What a part must know of the parts before it. Reading the part moves it on."""

    rows: int = 0
    lines: int = 0
    overrun: int = 0  # the bytes by which a quoted cell has run on into this part
    seen: dict[str, Conventions] = field(default_factory=dict)  # by column, in this file
    # For each random split, the rows of all files so far, by stratum. Copies share it, so it is never changed in place.
    positions: Mapping[str, Counter[str]] = field(default_factory=dict)

    def start_file(self) -> None:
        self.rows, self.lines, self.overrun, self.seen = 0, 0, 0, {}

    def with_seen(self, seen: dict[str, Conventions]) -> "Cursor":
        return replace(self, seen=deepcopy(seen))

    def dealt(self, split: str) -> Counter[str]:
        return self.positions.get(split, Counter())

    def for_part(self, end: "Cursor") -> "Cursor":
        """A copy with only the strata that have rows before `end`. A column may have as many as it has users."""
        positions = {}
        for split, after in end.positions.items():
            before = self.dealt(split)
            positions[split] = Counter({stratum: before[stratum] for stratum in after - before})
        return replace(self, seen={}, positions=positions)

    def reads_as(self, other: "Cursor") -> bool:
        """Whether a part has the same cells, with the same meaning, from either."""
        nothing = Conventions()
        columns = self.seen.keys() | other.seen.keys()
        same_notation = all(self.seen.get(name, nothing) == other.seen.get(name, nothing) for name in columns)
        return same_notation and self.overrun == other.overrun

    def splits_as(self, other: "Cursor", end: "Cursor") -> bool:
        """Whether the rows from here to `end` go to the same splits from either."""
        return all(
            position == other.dealt(split)[stratum]
            for split, positions in self.for_part(end).positions.items()
            for stratum, position in positions.items()
        )

    def numbers_as(self, other: "Cursor") -> bool:
        """Whether a part's rows and lines get the same numbers from either."""
        return (self.rows, self.lines) == (other.rows, other.lines)

    def advance(self, start: "Cursor", end: "Cursor") -> None:
        """Move on as another cursor has, over the same part."""
        self.rows += end.rows - start.rows
        self.lines += end.lines - start.lines
        self.overrun, self.seen = end.overrun, end.seen
        self.positions = {split: self.dealt(split) + (end.dealt(split) - start.dealt(split)) for split in end.positions}


@dataclass(frozen=True)
class FilePart:
    """A range of a Parquet file's row groups, or the lines of a text file that start in a range of its bytes."""

    path: Path
    start: int = 0
    stop: int | None = None  # None for the file's last part
    cursor: Cursor = field(default_factory=Cursor)
