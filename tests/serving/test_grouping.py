from dataclasses import replace

import numpy as np
import pytest

from pipeline.api.inference import predict
from pipeline.compiler.checker import check
from pipeline.compiler.spec import parse_spec
from pipeline.exporting.exporter import export_model
from pipeline.runtime.cost import Cost
from pipeline.runtime.grouping import GROUP_BYTES, excessive_cost, length_groups, run_by_length, sample_sizes
from pipeline.runtime.session import Session
from pipeline.runtime.signature import Field
from tests.serving.models import assert_same, raw_rows, read_rows, torch_answers, write_model, write_rows
from tests.support.rows import pack

LENGTHS = [0, 400, 3, 150, 1] * 20
ATTENTION = """
inputs:
  text: {type: ids, sequence: true, tokenize: words, vocabulary: [good, bad, food], max_length: 9000}
layers:
  vectors: {op: embedding, input: text, size: 8}
  mixed: {op: self_attention, input: vectors, heads: 4}
  gist: {op: pool, input: mixed, how: mean}
outputs: [gist]
"""


def sizes_of(lengths):
    return sample_sizes([Field("x", "ids", (9,), (None,), stem="x")], {"x.lengths": np.array(lengths)})


def text_feed(texts):
    return {"text.bytes": np.frombuffer("".join(texts).encode(), np.uint8), "text.counts": np.array([*map(len, texts)])}


@pytest.fixture(scope="module")
def attention(tmp_path_factory):
    folder = tmp_path_factory.mktemp("attention")
    model = write_model(folder, ATTENTION, [{"text": "good food"}])
    return model, export_model(model, folder / "model.onnx").path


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
    groups = length_groups(sizes_of(lengths), Cost())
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


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_with_attention_one_long_sample_runs_alone(device):
    groups = length_groups(sizes_of([2] * 9 + [400] + [2] * 9), Cost(per_pair=48), device)
    assert [len(groups), *groups[0]] == [2, 9]


def test_a_group_stays_within_its_memory():
    cost = Cost(per_step=GROUP_BYTES["cpu"] // 1000)
    assert list(map(len, length_groups(sizes_of([2000, 2000] + [100] * 25), cost))) == [1, 1, 10, 10, 5]


def test_nested_sequences_and_sparse_rows_are_counted():
    fields = [Field("x", "sparse", (9,), (None, None), stem="x")]
    counts = {"x.lengths": [2, 0, 1], "x.inner_lengths": [1, 3, 2], "x.counts": [1, 1, 1, 1, 5, 0]}
    sizes = sample_sizes(fields, {name: np.array(each) for name, each in counts.items()})
    assert sizes.alone(Cost(per_step=1)).tolist() == [6, 0, 2]
    assert sizes.alone(Cost(per_sample=100, per_entry=1)).tolist() == [104, 100, 105]


@pytest.mark.parametrize(
    ("layer", "values"),
    [
        ("op: self_attention, heads: 4", 4),
        ("op: attention, query: x, heads: 2", 2),
        ("op: attention, query: x, score: additive", 16),
        ("op: attention, query: one", 0),
        ("op: lstm, size: 4", 0),
    ],
)
def test_only_attention_between_sequences_is_quadratic(layer, values):
    inputs = "inputs: {x: {type: dense, size: 8, sequence: true}, one: {type: dense, size: 8}}"
    graph = check(parse_spec(f"{inputs}\nlayers: {{y: {{{layer}, input: x}}}}\noutputs: [y]"))
    assert Cost.of_graph(graph).per_pair == 12 * values


def test_short_texts_are_not_charged_for_a_long_one(attention, runs, tmp_path):
    model, path = attention
    data = write_rows(tmp_path / "rows.jsonl", [{"text": each} for each in ["bad food"] * 5 + ["good " * 400]])
    predict(path, data).write(tmp_path / "out.jsonl")
    assert [len(feed["text.counts"]) for feed in runs] == [1, 5]
    assert_same(read_rows(tmp_path / "out.jsonl"), torch_answers(model, data))


@pytest.mark.parametrize(
    ("texts", "reason"),
    [
        (["", "a " * 8000], "row 2 is too long for this model: it needs about 2,9"),
        (["a " * 50_000], "about 3,7"),  # cut at `max_length`
        (["a" * 16_000], None),  # one word
        (["a " * 3000] * 2, None),
        (["a " * 3000] * 3, "over all its rows, needs about 1,2"),
    ],
)
def test_a_request_is_limited_by_its_tokens_and_not_its_bytes(attention, texts, reason):
    found = excessive_cost(Session(attention[1]), text_feed(texts), memory=512 << 20, work=1024 << 20)
    assert (reason in found) if reason else (found is None), found


def test_a_large_answer_is_limited(plain):
    feed = pack(plain.model.graph.inputs, ragged(plain))
    assert excessive_cost(Session(plain.path), feed, memory=1 << 19, work=1 << 30).startswith("the answer needs")


def test_a_file_without_a_stored_cost_gets_one_from_its_spec(attention):
    assert Cost.of_spec(attention[0].spec.resolved()).per_pair == Cost.of_graph(attention[0].graph).per_pair == 48
