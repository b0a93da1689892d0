"""From a table and a checkpoint to a served file."""

import csv
import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pipeline
from pipeline.runtime.session import Session
from pipeline.serving.app import Service
from pipeline.serving.limits import Limits
from tests.pretrained.checkpoints import CASES, PIECES, write_checkpoint
from tests.serving.test_requests import talk
from tests.training.project import metrics_of, sets, weights_of

SPECS = Path(__file__).parents[2] / "specs"


def write_table(rows):
    with Path("reviews.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def reviews(count=120):
    choose = random.Random(0)
    rows = [{"review": " ".join(choose.choices(PIECES[:35], k=4)), "stars": choose.random()} for _ in range(count)]
    return [row | {"verdict": "good" if row["stars"] > 0.5 else "bad"} for row in rows]


def assert_served_like_torch(run, rows, output):
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    wanted = [row[output] for row in pipeline.predict(run, "rows.jsonl", engine="torch")]
    service = Service(Session(Path(run, "model.onnx")), "model", Limits())
    served = talk(service, lambda client: client.post("/predict", json=rows)).json()
    np.testing.assert_allclose([row[output] for row in served], wanted, atol=1e-4)


@pytest.mark.parametrize("name", ["bert-embedding", "xlm-roberta-states"])
def test_a_text_model_is_fine_tuned_beside_other_columns_and_served(cli, tmp_path, name):
    write_table(rows := reviews())
    write_checkpoint(tmp_path / "tiny", CASES[name])
    cli("init", "reviews.csv", "--target", "verdict", "--pretrained", "tiny", "-o", "project/spec.yaml")
    cli("run", "project/spec.yaml", "--out", "run", *sets("train.epochs=6", "train.optimizer.learning_rate=0.02"))
    assert metrics_of("run")["validation"]["metrics"]["accuracy"] > 0.8
    before, after = weights_of("project/pretrained/tiny"), weights_of("run")
    unchanged = [key for key in before if key in after and np.array_equal(before[key], after[key])]
    assert [key.partition(".")[2] for key in unchanged] == ["words.weight"]
    shutil.rmtree("project")  # the run folder needs none of it
    assert_served_like_torch("run", [*rows[:3], {"review": "Grüße 東京 " * 40, "stars": 0}], "prediction")


def test_an_image_model_reads_the_images_and_a_converted_folder_is_used_as_it_is(cli, tmp_path):
    for index in range(12):
        Image.new("RGB", (9, 7), (index * 20, 0, 0)).save(f"{index}.png")
    write_table([{"photo": f"{index}.png", "verdict": "ab"[index % 2]} for index in range(12)])
    cli("convert", "--from", "huggingface", write_checkpoint(tmp_path / "a", CASES["resnet-basic"]), "-o", "resnet")
    cli("init", "reviews.csv", "--target", "verdict", "--pretrained", "resnet")
    assert not Path("pretrained").exists()
    started = pipeline.torch_module("spec.yaml").arrays()
    assert np.array_equal(started["resnet.stem.conv.weight"], weights_of("resnet")["resnet.stem.conv.weight"])


def test_a_table_without_what_the_model_reads(cli, tmp_path):
    write_table(reviews())
    write_checkpoint(tmp_path / "vit", CASES["vit"])
    init = "init", "reviews.csv", "--target", "verdict", "--pretrained"
    assert "reads images, and no column" in cli(*init, "vit", code=1).err
    assert "has no config.json" in cli(*init, ".", code=1).err
    assert not Path("spec.yaml").exists()


def test_the_example_fits_what_the_converter_writes(cli, tmp_path):
    cli("convert", "--from", "huggingface", write_checkpoint(tmp_path / "a", CASES["bert-embedding"]), "-o", "minilm")
    shutil.copy(SPECS / "pretrained/definitions.yaml", "spec.yaml")
    assert "warning" not in cli("check", "spec.yaml").err


@pytest.mark.hub
@pytest.mark.slow
def test_the_example_beats_the_transformer_that_starts_from_nothing(cli):
    cli("convert", "--from", "huggingface", "sentence-transformers/all-MiniLM-L6-v2", "-o", "minilm")
    shutil.copy(SPECS / "pretrained/definitions.yaml", "spec.yaml")
    cli("run", "spec.yaml", "--out", "tuned", "--set", f"data.train={SPECS / 'data/definitions.csv'}")
    cli("run", SPECS / "definitions.yaml", "--out", "plain")
    tuned, plain = (metrics_of(run)["validation"]["metrics"]["accuracy"] for run in ("tuned", "plain"))
    print(f"Accuracy: {tuned:.3f} fine-tuned, and {plain:.3f} from nothing")
    assert tuned > plain + 0.03
    assert_served_like_torch("tuned", [{"definition": "a small Café pastry"}, {"definition": ""}], "guess")
