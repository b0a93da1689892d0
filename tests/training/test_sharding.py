"""`train.shard`. Most of it is tested in one launch, by `workers/in_step.py`."""

from pathlib import Path

import onnx
import pytest
import torch

from pipeline.backends.torch import module
from pipeline.ir.parameters import DEFAULT, Parameter, fan_in, normal
from tests.training.launching import WORKERS, torchrun
from tests.training.test_processes import LARGE_SPEC, assert_like_one_process


def without_values(path):
    model = onnx.load(path)
    for each in model.graph.initializer:
        each.ClearField("raw_data")
    return model


@pytest.mark.parametrize("init", [normal(0.1), fan_in(9)], ids=["normal", "uniform"])
def test_a_shard_starts_as_its_rows_of_the_whole_table(init, monkeypatch):
    monkeypatch.setattr(module, "DRAWN_AT_ONCE", 32)
    parameter = Parameter("table", (65, 3), init, DEFAULT)
    whole = module.initial_values(parameter, 7)
    for start, stop in [(0, 22), (22, 44), (44, 65), (64, 65), (65, 65)]:
        rows = torch.full((stop - start, 3), torch.nan)
        module.fill_initial_rows(rows, start, parameter, 7)
        assert torch.equal(rows, whole[start:stop])


def test_one_process_says_that_it_shards_nothing(run):
    assert "`train.shard` has no effect in one process" in run("out", "train.shard=tables", "train.epochs=0").err


def test_an_early_update_is_refused(run):
    said = run("out", "train.shard=all", "layers.guess.weight.update=early", code=1).err
    assert "`train.shard` cannot be used with `update: early`" in said


@pytest.mark.slow
def test_three_processes_train_what_one_would(run):
    Path("spec.yaml").write_text(LARGE_SPEC)
    torchrun(3, "-m", "--", "pytest", "-xq", "-p", "no:cacheprovider", WORKERS / "in_step.py")
    run("one", "train.shard=all")
    (shard,) = Path("for_one/checkpoint.shards").glob("*/1.safetensors")
    shard.rename("aside")
    assert "1.safetensors is missing" in run("for_one", "--resume", code=1).err
    Path("aside").rename(shard)
    assert "Resuming after step 9." in run("for_one", "--resume").err
    for folder in ("unbroken", "whole", "tables", "for_one"):
        assert_like_one_process(folder, "one")
    assert without_values("unbroken/model.onnx") == without_values("one/model.onnx")
