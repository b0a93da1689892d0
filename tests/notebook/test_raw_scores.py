"""What needs probabilities gets them from a network that ends in raw scores."""

import numpy as np
import pandas as pd
import pytest

import pipeline
from pipeline.estimators import NetworkClassifier

SPEC = """
inputs: {x: {type: dense, from: [a, b]}, y: {type: ids, size: 2}}
layers:
  raw: {op: affine, input: x}
  decision: {op: threshold, input: raw, label: y}
  calibrated: {op: calibrate, input: raw, label: y}
  cost: {op: cross_entropy, input: raw, label: y, logits: true}
outputs: [decision, calibrated]
data: {train: rows.csv, validation: rows.csv}
train: {steps: 1}
"""
# Only the difference of `a` and `b` tells the class.
Y, LEVEL = np.arange(40) % 2, np.linspace(-9, 9, 40)
ROWS = pd.DataFrame({"a": LEVEL, "b": LEVEL + 2 * Y - 1, "y": Y})


def test_a_threshold_and_a_calibration_read_both_logits(tmp_path):
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "spec.yaml").write_text(SPEC)
    pipeline.train(tmp_path / "spec.yaml", tmp_path / "run", device="cpu", quiet=True)
    for engine in ("torch", "onnx"):
        answers = pipeline.predict(tmp_path / "run", ROWS, engine=engine, device="cpu")
        np.testing.assert_array_equal(answers["decision"], Y)
        np.testing.assert_allclose(answers["calibrated"][:, 1], Y, atol=0.2)


def test_a_classifier_gives_the_softmax_of_its_logits():
    raw = {"layers.prediction.act": "identity", "layers.cost.logits": True}
    features = ROWS[["a", "b"]]
    models = [NetworkClassifier("fast", {"train.epochs": 1, **each}, device="cpu") for each in ({}, raw)]
    wanted, found = (model.fit(features, Y).predict_proba(features) for model in models)
    assert found == pytest.approx(wanted, abs=1e-4)
