"""Tests that every process runs at once, under torchrun. `test_sharding.py` starts them."""

import os
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import pipeline
from pipeline.compiler.checker import check
from pipeline.compiler.schema.train import Train
from pipeline.training import Trainer
from pipeline.training.distributed import init_process_group
from pipeline.training.sharding import sharded_rows
from tests.layers.test_every_layer import EXAMPLES
from tests.support.engines import example_rows, graph_of, random_weights
from tests.support.rows import pack, random_rows
from tests.training.project import after_steps, assert_same_run, weights_of
from tests.training.test_every_layer_trains import with_a_loss

SPEC = """
vars: {table: {}, dense: {}}
inputs:
  bag: {type: sparse, size: 4099}
  label: {type: ids, size: 2}
layers:
  bagged: {op: fc, input: bag, size: 32, weight: $table}
  wide: {op: fc, input: bagged, size: 363, act: tanh}
  first: {op: fc, input: wide, size: 363, act: tanh, weight: $dense}
  second: {op: fc, input: first, size: 363, act: tanh, weight: first.weight}
  guess: {op: fc, input: second, size: 2, act: softmax}
  cost: {op: cross_entropy, input: guess, label: label}
train: {optimizer: {name: sgd, learning_rate: 0.1}}
"""
ADAM = "train.optimizer={name: adam, epsilon: 1e-3, l2: 0.01, clip_norm: 0.1}"
CASES = {
    "early": (["dense={update: early}"], 0),
    "flattened": (["train.optimizer={name: rmsprop, epsilon: 0.1}", "train.accumulate=2"], 0),
    "sparse": (["train.shard=tables", "train.optimizer={name: adagrad, epsilon: 0.1}"], 1),
    "lazy": (["train.shard=tables", "table={update: lazy}", ADAM, "train.average=0.5"], 1),
    "unrecorded": (["train.shard=tables", "train.accumulate=2"], 1),
    "every row": (["train.shard=all", ADAM, "train.accumulate=3"], 2),
    "classic": (["train.shard=all", "train.optimizer={name: sgd, formula: classic, momentum: 0.9, l1: 1e-3}"], 2),
    "frozen": (["train.shard=all", "table={frozen: true}", "dense={frozen: true}"], 2),
    "lora": (["train.shard=all", "dense={lora: 2}"], 1),
    "compiled": (["train.compile=true", "train.accumulate=2"], 0),
    "compiled tables": (["train.compile=true", "train.shard=tables", "train.accumulate=2"], 1),
    "compiled all": (["train.compile=true", "train.shard=all"], 2),
}


@pytest.fixture(scope="module")
def group():
    with init_process_group(torch.device("cpu"), int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])) as joined:
        yield joined


def assert_trains_like_one_process(group, graph, train, batches, weights=None, optimize=True):
    """Gives the number of sharded weights. A batch of one row leaves all but one process with an empty share."""
    alone = Trainer(graph, train, weights, optimize=optimize)
    together = Trainer(graph, train, weights, optimize=optimize, process_group=group)
    count = len(sharded_rows(together.network))
    for name, rows in sharded_rows(together.network).items():
        assert len(together.network.tensors()[name]) == rows.stop - rows.start
    for rows in batches:
        own = rows[slice(*group.shard(len(rows)))]
        cuts = [own[part :: train.accumulate] for part in range(train.accumulate)]
        loss = together.step([pack(graph.inputs, each) for each in cuts if each], len(rows))
        torch.testing.assert_close(loss, alone.step(pack(graph.inputs, rows), len(rows)), atol=1e-4, rtol=1e-4)
    for trainer in (alone, together):
        trainer.finish_epoch()
        if trainer.optimizers.average:
            trainer.optimizers.average.apply()
    together.gather_weights()
    if group.is_main:
        for name, values in alone.network.arrays().items():
            np.testing.assert_allclose(together.network.arrays()[name], values, atol=1e-5, rtol=1e-5, err_msg=name)
    return count


@pytest.mark.parametrize("case", CASES)
def test_options(group, case, monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))  # C++ would take minutes
    overrides, sharded = CASES[case]
    spec, rng = pipeline.parse(SPEC, overrides=overrides), np.random.default_rng(0)
    graph = check(spec)
    batches = [random_rows(graph, count, rng) for count in (7, 1, 8)]
    assert assert_trains_like_one_process(group, graph, spec.train, batches, optimize=case != "unrecorded") == sharded


@pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
def test_every_layer_with_all_its_weights_sharded(group, example, monkeypatch):
    graph, rng = graph_of(example.text), np.random.default_rng(0)
    depends_on_its_share = graph.mixes_rows or any(not each.layer.traits.is_pure for each in graph.nodes.values())
    is_early = any(each.options.update == "early" for each in graph.parameters.values())
    has_weights = not all(each.statistic or each.options.lora for each in graph.parameters.values())
    if depends_on_its_share or is_early or not has_weights or graph.type_of(graph.outputs[0]).kind != "dense":
        pytest.skip()
    monkeypatch.setattr("pipeline.compiler.sharding.LARGE", 1)
    monkeypatch.setattr("pipeline.compiler.passes.siblings.LARGEST_WEIGHT", 0)
    train = Train(optimizer={"name": "sgd", "learning_rate": 0.01}, shard="all")
    batches = [example_rows(example, graph, count, rng) for count in (5, 1)]
    assert assert_trains_like_one_process(group, with_a_loss(graph), train, batches, random_weights(graph))


def train(out, *overrides, **options):
    return pipeline.train("spec.yaml", out, overrides=overrides, device="cpu", quiet=True, **options)


def test_a_sharded_run_resumes_exactly_and_leaves_runs_for_one_process_to_compare(group, monkeypatch):
    run = train("unbroken", "train.shard=all")
    assert len(run.model.weights["bagged.weight"]) == (4099 if group.is_main else 0)

    def stop(trainer):
        if trainer.done.steps == 11:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        after_steps(patch, stop)
        for out, shard in (("broken", "all"), ("whole", "none")):
            with pytest.raises(KeyboardInterrupt):
                train(out, f"train.shard={shard}")
    if group.is_main:
        shutil.copytree("broken", "for_one")
        shutil.copytree("broken", "tables")
    for out, shard in (("broken", "all"), ("whole", "all"), ("tables", "tables")):
        train(out, f"train.shard={shard}", resume=True)
    if group.is_main:
        assert_same_run("broken", "unbroken")
        assert len(list(Path("broken/checkpoint.shards").iterdir())) == 1


def test_a_sharded_run_starts_from_saved_weights(group):
    group.barrier()  # for the run that it starts from
    options = ["weights=unbroken", "train.epochs=1", "train.optimizer={name: sgd, learning_rate: 1e-9}"]
    run = train("tuned", "train.shard=all", *options)
    if group.is_main:
        for name, values in weights_of("unbroken").items():
            np.testing.assert_allclose(run.model.weights[name], values, atol=1e-6)


def test_all_processes_explain_a_loss_that_is_not_finite(group):
    with pytest.raises(pipeline.PipelineError, match="not finite"):
        train("diverged", "train.shard=all", "train.optimizer={name: sgd, learning_rate: 1e30, l2: 1}")


def test_a_folder_that_some_process_cannot_see_is_refused(group, monkeypatch):
    exists = Path.exists
    if group.rank == 1:
        monkeypatch.setattr(Path, "exists", lambda path: "unshared" not in path.parts and exists(path))
    with pytest.raises(pipeline.PipelineError, match="process 1 cannot see it"):
        train("unshared", "train.shard=tables")
