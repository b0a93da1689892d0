"""Exports that multiply in fp16 or in int8."""

import numpy as np
import onnx
import onnx_ir
import onnxruntime
import pytest

import pipeline
from pipeline.api.export import export
from pipeline.runtime.devices import CUDA
from pipeline.runtime.packed import take
from pipeline.runtime.session import RunError, Session
from pipeline.syntax.diagnostics import PipelineError
from tests.serving.models import PLAIN, read_rows, write_model, write_rows
from tests.support.rows import pack

WIDE = """
inputs:
  x: {type: dense, size: 256}
  words: {type: ids, size: 50, sequence: true}
  label: {type: ids, size: 3}
layers:
  vectors: {op: embedding, input: words, size: 16}
  states: {op: lstm, input: vectors, size: 16}
  last: {op: pool, input: states, how: last}
  hidden: {op: fc, input: x, size: 256, act: relu, bias: false}
  guess: {op: fc, input: [hidden, last], size: 3, act: softmax}
  cost: {op: cross_entropy, input: guess, label: label}
  hits: {op: accuracy, input: guess, label: label}
outputs: [guess, hidden]
data: {train: rows.jsonl}
"""


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide")
    model = write_model(folder, WIDE)
    reports = {kind: export(folder / "spec.yaml", folder / f"{kind}.onnx", compute=kind) for kind in ("int8", "fp16")}
    feed = pack(model.graph.for_inference().inputs, read_rows(folder / "rows.jsonl"))
    return model, folder, reports, feed


def operand_types(path, ops):
    """For each node of these kinds, the type of its first operand."""
    model = onnx_ir.from_proto(onnx.shape_inference.infer_shapes(onnx.load(path), strict_mode=True))
    return [(node.op_type, node.inputs[0].dtype.name) for node in model.graph.all_nodes() if node.op_type in ops]


def test_large_products_are_integer_and_in_standard_operators(wide):
    report = wide[2]["int8"]
    onnx.checker.check_model(report.path, full_check=True)
    assert {each.domain for each in onnx.load(report.path).opset_import} == {""}
    assert operand_types(report.path, {"MatMulInteger"}) == [("MatMulInteger", "UINT8")]
    assert report.products == 1


def test_products_and_cells_are_fp16_and_the_rest_is_not(wide):
    report = wide[2]["fp16"]
    onnx.checker.check_model(report.path, full_check=True)
    found = operand_types(report.path, {"MatMul", "LSTM", "Softmax"})
    assert {("MatMul", "FLOAT16"), ("LSTM", "FLOAT16"), ("Softmax", "FLOAT")} <= set(found)
    assert Session(report.path).signature.target == "cuda"


@pytest.mark.parametrize(("kind", "error"), [("int8", 0.03), ("fp16", 0.002)])
def test_a_row_is_close_to_float32_whatever_its_neighbours(wide, kind, error):
    model, _, reports, feed = wide
    session = Session(reports[kind].path)
    feed = feed | {"x": feed["x"] * np.float32([1e-3, 1e3, 0] * 4)[:, None]}
    together, exact = session(feed)["hidden"], np.maximum(feed["x"] @ model.weights["hidden.weight"], 0)
    assert (abs(together - exact).max(1) <= error * exact.max(1)).all()
    for row in range(3):
        alone = session(take(session.signature.inputs, feed, [row]))["hidden"]
        assert alone[0] == pytest.approx(together[row], rel=1e-3, abs=1e-6 * float(exact[row].max()))


def test_the_report_gives_size_speed_and_the_change_in_the_metrics(wide):
    _, folder, reports, feed = wide
    report, rows = reports["int8"], read_rows(folder / "rows.jsonl")
    exact = pipeline.evaluate(folder / "spec.yaml", folder / "rows.jsonl", device="cpu")
    assert report.metrics.before == pytest.approx(exact.figures, abs=1e-5)
    chances = Session(report.path)(feed)["guess"][np.arange(len(rows)), [row["label"] for row in rows]]
    assert report.metrics.after["loss"] == pytest.approx(-np.log(chances).mean(), abs=1e-5)
    assert report.metrics.after["loss"] != report.metrics.before["loss"]
    assert report.size < 0.4 * report.full_size and report.speed.after > 0
    assert all(part in str(report) for part in ("its size is", "on 12 rows of the training files: loss", "the speed"))


def test_without_labels_it_says_that_no_metric_was_compared(wide, tmp_path):
    folder = wide[1]
    rows = [{"x": row["x"], "words": row["words"]} for row in read_rows(folder / "rows.jsonl")]
    report = export(
        folder / "spec.yaml", tmp_path / "m.onnx", compute="int8", data=write_rows(tmp_path / "a.jsonl", rows)
    )
    assert "no metric was compared" in str(report)


def test_an_overflow_in_fp16_writes_nothing(wide, tmp_path):
    folder = wide[1]
    rows = [row | {"x": [1e6] * 256} for row in read_rows(folder / "rows.jsonl")]
    with pytest.raises(PipelineError, match="overflows in fp16"):
        export(folder / "spec.yaml", tmp_path / "m.onnx", compute="fp16", data=write_rows(tmp_path / "a.jsonl", rows))
    assert not (tmp_path / "m.onnx").exists()


def test_loops_are_narrowed_and_the_graph_keeps_its_checks(plain, tmp_path):
    report = export(plain.path.with_name("spec.yaml"), tmp_path / "m.onnx", compute="fp16", data=plain.data)
    (loop,) = (node for node in onnx_ir.load(report.path).graph if node.op_type == "Loop")
    products = [node for node in loop.attributes["body"].value if node.op_type == "MatMul"]
    assert products and all(node.inputs[0].producer().op_type == "Cast" for node in products)
    assert report.changes[0].largest < 0.01
    rows = [plain.rows[0] | {"words": [1] * a, "marks": [[0, 0]] * b} for a, b in ((1, 2), (2, 1))]
    with pytest.raises(RunError, match="meet step by step"):
        Session(report.path)(pack(plain.model.graph.inputs, rows))


def test_a_product_in_a_loop_is_integer_too(tmp_path):
    layer = "{op: lstm, input: x, size: 128, state_act: softsign}"  # ONNX's own cell is not used for this
    write_model(
        tmp_path, f"inputs: {{x: {{type: dense, size: 2, sequence: true}}}}\nlayers: {{h: {layer}}}\noutputs: [h]\n"
    )
    report = export(tmp_path / "spec.yaml", tmp_path / "m.onnx", compute="int8")
    (loop,) = (node for node in onnx_ir.load(report.path).graph if node.op_type == "Loop")
    assert "MatMulInteger" in {node.op_type for node in loop.attributes["body"].value}
    assert 0 < report.changes[0].mean < 0.005


def test_small_matrices_stay_float_and_it_says_so(cli, tmp_path):
    write_model(tmp_path, PLAIN)
    assert "only made the file smaller" in cli("export", "spec.yaml", "-o", "m.onnx", "--compute", "int8").err


@pytest.mark.gpu
@pytest.mark.skipif(CUDA not in onnxruntime.get_available_providers(), reason="needs onnxruntime-gpu")
def test_fp16_runs_on_the_gpu(wide):
    _, _, reports, feed = wide
    on_gpu = Session(reports["fp16"].path, "cuda")
    assert not on_gpu.compute_on_cpu()
    assert on_gpu(feed)["guess"] == pytest.approx(Session(reports["fp16"].path)(feed)["guess"], abs=0.01)
