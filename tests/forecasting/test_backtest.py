"""`pipeline backtest`, against plain loops over the same numbers."""

import json

import numpy as np
import pytest

import pipeline
from tests.forecasting.series import NAIVE, SPEC, write

SALES = np.random.default_rng(0).integers(0, 60, (2, 31)) * [[1], [3]]
HISTORY = "shop,date,sales,promo\n" + "".join(
    f"{shop},2024-01-{day + 1:02},{SALES[number, day]},{day % 3}\n"
    for day in range(31)
    for number, shop in enumerate("ab")
)


def figures(shops, origins, horizons):
    rows = []
    for sales in SALES[shops]:
        for origin in origins:
            scale = np.mean(abs(sales[7 : origin + 1] - sales[: origin + 1 - 7]))
            for step in (origin + horizon for horizon in horizons):
                error = abs(sales[origin] + step % 3 + step + 1 - sales[step])
                rows.append((error, abs(sales[step - 7] - sales[step]), scale, sales[step]))
    error, naive, scale, actual = np.array(rows).T
    found = {"coverage": np.mean(error <= 20)}
    for prefix, each in (("", error), ("naive_", naive)):
        found[f"{prefix}mae"], found[f"{prefix}mase"] = each.mean(), (each / scale).mean()
        found[f"{prefix}wape"] = each.sum() / actual.sum()
    return pytest.approx(found)


def test_scores_by_horizon_and_by_series(cli):
    write(SPEC + "  test: {start: 2024-01-20}\n", HISTORY)
    found, origins = pipeline.backtest("spec.yaml", stride=3), range(19, 29, 3)
    assert (found.origins, found.season, found.band) == (8, 7, 0.8)
    assert found.overall == figures([0, 1], origins, [1, 2])
    assert found.by_horizon == {horizon: figures([0, 1], origins, [horizon]) for horizon in (1, 2)}
    assert found.by_series == {("a",): figures([0], origins, [1, 2]), ("b",): figures([1], origins, [1, 2])}
    assert json.loads(cli("backtest", "spec.yaml", "--json").out)["overall"] == figures([0, 1], range(19, 29), [1, 2])
    assert "naive_mase" in cli("backtest", "spec.yaml").out


def test_steps_that_training_may_have_seen(cli):
    write(SPEC, HISTORY)
    assert "Give `--start`" in cli("backtest", "spec.yaml", code=1).err
    assert "no test period" in cli("backtest", "spec.yaml", "--start", "2024-01-20").err
    write(SPEC + "  test: 0.2\n", HISTORY)
    assert "too good" in cli("backtest", "spec.yaml", "--start", "2024-01-20").err
    assert "too good" not in cli("backtest", "spec.yaml", "--start", "2024-01-26").err
    assert "no origin to test" in cli("backtest", "spec.yaml", "--start", "2024-01-30", code=1).err


def test_steps_without_a_value_are_not_scored(cli):
    write(NAIVE, "t,y\n1,5\n2,5\n3,7\n5,10\n6,\n")
    result = cli("backtest", "spec.yaml", "--start", 1, "--json")
    found = json.loads(result.out)
    assert [each["mae"] for each in found["by_horizon"]] == [2, 3]
    assert found["overall"]["mase"] == 3 and "coverage" not in found["overall"]
    assert "2 forecasts are for steps that have no `y`" in result.err and "MASE leaves out 1" in result.err
