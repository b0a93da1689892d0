import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import pipeline

SPEC = """\
inputs:
  x: {type: dense, from: [a, b], standardize: true}
  side: {type: ids, classes: auto}
layers:
  guess: {op: fc, input: x, size: {of: side}, act: softmax}
  cost: {op: cross_entropy, input: guess, label: side}
  right: {op: accuracy, input: guess, label: side}
data: {train: rows.csv, test: 0.25}
train: {epochs: 3, batch_size: 32, optimizer: {name: sgd, learning_rate: 0.5}}
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    points = np.random.default_rng(0).normal(50, 10, (400, 2))
    lines = [f"{a},{b},{'left' if a > b else 'right'}" for a, b in points]
    Path("rows.csv").write_text("\n".join(["a,b,side", *lines]))
    Path("spec.yaml").write_text(SPEC)


def test_every_public_name_resolves_to_a_function_or_class():
    import pipeline.api.inference  # a submodule of the same name would hide one

    assert all(callable(getattr(pipeline, name)) for name in pipeline.__all__)
    assert not hasattr(pipeline, "nothing")


def test_load_and_check():
    graph = pipeline.check(pipeline.load("spec.yaml"), overrides=["inputs.side.classes=[left, right]"])
    assert (str(graph.type_of("guess")), graph.parameter_count) == ("dense[2]", 6)
    with pytest.raises(pipeline.PipelineError) as caught:
        pipeline.check(pipeline.parse(SPEC.replace("input: x", "input: y")))
    assert [(each.at.line, each.code) for each in caught.value.diagnostics] == [(5, "unknown-name")]


def test_checking_imports_no_torch():
    script = "import sys, pipeline; pipeline.check('spec.yaml'); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_loop_of_ones_own_ends_where_train_does():
    module = pipeline.torch_module("spec.yaml")
    optimizer = torch.optim.SGD(module.parameters(), lr=0.5)
    for epoch in range(3):
        for batch in module.batches("train", epoch=epoch):
            optimizer.zero_grad()
            (module.loss(batch.arrays) / batch.samples).backward()
            optimizer.step()
    module.save("own")
    run = pipeline.train("spec.yaml", "theirs", quiet=True)
    for name, array in pipeline.torch_module("own").arrays().items():
        np.testing.assert_allclose(array, run.model.weights[name], atol=1e-5)
    assert pipeline.evaluate("own").metrics["right"] == run.scores["test"].metrics["right"] > 0.9

    pipeline.export("own", "own.onnx")
    Path("new.csv").write_text("a,b\n70,30\n30,70\n")
    assert [row["guess.class"] for row in pipeline.predict("own.onnx", "new.csv")] == ["left", "right"]
    with pytest.raises(pipeline.PipelineError, match="already holds a run"):
        module.save("theirs")
    with pytest.raises(pipeline.PipelineError, match=r"no `data\.validation`"):
        module.batches("validation")


def test_a_spec_without_data_is_a_part_of_a_larger_model():
    text = "inputs: {x: {type: dense, size: 3}}\nlayers: {y: {op: fc, input: x, size: 2}}"
    before, module = torch.nn.Linear(5, 3), pipeline.torch_module(pipeline.parse(text))
    module({"x": before(torch.ones(4, 5))})["y"].sum().backward()
    assert before.weight.grad.abs().sum() > 0


@pytest.mark.parametrize(
    ("function", "argument", "value"),
    [
        ("predict", "batch_size", -1),
        ("predict", "engine", "ONNX"),
        ("forecast", "engine", "ort"),
        ("backtest", "stride", 0),
        ("evaluate", "limit", -1),
        ("train", "processes", 0),
        ("train", "limit", -1),
        ("export", "precision", "bf16"),
        ("export", "quantize", "int4"),
        ("export", "compute", "bf16"),
        ("export", "target", "gpu"),
        ("export", "format", "ONNX"),
    ],
)
def test_a_value_that_the_command_would_refuse_is_refused_in_python_too(function, argument, value):
    with pytest.raises(pipeline.PipelineError, match=f"`{argument}` .*, not '?{value}"):
        getattr(pipeline, function)("spec.yaml", "out.onnx", **{argument: value})
