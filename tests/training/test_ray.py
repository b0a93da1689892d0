"""Ray Train and Ray Data on a local cluster of two nodes, and the predictor that they are given."""

import os
import pickle
import signal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.json
import pytest

import pipeline
from tests.training.project import assert_same_run
from tests.training.test_processes import assert_like_one_process


@pytest.fixture(scope="module")
def ray():
    """Two nodes of one core each, on loopback."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on any system, it makes loopback a node's address
        patch.setenv("RAY_worker_niceness", "0")  # or they starve on a busy machine
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        ray = pytest.importorskip("ray")
        from ray.cluster_utils import Cluster

        # Even with the dashboard and the statistics off, this process asks the clouds' metadata addresses where it is.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
        cluster = Cluster()
        try:
            for _ in range(2):
                cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1", include_dashboard=False)
            ray.init(cluster.address)
            yield ray
        finally:
            ray.shutdown()
            cluster.shutdown()


def rows_with_numbers():
    rows = pyarrow.json.read_json("validation.jsonl")
    return rows.append_column("number", pa.array(range(len(rows)), pa.int16()))


def assert_answers(table, model):
    want = [row["guess"] for row in pipeline.predict(model, "validation.jsonl")]
    assert table["number"].to_pylist() == list(range(len(want)))
    np.testing.assert_allclose(table["guess"].to_pylist(), want, atol=1e-6)


@pytest.mark.filterwarnings("error::pipeline.DataWarning")
def test_a_pickled_predictor_maps_tables_batches_and_iterators(run, monkeypatch):
    run("out", "train.epochs=1")
    rows, sent = rows_with_numbers(), pipeline.BatchPredictor("out", keep=["number"])
    schema = sent.schema(rows.schema)
    assert schema.field("number").type == pa.int16() and schema.field("guess").type == pa.list_(pa.float32())
    predictor = pickle.loads(pickle.dumps(sent))
    assert_answers(predictor(rows), "out")
    batches = [*rows.to_batches(128), rows.to_batches()[0].slice(0, 0)]
    assert_answers(pa.Table.from_batches(predictor(iter(batches)), schema), "out")
    with pytest.raises(pipeline.PipelineError, match="cannot keep the column `number`") as caught:
        predictor(rows.drop_columns("number"))
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.slow
def test_ray_train_survives_a_killed_worker(ray, run, tmp_path):
    from ray.train import FailureConfig, RunConfig, ScalingConfig
    from ray.train.torch import TorchTrainer

    def work():
        import ray.train

        from pipeline.training import Trainer

        (tmp_path / f"node-{ray.get_runtime_context().get_node_id()}").touch()
        spec, killed = tmp_path / "spec.yaml", tmp_path / "killed"
        options = {"overrides": ["train.checkpoint_every=3"], "resume": True}
        step = Trainer.step

        def step_or_die(trainer, *arguments):
            if ray.train.get_context().get_world_rank() == 0 and trainer.done.steps == 11:
                killed.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return step(trainer, *arguments)

        def note_step(trainer, *arguments):
            (tmp_path / f"resumed-{trainer.done.steps:02}").touch()
            return step(trainer, *arguments)

        if not killed.exists():
            pipeline.train(spec, tmp_path / "unbroken", **options)
        Trainer.step = note_step if killed.exists() else step_or_die
        pipeline.train(spec, tmp_path / "broken", **options)

    config = RunConfig(storage_path=str(tmp_path / "ray"), failure_config=FailureConfig(max_failures=1))
    TorchTrainer(work, scaling_config=ScalingConfig(num_workers=2), run_config=config).fit()
    assert len(list(Path().glob("node-*"))) == 2 and min(Path().glob("resumed-*")).name == "resumed-09"
    assert_same_run("broken", "unbroken")
    run("one")
    assert_like_one_process("broken", "one")


@pytest.mark.slow
def test_ray_data(ray, run):
    import ray.data

    run("out", "train.epochs=1")
    rows = rows_with_numbers()
    blocks = ray.data.from_arrow([rows.slice(start, 75) for start in range(0, len(rows), 75)])
    answers = blocks.map_batches(pipeline.BatchPredictor("out", keep=["number"]), batch_format="pyarrow")
    assert_answers(pa.concat_tables(ray.get(answers.to_arrow_refs())).sort_by("number"), "out")
