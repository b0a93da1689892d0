import json

import onnx
import pytest
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2 as triton

from tests.serving.models import PLAIN, write_model

FLAT = """
inputs:
  x: {type: dense, shape: [2, 3]}
  city: {type: ids, vocabulary: [Oslo, Bern]}
layers:
  guess: {op: fc, input: [x, city], size: 2, act: softmax}
outputs: [guess]
"""
TYPES = {"TYPE_FP32": "FLOAT", "TYPE_INT64": "INT64", "TYPE_STRING": "STRING"}


@pytest.mark.parametrize(("spec", "batched"), [(FLAT, True), (PLAIN, False)], ids=["flat", "packed"])
def test_the_config_parses_and_describes_the_file(cli, tmp_path, spec, batched):
    write_model(tmp_path, spec)
    cli("export", "spec.yaml", "-o", "models", "--format", "triton", "--name", "größe")
    config = text_format.Parse((tmp_path / "models/größe/config.pbtxt").read_text(), triton.ModelConfig())
    assert (config.name, config.backend) == ("größe", "onnxruntime")
    assert (config.max_batch_size > 0) == config.HasField("dynamic_batching") == batched
    assert config.instance_group[0].kind == triton.ModelInstanceGroup.KIND_CPU

    def configured(entry):
        assert entry.dims
        shape = entry.reshape.shape if entry.HasField("reshape") else entry.dims
        return entry.name, TYPES[triton.DataType.Name(entry.data_type)], [-1] * batched + list(shape)

    def actual(port):
        type = port.type.tensor_type
        return (
            port.name,
            onnx.TensorProto.DataType.Name(type.elem_type),
            [dim.dim_value or -1 for dim in type.shape.dim],
        )

    graph = onnx.load(tmp_path / "models/größe/1/model.onnx").graph
    assert [*map(configured, config.input)] == [*map(actual, graph.input)]
    assert [*map(configured, config.output)] == [*map(actual, graph.output)]


def test_the_sample_request_has_the_shapes_that_the_config_wants(cli, tmp_path):
    write_model(tmp_path, FLAT)
    cli("export", "spec.yaml", "-o", "models", "--format", "triton")
    config = text_format.Parse((tmp_path / "models/spec/config.pbtxt").read_text(), triton.ModelConfig())
    sample = json.loads((tmp_path / "models/spec/1/model.samples.json").read_text())
    wanted = {each.name: [3, *each.dims] for each in config.input}
    assert {each["name"]: each["shape"] for each in sample["inputs"]} == wanted == {"x": [3, 2, 3], "city": [3, 1]}


@pytest.mark.parametrize(("precision", "use_tf32"), [("float32", "0"), ("tf32", "1")])
def test_a_config_for_cuda_uses_tf32_only_if_the_spec_does(cli, tmp_path, precision, use_tf32):
    write_model(tmp_path, FLAT + f"train: {{precision: {precision}}}\n")
    cli("export", "spec.yaml", "-o", "models", "--format", "triton", "--target", "cuda")
    config = text_format.Parse((tmp_path / "models/spec/config.pbtxt").read_text(), triton.ModelConfig())
    (provider,) = config.optimization.execution_accelerators.gpu_execution_accelerator
    assert (provider.name, dict(provider.parameters)) == ("cuda", {"use_tf32": use_tf32})
    assert config.instance_group[0].kind == triton.ModelInstanceGroup.KIND_GPU


def test_a_second_export_is_the_next_version(cli, tmp_path):
    write_model(tmp_path, FLAT)
    for _ in range(2):
        cli("export", "spec.yaml", "-o", "models", "--format", "triton")
    assert sorted(each.name for each in (tmp_path / "models/spec").iterdir()) == ["1", "2", "config.pbtxt"]
