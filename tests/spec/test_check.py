import json
import subprocess
import sys
from pathlib import Path

from pipeline.compiler.checker import check
from pipeline.compiler.spec import parse_spec

SPEC = """\
inputs:
  x: {type: dense, size: 6}
layers:
  norm: {op: batch_norm, input: b}
  a: {op: fc, input: x, size: 3, weight: shared}
  b: {op: fc, input: x, size: 3, weight: shared, bias: false}
"""


def test_json_counts_shared_weights_once_and_running_statistics(cli):
    Path("spec.yaml").write_text(SPEC)
    report = json.loads(cli("check", "spec.yaml", "--json").out)
    assert report["parameters"] == 6 * 3 + 3 + 4 * 3
    assert report["layers"]["norm"]["type"] == "dense[3]"


def test_a_size_that_waits_on_a_vocabulary_is_symbolic(cli):
    Path("spec.yaml").write_text(SPEC.replace("{type: dense, size: 6}", "{type: sparse, from: city, vocabulary: auto}"))
    assert json.loads(cli("check", "spec.yaml", "--json").out)["parameters"] is None
    assert "waits on data" in cli("check", "spec.yaml").out


def test_check_loads_no_heavy_library(tmp_path):
    (tmp_path / "spec.yaml").write_text(SPEC)
    script = "import sys; from pipeline.cli import main; assert not main(['check', sys.argv[1]]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, tmp_path / "spec.yaml"], text=True).split()
    assert not {"torch", "pyarrow", "onnx", "duckdb"} & set(loaded)


def test_a_very_deep_network_written_backwards():
    layers = "{all: {for: {n: 3000..1 by -1}, do: {l$n: {op: fc, input: l$(n - 1), size: 2}}}}"
    graph = check(parse_spec(f"inputs: {{l0: {{type: dense, size: 2}}}}\nlayers: {layers}"))
    assert list(graph.nodes) == [f"l{n}" for n in range(1, 3001)]


def test_no_layer_can_read_a_metric(cli):
    inputs = "inputs: {x: {type: dense, size: 3}, y: {type: ids, size: 3}}"
    layers = "layers: {right: {op: accuracy, input: x, label: y}, out: {op: fc, input: right, size: 2}}"
    Path("spec.yaml").write_text(f"{inputs}\n{layers}\n")
    assert "reads `right`, but a metric has no value for a row" in cli("check", "spec.yaml", code=1).err


def test_wrong_usage_exits_with_2(cli):
    assert "SPEC" in cli("check", code=2).err
    assert "chekc" in cli("chekc", code=2).err
