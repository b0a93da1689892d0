"""What can be checked of CUDA sessions without a GPU, and the tests that need one."""

import json
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest

from pipeline.exporting.exporter import export_model
from pipeline.exporting.options import ExportOptions
from pipeline.runtime import devices, probe
from pipeline.runtime.devices import CPU, CUDA, choose_device, fused_cells, has_gpu
from pipeline.runtime.session import Session
from pipeline.serving.rows import RowReader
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
has_provider = pytest.mark.skipif(CUDA not in onnxruntime.get_available_providers(), reason="needs onnxruntime-gpu")


def export_cell(folder, cell, target):
    spec = f"inputs: {{x: {{type: dense, size: 3, sequence: true}}}}\nlayers: {{h: {{{cell}, input: x, size: 4}}}}\n"
    model = write_model(folder, spec + "outputs: [h]\ndata: {train: rows.jsonl}\n")
    return export_model(model, folder / f"{target}.onnx", options=ExportOptions(target=target)).path


@pytest.fixture
def working_gpu(monkeypatch):
    monkeypatch.setattr(devices, "has_gpu", lambda: True)
    monkeypatch.setattr(devices, "probe_failure", lambda: None)


def answers(loaded, rows):
    return {name: each.tolist() for name, each in loaded(RowReader(loaded).pack(rows)).items()}


@pytest.mark.parametrize(("cell", "fused"), CELLS.items())
def test_only_cells_that_cudnn_lacks_are_lowered_and_their_fused_form_is_refused(tmp_path, working_gpu, cell, fused):
    for_cpu, for_cuda = (export_cell(tmp_path, cell, target) for target in ("cpu", "cuda"))
    assert ("Loop" in {node.op_type for node in onnx.load(for_cuda).graph.node}) == bool(fused)
    assert not fused_cells(for_cuda)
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
def test_a_provider_that_does_not_load_is_an_error(raw, working_gpu, capsys):
    with pytest.raises(PipelineError, match="CUDA provider did not load"):
        Session(raw.path, "cuda")
    assert not capsys.readouterr().out


@no_gpu
@has_provider
def test_with_a_driver_that_cannot_be_used_auto_takes_the_cpu_and_cuda_names_the_cause(cli, raw, monkeypatch):
    monkeypatch.setattr(devices, "has_gpu", lambda: True)
    cause = devices.probe_failure().message
    result = cli("predict", raw.path, "--data", raw.data)
    assert f"warning: onnxruntime uses the CPU: {cause}" in result.err
    assert_same([json.loads(line) for line in result.out.splitlines()], raw.answers)
    refused = cli("predict", raw.path, "--data", raw.data, "--device", "cuda", code=1)
    assert f"cannot use `--device cuda`: {cause}" in refused.err and not refused.out


def test_the_trial_run_passes_on_a_provider_that_works():
    assert probe.run(CPU) is None


@pytest.mark.parametrize(
    ("printed", "cause"),
    [
        ("Failed to load libcublasLt.so.13: cannot open shared object file\nit did not load", "libraries are missing"),
        ("Could not locate cudnn_ops64_9.dll. Please make sure it is in your library path!", "libraries are missing"),
        ("CUDA error cudaErrorNoKernelImageForDevice:no kernel image is available", "no code for the GPU"),
        ("CUBLAS failure 8: CUBLAS_STATUS_ARCH_MISMATCH", "no code for the GPU"),
        ("CUDA failure 35: CUDA driver version is insufficient for CUDA runtime version", "driver is older"),
        ("CUDA failure 2: out of memory", "failed a trial run"),
    ],
)
def test_a_failed_trial_run_is_explained(printed, cause):
    found = devices.explain_failure(printed)
    assert cause in found.message and found.notes == (printed.splitlines()[0],)


@pytest.mark.parametrize(("precision", "use_tf32"), [("float32", "0"), ("tf32", "1")])
def test_a_cuda_session_uses_tf32_only_if_the_spec_does(tmp_path, working_gpu, precision, use_tf32):
    spec = "inputs: {x: {type: dense, size: 3}}\nlayers: {y: {op: fc, input: x, size: 2}}\noutputs: [y]\n"
    model = write_model(tmp_path, spec + f"train: {{precision: {precision}}}\n")
    path = export_model(model, tmp_path / "model.onnx").path
    assert devices.cuda_provider(path) == (CUDA, {"use_tf32": use_tf32})


def test_heavy_nodes_left_on_the_cpu_are_reported(raw):
    def part(provider, *ops):
        return SimpleNamespace(ep_name=provider, get_nodes=lambda: [SimpleNamespace(op_type=op) for op in ops])

    loaded, parts = Session(raw.path), [part(CUDA, "Conv"), part(CPU, "Shape", "MatMul", "LSTM", "MatMul")]
    assert not loaded.warnings()
    loaded.device, loaded.runtime = "cuda", SimpleNamespace(get_provider_graph_assignment_info=lambda: parts)
    assert loaded.warnings()[0].message.endswith("on the CPU: 2 MatMul, 1 LSTM")


def test_an_io_binding_gives_the_same_answers(plain):
    loaded = Session(plain.path)
    feed = RowReader(loaded).pack(plain.rows)
    for got, want in zip(loaded.run_bound(feed, loaded.output_names), loaded(feed).values(), strict=True):
        assert np.array_equal(got, want)


@pytest.mark.gpu
@has_provider
@pytest.mark.parametrize("cell", CELLS)
def test_cells_run_on_the_gpu(tmp_path, cell):
    path, rows = export_cell(tmp_path, cell, "cuda"), read_rows(tmp_path / "rows.jsonl")
    loaded = Session(path, "cuda")
    assert not loaded.compute_on_cpu()
    assert_same(answers(loaded, rows), answers(Session(path), rows))


@pytest.mark.gpu
@has_provider
def test_strings_go_in_and_out_of_a_gpu_session(raw):
    assert_same(answers(Session(raw.path, "cuda"), raw.rows), answers(Session(raw.path), raw.rows))


@no_gpu
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_an_export_for_cuda_says_when_the_gpu_could_not_confirm_it(cli, plain, monkeypatch):
    spec = plain.path.with_name("spec.yaml")
    assert "GPU" not in cli("export", spec, "-o", "a.onnx", "--target", "cuda").err
    monkeypatch.setattr(devices, "has_gpu", lambda: True)
    monkeypatch.setattr(devices, "probe_failure", lambda: None)
    said = cli("export", spec, "-o", "b.onnx", "--target", "cuda").err
    assert "passed on the CPU, but not on the GPU" in said and "did not load" in said
