"""A row gets the same answer and the same warnings, in whichever form it is given."""

import warnings

import numpy as np
import pandas as pd
import pytest

import pipeline

SPEC = """
inputs:
  listed: {type: sparse, from: [day, moment, zoned, time], vocabulary: auto}
  hashed: {type: sparse, from: [day, moment, zoned, time], hash: 1000}
  amounts: {type: dense, from: [share, price, plain]}
  y: {type: dense, size: 1}
layers:
  out: {op: fc, input: [listed, hashed, amounts], size: 1}
  cost: {op: squared_error, input: out, label: y}
data: {train: rows.csv}
train: {steps: 1}
"""
MOMENTS = pd.date_range("2024-03-30", periods=6, freq="10h")
ROWS = pd.DataFrame(
    {
        "day": MOMENTS.normalize(),
        "moment": MOMENTS,
        "zoned": MOMENTS.tz_localize("UTC").tz_convert("Europe/London"),  # its offset changes
        "time": MOMENTS.time,
        "share": "5%",
        "price": "$3",
        "plain": 1,
        "y": 1.0,
    }
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cells")
    ROWS.to_csv(folder / "rows.csv", index=False)
    ROWS.to_parquet(folder / "rows.parquet")
    (folder / "spec.yaml").write_text(SPEC)
    return folder


@pytest.fixture(scope="module", params=["rows.csv", "rows.parquet"])
def model(folder, request):
    spec = pipeline.load(folder / "spec.yaml", overrides={"data.train": folder / request.param})
    run = pipeline.train(spec, folder / f"run of {request.param}", device="cpu", quiet=True)
    return pipeline.Predictor(run.folder / "model.onnx", device="cpu")


def test_a_timestamp_is_one_category_however_it_is_given(folder, model):
    wanted = model.predict(folder / "rows.csv")["out"]
    assert len(np.unique(wanted)) == len(ROWS)
    for rows in (folder / "rows.parquet", ROWS, ROWS.to_dict("records")):
        np.testing.assert_allclose(model.predict(rows)["out"], wanted, atol=1e-6)


@pytest.mark.parametrize(
    ("cells", "said"),
    [
        ({"share": 0.05}, "`share` has percent signs in the training data and not here"),
        ({"plain": "100%"}, "`plain` has percent signs here and not in the training data"),
        ({"price": "€3"}, "`price` mixes the currencies"),
        ({"price": 3}, None),
    ],
)
def test_a_dict_is_warned_of_a_change_of_unit_as_a_table_is(model, cells, said):
    table = ROWS[:1].assign(**cells)
    for rows in (table, table.to_dict("records")):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model.predict(rows)
        assert [said in str(each.message) for each in caught] == [True] * bool(said)
