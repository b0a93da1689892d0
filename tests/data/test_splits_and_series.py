"""Held-out rows, windows and horizons."""

import random

import numpy as np
import pytest

from pipeline.compiler.schema.data import Reading, Series
from pipeline.data import read_rows, sorting
from pipeline.data.errors import RowLog
from pipeline.data.series_survey import survey_series
from pipeline.data.time_steps import usual_season
from pipeline.syntax.diagnostics import PipelineError

SPLITS = ("train", "validation", "test")
NUMBER = "x: {type: ids, size: 100000}"
STEPS = NUMBER + ", past: {type: ids, size: 400, from: x, window: 3}, next: {type: ids, size: 400, from: x, ahead: 2}"


@pytest.fixture
def table(write):
    rows = [f"{x},user{x % 100},2024-01-{1 + x // 50:02}" for x in range(1000)]
    random.Random(0).shuffle(rows)
    write("a.csv", "\n".join(["x,user,day", *rows]))


def parts(loaded):
    return [set(loaded.values("x", split)) for split in SPLITS]


def test_by_fraction(load, table):
    train, validation, test = parts(load(NUMBER, "train: a.csv, validation: 0.1, test: 0.2"))
    assert (len(train), len(validation), len(test)) == pytest.approx((700, 100, 200), abs=2)
    assert len(train | validation | test) == len(train) + len(validation) + len(test) == 1000


def test_by_group(load, table):
    rule = "{fraction: 0.25, group: user}"
    users = [{x % 100 for x in part} for part in parts(load(NUMBER, f"train: a.csv, validation: {rule}, test: {rule}"))]
    assert sum(map(len, users)) == 100 and all(15 < len(each) < 35 for each in users[1:])


def test_by_time(load, table):
    data = "train: a.csv, validation: {fraction: 0.1, time: day}, test: {start: 2024-01-17, time: day, gap: 2d}"
    assert parts(load(NUMBER, data)) == [set(range(600)), set(range(600, 700)), set(range(800, 1000))]


def test_an_empty_split_is_told(load, table):
    splits = load(NUMBER, "train: a.csv, test: {where: {user: nobody}}").splits
    assert splits.test is None and "`data.test` has no rows" in splits.warnings[0].message


@pytest.mark.parametrize("chunk_bytes", [1 << 20, 400])
def test_windows_and_horizons_stay_within_a_series(load, write, monkeypatch, chunk_bytes):
    monkeypatch.setattr(sorting, "CHUNK_BYTES", chunk_bytes)
    known = {(shop, hour) for shop in range(4) for hour in range(40) if (hour * 7 + shop) % 11}
    rows = [
        {"shop": shop, "t": f"2024-01-{1 + t // 24:02} {t % 24:02}:00", "x": shop * 100 + t}
        for shop, t in sorted(known)
    ]
    random.Random(0).shuffle(rows)
    path = write("a.jsonl", rows)
    loaded = load(STEPS, "train: a.jsonl, series: {time: t, group: shop, every: 1h}")

    def at(shop, hour):
        hours = [t for s, t in known if s == shop]
        return shop * 100 + max([t for t in hours if t <= hour], default=min(hours))

    whole = [(s, t) for s, t in sorted(known) if (s, t + 2) in known and at(s, t - 2) % 100 <= t - 2]
    assert loaded.values("x") == [at(*each) for each in whole]
    assert loaded.values("past") == [[at(s, t - 2), at(s, t - 1), at(s, t)] for s, t in whole]
    assert loaded.values("next") == [at(s, t + 2) for s, t in whole]
    # To predict, every row has a window, and the order is the file's.
    past = [step for each in read_rows(path, loaded.encoders, ["past"]) for step in each.batch.arrays["past"]]
    assert past == [at(row["shop"], row["x"] % 100 - back) for row in rows for back in (2, 1, 0)]


def test_no_training_horizon_reaches_a_held_out_time(load, write):
    write("a.csv", "x\n" + "\n".join(map(str, range(100))))
    loaded = load(STEPS, "train: a.csv, series: {time: x}, validation: 0.2, test: 0.2")
    assert [(min(part), max(part)) for part in parts(loaded)] == [(2, 57), (60, 77), (80, 97)]


FORECAST = "past: {type: dense, from: sold, window: 3}, plan: {type: dense, from: offer, ahead: 1}"
HISTORY = "t;sold;offer\n" + "".join(f"{t};{t},5;{t * 10}\n" for t in range(5))


@pytest.mark.parametrize("chunk_bytes", [1 << 20, 1])
def test_a_forecast_is_asked_for_with_future_rows_and_all_padding_is_told(load, write, monkeypatch, chunk_bytes):
    monkeypatch.setattr(sorting, "CHUNK_BYTES", chunk_bytes)
    write("a.csv", HISTORY)
    encoders, log = load(FORECAST, "train: a.csv, series: {time: t, every: 1}").encoders, RowLog()
    path = write("b.csv", HISTORY.replace("2;2,5;20\n", "") + "6;;60\n5;;50\n")
    parts = list(read_rows(path, encoders, ["past", "plan"], keep=["sold"], log=log))
    past, plan = (np.concatenate([rows.batch.arrays[name] for rows in parts]) for name in ("past", "plan"))
    assert past.reshape(-1, 3)[3:].tolist() == [[1.5, 3.5, 4.5], [4.5, 4.5, 4.5], [3.5, 4.5, 4.5]]
    assert plan.ravel().tolist() == [10, 10, 40, 50, 60, 60]
    assert [cell for rows in parts for cell in rows.kept["sold"].to_pylist()] == ["0,5", "1,5", "3,5", "4,5", "", ""]
    told = "\n".join(map(str, log.close()))
    assert "in the windows of: `sold.last_3` (2 of 6)" in told
    assert "padded with its first row: `sold.last_3` (2 of 6)" in told
    assert "replaced by the last known one: `offer.ahead_1` (2 of 6)" in told
    assert "replaced by the last known value: `sold` (2 of 6)" in told
    with pytest.raises(PipelineError, match=r"row 3: input `past` \(column `sold`\) has a missing value"):
        list(read_rows(write("c.csv", HISTORY.replace("2,5", "")), encoders, ["past"]))


def test_repeated_times_are_told(load, write):
    write("a.csv", "x,t,shop\n" + "".join(f"{t},{t},{shop}\n" for t in range(9) for shop in "ab"))
    told = [str(each) for each in load(STEPS, "train: a.csv, series: {time: t}").splits.warnings]
    assert any("same time in `t`" in each and "a.csv:3" in each and "series.group" in each for each in told)
    assert "same time" not in str(load(STEPS, "train: a.csv, series: {time: t, group: shop}").splits.warnings)


def test_a_spreadsheets_serial_numbers_are_named_as_the_cause(load, write):
    write("a.csv", "x,t\n" + "".join(f"{day},{45000 + day}\n" for day in range(9)))
    with pytest.raises(PipelineError, match=r"(?s)1 apart, and `every` is 86400.*serial numbers as dates"):
        load(STEPS, "train: a.csv, series: {time: t, every: 1d}")
    with pytest.raises(PipelineError, match=r"(?s)should be a date, but is `45000`.*serial numbers as dates"):
        load("t: {type: sparse, date: [month]}", "train: a.csv")


def test_spellings_of_a_group(load, write):
    shops = ["7", "7.0"] * 3 + ["Oslo", "OSLO"]
    write("a.csv", "x,shop\n" + "".join(f"{x},{shop}\n" for x, shop in enumerate(shops)))
    loaded = load(STEPS, "train: a.csv, series: {time: x, group: shop}")
    assert loaded.values("past") == [[0, 1, 2], [1, 2, 3]]
    assert "`Oslo` and `OSLO` in `data.series.group` are taken as two series" in str(loaded.splits.warnings)


@pytest.mark.parametrize(
    ("shop", "said"),
    [
        ("7.00", "`7` and `7.00` in `data.series.group` are taken as two series"),
        ("7E+00", "`7` and `7E+00` in `data.series.group` are taken as two series"),
        ("", "rows with an empty cell in `data.series.group` are taken as a series of their own"),
    ],
)
def test_a_row_that_falls_out_of_its_series_is_told(load, write, shop, said):
    write("a.csv", "x,shop\n" + "".join(f"{x},{shop if x == 8 else 7}\n" for x in range(9)))
    assert said in str(load(STEPS, "train: a.csv, series: {time: x, group: shop}").splits.warnings)


def test_init_counts_series_as_training_does(write):
    path = write("a.csv", "t,shop\n" + "".join(f"{t},{shop}\n" for t, shop in enumerate(["7", "7.0"] * 5)))
    found = survey_series(path, Reading(), "t", ["shop"], [])
    assert (found.count, found.every) == (1, 1)


@pytest.mark.parametrize(("every", "season"), [(1, 1), (5, 1), (0.5, 1), ("1min", 1440), ("1h", 24), ("1d", 7)])
def test_numbered_steps_have_no_season(every, season):
    assert usual_season(Series(time="t", every=every)) == season


def test_a_class_that_only_held_out_rows_have_is_still_a_class(load, write):
    write("a.csv", "x,fold\napple,0\npear,0\nquince,1\n")
    loaded = load("x: {type: ids, classes: auto}", "train: a.csv, validation: {where: {fold: 1}}")
    assert loaded.encoders["x"].names == ("apple", "pear", "quince") and loaded.values("x", "validation") == [2]
    assert "no training row has the class `quince`" in loaded.splits.warnings[0].message


def test_a_range_of_columns_that_takes_in_the_label_is_told(load, write):
    write("a.csv", "low,y,high\n1,2,3\n")
    layers = "guess: {op: fc, input: x, size: 1}, cost: {op: squared_error, input: guess, label: y}"
    loaded = load("x: {type: dense, from: low..high}, y: {type: dense, size: 1}", "train: a.csv", layers)
    assert "same cells of `y`" in loaded.splits.warnings[0].message


def test_a_file_may_hold_its_windows(load, write):
    write("a.csv", "x\n" + "\n".join(map(str, range(9))))
    encoders = load(STEPS, "train: a.csv, series: {time: x}").encoders
    (rows,) = read_rows(write("b.jsonl", [{"x.last_3": [4, 5, 6]}]), encoders, ["past"])
    assert rows.batch.arrays["past"].tolist() == [4, 5, 6]


@pytest.mark.parametrize(
    ("content", "data", "message"),
    [
        ("x,t\n1,1\n2,1\n", "series: {time: t, every: 1}", "row 2: another row of its series.*group"),
        ("x,t\n1,2\n-1,1\n", "series: {time: t}", "a.csv:3: error: row 2: input `x` has the id -1"),
        ("x,t\n1,2\n1,\n1,3\n", "series: {time: t}", "row 2: the time `t` is missing"),
        ("x,t\n1,1\n", "series: {time: t}", "no rows to train on.*without a whole window"),
        ("x,t\n1,1\n", "series: {time: t}, test: {where: {x: 1}}", "windows overlap"),
        ("x,t\n1,1\n", "series: {time: t}, test: {fraction: 0.1, time: x}", "windows overlap"),
        ("x,t\n1,1\n", "test: 0.1", "spec.yaml:1:.*needs `data.series`"),
    ],
)
def test_mistakes_in_a_series(load, write, content, data, message):
    write("a.csv", content)
    with pytest.raises(PipelineError, match=f"(?s){message}"):
        load(STEPS, f"train: a.csv, {data}")
