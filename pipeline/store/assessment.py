"""Scores with what puts them in context: a baseline, segments, the importance of columns, and drift."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from pipeline.data.drift import ColumnDrift, drift_rows
from pipeline.store.scores import Scores, aligned, figure_text, finite_or_none

TableRows = list[list[str]]  # the first is the heading


@dataclass(frozen=True, eq=False)
class Assessment(Scores):
    """The result of `evaluate`. It equals any `Scores` that has the same figures."""

    baseline: Scores | None = None  # of a constant answer for these rows
    segments: dict[str, dict[str, "Assessment"]] = field(default_factory=dict)  # by column, then by its value
    importance: dict[str, dict[str, float]] = field(default_factory=dict)  # by column: each figure's change
    drift: Sequence[ColumnDrift] = ()

    def __eq__(self, other: object) -> bool:
        is_scores = isinstance(other, Scores)
        return is_scores and all(getattr(self, key) == getattr(other, key) for key in ("rows", "losses", "metrics"))

    def to_json(self, full: bool = False) -> dict[str, Any]:
        """As `metrics.json` has a split, with any segments and importance. `full` adds the baseline and the drift."""
        more = {
            "baseline": full and self.baseline and finite_or_none(self.baseline.figures),
            "segments": {
                column: {value: each.to_json(full) for value, each in parts.items()}
                for column, parts in self.segments.items()
            },
            "importance": {column: finite_or_none(changes) for column, changes in self.importance.items()},
            "drift": full and [each.to_json() for each in self.drift],
        }
        return super().to_json() | {key: value for key, value in more.items() if value}

    def baseline_text(self, figure: str) -> str:
        figures = self.baseline.figures if self.baseline else {}
        return figure_text(figures[figure]) if figure in figures else ""

    def segment_tables(self) -> Iterator[TableRows]:
        """A table for each segmented column."""
        for column, parts in self.segments.items():
            rows = [[column, "rows", *self.figures]]
            for value, each in parts.items():
                rows.append([value, f"{each.rows:,}", *map(each._beside_baseline, self.figures)])
            yield rows

    def _beside_baseline(self, figure: str) -> str:
        own, baseline = figure_text(self.figures.get(figure, math.nan)), self.baseline_text(figure)
        return f"{own} ({baseline})" if baseline else own

    def importance_table(self) -> TableRows:
        rows = [[column, *map(_change_text, changes.values())] for column, changes in self.importance.items()]
        return rows and [["change if shuffled", *next(iter(self.importance.values()))], *rows]

    def __str__(self) -> str:
        scores = [[name, figure_text(value), self.baseline_text(name)] for name, value in self.figures.items()]
        scores.append(["rows", f"{self.rows:,}", ""])
        if self.baseline:
            scores.insert(0, ["", "model", "baseline"])
        tables = [scores, *self.segment_tables(), self.importance_table(), drift_rows(self.drift)]
        return "\n\n".join(aligned(each) for each in tables if each)


def _change_text(change: float) -> str:
    return "+" * (change > 0) + figure_text(change)
