"""A table of hotel rooms, and a spec that says whether one is booked."""

import numpy as np
import pandas as pd

SPEC = """
inputs:
  numbers: {type: dense, from: [price, noise], standardize: true, fill: mean}
  places: {type: sparse, from: [city, floor], vocabulary: auto}
  booked: {type: ids, classes: auto}
layers:
  chance: {op: fc, input: [numbers, places], size: {of: booked}, act: softmax}
  cost: {op: cross_entropy, input: chance, label: booked}
  accuracy: {op: accuracy, input: chance, label: booked}
data: {validation: {fraction: 0.3, stratify: booked}, test: {fraction: 0.2, stratify: booked}}
train: {epochs: 4, batch_size: 64, optimizer: {name: adam, learning_rate: 0.05}}
"""
# Class weights bend the probabilities, so that there is something to calibrate.
CALIBRATED = {
    "train.class_weights": {"booked": {"yes": 5}},
    "layers.calibrated": {"op": "calibrate", "input": "chance", "label": "booked"},
    "layers.decision": {"op": "threshold", "input": "calibrated", "label": "booked", "positive": "yes", "recall": 0.9},
    "layers.raw_brier": {"op": "brier", "input": "chance", "label": "booked"},
    "layers.brier": {"op": "brier", "input": "calibrated", "label": "booked"},
    "layers.found": {"op": "precision_recall", "input": "decision", "label": "booked", "positive": "yes"},
}


def rooms(count=2000, seed=0, cities=("Oslo", "Rome", "<b>Bern")):
    """Only `price` and `city` bear on `booked`."""
    random = np.random.default_rng(seed)
    price, city = random.uniform(50, 250, count).round(), random.choice(cities, count)
    odds = (110 - price) / 25 + (city == "Rome") * 1.5
    return pd.DataFrame(
        {
            "price": price,
            "noise": np.where(random.random(count) < 0.1, np.nan, random.normal(size=count)),
            "city": city,
            "floor": random.integers(1, 5, count),
            "guest": np.arange(count) // 4,
            "booked": np.where(random.logistic(size=count) < odds, "yes", "no"),
        }
    )
