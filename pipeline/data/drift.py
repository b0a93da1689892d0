"""Drift: each column's shares of missing, unknown and out-of-range values, against those of the training rows."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from pipeline.syntax.diagnostics import Diagnostic

Flag = Literal["missing", "unknown", "out_of_range"]

SAMPLED_VALUES = 10_000  # of each column, and up to twice as many, give its range
LEAST_RISE = 0.05  # in a share, for it to count as drift
LEAST_TRAINING_SHARE = 0.001  # training rows cannot show that something never happens
SURPRISE = math.log(100)  # a rise counts if chance would give it less than once in 100 times


@dataclass(frozen=True)
class ColumnProfile:
    """What the training rows held in one column."""

    shares: dict[Flag, float]
    bounds: tuple[float, float] | None = None  # a number outside them is out of range


Profile = Mapping[str, ColumnProfile]


@dataclass(frozen=True)
class ColumnDrift:
    """How many of a column's values have one flag."""

    column: str
    kind: Flag
    count: int
    total: int
    training_share: float | None  # None for a model that has no statistics of its training rows
    bounds: tuple[float, float] | None = None

    @property
    def share(self) -> float:
        return self.count / self.total

    @property
    def has_drifted(self) -> bool:
        """Whether the share has risen much, and by more than chance explains (by the Chernoff bound)."""
        if self.training_share is None or self.share < self.training_share + LEAST_RISE:
            return False
        usual = max(self.training_share, LEAST_TRAINING_SHARE)
        pairs = (self.share, usual), (1 - self.share, 1 - usual)
        return self.total * sum(now * math.log(now / before) for now, before in pairs if now) > SURPRISE

    def warning(self) -> Diagnostic:
        what = "out of range ({:.4g} to {:.4g})".format(*self.bounds) if self.bounds else self.kind
        message = f"`{self.column}` has drifted: {self.share:.1%} of its values are {what}"
        fix = "Check its units." if self.bounds else None
        against = f"against {self.training_share:.1%} in training"
        return Diagnostic(f"{message}, {against}", fix=fix, severity="warning", code="drift")

    def to_json(self) -> dict[str, Any]:
        keys = ("column", "kind", "count", "total", "share", "training_share", "has_drifted")
        return {key: getattr(self, key) for key in keys}


def drift_warnings(found: Iterable[ColumnDrift]) -> list[Diagnostic]:
    return [each.warning() for each in found if each.has_drifted]


def drift_rows(found: Iterable[ColumnDrift]) -> list[list[str]]:
    """A table of the shares that are not 0, under a heading; or no rows at all."""
    rows = [
        [
            f"{each.column}: {each.kind.replace('_', ' ')}",
            f"{each.share:.2%}",
            "not recorded" if each.training_share is None else f"{each.training_share:.2%}",
        ]
        for each in found
        if each.count
    ]
    return rows and [["share of values", "here", "in training"], *rows]


@dataclass
class ColumnCounts:
    """Counts the flagged values of some rows."""

    profile: Profile = field(default_factory=dict)
    counts: dict[tuple[str, Flag], tuple[int, int]] = field(default_factory=dict)  # how many, of how many

    def add(self, column: str, kind: Flag, count: int, total: int) -> None:
        old_count, old_total = self.counts.get((column, kind), (0, 0))
        self.counts[column, kind] = old_count + count, old_total + total

    def add_numbers(self, column: str, values: np.ndarray) -> None:
        if (trained := self.profile.get(column)) and trained.bounds:
            self.add(column, "out_of_range", _count_outside(values, *trained.bounds), values.size)

    def merge(self, other: "ColumnCounts") -> None:
        for (column, kind), (count, total) in other.counts.items():
            self.add(column, kind, count, total)

    def flagged(self, kind: Flag) -> dict[str, int]:
        """The count of each column that has any such value."""
        return {column: count for (column, each), (count, _) in self.counts.items() if count and each == kind}

    def drift(self) -> list[ColumnDrift]:
        return [self._drift(*key) for key, (_, total) in sorted(self.counts.items()) if total]

    def warnings(self) -> list[Diagnostic]:
        return drift_warnings(self._drift(*key) for key, (count, _) in self.counts.items() if count)

    def _drift(self, column: str, kind: Flag) -> ColumnDrift:
        if not (trained := self.profile.get(column)):
            return ColumnDrift(column, kind, *self.counts[column, kind], None)
        bounds = trained.bounds if kind == "out_of_range" else None
        return ColumnDrift(column, kind, *self.counts[column, kind], trained.shares.get(kind, 0.0), bounds)


def _count_outside(values: np.ndarray, low: float, high: float) -> int:
    if values.size == 1:  # numpy's calls would take ten times as long, in each column of a one-row request
        return int(values.item() < low or values.item() > high)
    return int(np.count_nonzero((values < np.float64(low)) | (values > np.float64(high))))


class _Sample:
    """A uniform sample of values. Unlike a `Reservoir`, it costs nothing for those that it does not take."""

    def __init__(self) -> None:
        self.values, self.rate, self._random = np.zeros(0, np.float32), 1.0, np.random.default_rng(0)

    def add(self, values: np.ndarray, rate: float = 1.0) -> None:
        """`values` are a sample themselves, taken at this `rate`."""
        self._lower_rate(min(rate, self.rate))
        self.values = np.concatenate([self.values, self._thinned(values, self.rate / rate)])
        if len(self.values) > 2 * SAMPLED_VALUES:
            self._lower_rate(self.rate * SAMPLED_VALUES / len(self.values))

    def _lower_rate(self, rate: float) -> None:
        self.values, self.rate = self._thinned(self.values, rate / self.rate), rate

    def _thinned(self, values: np.ndarray, share: float) -> np.ndarray:
        if share == 1 or not len(values):
            return values
        return values[self._random.integers(len(values), size=self._random.binomial(len(values), share))]


@dataclass
class Profiler(ColumnCounts):
    """Counts a split of the training data, whose ranges are not known yet, and so samples its numbers."""

    samples: dict[str, _Sample] = field(default_factory=lambda: defaultdict(_Sample))

    def add_numbers(self, column: str, values: np.ndarray) -> None:
        self.samples[column].add(values.reshape(-1))

    def merge(self, other: ColumnCounts) -> None:
        super().merge(other)
        for column, sample in other.samples.items() if isinstance(other, Profiler) else ():
            self.samples[column].add(sample.values, sample.rate)

    def to_profile(self, validation: ColumnCounts) -> dict[str, ColumnProfile]:
        """A vocabulary is made from these rows, so only the validation rows show how much is usually unknown."""
        profile = {column: ColumnProfile({}, _bounds(sample.values)) for column, sample in self.samples.items()}
        for each in self.against(profile).drift():
            profile.setdefault(each.column, ColumnProfile({})).shares[each.kind] = each.share
        for each in validation.drift():
            if each.kind == "unknown" and each.column in profile:
                shares = profile[each.column].shares
                shares["unknown"] = max(shares.get("unknown", 0.0), each.share)
        return profile

    def against(self, profile: Profile) -> ColumnCounts:
        """The counts, with those of the sampled numbers that are out of the profile's ranges."""
        found = ColumnCounts(profile, dict(self.counts))
        for column, sample in self.samples.items():
            found.add_numbers(column, sample.values)
        return found


def _bounds(values: np.ndarray) -> tuple[float, float] | None:
    """The 1st to the 99th percentile, widened on each side by their distance.

    Of positive values, the lower bound is at least a tenth of the 1st percentile.
    """
    values = values[np.isfinite(values)].astype(np.float64)
    if not len(values):
        return None
    low, high = np.quantile(values, [0.01, 0.99]).tolist()
    if low == high:  # a rare flag, or a column of mostly zeros
        low, high = float(values.min()), float(values.max())
    width = high - low
    return max(low - width, low / 10) if values.min() > 0 else low - width, high + width
