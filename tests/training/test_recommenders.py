"""A two-tower model, from an event log to the top items by name."""

import json

import numpy as np
import pytest

import pipeline
from pipeline.store.model import load_model

SPEC = """
inputs:
  item: {type: ids, vocabulary: {min_count: 2}}
  shelf: {type: ids, vocabulary: auto}
  recent: {type: ids, from: item, history: 2, vocabulary: {of: item}}
  seen: {type: ids, from: item, history: 99, vocabulary: {of: item}}
init: small_embeddings
layers:
  steps: {op: embedding, input: recent, size: 8}
  query: {op: pool, input: steps, how: mean}
  product: {op: fc, input: [item, shelf], size: 8, dropout: 0.1}
  cost: {op: in_batch_softmax, input: query, items: product, label: item}
  scores: {op: item_scores, input: query, items: product, id: item, exclude: seen}
  ranks: {op: retrieval_metrics, input: scores, label: item, k: 2}
  best: {op: top_k, input: scores, k: 99}
outputs: best
data: {train: log.csv, series: {time: t, group: user}, validation: {last: 1}, test: {last: 1}}
train: {epochs: 3, batch_size: 32, optimizer: {name: adam, learning_rate: 0.05}, monitor: ranks.recall_2, keep: best}
"""
ITEMS = [f"{shelf}{number}" for shelf in "abcd" for number in range(6)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Each user takes all six items of one shelf. One more takes an item that is too rare for the vocabulary."""
    path, rng = tmp_path_factory.mktemp("retrieval"), np.random.default_rng(0)
    rows = [
        f"{user},{t},{shelf}{number},{shelf}\n"
        for user, shelf in enumerate("abcd" * 15)
        for t, number in enumerate(rng.permutation(6))
    ]
    (path / "log.csv").write_text("".join(["user,t,item,shelf\n", *rows, "99,0,rare,a\n"]))
    (path / "spec.yaml").write_text(SPEC)
    pipeline.train(path / "spec.yaml", out=path / "run", device="cpu")
    return path


def test_it_learns_and_stores_the_counts_of_the_training_rows(folder):
    assert pipeline.evaluate(folder / "run").metrics["ranks.recall_2"] > 0.95
    assert load_model(folder / "run").weights["cost.counts"].sum() == 60 * 4 + 1


@pytest.mark.slow
def test_two_processes_count_each_row_once_and_resume(folder, tmp_path):
    pipeline.train(folder / "spec.yaml", tmp_path, overrides=["train.epochs=1"], device="cpu", processes=2)
    run = pipeline.train(folder / "spec.yaml", tmp_path, device="cpu", processes=2, resume=True)
    for name in ("cost.counts", "scores.has_vector"):
        np.testing.assert_equal(run.model.weights[name], load_model(folder / "run").weights[name])
    assert run.scores["test"].metrics["ranks.recall_2"] > 0.95


@pytest.mark.parametrize("model", ["run", "run/model.onnx"])
def test_the_top_items_have_names_and_are_neither_seen_nor_unknown(folder, tmp_path, model):
    seen = ["a0", "b0", "b1", "b2", "b3"]
    (tmp_path / "asked.jsonl").write_text(json.dumps({"item.history": ["new", *seen]}))
    (tmp_path / "log.csv").write_text("user,t,item\n1,9,\n" + "".join(f"1,{t},{each}\n" for t, each in enumerate(seen)))
    [given], from_log = (list(pipeline.predict(folder / model, tmp_path / name)) for name in ("asked.jsonl", "log.csv"))
    assert sorted(given["best.class"]) == sorted(set(ITEMS) - set(seen))
    assert set(given["best.class"][:2]) == {"b4", "b5"}
    assert from_log[0] == given


def assert_vectors_are_the_towers(run, folder):
    stored = {row["item"]: row["vector"] for row in pipeline.item_vectors(run)}
    computed = {
        row["item"]: row["product"]
        for row in pipeline.predict(run, folder / "log.csv", outputs=["product"], keep=["item"])
    }
    assert sorted(stored) == ITEMS
    np.testing.assert_allclose([stored[each] for each in ITEMS], [computed[each] for each in ITEMS], atol=1e-6)


def test_the_stored_vectors_are_those_of_the_kept_weights(folder, cli):
    assert_vectors_are_the_towers(folder / "run", folder)
    assert "24 items" in cli("vectors", folder / "run", "-o", "items.parquet").err
    assert "`scores`" in cli("vectors", folder / "run", "-o", "items.csv", "--layer", "score", code=1).err


def test_item_vectors_can_be_read_again(folder, tmp_path):
    vectors = pipeline.item_vectors(folder / "run")
    assert [len(list(vectors)), vectors.write(tmp_path / "items.csv"), len(vectors.to_arrow())] == [24] * 3


def test_a_module_saves_the_vectors_of_its_present_weights(folder, tmp_path):
    module = pipeline.torch_module(folder / "spec.yaml")
    assert module.tensors()["cost.counts"].sum() == 60 * 4 + 1
    module.tensors()["product.bias"].data += 1
    module.save(tmp_path / "own")
    assert_vectors_are_the_towers(tmp_path / "own", folder)


def test_sampled_softmax_trains_a_table_that_the_search_shares(folder, tmp_path):
    overrides = [
        "layers.product={op: embedding, input: item, size: 8, weight: items}",
        "layers.cost={op: sampled_softmax, input: query, label: item, negatives: 8, popularity: 0.5, weight: items}",
        "train.optimizer={name: adagrad, learning_rate: 0.5}",
    ]
    run = pipeline.train(pipeline.load(folder / "spec.yaml", overrides=overrides), tmp_path / "run", device="cpu")
    assert run.scores["test"].metrics["ranks.recall_2"] > 0.95
