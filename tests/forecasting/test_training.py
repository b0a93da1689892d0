"""`init --horizon`, scaling by series, calibration and the report."""

import json
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest

import pipeline
from tests.forecasting.series import write

EXAMPLE_DATA = Path(__file__).parents[2] / "specs/data/chicago.csv.gz"
DAYS = [date(2023, 1, 2) + timedelta(day) for day in range(200)]
MONTHS = [f"{2000 + month // 12}-{month % 12 + 1:02}" for month in range(120)]


def table(times, shops=("a",)):
    rng = np.random.default_rng(0)
    rows = [
        f"{time},{shop},{rng.poisson(20 * (number + 1) * (1 + promo))},{promo},{rng.normal():.3f}"
        for number, shop in enumerate(shops)
        for time, promo in zip(times, rng.integers(0, 2, len(times)), strict=True)
    ]
    Path("history.csv").write_text("\n".join(["when,shop,sales,promo,noise", *rows]) + "\n")


def init(cli, *options, code=0):
    return cli("init", "history.csv", "--target", "sales", "--horizon", 3, *options, code=code)


@pytest.mark.parametrize(
    ("times", "every", "season", "calendar"),
    [
        (DAYS, 86_400, 7, ["weekday"]),
        ([day for day in DAYS if day.weekday() < 5 and day.day != 1], "1bd", 5, ["weekday"]),
        ([f"{day} {hour:02}:00" for day in DAYS[:5] for hour in range(24)], 3600, 24, ["hour"]),
        ([DAYS[0] + timedelta(7 * week) for week in range(160)], 604_800, 52, ["month"]),
        (MONTHS, "1mo", 12, ["month"]),
        (MONTHS[::3], "1q", 4, ["month"]),
        (range(1900, 2000), 1, 1, None),
        ([day for day in DAYS if day.day % 5 in (0, 2)], None, 1, None),
    ],
)
def test_init_finds_the_series_and_their_step(cli, times, every, season, calendar):
    table(times, shops=("a", "b"))
    init(cli, *["--time", "when"] * (every == 1))
    spec = pipeline.load("spec.yaml")
    assert (spec.data.series.time, spec.data.series.group, spec.data.series.every) == ("when", ["shop"], every)
    assert pipeline.check(spec).nodes["error"].layer.season == season
    assert getattr(spec.inputs.get("calendar"), "date", None) == calendar
    assert not any(each.ahead and "promo" in each.columns for each in spec.inputs.values())


def test_init_refuses_what_it_cannot_forecast(cli):
    table(DAYS[:12])
    assert "too short" in init(cli, code=1).err
    table(DAYS, shops=("a", "a"))
    assert "with --group" in init(cli, code=1).err
    table(range(100))
    assert "with --time" in init(cli, code=1).err
    assert "Did you mean `promo`" in init(cli, "--time", "when", "--known", "prmo", code=1).err
    assert "need --horizon" in cli("init", "history.csv", "--target", "sales", "--known", "promo", code=2).err


def test_the_spec_of_init_learns_what_is_known_ahead(cli):
    table(DAYS, shops=("a", "b", "c"))
    init(cli, "--known", "promo", "--set", "data.test.start=2023-06-20")
    assert "Stretched" in cli("run", "spec.yaml", "--out", "run", "--set", "train.epochs=8").err
    scores = json.loads(Path("run/metrics.json").read_text())
    assert scores["validation"]["metrics"]["error.coverage"] == pytest.approx(0.8, abs=0.01)
    test, backtest = scores["test"]["metrics"], pipeline.backtest("run").overall
    assert test["error.mae"] < 0.5 * test["error.naive_mae"]
    for name in ("mae", "naive_mae", "wape", "coverage"):
        assert backtest[name] == pytest.approx(test[f"error.{name}"], rel=1e-5)
    page = Path("run/report.html").read_text()
    assert "Coverage of the 80% band" in page and page.count('class="first band"') == 6

    Path("plans.csv").write_text("when,promo\n2023-07-21,0\n2023-07-22,1\n2023-07-23,0\n")
    found = pipeline.forecast("run/model.onnx", "history.csv", future="plans.csv").to_arrow()
    np.testing.assert_allclose(found["p50"], np.outer([20, 40, 60], [1, 2, 1]).ravel(), rtol=0.3)


BY_SERIES = """
inputs:
  history: {type: dense, from: y, window: 2}
  future: {type: dense, from: y, window: 1, ahead: 1}
  level: {type: dense, from: shop, moments_of: y}
layers:
  scaled: {op: standardize, input: history, moments: level}
  mixed: {op: mix_steps, input: scaled, length: 1}
  scores: {op: fc, input: mixed, size: 2}
  forecast: {op: negative_binomial, input: scores, moments: level}
  cost: {op: negative_binomial_nll, input: forecast, label: future}
  moments: {op: activation, input: level, act: abs}
data:
  train: history.csv
  series: {time: t, group: shop, every: 1}
  test: {start: 200}
train: {epochs: 4, batch_size: 16, optimizer: {name: adam, learning_rate: 0.05}, schedule: cosine}
"""


def test_counts_scaled_by_the_training_rows_of_their_series(cli):
    counts = np.random.default_rng(0).poisson([[5], [500]], (2, 220))
    rows = (f"{shop},{step},{count}" for shop, own in zip("ab", counts, strict=True) for step, count in enumerate(own))
    write(BY_SERIES, "\n".join(["shop,t,y", *rows]))
    cli("run", "spec.yaml", "--out", "run")
    Path("new.csv").write_text("shop,t,y\na,0,4\na,1,6\nb,0,490\nb,1,510\nc,0,1\nc,1,1\n")
    result = cli("predict", "run/model.onnx", "--data", "new.csv", "--outputs", "moments")
    trained = counts[:, :199]  # the horizon of the next step is in the test period
    wanted = [[each.mean(), each.std()] for each in (*trained, trained)]
    np.testing.assert_allclose([json.loads(line)["moments"] for line in result.out.splitlines()[::2]], wanted, 0.01)
    assert "taken as unknown: `shop` (2 of 6)" in result.err
    a, b, _ = pipeline.forecast("run", "new.csv")
    assert [a["mean"], b["mean"]] == pytest.approx([5, 500], rel=0.15)
    assert all(a[name] == round(a[name]) for name in ("p10", "p50", "p90")) and a["p10"] < a["p50"] < a["p90"]


@pytest.mark.slow
def test_the_first_spec_for_the_stations_of_chicago(cli):
    options = "--horizon", 14, "--known", "holiday,temp", "--set", "data.test.start=2016-01-01"
    cli("init", EXAMPLE_DATA, "--target", "riders", *options)
    cli("run", "spec.yaml", "--out", "run")
    scores = pipeline.backtest("run").overall
    assert scores["mae"] <= 0.7 * scores["naive_mae"] and 0.76 <= scores["coverage"] <= 0.84
