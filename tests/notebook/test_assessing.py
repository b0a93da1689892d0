"""Baselines, segments, importance and calibration."""

import json

import numpy as np
import pytest
from sklearn import metrics

import pipeline
from pipeline.ir.types import Type
from pipeline.layers.calibration import Threshold
from pipeline.training.calibration import _fit_scaling, _fit_threshold
from tests.notebook.rooms import CALIBRATED, SPEC, rooms

NEW = rooms(1500, seed=1)
SHARE = (NEW["booked"] == "yes").mean()


@pytest.fixture(scope="module")
def scores(run):
    return pipeline.evaluate(run.folder, NEW, segments=["city", "guest"], importance=True)


def test_the_baseline_answers_the_shares_of_the_classes(scores):
    entropy = -SHARE * np.log(SHARE) - (1 - SHARE) * np.log(1 - SHARE)
    expected = {"loss": entropy, "accuracy": 1 - SHARE, "brier": SHARE * (1 - SHARE), "found.recall": 0}
    assert {name: scores.baseline.figures[name] for name in expected} == pytest.approx(expected, 1e-5)
    assert "found.precision" not in scores.baseline.figures


@pytest.mark.parametrize(
    ("loss", "label", "expected"),
    [
        ("op: squared_error", "{type: dense, from: price}", NEW["price"].var(ddof=0)),
        ("op: absolute_error", "{type: dense, from: price}", (NEW["price"] - NEW["price"].median()).abs().mean()),
        (
            "op: binary_cross_entropy, logits: true",
            "{type: ids, from: booked, classes: ['no', 'yes']}",
            metrics.log_loss(NEW["booked"] == "yes", [SHARE] * len(NEW)),
        ),
        ("op: hinge", "{type: ids, from: booked, classes: ['no', 'yes']}", None),
    ],
)
def test_the_baseline_suits_the_loss(tmp_path, loss, label, expected):
    layers = f"guess: {{op: fc, input: floor, size: 1}}, cost: {{{loss}, input: guess, label: y}}"
    spec = pipeline.parse(f"inputs: {{floor: {{type: dense, size: 1}}, y: {label}}}\nlayers: {{{layers}}}")
    pipeline.torch_module(spec).save(tmp_path / "run")
    baseline = pipeline.evaluate(tmp_path / "run", NEW).baseline
    assert (baseline and baseline.loss) == (expected and pytest.approx(expected, 1e-5))


def test_two_answers_for_one_label_each_get_the_baseline_of_their_loss(tmp_path):
    layers = {
        "mean": {"op": "fc", "input": "floor", "size": 1},
        "median": {"op": "fc", "input": "floor", "size": 1},
        "squared": {"op": "squared_error", "input": "mean", "label": "y"},
        "absolute": {"op": "absolute_error", "input": "median", "label": "y"},
    }
    text = "inputs: {floor: {type: dense, size: 1}, y: {type: dense, size: 1}}"
    pipeline.torch_module(pipeline.parse(text, overrides={"layers": layers})).save(tmp_path / "run")
    rows = [{"floor": 1, "y": y} for y in (0, 0, 9)]
    assert pipeline.evaluate(tmp_path / "run", rows).baseline.losses == pytest.approx({"squared": 18, "absolute": 3})


def test_a_segment_has_the_scores_of_its_rows_alone(run, scores):
    alone, segment = pipeline.evaluate(run.folder, NEW[NEW["city"] == "Rome"]), scores.segments["city"]["Rome"]
    assert segment.figures == pytest.approx(alone.figures, 1e-5)
    assert segment.baseline.figures == pytest.approx(alone.baseline.figures, 1e-5)
    assert {name: each.rows for name, each in scores.segments["guest"].items()} == {
        f"{first} to {first + 74}": 300 for first in range(0, 375, 75)
    }


def test_importance_finds_the_columns_that_matter(scores):
    rises = {column: changes["loss"] for column, changes in scores.importance.items()}
    assert list(rises)[:2] == ["price", "city"]
    assert rises["city"] > 3 * max(abs(rises["noise"]), abs(rises["floor"]))
    assert len(rises) == 4
    assert scores.importance["price"]["accuracy"] < -0.1


def test_the_command_on_the_held_out_rows(run, cli):
    found = json.loads(cli("evaluate", run.folder, "--segments", "booked", "--importance", "--json").out)
    assert sum(each["rows"] for each in found["segments"]["booked"].values()) == run.scores["test"].rows
    assert found["segments"]["booked"]["yes"]["metrics"]["found.precision"] == 1
    assert next(iter(found["importance"])) == "price"
    assert cli("evaluate", run.folder).out.split()[:3] == ["model", "baseline", "loss"]
    assert "Did you mean `city`" in cli("evaluate", run.folder, "--segments", "citty", code=1).err


def test_the_report(run):
    page = (run.folder / "report.html").read_text()
    assert "baseline on test" in page
    assert "Scores by city" in page
    assert "<th>&lt;b&gt;Bern</th>" in page
    importance = page.partition("Importance of the columns")[2]
    assert importance.index("<th>price") < importance.index("<th>noise")


def test_calibration_undoes_class_weights(run, scores):
    assert scores.metrics["brier"] < 0.85 * scores.metrics["raw_brier"]
    answers = pipeline.predict(run.folder / "model.onnx", NEW)
    assert answers["calibrated.yes"].mean() == pytest.approx(SHARE, abs=0.03)
    assert 0.9 <= run.scores["validation"].metrics["found.recall"] < 0.93
    recall = metrics.recall_score(NEW["booked"], answers["decision.class"], pos_label="yes")
    assert recall == pytest.approx(scores.metrics["found.recall"])


@pytest.mark.parametrize("columns", [slice(1, 2), slice(0, 2)])
def test_a_known_distortion_is_recovered(columns):
    random = np.random.default_rng(0)
    odds = random.normal(size=20_000) * 1.5
    stated = 1 / (1 + np.exp(-(2 * odds + 1)))
    labels = (random.logistic(size=len(odds)) < odds).astype(np.int64)
    fitted, _ = _fit_scaling(np.stack([1 - stated, stated], 1)[:, columns].astype("f"), labels)
    bias = np.diff(fitted["bias"].numpy(), prepend=0)[-1]
    assert (fitted["scale"].item(), bias) == pytest.approx((0.5, -0.5), abs=0.03)


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("aim", ["f1", "accuracy", "balanced_accuracy", "precision"])
def test_no_other_cut_is_better(positive, aim):
    random = np.random.default_rng(0)
    chances = random.integers(1, 12, 200).astype("f") / 12
    labels = (random.random(200) < chances**2).astype(np.int64)

    def merit(cut):
        true, said = labels == positive, (chances > cut) == positive
        if aim == "precision":
            return metrics.recall_score(true, said) * (metrics.precision_score(true, said, zero_division=0) >= 0.7)
        return getattr(metrics, f"{aim}_score")(true, said)

    options = {"precision": 0.7} if aim == "precision" else {"maximize": aim}
    layer = Threshold(input="p", label="y", positive=positive, **options)
    cut, _, _ = _fit_threshold(layer, Type("ids", (2,)), chances, labels)
    assert merit(cut) == pytest.approx(max(merit(each / 12 + 0.01) for each in range(12)))


@pytest.mark.parametrize("positive", [0, 1])
def test_a_cut_parts_saturated_probabilities(positive):
    chances, labels = np.array([1 - 2**-24, 1], "f"), np.array([0, 1])
    cut, _, _ = _fit_threshold(Threshold(input="p", label="y", positive=positive), Type("ids", (2,)), chances, labels)
    assert (chances > np.float32(cut)).tolist() == [False, True]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"data.validation": None}, "`calibrated` is fitted on validation rows, and there are none"),
        ({"layers.cost.input": "calibrated"}, "no loss may depend on it"),
        ({"layers.calibrated.label": "boked"}, "Did you mean `booked`"),
        ({"layers.decision.positive": "maybe"}, "has no class `maybe`"),
        ({"report.segments": "citty"}, "no column `citty`"),
    ],
)
def test_mistakes_are_refused_before_training(tmp_path, overrides, message):
    with pytest.raises(pipeline.PipelineError, match=message):
        pipeline.train(pipeline.parse(SPEC), tmp_path / "run", data=NEW, overrides=CALIBRATED | overrides)
    assert not (tmp_path / "run").exists()


def test_importance_does_not_depend_on_the_order_of_the_rows(run, scores, monkeypatch):
    monkeypatch.setattr("pipeline.api.evaluation.IMPORTANCE_ROWS", 400)  # fewer than the first city has
    found = pipeline.evaluate(run.folder, NEW.sort_values("city"), importance=True).importance
    for column in ("price", "city"):
        assert found[column]["loss"] == pytest.approx(scores.importance[column]["loss"], 0.4)


def test_segments_do_not_depend_on_how_a_file_spells_its_cells(run):
    clean = NEW.assign(guest=NEW["guest"].where(NEW["floor"] > 1), wing=NEW["floor"])
    wings = [f"{wing}.0" if row % 2 else f"{wing}" for row, wing in clean["wing"].items()]
    spelled = clean.assign(guest=clean["guest"].astype(object).fillna("NA"), wing=wings)
    found, expected = (pipeline.evaluate(run.folder, each, segments=["guest", "wing"]) for each in (spelled, clean))
    assert found.segments == expected.segments
    assert list(map(len, found.segments.values())) == [6, 4]
