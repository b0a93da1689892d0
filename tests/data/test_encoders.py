"""What each encoder gives, and that its ONNX form gives the same bits."""

import datetime
import hashlib
import json
import math

import numpy as np
import onnx_ir
import onnxruntime
import pytest

from pipeline.backends.onnx.model import Emitter
from pipeline.backends.onnx.passes import run_passes
from pipeline.data import Encoders, read_rows
from pipeline.ir.values import Value, to_ports
from pipeline.syntax.diagnostics import PipelineError

TEXTS = [
    "The cat, the CAT!", "", "  ", "Ünïcödé — “ÜNÏCÖDÉ” straße", "日本語 text🙂🙂", "a|b| c d ||é", "007",
    "ΟΔΟΣ οδος", None, "tab\tand\u00a0space", "x" * 700, "\0",
]  # fmt: skip
DATES = ["2024-02-29 23:59", "2023-03-01", None, "1900-03-01T07:05:00+09:00", "2000-12-31T00:00:00Z"]
ROWS = [
    {
        "a": None if row % 7 == 3 else math.sin(row) * 10.0 ** (row % 9),
        "b": row % 5,
        "vector": [row, -row / 3, None if row % 4 == 0 else 2],
        "text": TEXTS[row % len(TEXTS)],
        "other": TEXTS[row * 5 % len(TEXTS)],
        "texts": [text or "" for text in TEXTS[: row % 5]],
        "numbers": [step / 7 for step in range(row % 4)],
        "when": DATES[row % len(DATES)],
    }
    for row in range(120)
]
INPUTS = [
    "dense, from: b",
    "dense, from: [a, b], fill: mean, standardize: true",
    "dense, from: [a, b], fill: median, log: true",
    "dense, from: a, fill: -3, clip: [-50, null], log: true, standardize: true",
    "dense, from: vector, size: 3, fill: mean, standardize: true",
    "dense, from: numbers, sequence: true, standardize: true",
    "dense, from: when, date: [year, day_of_year], fill: mean",
    "dense, from: [a, b], fill: median, standardize: robust",
    "dense, from: [a, b], fill: median, quantiles: 8",
    "dense, from: [a, b], fill: indicator",
    "dense, from: when, date: [elapsed, weekday], fill: median, quantiles: 4",
    "ids, from: a, buckets: [-1, 0, 0.1], fill: 0",
    "sparse, from: [a, b], buckets: 4, fill: median",
    "ids, from: b, classes: auto",
    "ids, from: text, vocabulary: {max_size: 5}",
    "ids, from: text, vocabulary: {min_count: 1000}",
    "sparse, from: [text, other, b], vocabulary: auto",
    "ids, from: [text, other], sequence: true, hash: 1000",
    "ids, from: texts, sequence: true, vocabulary: auto",
    "ids, from: text, hash: 1000003",
    "sparse, from: [text, other], split: '|', vocabulary: auto",
    "sparse, from: [text, other], tokenize: spaces, hash: 97",
    "ids, from: text, sequence: true, tokenize: words, vocabulary: {max_size: 9}",
    "ids, from: text, sequence: true, tokenize: characters, vocabulary: auto, max_length: 6",
    "ids, from: texts, sequence: nested, tokenize: words, hash: 50, max_length: 2",
    "sparse, from: texts, sequence: true, tokenize: words, hash: 50",
    "sparse, from: when, date: [quarter, month, day, weekday, day_of_year, hour, minute]",
]


def run_as_onnx(encoder, raw):
    ops, feed = Emitter(), {}

    def taken(array):
        feed[name := f"in{len(feed)}"] = array
        return ops.input(name, array.dtype, [f"{name}.rows", *array.shape[1:]])

    values = [
        Value(
            each.type,
            taken(each.data),
            tuple(map(taken, each.lengths)),
            None if each.counts is None else taken(each.counts),
        )
        for each in raw
    ]
    outputs = to_ports("x", encoder.encode(ops, values))
    for port, symbol in outputs.items():
        ops.output(symbol, port)
    model = onnx_ir.to_proto(run_passes(ops.model)).SerializeToString()
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return dict(zip(outputs, session.run(None, feed), strict=True))


@pytest.mark.parametrize("declared", INPUTS)
def test_the_onnx_form_is_exact(load, write, declared):
    path = write("a.jsonl", ROWS)
    fitted = load(f"x: {{type: {declared}}}", "train: a.jsonl").encoders
    stored = Encoders.from_json(json.loads(json.dumps(fitted.to_json())))
    # The first rows alone have no text, no token or no step.
    for rows in [*read_rows(path, fitted, ["x"]), *read_rows(path, fitted, ["x"], size=1, limit=3)]:
        got = run_as_onnx(stored["x"], [rows.columns[column] for column in stored["x"].columns])
        assert got.keys() == rows.batch.arrays.keys()
        for port, array in rows.batch.arrays.items():
            np.testing.assert_array_equal(got[port], array, strict=True)


def test_the_onnx_form_fills_a_number_that_stands_for_a_missing_one(load, write):
    write("a.csv", "x\n1\n-999\n3\n")
    encoder = load("x: {type: dense, fill: mean}", "train: a.csv, missing: -999").encoders["x"]
    raw = Value(encoder.columns[0].type, np.array([-999, 5], np.float32))
    assert run_as_onnx(encoder, [raw])["x"].tolist() == [[2], [5]]


@pytest.fixture
def encoded(load, write):
    def encoded(declared, cells, data=""):
        write("a.jsonl", [{"x": cell} for cell in cells])
        return load(f"x: {{type: {declared}}}", f"train: a.jsonl, {data}")

    return encoded


def test_numbers_are_clipped_logged_filled_and_standardised_in_that_order(encoded):
    logs = np.array([-math.log(3), 0, math.log(10)])
    want = (np.append(logs, logs.mean()) - logs.mean()) / logs.std()
    loaded = encoded("dense, clip: [-2, 9], log: true, fill: mean, standardize: true", [-5, 0, 100, None])
    np.testing.assert_allclose(np.ravel(loaded.values("x")), want, atol=1e-6)
    assert encoded("dense, fill: median", [1, None, 2, 90]).values("x") == [[1], [2], [2], [90]]
    assert encoded("dense, standardize: true", [0.1] * 3).values("x") == [[0]] * 3


def test_robust_scaling_ranks_and_indicators(encoded, load, write):
    scaled = np.array([-1, -0.5, 0, 0.5, 499, 0])
    got = encoded("dense, fill: median, standardize: robust", [0, 1, 2, 3, 1000, None]).values("x")
    np.testing.assert_allclose(np.ravel(got), scaled / np.sqrt(1 + scaled**2 / 9), rtol=1e-6)
    assert encoded("dense, fill: indicator", [0, None]).values("x") == [[0], [1]]
    assert encoded("dense, quantiles: 4", [7, 7]).values("x") == [[0], [0]]
    assert encoded("dense, date: elapsed", ["1970-01-02 06:00"]).values("x") == [[1.25]]
    write("a.csv", "x\n0\n0\n0\n10\n110\n")
    write("b.csv", "x\n-5\n5\n10\n35\n1e9\n")
    loaded = load("x: {type: dense, quantiles: 4}", "train: a.csv, test: b.csv")
    assert loaded.values("x", "test") == [[0], [0.25], [0.5], [0.625], [1]]


def test_only_training_rows_are_fitted(load, write):
    write("a.csv", "x,word,fold\n1,a,0\n3,b,0\n1000,c,1\n")
    inputs = "x: {type: dense, standardize: true}, word: {type: ids, vocabulary: auto}"
    loaded = load(inputs, "train: a.csv, test: {where: {fold: 1}}")
    assert loaded.values("x") == [[-1], [1]] and loaded.values("x", "test") == [[998]]
    assert loaded.encoders["word"].names == ("a", "b", "<unknown>") and loaded.values("word", "test") == [2]


def test_a_vocabulary_has_the_commonest_words(encoded):
    cells = ["b", "c", "c", "c", "a", "a", "d", "d", None]
    assert encoded("ids, vocabulary: {min_count: 2}", cells).values("x") == [3, 0, 0, 0, 1, 1, 2, 2, 3]
    assert encoded("ids, vocabulary: {max_size: 1}", cells).values("x") == [1, 0, 0, 0, 1, 1, 1, 1, 1]
    assert encoded("ids, vocabulary: [d, b]", cells).values("x") == [1, 2, 2, 2, 2, 2, 0, 0, 2]


def test_spellings_of_one_category(encoded):
    loaded = encoded("ids, vocabulary: auto", [7, 7.0, "7.0", "7", True, "TRUE", "007", " é", "e\u0301"])
    assert loaded.encoders["x"].names == ("7", "true", "é", "007", "<unknown>")
    assert loaded.values("x") == [0, 0, 0, 0, 1, 1, 3, 2, 2]


def test_classes_are_sorted_and_closed(encoded):
    assert encoded("ids, classes: auto", [10, 9, -1]).encoders["x"].names == ("-1", "9", "10")
    assert encoded("ids, classes: [no, yes]", ["yes", 0, 1]).values("x") == [1, 0, 1]
    with pytest.raises(PipelineError, match=r"(?s)row 2: input `x` has `yse`, which is not one.*Did you mean `yes`"):
        encoded("ids, classes: [no, yes]", ["yes", "yse"])


@pytest.mark.parametrize(
    ("option", "cell", "words"),
    [
        ("tokenize: words", "Ünï—“ÜNÏ”, don't 日本x🙂", ["ünï", "ünï", "don", "t", "日", "本", "x", "🙂"]),
        ("tokenize: spaces", " A,b\u00a0c\t\n日本 ", ["A,b", "c", "日本"]),
        ("tokenize: characters, max_length: 3", "é 🙂x", ["é", " ", "🙂"]),
        ("split: '|'", "Film Noir | é||x ", ["Film Noir", "é", "x"]),
        ("split: '|'", ["Film Noir", "x"], ["Film Noir", "x"]),
    ],
)
def test_tokens(encoded, option, cell, words):
    loaded = encoded(f"ids, sequence: true, {option}, vocabulary: auto", [cell, None, cell])
    names = loaded.encoders["x"].names
    assert [[names[id] for id in row] for row in loaded.values("x")] == [words, [], words]


def test_cells_may_mix_lists_and_texts(encoded):
    assert encoded("sparse, split: '|', vocabulary: [a, b, 7]", [["a", "b"], "b|a", [], [7], "[x"]).values("x") == [
        [0, 1], [1, 0], [], [2], [3],
    ]  # fmt: skip
    assert encoded("sparse, split: '|', vocabulary: [5, 7]", [[7, 5], None]).values("x") == [[1, 0], []]


def test_hashes_never_change_and_spread_evenly(encoded):
    def defined(word):
        factors = [int(hashlib.sha256(bytes([place])).hexdigest()[:16], 16) for place in range(len(word))]
        return sum((ord(letter) + 1) * factor for letter, factor in zip(word, factors, strict=True)) % (2**41 - 21)

    words = ["a", "é日🙂", "007", "7", ""]
    assert encoded("ids, hash: 1000000", words).values("x") == [defined(word) % 1_000_000 for word in words]
    counts = np.bincount(encoded("ids, hash: 64", [f"user{number}" for number in range(6400)]).values("x"))
    assert counts.min() > 60 and counts.max() < 140


def test_buckets(encoded):
    assert encoded("ids, buckets: [0.1, 5]", [0, 0.1, 4.9, 5, 99]).values("x") == [0, 1, 1, 2, 2]
    assert np.bincount(encoded("ids, buckets: 4", range(100)).values("x")).tolist() == [25] * 4
    assert encoded("ids, buckets: 3", [0] * 8 + [1, 2]).values("x") == [0] * 8 + [1, 2]


def test_date_parts_are_the_calendar_s(encoded):
    dates = [datetime.datetime(1899, 12, 25) + datetime.timedelta(hours=1013.3 * step) for step in range(1500)]
    parts = "year, quarter, month, day, weekday, day_of_year, hour, minute"
    assert encoded(f"dense, date: [{parts}]", map(str, dates)).values("x") == [
        [d.year, (d.month + 2) // 3, d.month, d.day, d.weekday(), d.timetuple().tm_yday, d.hour, d.minute]
        for d in dates
    ]
    assert encoded("sparse, date: [month, weekday]", ["2024-01-07", None]).values("x") == [[0, 19], [12, 20]]


def test_images(encoded, tmp_path):
    from PIL import Image

    Image.new("RGB", (9, 5), (255, 0, 51)).save(tmp_path / "a.png")
    Image.new("L", (2, 2), 0).save(tmp_path / "b.png")
    declared = "dense, shape: [3, 1, 2], image: true"
    np.testing.assert_allclose(encoded(declared, ["a.png", "b.png"]).values("x"), [[1, 1, 0, 0, 0.2, 0.2], [0] * 6])
    assert encoded(f"{declared}, standardize: true", ["a.png", "b.png"]).values("x")[0] == [1, 1, 0, 0, 1, 1]
    with pytest.raises(PipelineError, match=r"row 2: input `x` cannot read the image `c\.png`: No such file"):
        encoded(declared, ["a.png", "c.png"])
