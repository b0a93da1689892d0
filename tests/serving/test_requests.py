"""The server's answers and refusals, in this process."""

import asyncio
import json
import threading
from dataclasses import replace

import httpx
import pytest
from PIL import Image

from pipeline.api.engines import open_session
from pipeline.runtime.session import RunError, Session
from pipeline.serving.app import Service
from pipeline.serving.limits import Limits
from tests.serving.models import assert_same, write_model

INFER = "/v2/models/m/infer"


def talk(service, conversation):
    async def run():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(service), base_url="http://test") as client:
            return await conversation(client)

    return asyncio.run(run())


def post(service, path, body, **options):
    content = body if isinstance(body, bytes) else json.dumps(body)
    return talk(service, lambda client: client.post(path, content=content, **options))


def post_all(service, bodies):
    return talk(service, lambda client: asyncio.gather(*(client.post("/predict", json=each) for each in bodies)))


@pytest.fixture(scope="module")
def services(plain, raw):
    limits = Limits(body=100_000, rows=40, length=50, steps=1000)
    return {name: Service(Session(each.path), "m", limits) for name, each in {"plain": plain, "raw": raw}.items()}


@pytest.mark.parametrize("name", ["plain", "raw"])
def test_rows_get_torchs_answers_in_the_form_they_came_in(services, request, name):
    service, model = services[name], request.getfixturevalue(name)
    rows, answers = model.rows, model.answers
    assert_same(post(service, "/predict", rows).json(), answers)
    assert_same(post(service, "/predict", {"rows": rows}).json(), {"rows": answers})
    assert_same(post(service, "/predict", rows[3]).json(), answers[3])
    assert post(service, "/predict", []).json() == []


@pytest.mark.parametrize("name", ["plain", "raw"])
def test_the_sample_beside_the_file_is_a_request_for_both_endpoints(services, request, name):
    sample = request.getfixturevalue(name).sample
    assert_same(post(services[name], "/predict", sample).json()["rows"], sample["answers"])
    response = post(services[name], "/v2/models/m/versions/1/infer", sample | {"id": "42"}).json()
    assert response["id"] == "42"
    assert_same(response["outputs"], sample["outputs"])


@pytest.mark.parametrize(
    ("change", "same"),
    [
        ({"month": "3", "distance": " 75 "}, {"month": 3.0, "distance": 75}),
        ({"distance": "NA", "city": ""}, {"distance": None, "city": None}),
        ({"month": "3.00", "distance": "$1,075.50"}, {"month": 3, "distance": 1075.5}),
        ({"when": 1706934600}, {"when": "3 Feb 2024 04:30"}),
        ({"city": " Zürich "}, {"city": "Zürich"}),
        ({"distance": float("nan")}, {"distance": None}),
        ({"when": "2024-02-03 04:30:59+02:00"}, {"when": "20240203T0430"}),
        ({"note": ["late", "again"]}, {"note": "late again"}),
    ],
)
def test_other_spellings_of_a_value(services, raw, change, same):
    a, b = post(services["raw"], "/predict", [raw.rows[0] | change, raw.rows[0] | same]).json()
    assert_same(a, b, 1e-6)


def test_an_optional_column_may_be_left_out_but_not_misspelled(services, raw):
    row = {key: value for key, value in raw.rows[3].items() if key != "distance"}
    assert_same(post(services["raw"], "/predict", row).json(), raw.answers[3])
    error = post(services["raw"], "/predict", row | {"distance.": 1}).json()["error"]
    assert 'no `distance`, only "distance."' in error


@pytest.mark.parametrize("body", [{}, {"instances": [{"distance": 1}]}, [{"distance": 1}, {"length": 1}]])
def test_a_row_with_none_of_the_columns_is_refused(services, body):
    response = post(services["raw"], "/predict", body)
    assert response.status_code == 400 and "none of the model's columns" in response.json()["error"]


def test_missing_and_unknown_values_are_counted(raw):
    service, whole = Service(Session(raw.path), "m", Limits()), raw.rows[0]
    assert not [name for name in post(service, "/predict", whole).headers if name.startswith("pipeline")]
    headers = post(service, "/predict", [whole | {"city": "ZÜRICH", "distance": None}, {"city": "Bern"}]).headers
    assert headers["pipeline-missing"] == "distance=2, month=1, tail=1, when=1, note=1"
    assert headers["pipeline-unknown"] == "city=2"
    metrics = talk(service, lambda client: client.get("/metrics")).text
    assert 'pipeline_flagged_values_total{column="city",kind="unknown"} 2.0' in metrics


def test_a_column_of_scalars_may_have_tritons_shape(services, plain):
    inputs = [each | {"shape": [3, 1]} if each["name"] == "id" else each for each in plain.sample["inputs"]]
    assert_same(post(services["plain"], INFER, {"inputs": inputs}).json()["outputs"], plain.sample["outputs"])


def test_a_request_is_bounded_by_the_work_that_it_asks_for(tmp_path):
    spec = """
    inputs: {text: {type: ids, sequence: true, tokenize: words, hash: 9}}
    layers:
      vectors: {op: embedding, input: text, size: 8}
      mixed: {op: self_attention, input: vectors, heads: 4}
      gist: {op: pool, input: mixed, how: mean}
    """
    write_model(tmp_path, spec, [{"text": "a"}])
    service = Service(open_session(tmp_path / "spec.yaml", "cpu"), "m", Limits())
    assert post(service, "/predict", {"text": "a " * 80}).status_code == 200
    response = post(service, "/predict", {"text": "a " * 8000})
    assert response.status_code == 413 and "--max-memory" in response.json()["error"]


def test_unknown_values_of_a_history_are_counted_apart_as_in_training(tmp_path):
    spec = """
    inputs:
      item: {type: ids, vocabulary: words.txt}
      past: {type: ids, from: item, vocabulary: words.txt, history: 3}
    layers: {a: {op: embedding, input: item, size: 1}, b: {op: embedding, input: past, size: 1}}
    data: {train: rows.jsonl, series: {time: t, group: user}}
    """
    (tmp_path / "words.txt").write_text("a")
    write_model(tmp_path, spec, [{"item": "a", "user": 1, "t": t} for t in range(3)])
    service = Service(open_session(tmp_path / "spec.yaml", "cpu"), "m", Limits())
    response = post(service, "/predict", {"item": "a", "item.history": ["b", "a", "c"]})
    assert response.headers["pipeline-unknown"] == "item.history=2"


def test_an_image_with_channels_last_is_refused_and_a_path_is_not_opened(tmp_path):
    spec = "inputs: {x: {type: dense, shape: [3, 2, 2], image: true}}\nlayers: {y: {op: fc, input: x, size: 1}}\n"
    write_model(tmp_path, spec, [{"x": [0] * 12}])
    Image.new("RGB", (2, 2)).save(tmp_path / "a.png")
    service = Service(open_session(tmp_path / "spec.yaml", "cpu"), "m", Limits())
    assert post(service, "/predict", {"x": [[[0] * 2] * 2] * 3}).status_code == 200
    assert "channels first" in post(service, "/predict", {"x": [[[0] * 3] * 2] * 2}).json()["error"]
    assert "should have 12 values" in post(service, "/predict", {"x": str(tmp_path / "a.png")}).json()["error"]


@pytest.mark.parametrize(
    ("name", "change", "status", "message"),
    [
        ("plain", {"id": 50}, 400, "row 2: `id` has the id 50, outside 0 to 49"),
        ("plain", {"id": -1}, 400, "row 2: `id` has the id -1"),
        ("plain", {"id": 1.5}, 400, "row 2: `id` has 1.5, but an id is a whole number"),
        ("plain", {"id": 2**70}, 400, "row 2: `id` has the id 1180591620717411303424"),
        ("plain", {"text": [[], [0, 6]]}, 400, "row 2: `text` has the id 6"),
        ("plain", {"x": [0] * 19}, 400, "row 2: `x` should have 20 values, but has 19"),
        ("plain", {"x": [1e39] * 20}, 400, "row 2: `x` has a number that is too large"),
        ("plain", {"x": [None] * 20}, 400, "row 2: `x` has a missing value"),
        ("plain", {"amounts": [[1, float("nan")]]}, 400, "row 2: `amounts` is missing, or NaN"),
        ("plain", {"words": "12"}, 400, "row 2: `words` should be a sequence"),
        ("plain", {"words": [1] * 9}, 400, "`marks.lengths` and `words.lengths` must be equal"),
        ("plain", {"words": [1] * 51}, 413, "row 2: `words` has 51 steps, and the limit is 50"),
        ("plain", {"text": [[1] * 50] + [[]] * 30}, 413, "--max-steps"),
        ("plain", {"other": "x" * 100_000}, 413, "--max-body"),
        ("raw", {"note": "é" * 26}, 413, "row 2: `note` has 52 bytes"),
        ("raw", {"distance": "far"}, 400, "row 2: `distance` should be a number, but is `far`"),
        ("raw", {"city": {"a": 1}}, 400, "row 2: `city` cannot hold an object"),
        ("raw", {"when": "03/04/2024"}, 400, "row 2: `when` has `03/04/2024`, in which day or month may come first"),
    ],
)
def test_a_bad_row_is_named(services, request, name, change, status, message):
    row = request.getfixturevalue(name).rows[0]
    response = post(services[name], "/predict", [row, row | change])
    assert response.status_code == status and message in response.json()["error"]


@pytest.mark.parametrize("body", [b"", b"{", b"\xff\xfe\xfd", b"3", b"[3]", b'{"rows": 1}', b"[" * 90_000, b"[{}]"])
@pytest.mark.parametrize("path", ["/predict", INFER])
def test_a_body_that_is_no_request(services, path, body):
    assert post(services["plain"], path, body).status_code == 400


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("words.lengths", {"data": [9, 9, 9]}, "but `words.lengths` adds up to 27"),
        ("words.lengths", {"data": [-1, 1, 0]}, "row 1: `words` has a length of -1"),
        ("bag.counts", {"data": [2**63 - 1, 2**63 - 1, 2]}, "adds up to 18446744073709551616"),
        ("id", {"data": [1], "shape": [1]}, "`id` has 1 items, but `x` has 3 rows"),
        ("id", {"data": [1]}, "not its shape [3]"),
        ("id", {"datatype": "INT32"}, "must be INT64"),
        ("id", {"data": ["1", "2", "3"]}, "must be INT64 values"),
        ("id", {"name": "x"}, "given twice"),
        ("id", {"name": "di"}, 'no input "di"'),
        ("id", {"parameters": {"binary_data_size": 24}}, "0 are left"),
        ("x", {"shape": [6, 10]}, "must have the shape [-1, 20]"),
    ],
)
def test_bad_tensors_are_named(services, plain, name, change, message):
    inputs = [each | change if each["name"] == name else each for each in plain.sample["inputs"]]
    response = post(services["plain"], INFER, {"inputs": inputs})
    assert response.status_code == 400 and message in response.json()["error"]


def test_too_many_rows_and_an_endless_body(services, plain, monkeypatch):
    async def endless():
        while True:
            yield b" " * 10_000

    monkeypatch.setattr("pipeline.serving.app.LINGER", 0.01)

    assert "--max-rows" in post(services["plain"], "/predict", [{}] * 41).json()["error"]
    assert talk(services["plain"], lambda client: client.post("/predict", content=endless())).status_code == 413


class Watched(Session):
    """Notes the size of each batch, and fails on one that has the id 13."""

    def __init__(self, path):
        super().__init__(path)
        self.sizes, self.open = [], threading.Event()
        self.open.set()

    def __call__(self, feed):
        self.open.wait()
        self.sizes.append(len(feed["id"]))
        if 13 in feed["id"]:
            raise RunError("unlucky")
        return super().__call__(feed)


@pytest.mark.parametrize(("batch", "mixes_rows", "largest"), [(256, False, 12), (5, False, 5), (256, True, 1)])
def test_requests_are_merged_and_each_gets_its_own_answer(plain, batch, mixes_rows, largest):
    session = Watched(plain.path)
    session.signature = replace(session.signature, mixes_rows=mixes_rows)
    rows = [row for row in plain.rows if row["id"] != 13]
    responses = post_all(Service(session, "m", Limits(batch=batch)), rows)
    assert_same([each.json() for each in responses], plain.answers)
    assert max(session.sizes) == largest


def test_a_long_sequence_is_not_merged_with_short_ones(plain, monkeypatch):
    monkeypatch.setattr("pipeline.serving.batcher.MERGED_STEPS", 150)
    short = plain.rows[0] | {"id": 1, "bag": [], "amounts": [], "words": [1], "marks": [[0, 0]], "text": [[1]]}
    long = short | {"words": [1] * 100, "marks": [[0, 0]] * 100}
    session = Watched(plain.path)
    post_all(Service(session, "m", Limits(length=100)), [short] * 3 + [long] + [short] * 4)
    assert session.sizes == [3, 1, 4]


def test_one_bad_request_does_not_fail_its_neighbours(plain):
    session, rows = Watched(plain.path), plain.rows
    bodies = [*rows[:5], rows[0] | {"id": 13}, rows[0] | {"id": 99}, *rows[5:]]
    responses = post_all(Service(session, "m", Limits()), bodies)
    assert [each.status_code for each in responses] == [200] * 5 + [422, 400] + [200] * 7
    assert_same([each.json() for each in responses if each.is_success], plain.answers)
    assert session.sizes[0] == 13


def test_a_full_queue_is_refused_while_the_model_is_still_busy(plain):
    session = Watched(plain.path)
    session.open.clear()

    async def conversation(client):
        posts = [asyncio.create_task(client.post("/predict", json=plain.rows[0])) for _ in range(5)]
        refused = await posts[-1]
        session.open.set()
        return refused, await asyncio.gather(*posts), await client.get("/metrics")

    refused, responses, metrics = talk(Service(session, "m", Limits(queue=3)), conversation)
    assert refused.headers["retry-after"] == "1"
    assert [each.status_code for each in responses] == [200, 200, 200, 503, 503]
    assert 'pipeline_request_seconds_count{endpoint="predict",status="503"} 2.0' in metrics.text
    assert "pipeline_batch_rows_sum 3.0" in metrics.text


@pytest.mark.parametrize(
    ("path", "header", "status"),
    [
        ("/v2/health/ready", b"", 200),
        ("/v2/models/m", b"", 401),
        ("/metrics", b"Bearer secre", 401),
        ("/metrics", b"Bearer \xe9", 401),
        ("/openapi.json", b"bearer secret", 200),
        ("/docs", b"Bearer secret", 200),
        ("/v2/models/other", b"Bearer secret", 404),
        ("/v2/models/m/versions/2/ready", b"Bearer secret", 404),
    ],
)
def test_the_token_guards_all_but_health(raw, path, header, status):
    service = Service(Session(raw.path), "m", Limits(), "secret")
    assert talk(service, lambda client: client.get(path, headers={"authorization": header})).status_code == status
    assert post(service, "/predict", raw.rows).status_code == 401
