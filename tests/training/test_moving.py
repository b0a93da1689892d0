"""A run folder names its data by relative paths."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from pipeline.store.model import load_model
from tests.training.project import metrics_of, write_project


@pytest.fixture
def project(cli, tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    write_project(folder)
    cli(
        "run",
        "project/spec.yaml",
        "--out",
        "project/runs/a",
        "--set",
        "data.train=project/tr*.jsonl",
        "--set",
        "train.epochs=1",
    )
    return folder


def loss_of(cli, run):
    return json.loads(cli("evaluate", run, "--json").out)["loss"]


def test_a_run_finds_its_data_when_it_moves_with_it_or_alone(cli, project):
    written = yaml.safe_load((project / "runs/a/spec.yaml").read_text())["data"]
    assert written == {"train": "../../tr*.jsonl", "validation": "../../validation.jsonl", "test": "../../test.jsonl"}
    want = pytest.approx(metrics_of(project / "runs/a")["test"]["loss"])

    shutil.copytree(project / "runs/a", "alone")
    assert loss_of(cli, "alone") == want

    shutil.copytree(project, "copy")
    spec = load_model("copy/runs/a").spec
    assert spec.path(spec.data.train).resolve() == Path("copy/tr*.jsonl").resolve()
    shutil.rmtree(project)
    assert loss_of(cli, "copy/runs/a") == want


def test_a_run_that_replaces_another_through_a_link_finds_its_data(cli, project):
    Path("link").symlink_to(project / "runs")
    cli("run", "link/a/spec.yaml", "--out", "link/a", "--overwrite")
    assert yaml.safe_load(Path("link/a/spec.yaml").read_text())["data"]["test"] == "../../test.jsonl"
