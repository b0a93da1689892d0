"""The figures of one evaluation."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Scores:
    """The losses and metrics of a model on some rows."""

    rows: int
    losses: dict[str, float]  # of each loss layer, per sample
    metrics: dict[str, float]  # NaN where one is undefined

    @property
    def loss(self) -> float:
        """The sum of all losses, per sample."""
        return sum(self.losses.values())

    @property
    def figures(self) -> dict[str, float]:
        """The total loss, if there is one, and the metrics."""
        return ({"loss": self.loss} if self.losses else {}) | self.metrics

    def to_json(self) -> dict[str, Any]:
        losses, metrics = finite_or_none(self.losses), finite_or_none(self.metrics)
        return {"rows": self.rows, **finite_or_none({"loss": self.loss}), "losses": losses, "metrics": metrics}


def finite_or_none(figures: Mapping[str, float]) -> dict[str, float | None]:
    """The figures for JSON, which has no NaN or infinity."""
    return {name: value if math.isfinite(value) else None for name, value in figures.items()}


def figure_text(value: float) -> str:
    if math.isnan(value):
        return "undefined"
    return f"{value:.4f}" if 1e-3 <= abs(value) < 1e5 or not value else f"{value:.3e}"


def score_rows(splits: Mapping[str, Scores]) -> list[list[str]]:
    """A table with a heading, a row for each figure, and a column for each split."""
    columns = [each.figures for each in splits.values()]
    names = dict.fromkeys(name for column in columns for name in column)
    rows = [[name, *(figure_text(column.get(name, math.nan)) for column in columns)] for name in names]
    return [["", *splits], *rows, ["rows", *(f"{each.rows:,}" for each in splits.values())]]


def aligned(rows: list[list[str]], text_columns: int = 1) -> str:
    """A table as text. The first `text_columns` are aligned left, and the others right."""
    columns = []
    for index, cells in enumerate(zip(*rows, strict=True)):
        pad, width = str.ljust if index < text_columns else str.rjust, max(map(len, cells))
        columns.append([pad(cell, width) for cell in cells])
    lines = ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
    return "\n".join(line for line in lines if line)
