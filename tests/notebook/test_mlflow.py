"""Logging to MLflow, against its real SQLite store."""

import sys

import pytest

import pipeline
from tests.notebook.rooms import SPEC, rooms


def test_without_the_package_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(pipeline.PipelineError, match=r"pip install 'pipeline-nn\[mlflow\]'"):
        pipeline.MLflow()


@pytest.mark.slow
def test_a_run_and_a_failure_are_logged(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    mlflow = pytest.importorskip("mlflow")
    (tmp_path / "spec.yaml").write_text(SPEC.replace("  accuracy:", "  right?:"))
    rooms().to_csv("rooms.csv")
    rooms().assign(price="x").to_csv("wrong.csv")
    cli("run", "spec.yaml", "--set", "data.train=rooms.csv", "--out", "first", "--mlflow", "rooms")
    cli("run", "spec.yaml", "--set", "data.train=wrong.csv", "--out", "second", "--mlflow", "rooms", code=1)

    client = mlflow.MlflowClient()
    runs = {
        each.info.run_name: each for each in client.search_runs([client.get_experiment_by_name("rooms").experiment_id])
    }
    assert {name: each.info.status for name, each in runs.items()} == {"first": "FINISHED", "second": "FAILED"}
    first = runs["first"]
    assert first.data.params["train.optimizer.learning_rate"] == "0.05"
    assert first.data.metrics["final/test/right_"] == pipeline.evaluate("first").metrics["right?"]
    assert first.data.tags["pipeline.data.train"] == pipeline.compare("first").records[0].data["train"]
    assert len(client.get_metric_history(first.info.run_id, "validation/loss")) == 4
    assert {"model.onnx", "report.html", "spec.yaml"} <= {
        each.path for each in client.list_artifacts(first.info.run_id)
    }
