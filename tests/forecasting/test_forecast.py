"""`pipeline forecast`, and the server's `/forecast`."""

import csv
import json
import warnings
from pathlib import Path

import pyarrow.csv
import pytest
from starlette.testclient import TestClient

import pipeline
from pipeline.api.engines import open_session
from pipeline.api.forecasting import forecaster_of
from pipeline.exporting.interface import Interface
from pipeline.serving.app import Service
from pipeline.serving.limits import Limits
from tests.forecasting.series import FORECASTS, LATER, NAIVE, PAST, SPEC, write

FORECAST = ("forecast", "spec.yaml", "--data", "history.csv")


def rows_of(result):
    return [json.loads(line) for line in result.out.splitlines()]


def test_future_rows_give_what_is_known_ahead(cli):
    write()
    result = cli(*FORECAST)
    assert rows_of(result) == FORECASTS and not result.err
    cli("export", "spec.yaml", "-o", "model.onnx")
    assert list(pipeline.forecast("model.onnx", "history.csv")) == FORECASTS
    assert pipeline.forecast("model.onnx", pyarrow.csv.read_csv("history.csv")).to_arrow().to_pylist() == FORECASTS
    cli(*FORECAST, "-o", "next.csv")
    assert Path("next.csv").read_text().splitlines()[1] == '"a","2024-03-01",1,1011,1031,1051'
    assert "history.csv" in cli(*FORECAST, "-o", "history.csv", code=1).err


def test_a_second_file_gives_what_is_known_ahead(cli):
    write(history=PAST + "a,2024-03-01,,7\n")
    Path("own.csv").write_text("shop;date;sales;promo\n" + LATER.replace(",", ";"))
    assert rows_of(cli(*FORECAST, "--future", "own.csv")) == FORECASTS
    Path("shared.csv").write_text("date,promo\n2024-03-02,2000\n2024-02-29,3000\n2024-03-01,1000\n2020-01-01,5\n")
    assert [row["p50"] for row in rows_of(cli(*FORECAST, "--future", "shared.csv"))] == [1031, 2032, 3329, 1301]
    Path("misnamed.csv").write_text("store,date,sales,promo\n" + LATER)
    assert "need the columns of `data.series.group`" in cli(*FORECAST, "--future", "misnamed.csv", code=1).err


@pytest.mark.parametrize(
    ("history", "said"),
    [
        (PAST, "needs `promo` for 2 steps ahead, and the series `a` has no row for step 1, at 2024-03-01"),
        (PAST + LATER.replace("b,2024-02-29,,3000\n", ""), "the series `b` has no row for step 1, at 2024-02-29"),
        (PAST + LATER.replace("2000", ""), "row 8: input `promo` has a missing value"),
        (PAST.replace(",20,", ",,") + LATER, "row 3: input `history` (column `sales`) has a missing value"),
        (PAST + LATER + "a,2024-02-29,1,0\n", "in the same step of time"),
        ("shop,date,sales,promo\n" + LATER, "no row with a value in `sales`"),
    ],
)
def test_nothing_is_made_up(cli, history, said):
    write(history=history)
    assert said in cli(*FORECAST, "-o", "next.csv", code=1).err
    assert not Path("next.csv").exists()


def test_what_is_padded_or_left_out_is_told(cli):
    write(history=PAST.replace("b,2024-02-26,100,0\n", "").replace(",20,", ",,") + LATER + "c,2024-03-01,,0\n")
    result = cli(*FORECAST, "--set", "data.drop_missing=sales")
    assert rows_of(result) == FORECASTS
    for said in ("padded with its first row: `sales.last_3` (1 of 2)", "repeat the step before", "have no `sales`"):
        assert said in result.err


def test_a_history_of_several_chunks(cli, monkeypatch):
    monkeypatch.setattr("pipeline.data.files.table.CHUNK_BYTES", 400)
    monkeypatch.setattr("pipeline.data.sorting.CHUNK_BYTES", 1000)
    rows = [f"s{shop:02},{step},{100 * shop + step}" for step in range(7) for shop in range(30)]
    write(NAIVE.replace("every: 1", "every: 1, group: shop"), "\n".join(["shop,t,y", *rows]))
    wanted = [(f"s{shop:02}", 6 + horizon, horizon, 100 * shop + 6) for shop in range(30) for horizon in (1, 2)]
    assert [tuple(row.values()) for row in rows_of(cli(*FORECAST))] == wanted


@pytest.mark.parametrize(
    ("every", "times", "later"),
    [
        ("1mo", ["2023-11", "2023-12"], ["2024-01-01", "2024-02-01"]),
        ("1mo", ["2023-11-30", "2023-12-31"], ["2024-01-31", "2024-02-29"]),
        ("1mo", ["2023-01-28", "2023-02-28"], ["2023-03-28", "2023-04-28"]),
        ("1mo", ["2024-03-01T00:00+01:00", "2024-04-01T00:00+02:00"], [f"2024-0{n}-01T00:00:00+02:00" for n in (5, 6)]),
        ("1q", ["2023-06-30", "2023-09-30"], ["2023-12-31", "2024-03-31"]),
        ("1q", ["2023Q3", "2023-Q4"], ["2024-01-01", "2024-04-01"]),
        ("1y", ["2019-07-01", "2020-07-01"], ["2021-07-01", "2022-07-01"]),
        ("1bd", ["2024-03-01", "2024-03-04"], ["2024-03-05", "2024-03-06"]),
        ("1bd", ["2024-03-06", "2024-03-07"], ["2024-03-08", "2024-03-11"]),
        ("12h", ["2024-03-06 00:00", "2024-03-06 12:00"], ["2024-03-07T00:00:00", "2024-03-07T12:00:00"]),
        ("5", ["1990", "1995"], [2000, 2005]),
        ("null", ["2024-03-06", "2024-03-09"], [None, None]),
    ],
)
def test_the_times_of_the_steps(cli, every, times, later):
    write(NAIVE.replace("every: 1", f"every: {every}"), f"t,y\n{times[0]},1\n{times[1]},2\n")
    result = cli(*FORECAST)
    assert [row["t"] for row in rows_of(result)] == later and not result.err


def test_calendar_steps_in_windows(cli):
    spec = NAIVE.replace("every: 1", "every: 1mo").replace(
        "layers:", "layers:\n  window: {op: from_sequence, input: history}"
    )
    write(spec, "t,y\n2023-01-31,1\n2023-02-28,2\n2023-03-31,3\n2023-06-30,6\n")
    found = rows_of(cli("predict", "spec.yaml", "--data", "history.csv", "--outputs", "window"))
    assert [row["window"] for row in found] == [[1, 1], [1, 2], [2, 3], [3, 6]]
    write(NAIVE.replace("every: 1", "every: 1bd"), "t,y\n2024-03-01,1\n2024-03-02,2\n")
    assert "2024-03-02, a weekend day" in cli(*FORECAST, code=1).err


def test_a_transformed_label_is_forecast_in_its_own_units(cli):
    spec = NAIVE.replace("window: 2", "log: true, standardize: true, window: 2") + "train: {epochs: 0}\n"
    spec = spec.replace("  last:", "  unused: {op: affine, input: history}\n  last:").replace(
        "t: history, h", "t: unused, h"
    )
    write(spec, "t,y\n" + "".join(f"{step},{[10, 5000][step % 2]}\n" for step in range(12)))
    cli("run", "spec.yaml", "--out", "run")
    found = pipeline.forecast("run/model.onnx", "history.csv").to_arrow()
    assert found["forecast"].to_pylist() == pytest.approx([5000, 5000], rel=1e-4)


def test_a_distribution_gives_quantiles_and_its_mean(cli):
    spec = SPEC.replace("[median, gap, gap]", "[median, gap]").replace("op: quantile_loss", "op: gaussian_nll")
    write(spec.replace("op: quantiles", "op: gaussian, levels: [0.025, 0.975]"))
    row = rows_of(cli(*FORECAST))[0]
    assert list(row)[3:] == ["p2.5", "p97.5", "mean"]
    assert list(row.values())[3:] == pytest.approx([1031 - 39.2, 1031 + 39.2, 1031], abs=0.01)


def test_another_model_is_refused(cli):
    write(NAIVE.replace(", ahead: 2", ""), "t,y\n1,1\n2,2\n")
    assert "the model is not a forecaster" in cli(*FORECAST, code=1).err


def test_the_server_takes_raw_rows(tmp_path):
    write(folder=tmp_path)
    session = open_session(tmp_path / "spec.yaml", "cpu")
    service = Service(session, "shops", Limits(rows=2), forecaster=forecaster_of(Interface.of_file(session)))
    rows = [
        {key: int(cell) if cell.isdigit() else cell for key, cell in row.items() if cell}
        for row in csv.DictReader((PAST + LATER).splitlines())
    ]
    with TestClient(service) as client:
        for request in (rows, {"history": rows[:6], "future": rows[6:]}):
            assert client.post("/forecast", json=request).json() == {"rows": FORECASTS, "warnings": []}
        short = [rows[0], *rows[2:]]
        assert "padded with its first row" in client.post("/forecast", json=short).json()["warnings"][-1]
        for request, status, said in [
            (rows[:6], 400, "has no row for step 1"),
            ([], 400, "no row with a value"),
            ({"rows": rows}, 400, '"history"'),
            ([1], 400, "each an object"),
            ([{"date": "2024-01-01"}], 400, "the table has no columns `shop`"),
            ([*rows, rows[0] | {"date": "soon"}], 400, "row 11: input `day`"),
            ([*rows, rows[0] | {"sales": {"a": 1}}], 400, "cannot hold an object"),
            ([*rows, *(row | {"shop": "c"} for row in rows if row["shop"] == "a")], 413, "--max-rows"),
        ]:
            response = client.post("/forecast", json=request)
            assert response.status_code == status and said in response.json()["error"], response.text
        assert "/forecast" in client.get("/openapi.json").json()["paths"]


def test_rows_are_dropped_as_in_training_by_a_column_that_no_input_reads(cli):
    spec = NAIVE.replace("how: last", "how: mean") + "  drop_missing: checked\n"
    write(spec, "t,y,checked\n1,10,yes\n2,900,\n3,30,yes\n")
    assert [row["forecast"] for row in pipeline.forecast("spec.yaml", "history.csv")] == [20, 20]
    without_column = [{"t": 1, "y": 10}, {"t": 2, "y": 50}]
    assert [row["forecast"] for row in pipeline.forecast("spec.yaml", without_column)] == [30, 30]


def test_a_batch_predictor_warns_that_its_windows_end_with_the_batch(cli):
    write(NAIVE, "t,y\n1,10\n2,20\n")
    predictor = pipeline.BatchPredictor("spec.yaml")
    with pytest.warns(pipeline.DataWarning) as caught:
        predictor(pyarrow.csv.read_csv("history.csv"))
    assert any("`y.last_2` is made from the rows of one batch" in str(each.message) for each in caught)
    with warnings.catch_warnings(action="error"):
        assert predictor(pyarrow.table({"y.last_2": [[10, 20]]}))["forecast"].to_pylist() == [[20, 20]]
