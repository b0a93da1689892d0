"""Writing a model whose tensors do not fit in a protobuf."""

import numpy as np
import onnxruntime

from pipeline.backends.onnx import model
from pipeline.backends.onnx.passes import run_passes


def test_numbers_go_beside_the_file_and_strings_stay_in_it(tmp_path, monkeypatch):
    monkeypatch.setattr(model, "LARGEST_INLINE", 1000)
    ops, names = model.Emitter(), np.array([f"café {each}".encode() for each in range(500)], object)
    ids = ops.input("ids", np.int64, ["rows"])
    ops.output(ops.gather(ops.initializer(names, "names"), ids), "names")
    ops.output(ops.gather(ops.initializer(np.arange(500, dtype=np.float32)[::-1], "numbers"), ids), "numbers")
    model.save_model(run_passes(ops.model), tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx.data").stat().st_size == 2000
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    assert [each.tolist() for each in session.run(None, {"ids": np.array([499])})] == [["café 499"], [0]]
