"""SVG and Mermaid. Names stay text in both."""

import re
from html import escape
from itertools import pairwise

from pipeline.compiler.drawing.folding import Box, boxes
from pipeline.compiler.drawing.layout import Slot, lay_out
from pipeline.compiler.spec import Spec
from pipeline.ir.graph import Graph

FILLS = {"input": "#dcecfb", "layer": "#ffffff", "output": "#ddf3e0", "loss": "#fde6d8", "metric": "#eee6f8"}
INK = "#4a5563"
HEIGHT, PITCH, MARGIN, LETTER = 42, 76, 36, 7.3  # pixels; LETTER is that of a 12-pixel monospace font


def mermaid(spec: Spec, graph: Graph) -> str:
    found = boxes(spec, graph)
    number = {box: index for index, box in enumerate(found)}

    def quoted(text: str) -> str:
        return re.sub(r"[^\w .,:\[\]()]", lambda odd: f"#{ord(odd[0])};", text)

    lines = [f'n{number[box]}["{quoted(box.title)}<br>{quoted(box.detail)}"]:::{box.role}' for box in found]
    for box in found:
        for source in box.reads:
            arrow = "-->" if number[source] < number[box] else "-.->"
            lines.append(f"n{number[source]} {arrow} n{number[box]}")
    lines += [f"classDef {role} fill:{fill},stroke:{INK},color:#111" for role, fill in FILLS.items()]
    return "\n    ".join(["flowchart TD", *lines]) + "\n"


def _top(slot: Slot) -> int:
    return slot.row * PITCH


def _arrow(way: list[Slot]) -> str:
    steps = [f"M{way[0].x:.0f} {_top(way[0]) + HEIGHT}"]
    for before, slot in pairwise(way):
        middle = _top(slot) - (PITCH - HEIGHT) // 2
        curve = f"C{before.x:.0f} {middle} {slot.x:.0f} {middle} {slot.x:.0f} {_top(slot) - 6}"
        steps.append(f"V{_top(before) + HEIGHT}{curve}")
    return f'<path d="{"".join(steps)}v6"/>'


def _back_edge(source: Slot, target: Slot) -> str:
    (x, y), (u, v) = ((each.x + each.width / 2, _top(each) + HEIGHT // 2) for each in (source, target))
    far = max(x, u) + MARGIN
    return f'<path stroke-dasharray="4 3" d="M{x:.0f} {y + 8}C{far:.0f} {y + 16} {far:.0f} {v - 16} {u:.0f} {v - 8}"/>'


def _box(box: Box, slot: Slot) -> str:
    def card(shift: int) -> str:
        place = f'x="{slot.x - slot.width / 2 + shift:.0f}" y="{_top(slot) + shift}"'
        size = f'width="{slot.width:.0f}" height="{HEIGHT}"'
        return f'<rect {place} {size} rx="6" fill="{FILLS[box.role]}" stroke="{INK}"/>'

    def line(text: str, drop: int, style: str) -> str:
        shown = "".join(each if each.isprintable() else "?" for each in text)  # XML has no control characters
        return f'<text x="{slot.x:.0f}" y="{_top(slot) + drop}" {style}>{escape(shown)}</text>'

    cards = card(4) + card(0) if box.names[1:] else card(0)
    return cards + line(box.title, 17, 'font-weight="bold" fill="#111"') + line(box.detail, 33, f'fill="{INK}"')


def svg(spec: Spec, graph: Graph) -> str:
    found = boxes(spec, graph)
    layout = lay_out(found, {box: max(len(box.title), len(box.detail)) * LETTER + 20 for box in found})
    width, height = round(layout.width + 2 * MARGIN), layout.rows * PITCH
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="{-MARGIN} {(HEIGHT - PITCH) // 2} {width} {height}" role="img" '
        'font-family="monospace" font-size="12" text-anchor="middle">',
        f"<title>{escape(spec.name)}</title>",
        '<marker id="head" markerWidth="7" markerHeight="7" refX="6" refY="3" orient="auto">'
        f'<path d="M0 0L6 3L0 6z" fill="{INK}"/></marker>',
        f'<g fill="none" stroke="{INK}" marker-end="url(#head)">',
        *map(_arrow, layout.arrows),
        *(_back_edge(*pair) for pair in layout.back_edges),
        "</g>",
        *(_box(box, slot) for box, slot in layout.slots.items()),
        "</svg>\n",
    ]
    return "\n".join(parts)
