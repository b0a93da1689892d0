import ast
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from safetensors.numpy import load_file

from pipeline import extend, layers

SPEC = """\
inputs:
  x: {type: dense, size: 2}
  y: {type: dense, size: 2}
  steps: {type: dense, size: 1, sequence: true}
  share: {type: dense, encoder: percent}
layers:
  sums: {op: running_sum, input: steps}
  same: {op: scale, input: share}
  spread: {op: mean_square, input: share}
  guess: {op: residual, input: x}
  cost: {op: squared_error, input: guess, label: y}
data: {train: rows.jsonl, test: rows.jsonl}
train: {epochs: 20, batch_size: 16, optimizer: {name: sgd, learning_rate: 0.1}}
"""


def test_extensions_from_an_installed_package_train_and_export(cli, tmp_path):
    points = np.random.default_rng(0).normal(size=(64, 2)).tolist()
    rows = [{"x": each, "y": each[::-1], "steps": [[1], [2]], "share": 50} for each in points]
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    Path("spec.yaml").write_text(SPEC)
    assert "there is no op or block `residual`" in cli("check", "spec.yaml", code=1).err

    install = ["pip", "install", "--no-index", "--no-build-isolation", "--target", "site"]
    subprocess.run([sys.executable, "-m", *install, Path(__file__).with_name("plugin")], check=True)
    path = os.pathsep.join([str(tmp_path / "site"), *sys.path])
    run = [sys.executable, "-m", "pipeline", "run", "spec.yaml", "--out", "run"]
    said = subprocess.check_output(run, text=True, env=os.environ | {"PYTHONPATH": path})
    assert re.search(r"spread\W+0\.25", said), said

    np.testing.assert_allclose(load_file("run/weights.safetensors")["guess.weight"], [[-1, 1], [1, -1]], atol=1e-3)
    session = onnxruntime.InferenceSession("run/model.onnx", providers=["CPUExecutionProvider"])
    feed = {
        "x": np.float32([[1, 2], [0, 0]]),
        "steps": np.float32([[1], [2], [3], [4]]),
        "steps.lengths": np.int64([3, 1]),
    }
    guess, sums, same = session.run(["guess", "sums", "same"], feed | {"share": np.float32([20, 150])})
    np.testing.assert_allclose(guess[0], [2, 1], atol=1e-2)
    np.testing.assert_allclose(sums, [[1], [3], [6], [4]])
    np.testing.assert_allclose(same, [[0.2], [1.5]], rtol=1e-6)


def test_all_that_shipped_layers_import_from_ir_is_exported():
    modules = [path for path in Path(layers.__file__).parent.rglob("*.py") if path.name != "__init__.py"]
    imports = [
        node for path in modules for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)
    ]
    names = {each.name for node in imports if node.module.startswith("pipeline.ir") for each in node.names}
    assert "to_padded" in names
    assert not names - set(extend.__all__)
