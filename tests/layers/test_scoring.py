"""PR-AUC, Brier and the focal, absolute and Poisson losses, against scikit-learn and their formulas."""

import numpy as np
import pytest
import torch
from sklearn import metrics

from pipeline import PipelineError, check, parse
from pipeline.backends.torch.module import Network
from tests.support.engines import measure

HEAD = """
inputs:
  p: {type: dense, size: 3}
  y: {type: ids, classes: [low, mid, high]}
  one: {type: dense, size: 1}
  flag: {type: ids, size: 2}
  weight: {type: dense, size: 1}
  grade: {type: ids, classes: [1, 2, 3]}
  open: {type: ids, classes: auto}
layers:
  out: """
RANDOM = np.random.default_rng(0)
P, ONE = RANDOM.dirichlet([1, 1, 1], 60).astype("f"), RANDOM.integers(1, 10, (60, 1)).astype("f") / 10  # with ties
Y, FLAG, WEIGHT = RANDOM.integers(0, 3, 60), RANDOM.integers(0, 2, 60), RANDOM.integers(0, 4, (60, 1)).astype("f")
BATCH = {"p": P, "y": Y, "one": ONE, "flag": FLAG, "weight": WEIGHT}
ROWS = [{name: array[row].tolist() for name, array in BATCH.items()} for row in range(60)]
WEIGHTED = {"sample_weight": WEIGHT[:, 0]}


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        ("pr_auc, input: one, label: flag", metrics.average_precision_score(FLAG, ONE, **WEIGHTED)),
        ("pr_auc, input: one, label: flag, positive: 0", metrics.average_precision_score(1 - FLAG, -ONE, **WEIGHTED)),
        ("pr_auc, input: p, label: y, positive: high", metrics.average_precision_score(Y == 2, P[:, 2], **WEIGHTED)),
        ("brier, input: one, label: flag", metrics.brier_score_loss(FLAG, ONE, **WEIGHTED)),
        ("brier, input: p, label: y", 3 * metrics.mean_squared_error(np.eye(3)[Y], P, **WEIGHTED)),
    ],
)
def test_metrics_agree_with_scikit_learn(layer, expected):
    assert measure(f"{HEAD}{{op: {layer}, sample_weight: weight}}", ROWS) == pytest.approx(expected)


CHANCE, YES = P[np.arange(60), Y], np.where(FLAG, ONE[:, 0], 1 - ONE[:, 0])


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        ("focal_loss, input: p, label: y", np.mean(-((1 - CHANCE) ** 2) * np.log(CHANCE))),
        ("focal_loss, input: one, label: flag, gamma: 0.5", np.mean(-((1 - YES) ** 0.5) * np.log(YES))),
        ("absolute_error, input: one, label: weight", metrics.mean_absolute_error(WEIGHT, ONE)),
        ("poisson_loss, input: one, label: weight", metrics.mean_poisson_deviance(WEIGHT, ONE) / 2),
    ],
)
def test_losses(layer, expected):
    network = Network(check(parse(f"{HEAD}{{op: {layer}}}")).select(["out"]))
    with torch.no_grad():
        assert float(network.loss(BATCH)) / 60 == pytest.approx(expected, 1e-5)


def test_positive_takes_a_name():
    found = measure(HEAD + "{op: precision_recall, input: p, label: y, positive: mid}", ROWS)
    assert found["f1"] == pytest.approx(metrics.f1_score(Y == 1, P.argmax(1) == 1))
    with pytest.raises(PipelineError, match=r"(?s)has no class `hihg`.*`high`"):
        check(parse(HEAD + "{op: precision_recall, input: p, label: y, positive: hihg}"))
    check(parse(HEAD + "{op: pr_auc, input: p, label: open, positive: anything}"))  # only the data can tell


def test_an_id_that_is_the_name_of_another_class_is_warned_of():
    def warnings(positive):
        graph = check(parse(f"{HEAD}{{op: pr_auc, input: p, label: grade, positive: {positive}}}"))
        return [each.message for each in graph.warnings if "as an id" in each.message]

    assert warnings("1") == ["`out` (pr_auc) takes 1 as an id, which is the class `2`"]
    assert not warnings('"1"')
