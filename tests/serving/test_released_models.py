"""Models that the last release stored keep their hashes and their answers."""

import csv
from pathlib import Path

import pytest

from pipeline.api.inference import predict
from pipeline.runtime.session import Session
from pipeline.serving.app import Service
from pipeline.serving.limits import Limits
from tests.serving.models import as_json, assert_same, read_rows
from tests.serving.test_requests import post

FOLDER = Path(__file__).parents[1] / "released/cells"


@pytest.mark.parametrize(("model", "engine"), [("run", "torch"), ("run", "onnx"), ("run/model.onnx", "onnx")])
def test_predict(model, engine):
    answers = as_json(predict(FOLDER / model, FOLDER / "rows.csv", engine=engine))
    assert_same(answers, read_rows(FOLDER / "answers.jsonl"), 1e-6)


def test_serve():
    rows = list(csv.DictReader((FOLDER / "rows.csv").read_text().splitlines()))
    service = Service(Session(FOLDER / "run/model.onnx"), "m", Limits())
    assert_same(post(service, "/predict", rows).json(), read_rows(FOLDER / "answers.jsonl"), 1e-6)
