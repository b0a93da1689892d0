"""The distribution that a prediction describes, and its quantiles, computed with numpy."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from statistics import NormalDist
from typing import Literal

import numpy as np

from pipeline.syntax.diagnostics import Diagnostic, PipelineError

USUAL_LEVELS = (0.1, 0.5, 0.9)


@dataclass(frozen=True)
class Distribution:
    """A row of a prediction is one number, some quantiles, or a mean and a measure of spread."""

    kind: Literal["point", "quantiles", "gaussian", "negative_binomial"] = "point"
    levels: tuple[float, ...] = ()  # of the quantiles that it gives, rising

    @property
    def has_mean(self) -> bool:
        return self.kind in ("gaussian", "negative_binomial")

    @property
    def width(self) -> int:
        return 2 if self.has_mean else len(self.levels) or 1

    @property
    def band(self) -> float:
        """The share of labels that should lie between the outermost quantiles; 0 if there is no such band."""
        return round(self.levels[-1] - self.levels[0], 9) if self.levels else 0.0

    def require_libraries(self) -> None:
        if self.kind == "negative_binomial" and not find_spec("scipy"):
            fix = "Run: pip install 'pipeline-nn[forecast]'"
            raise PipelineError(Diagnostic("the quantiles of a negative binomial need scipy", fix=fix))

    def quantiles(self, rows: np.ndarray) -> np.ndarray:
        """[rows, levels], from [rows, width]. A point forecast has one column."""
        return self._at(rows, self.levels) if self.has_mean else rows

    def median(self, rows: np.ndarray) -> np.ndarray:
        """[rows]: the median or, of quantiles that lack it, the one nearest to it."""
        if self.has_mean:
            return self._at(rows, [0.5])[:, 0]
        return rows[:, np.abs(np.array(self.levels or [0.5]) - 0.5).argmin()]

    def _at(self, rows: np.ndarray, levels: Sequence[float]) -> np.ndarray:
        mean, spread = np.hsplit(rows.astype(np.float64), 2)
        if self.kind == "gaussian":
            return mean + spread * [NormalDist().inv_cdf(level) for level in levels]
        self.require_libraries()
        from scipy.stats import nbinom

        return nbinom.ppf(levels, 1 / spread, 1 / (1 + spread * mean))


def quantile_name(level: float) -> str:
    """`p10` for 0.1."""
    return f"p{level * 100:g}"
