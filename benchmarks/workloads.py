"""The five workloads: a spec, a baseline, and random batches."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks import baselines
from pipeline.compiler.checker import check
from pipeline.compiler.spec import Spec, load_spec
from pipeline.ir.graph import Graph

Batch = dict[str, np.ndarray]
SPECS = Path(__file__).with_name("specs")
IDS_IN_A_ROW = {"words": 30, "day": 1, "slot": 1}


def _hundred(rng: np.random.Generator, rows: int) -> np.ndarray:
    return np.full(rows, 100)


def _ragged(rng: np.random.Generator, rows: int) -> np.ndarray:
    return rng.lognormal(4.3, 0.8, rows).clip(5, 500).astype(np.int64)


@dataclass(frozen=True)
class Workload:
    name: str
    file: str
    baseline: Callable[[], baselines.Baseline]
    lengths: Callable[[np.random.Generator, int], np.ndarray] = _hundred
    overrides: tuple[str, ...] = ()
    distinct_rows: int = 0  # to take in turn, so that a large table's rows are not in the cache from their last use

    def load(self, *overrides: str) -> tuple[Spec, Graph]:
        spec = load_spec(SPECS / self.file, [*self.overrides, *overrides])
        return spec, check(spec)

    def variants(self) -> list["Workload"]:
        """Itself and, if it has LSTMs, the same with peepholes, against the same baseline."""
        if "peepholes" not in (SPECS / self.file).read_text():
            return [self]
        return [self, replace(self, name=f"{self.name}, peepholes", overrides=("peepholes=true",))]

    def batches(self, graph: Graph, rows: int, count: int) -> list[Batch]:
        rng = np.random.default_rng(0)
        return [self._batch(graph, rows, rng) for _ in range(count)]

    def _batch(self, graph: Graph, rows: int, rng: np.random.Generator) -> Batch:
        batch: Batch = {}
        for name, type in graph.inputs.items():
            if type.kind == "dense":
                batch[name] = rng.standard_normal((rows, type.size), np.float32)
            elif type.kind == "sparse":
                batch[f"{name}.counts"] = np.full(rows, IDS_IN_A_ROW[name])
                batch[f"{name}.ids"] = rng.integers(type.size, size=rows * IDS_IN_A_ROW[name])
            elif type.levels:
                lengths = batch[f"{name}.lengths"] = self.lengths(rng, rows)
                batch[name] = rng.integers(type.size, size=lengths.sum())
            else:
                batch[name] = rng.integers(type.size, size=rows)
        return batch


WORKLOADS = {
    each.name: each
    for each in [
        Workload("towers", "towers.yaml", baselines.Towers),
        Workload("horizons", "horizons.yaml", baselines.Horizons),
        Workload("clicks", "clicks.yaml", baselines.Clicks, distinct_rows=32_768),
        Workload("text", "text.yaml", baselines.Text),
        Workload("text_ragged", "text.yaml", baselines.Text, _ragged),
    ]
}
