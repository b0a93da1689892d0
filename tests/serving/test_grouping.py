from dataclasses import replace

import numpy as np
import pytest

from pipeline.api.inference import predict
from pipeline.runtime.grouping import length_groups, run_by_length
from pipeline.runtime.session import Session
from tests.serving.models import assert_same, raw_rows, read_rows, torch_answers, write_rows
from tests.support.rows import pack

LENGTHS = [0, 400, 3, 150, 1] * 20


def ragged(model):
    return [
        row | {"words": [(number + step) % 30 for step in range(length)], "marks": [[number / 50, -1.0]] * length}
        for number, (row, length) in enumerate(zip(model.rows * 9, LENGTHS, strict=False))
    ]


@pytest.fixture
def runs(monkeypatch):
    """The feeds that reach onnxruntime."""
    seen, run = [], Session.__call__
    monkeypatch.setattr(Session, "__call__", lambda self, feed: seen.append(feed) or run(self, feed))
    return seen


@pytest.mark.parametrize(
    ("lengths", "sizes"),
    [
        ([100] * 256, [256]),
        ([0] * 256, [256]),
        ([1, 9] * 128, [256]),  # too little to spare
        ([5] * 255 + [500], [16, 240]),
        ([5] * 15 + [5000] * 241, [256]),  # too few for a group
        (LENGTHS, [20, 20, 60]),
    ],
)
def test_groups(lengths, sizes):
    groups = length_groups(np.array(lengths))
    assert list(map(len, groups)) == sizes
    assert sorted(np.concatenate(groups)) == list(range(len(lengths)))


def test_every_kind_of_output_comes_back_in_order(plain, runs, tmp_path):
    data = write_rows(tmp_path / "rows.jsonl", ragged(plain))
    predict(plain.path, data).write(tmp_path / "out.jsonl")
    assert [feed["words.lengths"].max() for feed in runs] == [400, 150, 3]
    assert_same(read_rows(tmp_path / "out.jsonl"), torch_answers(plain.model, data))


def test_text_is_grouped_by_its_bytes(raw, runs, tmp_path):
    rows = [row | {"note": "late " * length} for row, length in zip(raw_rows(100), LENGTHS, strict=True)]
    data = write_rows(tmp_path / "rows.jsonl", rows)
    predict(raw.path, data).write(tmp_path / "out.jsonl")
    assert len(runs) == 3
    assert_same(read_rows(tmp_path / "out.jsonl"), torch_answers(raw.model, data))


def test_a_model_that_mixes_rows_keeps_its_batch(plain, runs):
    session = Session(plain.path)
    session.signature = replace(session.signature, mixes_rows=True)
    run_by_length(session, pack(plain.model.graph.inputs, ragged(plain)))
    assert [feed["words.lengths"].tolist() for feed in runs] == [LENGTHS]
