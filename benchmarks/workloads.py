"""The workloads: each is a spec, random batches, and the same network in plain PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import pipeline
from benchmarks import baselines
from benchmarks.forecaster import MixerForecaster

Batch = dict[str, np.ndarray]
SPECS = Path(__file__).with_name("specs")
IDS_IN_A_ROW = {"words": 30, "day": 1, "slot": 1}
SORTED_BATCHES = 50  # how many a loader sorts together, when it groups rows by length


def equal_lengths(rng: np.random.Generator, batches: int, rows: int) -> np.ndarray:
    return np.full((batches, rows), 100)


def field_counts(rng: np.random.Generator, batches: int, rows: int) -> np.ndarray:
    return np.full((batches, rows), baselines.Dcn.FIELDS)


def ragged_lengths(rng: np.random.Generator, batches: int, rows: int) -> np.ndarray:
    return rng.lognormal(4.3, 0.8, (batches, rows)).clip(5, 500).astype(np.int64)


def grouped_lengths(rng: np.random.Generator, batches: int, rows: int) -> np.ndarray:
    """Evenly spaced batches among those that sorting ragged rows gives."""
    ordered = np.sort(ragged_lengths(rng, SORTED_BATCHES, rows), None).reshape(SORTED_BATCHES, rows)
    return ordered[((np.arange(batches) + 0.5) / batches * SORTED_BATCHES).astype(int)]


@dataclass(frozen=True)
class Inputs:
    """A spec, and the batches that both sides get."""

    file: str
    epoch_steps: int  # in an epoch of `pipeline run`, for each second that a run is to be timed for
    lengths: Callable[[np.random.Generator, int, int], np.ndarray] = equal_lengths
    distinct_rows: int = 0  # to take in turn, so that a large table's rows are not in the cache from their last use

    def load(self, *overrides: str) -> tuple[pipeline.Spec, pipeline.Graph]:
        spec = pipeline.load(SPECS / self.file, overrides=overrides)
        return spec, pipeline.check(spec)

    def batches(self, graph: pipeline.Graph, rows: int, count: int) -> list[Batch]:
        rng = np.random.default_rng(0)
        return [_random_batch(graph, lengths, rng) for lengths in self.lengths(rng, count, rows)]

    def timed_batches(self, graph: pipeline.Graph, rows: int) -> list[Batch]:
        count = 1 if self.lengths is equal_lengths else 4
        return self.batches(graph, rows, max(count, min(self.distinct_rows // rows, 1024)))


def _random_batch(graph: pipeline.Graph, lengths: np.ndarray, rng: np.random.Generator) -> Batch:
    batch: Batch = {}
    rows = len(lengths)
    for name, type in graph.inputs.items():
        if type.kind == "dense":
            batch[name] = rng.standard_normal((rows, type.size), np.float32)
        elif type.kind == "sparse":
            batch[f"{name}.counts"] = np.full(rows, IDS_IN_A_ROW[name])
            batch[f"{name}.ids"] = rng.integers(type.size, size=rows * IDS_IN_A_ROW[name])
        elif type.levels:
            batch[f"{name}.lengths"] = lengths
            batch[name] = rng.integers(type.size, size=lengths.sum())
        else:
            batch[name] = rng.integers(type.size, size=rows)
    return batch


@dataclass(frozen=True)
class Workload:
    name: str
    inputs: Inputs
    baseline: type[baselines.Baseline]
    cuda_baseline: type[baselines.Baseline] | None = None  # where another form is faster on a GPU
    overrides: tuple[str, ...] = ()  # of our side alone, which then has no equal in PyTorch
    inference_rows: int | None = 256  # in the larger batch; None leaves it out of that table

    def baseline_for(self, device: str) -> type[baselines.Baseline]:
        return self.cuda_baseline if device == "cuda" and self.cuda_baseline else self.baseline


def _with_peepholes(workload: Workload) -> Workload:
    return replace(workload, name=f"{workload.name}_peepholes", overrides=("peepholes=true",), inference_rows=None)


_HORIZONS = Workload("horizons", Inputs("horizons.yaml", 50), baselines.Horizons)
_TEXT = Workload("text", Inputs("text.yaml", 4), baselines.Text, inference_rows=64)
_RAGGED, _GROUPED = Inputs("text.yaml", 4, ragged_lengths), Inputs("text.yaml", 4, grouped_lengths)
WORKLOADS = {
    each.name: each
    for each in [
        Workload("towers", Inputs("towers.yaml", 300), baselines.Towers),
        _HORIZONS,
        replace(_HORIZONS, name="horizons_stacked", baseline=baselines.StackedHorizons, inference_rows=None),
        _with_peepholes(_HORIZONS),
        Workload("clicks", Inputs("clicks.yaml", 600, distinct_rows=32_768), baselines.Clicks),
        Workload("dcn", Inputs("dcn.yaml", 100, field_counts, distinct_rows=32_768), baselines.Dcn),
        Workload("forecaster", Inputs("forecaster.yaml", 100), MixerForecaster),
        _TEXT,
        _with_peepholes(_TEXT),
        Workload("text_ragged", _RAGGED, baselines.SplitText, baselines.PackedText, inference_rows=64),
        Workload("text_grouped", _GROUPED, baselines.Text, inference_rows=None),
        Workload("transformer", Inputs("transformer.yaml", 8), baselines.Transformer, inference_rows=32),
    ]
}
