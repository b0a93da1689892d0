"""Statistics of parts of the rows merge into those of all rows."""

import pickle

import numpy as np
import pytest

from pipeline.data import drift
from pipeline.data.encoders import statistics


def merged(make, parts):
    whole = make()
    for part in parts:
        summary = make()
        summary.add(*part)
        whole.merge(pickle.loads(pickle.dumps(summary)))
    return whole


def test_moments_of_uneven_parts_with_missing_values():
    rows = np.random.default_rng(0).normal(1e6, 3, (500, 2))
    rows[:40, 0] = np.nan
    found = merged(lambda: statistics.RunningMoments(2), [[part] for part in np.split(rows, [30, 30, 31, 400])])
    np.testing.assert_allclose([found.mean, found.deviation], [np.nanmean(rows, 0), np.nanstd(rows, 0)], rtol=1e-9)


def test_samples_of_parts_that_are_kept_whole_merge_into_the_sample_of_all_rows(monkeypatch):
    monkeypatch.setattr(statistics, "SAMPLED_ROWS", 1000)
    rows, whole = np.arange(9000.0)[:, None], statistics.Reservoir(1)
    whole.add(rows)
    np.testing.assert_equal(merged(lambda: statistics.Reservoir(1), zip(np.split(rows, 10))).rows, whole.rows)


@pytest.mark.parametrize("sizes", [(90_000, 10_000), (10_000, 90_000), (500, 99_500)])
def test_a_sample_weighs_each_part_by_its_rows(monkeypatch, sizes):
    monkeypatch.setattr(statistics, "SAMPLED_ROWS", 4000)
    monkeypatch.setattr(drift, "SAMPLED_VALUES", 2000)
    parts, profiler = [np.full((size, 1), float(at)) for at, size in enumerate(sizes)], drift.Profiler()
    for part in parts:
        own = drift.Profiler()
        own.add_numbers("x", part)
        profiler.merge(own)
    for values in (merged(lambda: statistics.Reservoir(1), zip(parts)).rows, profiler.samples["x"].values):
        assert len(values) <= 4000 and values.mean() == pytest.approx(sizes[1] / sum(sizes), abs=0.02)


def test_a_word_that_is_rare_in_each_part_counts_by_its_total():
    parts = [(["a", "b"], [1, 2]), (["a", "c"], [2, 1])]
    assert merged(lambda: statistics.WordCounts(None), parts).commonest(min_count=2) == ["a", "b"]


def test_category_sums():
    found = merged(statistics.CategorySums, [("a", np.ones(3)), ("b", np.ones(3)), ("a", np.arange(3.0))])
    np.testing.assert_equal(found, {"a": [1, 2, 3], "b": [1, 1, 1]})


def test_past_the_limit_the_rarest_words_are_dropped(monkeypatch):
    monkeypatch.setattr(statistics, "COUNTED_WORDS", 10)
    monkeypatch.setattr(statistics, "WAITING_WORDS", 0)
    parts = [([f"rare {part}", "common", "é"], [1, 2, 2]) for part in range(100)]
    words = merged(lambda: statistics.WordCounts(None), parts).commonest(min_count=1)
    assert words[:2] == ["common", "é"] and len(words) <= 10
