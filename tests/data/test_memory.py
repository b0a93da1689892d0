"""Tables in memory are read exactly as the same rows in a file."""

import datetime
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from pipeline import PipelineError, parse
from pipeline.data import fit_encoders, read_rows
from pipeline.data.files.memory import Frame

SPEC = """
inputs:
  numbers: {type: dense, from: [price, count], fill: mean, standardize: true}
  city: {type: ids, vocabulary: auto}
  floor: {type: ids, vocabulary: auto}
  day: {type: sparse, date: [weekday, month]}
  tags: {type: sparse, vocabulary: auto, split: "|"}
  pair: {type: dense, size: 2}
layers:
  out: {op: fc, input: [numbers, day, tags, pair], size: 1}
data: {train: rows.jsonl}
"""
ROWS = [
    {"price": 1.5, "count": 1, "city": "Oslo", "floor": 3, "day": "2024-01-31", "tags": ["a", "b"], "pair": [1, 2]},
    {"price": None, "count": 2, "city": None, "floor": None, "day": "2024-03-02", "tags": ["b"], "pair": [3, 4]},
    {"price": 0.1, "count": None, "city": "Köln", "floor": 7, "day": None, "tags": [], "pair": [5, 6]},
]


@pytest.fixture
def encode(tmp_path):
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    encoders = fit_encoders(parse(SPEC, folder=tmp_path))

    def arrays(data=tmp_path / "rows.jsonl"):
        (rows,) = read_rows(data if isinstance(data, Path) else Frame.of(data), encoders, encoders.inputs)
        return rows.batch.arrays

    return arrays


def typed_pandas():
    frame = pd.DataFrame(ROWS, index=[7, 3, 9]).astype({"city": "category", "count": "Int64", "price": "float32"})
    return frame.assign(day=pd.to_datetime(frame["day"]))


DATES = pl.col("day").str.to_date()
TABLES = {
    "dicts": lambda: ROWS,
    "dicts that leave keys out": lambda: [{key: each for key, each in row.items() if each is not None} for row in ROWS],
    "dicts of two spellings": lambda: [{key.title(): each for key, each in ROWS[0].items()}, *ROWS[1:]],
    "dicts of numpy's and pandas' values": lambda: [dict(row) for _, row in typed_pandas().iterrows()],
    "dicts with dates": lambda: [ROWS[0] | {"day": datetime.date(2024, 1, 31), "pair": np.array([1, 2])}, *ROWS[1:]],
    "pandas": lambda: pd.DataFrame(ROWS),
    "pandas with types": typed_pandas,
    "pandas with a named index": lambda: pd.DataFrame(ROWS).set_index("city"),
    "pandas with mixed cells": lambda: pd.DataFrame(ROWS).assign(price=["1.5", np.nan, 0.1], floor=[3, pd.NA, "7"]),
    "polars": lambda: pl.DataFrame(ROWS),
    "polars with types": lambda: pl.DataFrame(ROWS).with_columns(pl.col("city").cast(pl.Categorical), DATES),
    "arrow in chunks": lambda: pa.Table.from_batches(pa.Table.from_pylist(ROWS).to_batches(1)),
    "an arrow stream": lambda: pa.Table.from_pylist(ROWS).to_reader(),
}


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_a_table_is_read_as_the_file_is(encode, table):
    np.testing.assert_equal(encode(table()), encode())


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.DataFrame(ROWS).assign(price=[1, "dear", 3]), "the table: error: row 2: .*`dear`"),
        (pd.DataFrame(ROWS).drop(columns="city"), "the table has no column `city`"),
        (pd.concat([pd.DataFrame(ROWS)] * 2, axis=1), "are both called"),
        ([{}, {}], "the rows have no columns"),
        (np.zeros((2, 2)), "cannot read rows from this ndarray"),
        (pd.Series([1, 2]), "cannot read (this Series as a table|rows from this Series)"),  # pandas 3, and pandas 2
    ],
)
def test_a_wrong_table_is_refused(encode, table, message):
    with pytest.raises(PipelineError, match=message):
        encode(table)
