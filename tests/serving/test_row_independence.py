"""A row's answer is the same alone and among any other rows and columns, in every format and from the server."""

import csv
import datetime
import json
import random
import unicodedata

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline.api.engines import onnx_engine
from pipeline.runtime.answers import to_rows
from pipeline.runtime.session import Session
from pipeline.serving.app import Service
from pipeline.serving.limits import Limits
from tests.serving.conftest import exported
from tests.serving.models import as_json, assert_same
from tests.serving.test_requests import post

SPEC = """
inputs:
  numbers: {type: dense, from: [price, rate], fill: mean, standardize: true}
  size: {type: ids, vocabulary: auto}
  city: {type: sparse, vocabulary: auto}
  shop: {type: ids, hash: 97}
  day: {type: sparse, date: [month, weekday, hour]}
  tags: {type: sparse, split: "|", vocabulary: auto}
  note: {type: ids, sequence: true, tokenize: spaces, vocabulary: auto}
layers:
  vectors: {op: embedding, input: note, size: 4}
  mixed: {op: self_attention, input: vectors, heads: 2}
  gist: {op: pool, input: mixed, how: sum}
  guess: {op: fc, input: [numbers, size, city, shop, day, tags, gist], size: 3}
data: {train: rows.jsonl, missing: "?"}
"""
# Columns that the model does not read, with cells that would mislead a reader who looked at them.
DECOYS = {"shelves": ["1,2", "4"], "synced": ["06/25/2024", "12/31/2024"], "weight": ["1.234,5", "0,5"]}


def random_row(rng):
    """The values that a row means."""
    row = {
        "price": rng.choice([950, 1250, 2500.5, 1.125, 0.25, -12.5, 1234567]),
        "rate": rng.choice([0.125, 0.5, 0.07]),
        "size": rng.choice([7, 2.5, 9, 11]),
        "city": rng.choice(["Zürich", "東京", "NA", "a;b"]),
        "shop": rng.randrange(1010, 1020),
        "day": datetime.datetime(2024, rng.randint(1, 12), rng.randint(1, 28), rng.randrange(24)),
        "tags": rng.sample(["red", "grün", "old"], rng.randint(1, 3)),
        "note": rng.choices(["good", "bäd", "1,5", "so"], k=rng.choice([1, 2, 30])),
    }
    return {key: None if rng.random() < 0.1 else value for key, value in row.items()}


def spellings(key, value):
    """The ways to write a value: first as a typed file holds it, then as text. Day first is the training data's."""
    if value is None:
        return [None, "", *["?"] * (key in ("price", "city", "day")), *["NA", "null"] * (key in ("price", "day"))]
    if key == "price":
        return [value, f"{value:.4f}", f"{value:,.4f}", f"${value:,.4f}", f" {value:e} "]
    if key == "rate":
        return [value, str(value), f"{value * 100:.1f}%", f"{value:.4f}".replace(".", ",")]
    if key in ("size", "shop"):
        return [value, str(value), f"{value:.1f}", f"{value:.2f}"]
    if key == "city":
        return [value, value, f" {value} ", unicodedata.normalize("NFD", value)]
    if key == "day":
        seconds = int(value.replace(tzinfo=datetime.UTC).timestamp())
        return [value.isoformat(), f"{value:%d/%m/%Y %H:%M}", f"{value:%b %d, %Y %H:%M}", str(seconds), f"{seconds}000"]
    return [value, "|".join(value), json.dumps(value)] if key == "tags" else [value, " ".join(value)]


def typed(row):
    return {key: spellings(key, value)[0] for key, value in row.items()}


def written(rng, rows, first):
    """The rows with shuffled columns, some decoys, and each cell in any of its spellings from `first` on."""
    keys = [*rows[0], *rng.sample(sorted(DECOYS), rng.randint(0, 3))]
    rng.shuffle(keys)
    return [{key: rng.choice(DECOYS.get(key) or spellings(key, row[key])[first:]) for key in keys} for row in rows]


def with_loose_keys(rng, rows):
    return [{rng.choice([key, key.title(), f"_{key}"]): cell for key, cell in row.items()} for row in rows]


def write_file(rng, rows, path):
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in with_loose_keys(rng, written(rng, rows, 0))))
    elif path.suffix == ".parquet":
        table = pa.Table.from_pylist(rng.choice([written(rng, rows, 1), list(map(typed, rows))]))
        pq.write_table(table, path, row_group_size=4)
    elif path.suffix == ".xlsx":
        book, cells = openpyxl.Workbook(), written(rng, rows, 0)
        book.active.append(list(cells[0]))
        for row in cells:
            book.active.append([spellings(key, cell)[1] if type(cell) is list else cell for key, cell in row.items()])
        book.save(path)
    else:
        with path.open("w", newline="", encoding="utf-8") as file:
            cells = written(rng, rows, 1)
            csv.writer(file, delimiter=rng.choice(",;\t|")).writerows([cells[0], *(row.values() for row in cells)])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    rng = random.Random(0)
    rows = [typed(row) | {"day": "25/12/2024"} for row in (random_row(rng) for _ in range(60))]
    path = exported(tmp_path_factory.mktemp("cells"), SPEC, rows).path
    return onnx_engine(path, "cpu", (), None), Service(Session(path), "m", Limits())


@pytest.mark.parametrize("seed", range(8))
def test_a_row_has_one_answer(model, tmp_path, seed):
    rng, (engine, service) = random.Random(seed), model
    rows = [random_row(rng) for _ in range(12)]
    alone = [post(service, "/predict", typed(row)).json() for row in rows]
    assert len({str(answer) for answer in alone}) == len(rows)
    for ending in (".csv", ".jsonl", ".parquet", ".xlsx", "server"):
        for count in (1, 5, 12):
            chosen = rng.sample(range(len(rows)), count)
            some = [rows[index] for index in chosen]
            if ending == "server":
                answers = post(service, "/predict", with_loose_keys(rng, written(rng, some, 0))).json()
            else:
                write_file(rng, some, path := tmp_path / f"rows{ending}")
                parts = engine.interface.read(path, rng.choice([2, 256]))
                answers = as_json(row for part in parts for row in to_rows(engine.outputs, engine.run(part)))
            assert_same(answers, [alone[index] for index in chosen], 1e-5)
