"""The scikit-learn estimators."""

import pickle

import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from pipeline.estimators import NetworkClassifier, NetworkRegressor
from tests.notebook.rooms import rooms

SHORT = {"preset": "fast", "device": "cpu", "overrides": {"train.epochs": 8, "train.optimizer.learning_rate": 0.01}}
ROOMS, NEW = rooms(600), rooms(300, seed=1)


def test_a_classifier_takes_a_table_with_categories_and_gaps():
    columns = ["price", "noise", "city"]
    fitted = NetworkClassifier(**SHORT).fit(ROOMS[columns], ROOMS["booked"])
    assert "from: [city]" in fitted.spec_
    assert fitted.score(NEW[columns], NEW["booked"]) > 0.78
    copy = pickle.loads(pickle.dumps(fitted))
    np.testing.assert_array_equal(copy.predict_proba(NEW[columns]), fitted.predict_proba(NEW[columns]))


def test_a_regressor_takes_a_few_whole_numbers_as_numbers():
    fitted = NetworkRegressor(overrides={"train.steps": 60, "train.schedule.warmup": 5, "hidden": 16, "folds": 2})
    fitted.fit(ROOMS[["price"]].to_numpy(), ROOMS["price"] // 50)
    assert "out_of_fold" in fitted.scores_
    assert fitted.score(NEW[["price"]].to_numpy(), NEW["price"] // 50) > 0.5


@pytest.mark.slow
@parametrize_with_checks([NetworkClassifier(**SHORT), NetworkRegressor(**SHORT)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_a_class_may_be_spelled_as_a_feature_spells_its_gaps():
    table = ROOMS[["price"]].assign(floor=ROOMS["floor"].astype(str).replace("1", "unknown"))
    labels = np.where(ROOMS["price"] > 150, "unknown", "known")
    assert NetworkClassifier(**SHORT).fit(table, labels).score(table, labels) > 0.9
