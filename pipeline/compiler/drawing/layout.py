"""A layered graph layout: each box is in a row below what it reads. An arrow takes a slot in each row between."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from pipeline.compiler.drawing.folding import Box

GAP, PASSING_WIDTH, SWEEPS = 18, 4, 4


@dataclass(eq=False)
class Slot:
    row: int
    width: float
    x: float = 0  # its middle
    above: list["Slot"] = field(default_factory=list)
    below: list["Slot"] = field(default_factory=list)


@dataclass
class Layout:
    slots: dict[Box, Slot]
    arrows: list[list[Slot]]  # each from its source, through the rows that it passes, to its target
    back_edges: list[tuple[Slot, Slot]]  # from one iteration of a loop to the next
    width: float
    rows: int


def _rows(boxes: Sequence[Box]) -> dict[Box, int]:
    rows: dict[Box, int] = {}
    for box in boxes:
        rows[box] = max((rows[each] + 1 for each in box.reads if each in rows), default=0)
    first_use: dict[Box, int] = {}
    for box in boxes:
        for each in box.reads:
            first_use[each] = min(rows[box], first_use.get(each, rows[box]))
    # An input stands just above its first reader.
    return rows | {box: row - 1 for box, row in first_use.items() if box.role == "input"}


def _arrange(row: list[Slot], wanted: Mapping[Slot, float]) -> None:
    """Place slots as near to their wanted positions as they can be without overlapping."""
    row.sort(key=wanted.__getitem__)
    edge = -float("inf")
    for slot in row:
        slot.x = max(wanted[slot], edge + slot.width / 2)
        edge = slot.x + slot.width / 2 + GAP
    drift = fmean(slot.x - wanted[slot] for slot in row)
    for slot in row:
        slot.x -= drift


def lay_out(boxes: Sequence[Box], widths: Mapping[Box, float]) -> Layout:
    slots = {box: Slot(row, widths[box]) for box, row in _rows(boxes).items()}
    rows: list[list[Slot]] = [[] for _ in range(max(slot.row for slot in slots.values()) + 1)]
    arrows, back_edges = [], []
    trails = {box: [slot] for box, slot in slots.items()}  # arrows from one box share their way down
    for box, slot in slots.items():
        rows[slot.row].append(slot)
        for trail in (trails[each] for each in box.reads):
            if trail[0].row >= slot.row:
                back_edges.append((trail[0], slot))
                continue
            for row in range(trail[-1].row + 1, slot.row):
                trail.append(Slot(row, PASSING_WIDTH, above=[trail[-1]]))
                trail[-2].below.append(trail[-1])
                rows[row].append(trail[-1])
            arrows.append([*trail[: slot.row - trail[0].row], slot])
            arrows[-1][-2].below.append(slot)
            slot.above.append(arrows[-1][-2])
    for sweep in range(2 * SWEEPS + 1):
        for members in filter(None, rows[:: -1 if sweep % 2 else 1]):
            near = {slot: (slot.below if sweep % 2 else slot.above) or slot.below or [slot] for slot in members}
            _arrange(members, {slot: fmean(each.x for each in others) for slot, others in near.items()})
    everything = [slot for members in rows for slot in members]
    left = min(slot.x - slot.width / 2 for slot in everything)
    for slot in everything:
        slot.x -= left
    return Layout(slots, arrows, back_edges, max(slot.x + slot.width / 2 for slot in everything), len(rows))
