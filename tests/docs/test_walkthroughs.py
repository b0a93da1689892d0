"""The pages that are followed from top to bottom."""

import csv
import json
import re
import warnings
from pathlib import Path

import httpx
import pytest

from pipeline import DataWarning
from tests.docs.pages import ROOT, blocks, commands
from tests.serving.processes import server


def test_the_tutorial(cli):
    spec, names = Path("late.yaml"), {}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DataWarning)
        for language, text in blocks(ROOT / "docs/tutorial.md", "sh", "yaml", "console", "python", "text"):
            lines = text.partition("\n")[2]
            if text.startswith("# late.yaml"):
                spec.write_text(text)
            elif text.startswith("# in late.yaml"):
                spec.write_text(re.sub("  states: .*\n", lines, spec.read_text()))
            elif text.startswith("# more layers"):
                spec.write_text(spec.read_text().replace("\ndata:", f"{lines}\ndata:"))
            elif language == "console":
                assert cli(*commands(text)[0], code=1).err == lines
            elif language == "python":
                exec(text, names)
            elif language == "text":
                assert [f"DataWarning: {each.message}\n" for each in caught if each.category is DataWarning] == [text]
            elif request := re.search(r"-d '(.*)'", text, re.DOTALL):
                row, served = json.loads(request[1]), Path(commands(text)[0][1]).absolute()
            else:
                for arguments in commands(text):
                    cli(*arguments)
    scores = names["scores"]
    assert scores.metrics["auc"] > 0.68
    assert scores.metrics["brier"] < 0.92 * scores.baseline.metrics["brier"]
    assert scores.metrics["warned.recall"] == pytest.approx(0.7, abs=0.1)
    with Path("late.csv").open() as file:
        assert len(list(csv.DictReader(file))) == 60_000
    with server(served) as (_, address), httpx.Client(base_url=f"http://{address}", trust_env=False) as client:
        assert client.post("/predict", json=row).json()["warning.class"] == "late"
        in_metres = client.post("/predict", json=row | {"distance": row["distance"] * 1609})
        assert in_metres.headers["Pipeline-Out-Of-Range"] == "distance=1"
        assert 'pipeline_drifted{column="distance",kind="out_of_range"} 1.0' in client.get("/metrics").text


def test_the_api_page(cli):
    cli("init", "--example", "flights_towers")
    names = {}
    for _, text in blocks(ROOT / "docs/api.md", "python"):
        exec(text, names)
    assert names["run"].scores["test"].metrics["auc"] > 0.6
    assert names["pipeline"].evaluate("runs/own").metrics["auc"] > 0.68
    assert Path("answers.parquet").exists()


def test_the_layer_that_the_tour_adds_is_the_tested_one():
    (_, shown), _encoder = blocks(ROOT / "docs/architecture.md", "python")
    assert shown in (ROOT / "tests/api/plugin/residual_layer.py").read_text()
