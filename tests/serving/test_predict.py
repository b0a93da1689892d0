import csv
import json
import subprocess
import sys

import numpy as np
import pyarrow.parquet
import pytest

from pipeline.api.inference import predict
from pipeline.api.serving import serve
from pipeline.runtime.signature import Field
from pipeline.serving.limits import Limits
from pipeline.serving.predictions import AnswerBatch, Predictions
from pipeline.syntax.diagnostics import PipelineError
from tests.serving.models import MOODS, as_json, assert_same, read_rows, write_model, write_rows
from tests.support.engines import on_torch

BEAMS = """
inputs:
  x: {type: dense, size: 4}
layers:
  beams:
    op: beam_search
    word: word
    start: 0
    end: 1
    beam: 2
    max_length: 5
    memories: {before: {previous: state, boot: x}}
    layers:
      state: {op: fc, input: [word, before], size: 4, act: tanh}
      choice: {op: fc, input: state, size: 6, act: softmax}
outputs: [beams]
"""


@pytest.mark.parametrize("engine", ["torch", "onnx", "file"])
def test_every_kind_of_output_has_its_fixed_form(cli, tmp_path, plain, engine):
    model = [plain.path] if engine == "file" else [plain.path.with_name("spec.yaml"), "--engine", engine]
    cli("predict", *model, "--data", plain.data, "-o", "out.jsonl", "--batch-size", 5)
    want = on_torch(plain.model.graph, plain.model.weights)(plain.rows)
    assert_same(read_rows(tmp_path / "out.jsonl"), [{name: want[name][row] for name in want} for row in range(12)])


@pytest.mark.parametrize("engine", ["torch", "onnx"])
def test_any_layer_can_be_asked_for_and_needs_only_its_inputs(cli, tmp_path, plain, engine):
    data = write_rows(tmp_path / "words.jsonl", [{"words": [7]}, {"words": []}])
    out = cli(
        "predict", plain.path.with_name("spec.yaml"), "--data", data, "--outputs", "vectors", "--engine", engine
    ).out
    want = [{"vectors": [plain.model.weights["vectors.weight"][7].tolist()]}, {"vectors": []}]
    assert_same([*map(json.loads, out.splitlines())], want)


def test_a_file_alone_predicts_from_raw_columns_and_names_the_class(raw):
    answers = as_json(predict(raw.path, raw.data))
    assert_same(answers, raw.answers)
    assert [row["guess.class"] for row in answers] == [MOODS[row["guess"].index(max(row["guess"]))] for row in answers]


@pytest.mark.parametrize("engine", ["torch", "onnx"])
def test_a_raw_score_names_the_second_class_above_zero(cli, tmp_path, engine):
    (tmp_path / "spec.yaml").write_text("""
inputs: {x: {type: dense, size: 1}, y: {type: ids, classes: [stays, leaves]}}
layers:
  raw: {op: scale, input: x}
  cost: {op: binary_cross_entropy, input: raw, label: y, logits: true}
""")
    data = write_rows(tmp_path / "rows.jsonl", [{"x": [0.2]}, {"x": [-0.2]}])
    out = cli("predict", tmp_path / "spec.yaml", "--data", data, "--engine", engine).out
    assert [json.loads(line)["raw.class"] for line in out.splitlines()] == ["leaves", "stays"]


def test_parquet_holds_the_same_as_json_lines(plain, tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.serving.predictions.ROW_GROUP", 1)
    assert predict(plain.path, plain.data, batch_size=5).write(tmp_path / "out.parquet") == 12
    rows = pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pylist()
    for row in rows:
        row["joined"] = [[entry["id"], entry["value"]] for entry in row["joined"]]
    assert_same(rows, plain.answers)


def test_csv_has_a_column_for_each_class_and_no_formulas(cli, raw, tmp_path):
    keys = ["007", "=1+1", "@SUM(A1)", "-5", " +x", 'a,"b"\nc', "-2+3"]
    data = write_rows(tmp_path / "in.jsonl", [row | {"=key": key} for row, key in zip(raw.rows, keys, strict=False)])
    cli("predict", raw.path, "--data", data, "-o", "out.csv", "--keep", "=key", "--batch-size", 3)
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=key", "guess.=cross", "guess.calm", "guess.fröhlich", "guess.class"]
    assert [row[0] for row in rows] == ["007", "'=1+1", "'@SUM(A1)", "-5", "' +x", 'a,"b"\nc', "'-2+3"]
    want = [[*row["guess"], row["guess.class"].replace("=", "'=")] for row in raw.answers[:7]]
    assert_same([[*map(float, row[1:4]), row[4]] for row in rows], want)


def test_csv_holds_sequences_as_json(plain, tmp_path):
    predict(plain.path, plain.data, outputs=["nested", "best"]).write(tmp_path / "out.tsv")
    with (tmp_path / "out.tsv").open(newline="") as file:
        rows = [{key: json.loads(cell) for key, cell in row.items()} for row in csv.DictReader(file, delimiter="\t")]
    assert_same(rows, [{key: row[key] for key in ("nested", "best")} for row in plain.answers])


@pytest.mark.parametrize("engine", ["torch", "onnx"])
def test_beams_have_ids_and_a_score(tmp_path, engine):
    write_model(tmp_path, BEAMS)
    rows = as_json(predict(tmp_path / "spec.yaml", tmp_path / "rows.jsonl", engine=engine))
    assert_same(predict(tmp_path / "spec.yaml", tmp_path / "rows.jsonl", engine=engine).to_arrow().to_pylist(), rows)
    for row in rows:
        assert [list(beam) for beam in row["beams"]] == [["ids", "score"]] * 2
        assert row["beams"][0]["score"] >= row["beams"][1]["score"]


def test_no_rows_give_a_table_with_its_columns(plain, tmp_path):
    data, options = write_rows(tmp_path / "in.jsonl", []), {"outputs": ["best", "nested"], "keep": ["key"]}
    assert predict(plain.path, data, **options).write(tmp_path / "out.csv") == 0
    assert (tmp_path / "out.csv").read_text() == '"key","best","nested"\n'
    assert predict(plain.path, data, **options).to_arrow().column_names == ["key", "best", "nested"]


def test_a_kept_column_that_changes_type(tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.serving.predictions.ROW_GROUP", 1)

    def written(*keys):
        batches = (AnswerBatch({}, {"key": pyarrow.array([key])}) for key in keys)
        Predictions([], batches).write(tmp_path / "out.parquet")
        return pyarrow.parquet.read_table(tmp_path / "out.parquet")["key"].to_pylist()

    assert written(None, "a") == [None, "a"]
    with pytest.raises(PipelineError, match="several types"):
        written(1, "a")


def test_kept_columns_come_out_as_they_went_in(raw, tmp_path):
    keys = [1, "1", 2.5, None, True, {"a": 1}, {"b": [1, "x"]}, 2**70]
    rows = [row | {"key": key} for row, key in zip(raw.rows, keys, strict=False)]
    data, keep = write_rows(tmp_path / "in.jsonl", rows), ["key", "when", "distance"]
    predict(raw.path, data, keep=keep).write(tmp_path / "out.jsonl")
    for got in (read_rows(tmp_path / "out.jsonl"), predict(raw.path, data, keep=keep)):
        assert [repr([row[name] for name in keep]) for row in got] == [repr([r[name] for name in keep]) for r in rows]
    ids = [bytes([255, number]) * 8 for number in range(3)]
    table = pyarrow.Table.from_pylist([row | {"key": id} for row, id in zip(raw.rows, ids, strict=False)])
    pyarrow.parquet.write_table(table, tmp_path / "in.parquet")
    predict(raw.path, tmp_path / "in.parquet", keep=["key"]).write(tmp_path / "out.csv")
    lines = (tmp_path / "out.csv").read_text("utf-8").splitlines()
    assert [row["key"] for row in csv.DictReader(lines)] == [id.hex() for id in ids]


def test_no_two_columns_share_a_name(tmp_path):
    field = Field("guess", "dense", (2,), stem="guess", classes=("class", "module"))
    arrays = {"guess": np.float32([[0.75, 0.25]]), "guess.class": np.array(["class"], object)}
    Predictions([field], iter([AnswerBatch(arrays, {})])).write(tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == '"guess.class.0","guess.module","guess.class"\n0.75,0.25,"class"\n'
    with pytest.raises(PipelineError, match=r"would be called `guess\.module`"):
        batch = AnswerBatch(arrays, {"guess.module": pyarrow.array([1])})
        Predictions([field], iter([batch])).write(tmp_path / "out.csv")


@pytest.mark.parametrize("data", ["rows", "rows/*.jsonl"])
def test_the_answers_replace_no_input(cli, plain, tmp_path, data):
    (tmp_path / "rows").mkdir()
    path = write_rows(tmp_path / "rows/in.jsonl", plain.rows)
    assert "it is an input" in cli("predict", plain.path, "--data", data, "-o", path, code=1).err
    assert read_rows(path) == plain.rows
    assert "Wrote 12 rows" in cli("predict", plain.path, "--data", data, "-o", "rows/new.jsonl").err


def test_what_is_filled_or_unknown_is_counted_and_an_idle_flag_is_named(cli, raw, tmp_path):
    write_rows(tmp_path / "in.jsonl", [row | {"city": "ZÜRICH"} for row in raw.rows[:4]])
    said = cli("predict", raw.path, "--data", "in.jsonl", "--set", "data.bad_rows=1").err
    assert "warning: `--set data.bad_rows` has no effect on `predict`" in said
    assert (
        "note: missing values were filled, or taken as unknown or empty: `distance` (1 of 4), `note` (1 of 4)" in said
    )
    assert "warning: values that are not in the vocabulary were taken as unknown: `city` (4 of 4)" in said


def test_a_limit_that_cannot_apply_is_named(tmp_path, monkeypatch, capsys):
    write_model(tmp_path, "inputs: {x: {type: dense, size: 1}}\nlayers: {y: {op: fc, input: x, size: 1}}\n")
    monkeypatch.setattr("pipeline.serving.server.run_server", lambda *_: None)
    serve(tmp_path / "spec.yaml", port=0, limits=Limits(length=9, rows=9), overrides=["data.quotes=false"])
    warned = [line.split("`")[1] for line in capsys.readouterr().err.splitlines() if "has no effect" in line]
    assert warned == ["--set data.quotes", "--max-length"]


def test_an_onnx_file_takes_reading_options(cli, raw, tmp_path):
    write_rows(tmp_path / "in.jsonl", [raw.rows[2] | {"when": "03/02/2024 02:30"}])
    assert "data.dates" in cli("predict", raw.path, "--data", "in.jsonl", code=1).err
    out = cli("predict", raw.path, "--data", "in.jsonl", "--set", "data.dates='%d/%m/%Y'").out
    assert_same(json.loads(out), raw.answers[2])


def test_a_bad_row_leaves_the_old_answers(cli, plain, tmp_path):
    write_rows(tmp_path / "in.jsonl", [*plain.rows, plain.rows[0] | {"id": 50}])
    (tmp_path / "out.jsonl").write_text("old")
    said = cli("predict", plain.path, "--data", "in.jsonl", "-o", "out.jsonl", "--batch-size", 2, code=1).err
    assert "in.jsonl" in said and "13" in said and "50" in said
    assert (tmp_path / "out.jsonl").read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-o", "in.jsonl"], "it is an input of this command"),
        (["-o", "out.xlsx"], ".jsonl, .csv, .tsv or .parquet"),
        (["--engine", "torch"], "needs a run folder or a spec"),
        (["--outputs", "hidden"], "export it with `--outputs`"),
        (["--keep", "guess"], "an output has that name"),
    ],
)
def test_mistakes(cli, plain, tmp_path, options, message):
    write_rows(tmp_path / "in.jsonl", plain.rows)
    assert message in cli("predict", plain.path, "--data", "in.jsonl", *options, code=1).err
    assert read_rows(tmp_path / "in.jsonl") == plain.rows


def test_a_file_that_is_not_an_export_is_named(cli, plain, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(plain.path.read_bytes()[:999])
    assert "cannot load cut.onnx" in cli("predict", "cut.onnx", "--data", plain.data, code=1).err
    assert "No such file" in cli("predict", "none.onnx", "--data", plain.data, code=1).err


def test_a_finished_file_needs_nothing_that_writes_one(tmp_path, plain):
    arguments = ["predict", str(plain.path), "--data", str(plain.data), "-o", str(tmp_path / "out.jsonl")]
    script = f"import sys, pipeline.cli; assert not pipeline.cli.main({arguments}); pipeline.serve; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "onnx", "onnx_ir"} & set(loaded)
