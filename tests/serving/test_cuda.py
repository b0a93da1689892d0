"""What can be checked of CUDA sessions without a GPU, and the tests that need one."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from pipeline.exporting import ExportOptions, export_model
from pipeline.runtime import devices, session
from pipeline.runtime.devices import CPU, CUDA, choose_device, fused_cells, has_gpu
from pipeline.runtime.session import Session
from pipeline.serving.rows import pack_rows
from pipeline.syntax.diagnostics import PipelineError
from tests.serving.models import assert_same, read_rows, write_model

CELLS = {
    "op: lstm": None,
    "op: gru": None,
    "op: lstm, peepholes: true": "peepholes",
    "op: gru, reset: before": "resets before",
    "op: lstm, state_act: relu": "other activations",
}
no_gpu = pytest.mark.skipif(has_gpu(), reason="is about a machine without a GPU")


def export_cell(folder, cell, target):
    spec = f"inputs: {{x: {{type: dense, size: 3, sequence: true}}}}\nlayers: {{h: {{{cell}, input: x, size: 4}}}}\n"
    model = write_model(folder, spec + "outputs: [h]\ndata: {train: rows.jsonl}\n")
    return export_model(model, folder / f"{target}.onnx", options=ExportOptions(target=target)).path


def answers(loaded, rows):
    return {name: each.tolist() for name, each in loaded(pack_rows(loaded.signature.inputs, rows)).items()}


@pytest.mark.parametrize(("cell", "fused"), CELLS.items())
def test_only_cells_that_cudnn_lacks_are_lowered_and_their_fused_form_is_refused(tmp_path, monkeypatch, cell, fused):
    for_cpu, for_cuda = (export_cell(tmp_path, cell, target) for target in ("cpu", "cuda"))
    assert ("Loop" in {node.op_type for node in onnx.load(for_cuda).graph.node}) == bool(fused)
    assert not fused_cells(for_cuda)
    monkeypatch.setattr(devices, "has_gpu", lambda: True)
    assert (choose_device("auto", for_cpu), choose_device("auto", for_cuda)) == ("cpu" if fused else "cuda", "cuda")
    if fused:
        with pytest.raises(PipelineError, match=rf"(?s){fused}.*--target cuda"):
            Session(for_cpu, "cuda")


@no_gpu
@pytest.mark.parametrize("command", [["serve"], ["predict", "--data", "rows.jsonl"]])
def test_cuda_without_a_gpu_is_an_error(cli, raw, command):
    assert "cannot use `--device cuda`" in cli(*command, raw.path, "--device", "cuda", code=1).err


@no_gpu
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_provider_that_does_not_load_is_an_error(raw, monkeypatch):
    monkeypatch.setattr(session, "require_gpu", lambda: None)
    with pytest.raises(PipelineError, match="CUDA provider did not load"):
        Session(raw.path, "cuda")


def test_heavy_nodes_left_on_the_cpu_are_reported(raw):
    def part(provider, *ops):
        return SimpleNamespace(ep_name=provider, get_nodes=lambda: [SimpleNamespace(op_type=op) for op in ops])

    loaded, parts = Session(raw.path), [part(CUDA, "Conv"), part(CPU, "Shape", "MatMul", "LSTM", "MatMul")]
    assert not loaded.warnings()
    loaded.device, loaded.runtime = "cuda", SimpleNamespace(get_provider_graph_assignment_info=lambda: parts)
    assert loaded.warnings()[0].message.endswith("on the CPU: 2 MatMul, 1 LSTM")


def test_an_io_binding_gives_the_same_answers(plain):
    loaded = Session(plain.path)
    feed = pack_rows(loaded.signature.inputs, plain.rows)
    for got, want in zip(loaded.run_bound(feed, loaded.output_names), loaded(feed).values(), strict=True):
        assert np.array_equal(got, want)


@pytest.mark.gpu
@pytest.mark.parametrize("cell", CELLS)
def test_cells_run_on_the_gpu(tmp_path, cell):
    path, rows = export_cell(tmp_path, cell, "cuda"), read_rows(tmp_path / "rows.jsonl")
    loaded = Session(path, "cuda")
    assert not loaded.compute_on_cpu()
    assert_same(answers(loaded, rows), answers(Session(path), rows))


@pytest.mark.gpu
def test_strings_go_in_and_out_of_a_gpu_session(raw):
    assert_same(answers(Session(raw.path, "cuda"), raw.rows), answers(Session(raw.path), raw.rows))


@no_gpu
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_an_export_for_cuda_says_when_the_gpu_could_not_confirm_it(cli, plain, monkeypatch):
    spec = plain.path.with_name("spec.yaml")
    assert "GPU" not in cli("export", spec, "-o", "a.onnx", "--target", "cuda").err
    monkeypatch.setattr(devices, "has_gpu", lambda: True)
    said = cli("export", spec, "-o", "b.onnx", "--target", "cuda").err
    assert "passed on the CPU, but not on the GPU" in said and "did not load" in said
