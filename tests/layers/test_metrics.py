"""Thresholds, and labels that their vocabulary does not know."""

import json
from pathlib import Path

import numpy as np
import pytest

from pipeline import parse
from pipeline.compiler.checker import check
from pipeline.ir.values import Value
from tests.support.engines import graph_of, measure

TWO_CLASSES = "inputs:\n  p: {type: dense, size: 2}\n  y: {type: ids, size: 2}\nlayers:\n  out: "
INPUTS = """
inputs:
  scores: {type: dense, size: 3}
  label: {type: ids, vocabulary: [tea, jam]}
  labels: {type: sparse, vocabulary: [tea, jam], split: " "}
  said: {type: ids, size: 3, sequence: true}
  text: {type: ids, vocabulary: [tea, jam], sequence: true}
  grade: {type: ids, size: 2}
layers:
  out: """


@pytest.mark.parametrize(("threshold", "recall"), [(0.1, 1), (0.3, 2 / 3), (0.5, 1 / 3), (0.95, 0)])
def test_a_threshold_decides_between_two_classes(threshold, recall):
    rows = [{"p": [1 - chance, chance], "y": 1} for chance in (0.2, 0.4, 0.9)]
    options = f"input: p, label: y, threshold: {threshold}"
    assert measure(f"{TWO_CLASSES}{{op: accuracy, {options}}}", rows) == pytest.approx(recall)
    found = measure(f"{TWO_CLASSES}{{op: precision_recall, positive: 1, {options}}}", rows)
    assert found["recall"] == pytest.approx(recall)


def result(layer, labels=(0, 2, 2)):
    """Every prediction has the id of its label. The id 2 is "unknown"."""
    graph = check(parse(INPUTS + layer), {}, dict.fromkeys(["label", "labels", "text"], (2,)))
    ids, types = np.array(labels), graph.inputs
    values = {
        "scores": Value(types["scores"], np.eye(3)[ids]),
        "label": Value(types["label"], ids),
        "labels": Value(types["labels"], ids, counts=np.ones_like(ids)),
        "said": Value(types["said"], ids, (np.array([3]),)),
        "text": Value(types["text"], ids, (np.array([3]),)),
        "grade": Value(types["grade"], np.array([0, 0, 1])),
    }
    metric = graph.nodes["out"].layer
    return metric.result(metric.tally(**metric.bind(values)))


@pytest.mark.parametrize(
    ("layer", "figure", "want"),
    [
        ("{op: accuracy, input: scores, label: label}", None, 1 / 3),
        ("{op: accuracy, input: scores, label: label, top_k: 3}", None, 1 / 3),
        ("{op: error_rate, input: scores, label: labels}", None, 2 / 9),
        ("{op: precision_recall, input: scores, label: label}", "micro_recall", 1 / 3),
        ("{op: precision_recall, input: scores, label: labels}", "micro_precision", 1 / 3),
        ("{op: precision_recall, input: scores, label: label}", "macro_recall", 2 / 3),
        ("{op: edit_distance, input: said, label: text}", "edits_per_symbol", 2 / 3),
        ("{op: pair_order, input: scores, label: grade, query: label}", "accuracy", np.nan),
    ],
)
def test_unknown_is_never_a_hit(layer, figure, want):
    found = result(layer)
    assert (found[figure] if figure else found) == pytest.approx(want, nan_ok=True)


def test_an_unknown_class_that_never_occurs_is_not_averaged():
    assert result("{op: precision_recall, input: scores, label: label}", (0, 1, 1))["macro_f1"] == 1


def test_a_run_scores_its_guesses_of_unknown_as_misses(cli):
    Path("spec.yaml").write_text("""
inputs: {x: {type: dense, size: 1}, item: {type: ids, vocabulary: {min_count: 2}}}
layers:
  guess: {op: fc, input: x, size: {of: item}, act: softmax}
  cost: {op: cross_entropy, input: guess, label: item}
  hits: {op: accuracy, input: guess, label: item}
data: {train: rows.csv}
train: {epochs: 20, optimizer: {name: adam, learning_rate: 0.3}}
""")
    Path("rows.csv").write_text("x,item\n1,tea\n1,tea\n-1,rare\n-1,rarer\n")
    cli("run", "spec.yaml", "--out", "run")
    scores = json.loads(cli("evaluate", "run", "--data", "rows.csv", "--json").out)
    assert scores["loss"] < 0.1 and scores["metrics"]["hits"] == 0.5


@pytest.mark.parametrize("label", [0.1, 3.7, 1234.56])
def test_a_constant_label_has_no_r2(label):
    rows = [{"x": [1.0] * 6, "y": [label] * 6}] * 1000
    assert np.isnan(measure("{op: regression_error, input: x, label: y}", rows, 77)["r2"])


def scored_as_given(size, loss, metric, scores, labels):
    """A metric on a layer that passes on the scores, and that the loss reads too."""
    text = f"""
inputs:
  given: {{type: dense, size: {size}}}
  y: {{type: ids, size: 2}}
layers:
  raw: {{op: scale, input: given}}
  cost: {{{loss}, input: raw, label: y}}
  out: {{{metric}, input: raw, label: y}}"""
    return measure(text, [{"given": row, "y": label} for row, label in zip(scores, labels, strict=True)])


@pytest.mark.parametrize(
    ("loss", "metric", "want"),
    [
        ("op: binary_cross_entropy, logits: true", "op: accuracy", 1),
        ("op: focal_loss, logits: true", "op: error_rate", 0),
        ("op: hinge", "op: accuracy", 1),
        ("op: hinge", "op: accuracy, threshold: 0.5", 0.5),
        ("op: squared_error", "op: accuracy", 0.5),
    ],
)
def test_a_raw_score_says_yes_above_zero(loss, metric, want):
    assert scored_as_given(1, loss, metric, [[0.2], [-0.2]], [1, 0]) == want


@pytest.mark.parametrize("metric", ["op: auc", "op: pr_auc"])
def test_logits_rank_rows_as_their_softmax_does(metric):
    assert scored_as_given(2, "op: cross_entropy, logits: true", metric, [[-5, -4], [9, 3]], [1, 0]) == 1


@pytest.mark.parametrize(
    ("act", "size", "loss", "said"),
    [
        ("log_softmax", 6, "op: cross_entropy, label: id", "gives values outside"),
        ("gelu", 1, "op: binary_cross_entropy, label: flag", "gives values outside"),
        ("sigmoid", 6, "op: cross_entropy, label: id", "can make them all 1"),
        ("softmax", 1, "op: binary_cross_entropy, label: flag", "the same for every row"),
        ("log_softmax", 6, "op: cross_entropy, label: id, logits: true", None),
        ("sigmoid", 6, "op: binary_cross_entropy, label: bag", None),
    ],
)
def test_an_activation_that_cannot_give_the_probabilities_is_warned_of(act, size, loss, said):
    graph = graph_of(f"p: {{op: fc, input: x, size: {size}, act: {act}}}\nout: {{{loss}, input: p}}")
    assert [said in each.message for each in graph.warnings] == [True] * bool(said)


@pytest.mark.parametrize("act", ["identity", "relu", "sigmoid"])
@pytest.mark.parametrize(
    ("source", "last"),
    [
        ("op: conv, input: image, channels: 6, kernel: 1", "op: image_pool, how: mean"),
        ("op: fc, input: xs, size: 6", "op: pool, how: mean"),
        ("op: fc, input: x, size: 6", "op: dropout"),
        ("op: member_fc, input: x, size: 6, members: 2", "op: ensemble"),
    ],
)
def test_raw_scores_are_found_behind_layers_that_pass_them_on(source, last, act):
    layers = f"a: {{{source}, act: {act}}}\np: {{{last}, input: a}}\n"
    graph = graph_of(layers + "out: {op: binary_cross_entropy, input: p, label: bag}")
    assert ["`a` gives values outside" in each.message for each in graph.warnings] == [True] * (act != "sigmoid")


@pytest.mark.parametrize(
    ("metric", "want"),
    [("op: group_auc, group: query", 1), ("op: pair_order, query: query", {"accuracy": 1, "ratio": 1})],
)
def test_logits_rank_the_rows_of_a_group_as_their_softmax_does(metric, want):
    text = f"""
inputs:
  given: {{type: dense, size: 2}}
  y: {{type: ids, size: 2}}
  query: {{type: ids, size: 2}}
layers:
  raw: {{op: scale, input: given}}
  cost: {{op: cross_entropy, logits: true, input: raw, label: y}}
  out: {{{metric}, input: raw, label: y}}"""
    assert measure(text, [{"given": [-5, -4], "y": 1, "query": 0}, {"given": [9, 3], "y": 0, "query": 0}]) == want


def test_a_threshold_on_two_logits_is_compared_with_their_softmax():
    loss, metric = "op: cross_entropy, logits: true", "op: accuracy, threshold: 0.6"
    assert scored_as_given(2, loss, metric, [[-5, -4], [9, 3], [0, 0.1]], [1, 0, 0]) == 1


@pytest.mark.parametrize("measured", ["raw", "step", "same", "steps"])
@pytest.mark.parametrize("judged", ["inside", "raw", "steps"])
def test_a_raw_score_is_one_under_each_name_that_a_step_network_gives_it(judged, measured):
    loss = "cost: {op: hinge, input: %s, label: %s}"
    text = f"""
inputs:
  given: {{type: dense, size: 1, sequence: true}}
  y: {{type: ids, size: 2, sequence: true}}
layers:
  raw: {{op: scale, input: given}}
  steps:
    op: step_network
    each: {{step: raw, answer: y}}
    output: step
    layers:
      same: {{op: scale, input: step}}
      {loss % ("step", "answer") if judged == "inside" else ""}
  {loss % (judged, "y") if judged != "inside" else ""}
  out: {{op: accuracy, input: {measured}, label: y}}"""
    # `same` is another layer, which no loss reads.
    assert measure(text, [{"given": [[0.2], [-0.2]], "y": [1, 0]}]) == (0.5 if measured == "same" else 1)
