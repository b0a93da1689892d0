import json
import re
import subprocess
from importlib.metadata import packages_distributions

import numpy as np
import onnx
import pytest

from pipeline.backends.onnx import model as onnx_model
from pipeline.backends.onnx.network import OnnxNetworkOps
from pipeline.exporting import verify
from pipeline.exporting.exporter import export_model
from pipeline.exporting.options import ExportOptions
from pipeline.runtime.session import RunError, Session
from pipeline.runtime.signature import NUMPY_TYPES, Field
from pipeline.store.weights import write_tensors
from pipeline.syntax.diagnostics import PipelineError
from tests.serving.models import PLAIN, assert_same, read_rows, torch_answers, write_model
from tests.serving.processes import ROOT, environment
from tests.support.rows import pack

TABLES = """
inputs:
  words: {type: ids, size: 3000, sequence: true}
  bag: {type: sparse, size: 20000}
layers:
  vectors: {op: embedding, input: words, size: 32}
  states: {op: lstm, input: vectors, size: 32}
  last: {op: pool, input: states, how: last}
  linear: {op: fc, input: bag, size: 1}
  guess: {op: fc, input: [last, linear], size: 10, act: softmax}
outputs: [guess]
data: {train: rows.jsonl}
"""


def tensors(listed):
    return {
        each["name"]: np.array(each["data"], NUMPY_TYPES[each["datatype"]]).reshape(each["shape"]) for each in listed
    }


def test_the_file_takes_raw_columns_in_standard_operators(raw):
    onnx.checker.check_model(raw.path, full_check=True)
    model = onnx.load(raw.path)
    assert {each.domain for each in model.opset_import} <= {"", "ai.onnx.ml"}
    inputs = {each.name: onnx.TensorProto.DataType.Name(each.type.tensor_type.elem_type) for each in model.graph.input}
    assert inputs == {
        **{"distance": "FLOAT", "month": "FLOAT", "month.category": "STRING", "city": "STRING"},
        **{f"{name}.bytes": "UINT8" for name in ("tail", "when", "note")},
        **{f"{name}.counts": "INT64" for name in ("tail", "when", "note")},
    }
    assert [each.name for each in model.graph.output] == ["guess", "guess.class"]


def test_the_file_and_its_companions_describe_it(raw):
    metadata = {each.key: json.loads(each.value) for each in onnx.load(raw.path).metadata_props}
    signature = json.loads(raw.path.with_suffix(".signature.json").read_bytes())
    assert metadata["pipeline.signature"] == signature
    assert metadata["pipeline.spec"]["layers"]["states"]["op"] == "gru"
    assert signature["inputs"][0]["missing"] == "null in a JSON row; NaN in a tensor"
    got = Session(raw.path)(tensors(raw.sample["inputs"]))
    assert_same(
        {name: each.tolist() for name, each in got.items()},
        {name: each.tolist() for name, each in tensors(raw.sample["outputs"]).items()},
    )


def test_the_documented_script_needs_only_onnxruntime_and_numpy(tmp_path):
    page = (ROOT / "docs/serving.md").read_text()
    spec, script = (re.search(rf"```{language}\n(.*?)```", page, re.DOTALL)[1] for language in ("yaml", "python"))
    assert len(script.splitlines()) <= 10
    rows = [
        {"price": 12.5, "city": "Zürich", "review": "Großartig, gerne wieder", "verdict": "good"},
        {"price": None, "city": "Oslo", "review": "never again", "verdict": "bad"},
    ]
    model = write_model(tmp_path, spec + "data: {train: rows.jsonl}\n", rows)
    export_model(model, tmp_path / "model.onnx")
    _, python = environment(tmp_path / "venv", ["numpy", packages_distributions()["onnxruntime"][0]])
    shown = script + "import json; print(json.dumps([probabilities.tolist(), names.tolist()]))"
    printed = subprocess.check_output([python, "-I", "-c", shown], cwd=tmp_path, text=True)
    want = torch_answers(model, tmp_path / "rows.jsonl")
    assert_same(json.loads(printed.splitlines()[-1]), [[row[key] for row in want] for key in ("guess", "guess.class")])
    assert subprocess.run([python, "-I", "-c", "import pipeline"], cwd=tmp_path, capture_output=True).returncode


@pytest.mark.parametrize(
    ("fault", "trial"),
    [
        (lambda ops, rows, ids: rows * 1.01, "the sample"),
        (lambda ops, rows, ids: rows * ops.cast(ops.size(ids) > 4, "float"), "a batch of"),
    ],
)
def test_a_wrong_graph_is_caught_and_the_old_file_kept(tmp_path, monkeypatch, fault, trial):
    model = write_model(tmp_path / "model", TABLES)
    (tmp_path / "out").mkdir()
    (old := tmp_path / "out/model.onnx").write_text("old")
    monkeypatch.setattr(OnnxNetworkOps, "lookup", lambda ops, table, ids: fault(ops, ops.gather(table, ids), ids))
    with pytest.raises(PipelineError, match=rf"failed verification.*`guess` differs from torch by .* of {trial}"):
        export_model(model, old)
    assert [each.read_text() for each in old.parent.iterdir()] == ["old"]


def test_a_graph_that_gives_nan_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(OnnxNetworkOps, "lookup", lambda ops, table, ids: ops.gather(table, ids) * np.nan)
    spec = "inputs: {word: {type: ids, size: 9}}\nlayers: {out: {op: embedding, input: word, size: 2}}\n"
    with pytest.raises(PipelineError, match=r"failed verification.*`out` differs from torch in .* are finite"):
        export_model(write_model(tmp_path, spec), tmp_path / "model.onnx")


@pytest.mark.parametrize(("found", "passes"), [(-np.inf, True), (-3e38, True), (np.inf, False), (np.nan, False)])
def test_where_torch_gives_an_infinity_the_file_must_give_the_same(found, passes):
    got, want = ({"out": np.float32([[1, each]])} for each in (found, -np.inf))
    assert (verify.distance(Field("out", "dense", (2,), stem="out"), got, want) == 0) == passes


def test_verification_tries_other_batch_sizes_and_lengths(tmp_path, monkeypatch):
    rows = [{"words": [row, 2, 3, 4], "bag": [row]} for row in range(9)]
    seen, run = [], Session.__call__
    monkeypatch.setattr(Session, "__call__", lambda self, feed: seen.append(feed["words.lengths"]) or run(self, feed))
    report = export_model(write_model(tmp_path, TABLES, rows), tmp_path / "model.onnx")
    assert (report.real, report.rows) == (True, 9)
    assert [(len(each), each[0]) for each in seen] == [(9, 4), (1, 4), (3, 4), (2, 2), (2, 9)]


def test_a_tie_that_rounding_decides_is_not_a_failure(tmp_path, monkeypatch):
    spec = (
        "inputs: {x: {type: dense, size: 3}}\nlayers: {f: {op: fc, input: x, size: 2}, best: {op: argmax, input: f}}\n"
    )
    model = write_model(tmp_path, spec + "outputs: [best]\n")
    for array in model.weights.values():
        array[..., 1] = array[..., 0]
    reference = verify.Reference.answer
    monkeypatch.setattr(verify.Reference, "answer", lambda *given: {"best": 1 - reference(*given)["best"]})
    report = export_model(model, tmp_path / "model.onnx", data=tmp_path / "rows.jsonl")
    assert "no more than rounding" in report.warnings[0].message


def test_without_data_it_says_that_the_rows_were_made_up(cli, tmp_path):
    write_model(tmp_path, PLAIN)
    result = cli("export", "spec.yaml", "-o", "out/model.onnx")
    assert "made-up rows" in result.out and "--data FILE" in result.err
    assert "12 real rows" in cli("export", "spec.yaml", "-o", "out/model.onnx", "--data", "rows.jsonl").out


def test_raw_columns_can_be_made_up_too(raw, tmp_path):
    raw.data.rename(tmp_path / "away")
    try:
        assert not export_model(raw.model, tmp_path / "model.onnx").real
    finally:
        (tmp_path / "away").rename(raw.data)


def test_the_graph_itself_refuses_unequal_paired_sequences(plain):
    rows = [
        row | {"words": [1] * a, "marks": [[0, 0]] * b} for row, a, b in zip(plain.rows, (1, 2), (2, 1), strict=False)
    ]
    with pytest.raises(RunError, match=r"rows: `marks` and `vectors` meet step by step in `steps`, so their .* equal$"):
        Session(plain.path)(pack(plain.model.graph.inputs, rows))


@pytest.mark.parametrize(("storage", "share", "error"), [("int8", 0.33, 0.05), ("fp16", 0.55, 0.005)])
def test_fewer_bits_make_a_smaller_file_and_the_change_is_measured(tmp_path, storage, share, error):
    model = write_model(tmp_path, TABLES)
    full = export_model(model, tmp_path / "full.onnx")
    small = export_model(model, tmp_path / "small.onnx", options=ExportOptions(storage=storage))
    assert small.size == small.path.stat().st_size < share * full.size
    assert small.full_size == pytest.approx(full.size, rel=0.01)
    feed = pack(model.graph.inputs, read_rows(tmp_path / "rows.jsonl"))
    apart = abs(Session(small.path)(feed)["guess"] - Session(full.path)(feed)["guess"])
    assert 0 < apart.max() < error
    assert small.changes[0].largest == pytest.approx(apart.max(), rel=0.02)
    assert f"`guess` changed by at most {small.changes[0].largest:.1e}" in str(small)


def test_a_weight_beyond_half_precision_stays_as_it_is(tmp_path):
    model = write_model(tmp_path, TABLES)
    model.weights["linear.weight"][0] = 1e6
    export_model(model, tmp_path / "model.onnx", options=ExportOptions(storage="fp16"))
    types = {tuple(each.dims): each.data_type for each in onnx.load(tmp_path / "model.onnx").graph.initializer}
    assert (types[20000, 1], types[3000, 32]) == (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)


def test_large_weights_go_beside_the_file_and_are_not_appended_to(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_model, "LARGEST_INLINE", 100_000)
    model = write_model(tmp_path, TABLES)
    first, second = (export_model(model, tmp_path / "out/model.onnx") for _ in range(2))
    assert first.size == second.size > 400_000 > 10 * second.path.stat().st_size
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    assert Session(moved / "model.onnx")(pack(model.graph.inputs, [{"words": [1], "bag": []}]))["guess"].shape == (
        1,
        10,
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["spec.yaml", "-o", "spec.yaml"], "ends with .onnx"),
        (["spec.yaml", "-o", "m.onnx", "--outputs", "gues"], "Did you mean `guess`?"),
        (["spec.yaml", "-o", "m.onnx", "--quantize", "int8", "--precision", "fp16"], "choose one"),
        (["spec.yaml", "-o", "m.onnx", "--compute", "int8", "--precision", "fp16"], "choose one"),
        (["spec.yaml", "-o", "m.onnx", "--compute", "int8", "--target", "cuda"], "use `--quantize int8`"),
        (["spec.yaml", "-o", "m.onnx", "--compute", "fp16", "--device", "cpu"], "use `--precision fp16`"),
        (["spec.yaml", "-o", "m.onnx", "--format", "triton"], "is a folder"),
        (["spec.yaml", "-o", "repository", "--format", "triton", "--name", "a/b"], "without slashes"),
        (["other.onnx", "-o", "m.onnx"], "needs a run folder or a spec"),
    ],
)
def test_mistakes_write_nothing(cli, tmp_path, arguments, message):
    write_model(tmp_path, TABLES)
    before = {each: each.read_bytes() for each in tmp_path.iterdir()}
    assert message in cli("export", *arguments, code=1).err
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        (["--target", "cpu", "--device", "auto"], "`--device` has no effect beside `--target`"),
        (["--quantize", "int8"], "int8 has no effect: the model has no matrix or table that is large enough"),
    ],
)
def test_a_flag_without_an_effect_says_so(cli, tmp_path, flags, warning):
    write_model(
        tmp_path, "inputs: {x: {type: dense, size: 3}}\nlayers: {y: {op: fc, input: x, size: 2}}\noutputs: [y]\n"
    )
    assert warning in cli("export", "spec.yaml", "-o", "m.onnx", *flags).err


def test_an_export_never_replaces_its_input(cli, tmp_path):
    write_model(tmp_path, TABLES)
    data = (tmp_path / "rows.jsonl").rename(tmp_path / "m.samples.json")
    rows = data.read_bytes()
    assert "is an input of this command" in cli("export", "spec.yaml", "-o", "m.onnx", "--data", data, code=1).err
    assert data.read_bytes() == rows and not (tmp_path / "m.onnx").exists()


@pytest.mark.slow
def test_a_model_of_two_and_a_half_gigabytes(cli, tmp_path):
    count = 5_000_000
    spec = (
        f"inputs: {{id: {{type: ids, size: {count}}}}}\nlayers: {{vector: {{op: embedding, input: id, size: 125}}}}\n"
    )
    (tmp_path / "spec.yaml").write_text(spec + "outputs: [vector]\nweights: weights.safetensors\n")
    table, ids = np.random.default_rng(0).random((count, 125), np.float32), [0, count // 2, count - 1]
    write_tensors(tmp_path / "weights.safetensors", {"vector.weight": table})
    want = table[ids]
    del table
    assert "2.5 GB" in cli("export", "spec.yaml", "-o", "model.onnx").out
    assert np.array_equal(Session(tmp_path / "model.onnx")({"id": np.array(ids)})["vector"], want)
    for name in ("weights.safetensors", "model.onnx.data"):  # pytest keeps its folders
        (tmp_path / name).unlink()
