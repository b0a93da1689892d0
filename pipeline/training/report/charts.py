"""Charts as inline SVG. Every text that they are given is escaped here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Literal

import numpy as np

WIDTH, HEIGHT = 360, 260
LEFT, RIGHT, TOP, BOTTOM = 62, 346, 10, 218  # the edges of the plotted area
MOST_POINTS = 1000


@dataclass(frozen=True)
class Trace:
    name: str  # for the legend, which leaves out one that has none
    x: Sequence[float] | np.ndarray
    y: Sequence[float] | np.ndarray
    style: Literal["line", "marked", "dots", "guide", "band"] = "line"  # a band is a filled outline
    colour: Literal["first", "second"] = "first"

    def points(self) -> np.ndarray:
        """[points, 2]: the finite ones, thinned evenly."""
        found = np.column_stack([self.x, self.y]).astype(np.float64)
        found = found[np.isfinite(found).all(1)]
        return found[np.linspace(0, len(found) - 1, min(len(found), MOST_POINTS)).round().astype(int)]


class _Axis:
    def __init__(self, values: np.ndarray, start: float, stop: float) -> None:
        low, high = float(values.min()), float(values.max())
        if high - low <= abs(high) * 1e-6:
            margin = abs(high) / 10 or 1
            low, high = low - margin, high + margin
        power = 10.0 ** math.floor(math.log10((high - low) / 5))
        step = next(power * each for each in (1, 2, 5, 10) if (high - low) / (power * each) <= 6)
        self.ticks = [step * each for each in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)]
        self._span = start, stop

    def __call__(self, value: float) -> str:
        return f"{np.interp(value, [self.ticks[0], self.ticks[-1]], self._span):.1f}"


def _tick(value: float) -> str:
    for unit, letter in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= unit:
            return f"{value / unit:.6g}{letter}"
    return f"{value:.6g}"


def figure(title: str, body: str) -> str:
    return f"<figure><figcaption>{escape(title)}</figcaption>{body}</figure>"


def chart(title: str, x_name: str, y_name: str, *series: Trace) -> str:
    """A figure with the traces, or an empty string if there is nothing finite to draw."""
    drawn = [(each, points) for each in series if len(points := each.points())]
    if all(each.style == "guide" for each, _ in drawn):
        return ""
    everything = np.concatenate([points for _, points in drawn])
    across, up = _Axis(everything[:, 0], LEFT, RIGHT), _Axis(everything[:, 1], BOTTOM, TOP)
    parts = []
    for tick in across.ticks:
        parts.append(f'<path class="grid" d="M{across(tick)} {TOP}V{BOTTOM}"/>')
        parts.append(f'<text x="{across(tick)}" y="{BOTTOM + 16}">{_tick(tick)}</text>')
    for tick in up.ticks:
        parts.append(f'<path class="grid" d="M{LEFT} {up(tick)}H{RIGHT}"/>')
        parts.append(f'<text class="end" x="{LEFT - 6}" y="{up(tick)}" dy="4">{_tick(tick)}</text>')
    parts.append(f'<text x="{(LEFT + RIGHT) / 2}" y="{HEIGHT - 6}">{escape(x_name)}</text>')
    parts.append(f'<text transform="translate(11 {(TOP + BOTTOM) / 2}) rotate(-90)">{escape(y_name)}</text>')
    for each, points in drawn:
        places = [f"{across(x)} {up(y)}" for x, y in points]
        if each.style != "dots":
            parts.append(f'<path class="{each.colour} {each.style}" d="M{"L".join(places)}"/>')
        if each.style in ("marked", "dots") or len(places) == 1:
            kind = "dots" if each.style == "dots" else "marks"
            parts.append(f'<path class="{each.colour} {kind}" d="{"".join(f"M{place}h0" for place in places)}"/>')
    legend = " ".join(f'<span class="key {each.colour}">{escape(each.name)}</span>' for each, _ in drawn if each.name)
    picture = f'<svg class="chart" viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{escape(title)}">'
    return figure(title, f"{picture}{''.join(parts)}</svg>{legend}")


def table(rows: Sequence[Sequence[str]], shades: np.ndarray | None = None) -> str:
    """An HTML table whose first row and column are headings. `shades`, from 0 to 1, tint the other cells."""
    heading, *body = rows
    lines = ["".join(f"<th>{escape(cell)}</th>" for cell in heading)]
    for row, (name, *cells) in enumerate(body):
        line = f"<th>{escape(name)}</th>"
        for column, cell in enumerate(cells):
            shade = "" if shades is None else f' style="background:rgb(37 99 235/{shades[row, column] * 0.6:.2f})"'
            line += f"<td{shade}>{escape(cell)}</td>"
        lines.append(line)
    return f'<div class="wide"><table>{"".join(f"<tr>{line}</tr>" for line in lines)}</table></div>'
