"""report.html and the TensorBoard logs."""

from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pipeline.training.report.answers import Answers, plots
from tests.training.project import metrics_of, write_rows

MARKUP = '<img src=x onerror="alert(1)">&amp;'


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.texts.append(data)


def test_the_report_stands_alone_and_names_stay_text(run):
    rows = [{"x": [index % 2, 0, 1], "bag": [], "label": ["plain", MARKUP][index % 2]} for index in range(40)]
    write_rows("train.jsonl", rows)
    label = f"inputs.label={{type: ids, classes: [plain, '{MARKUP}']}}"
    run("out", label, "data={train: train.jsonl, validation: 0.5}", f"description='{MARKUP}'")
    page = Page(Path("out/report.html").read_text())
    assert page.texts.count(MARKUP) == 3  # the description, and a row and a column of the confusion table
    assert not page.tags & {"img", "script", "link"} and not page.attributes & {"src", "href"}
    assert {"Loss", "accuracy", "ROC", "Calibration, by tenths of the rows", "Network"} <= set(page.texts)


def test_a_regression_gets_residuals(run):
    run("out", "layers.echo={op: fc, input: hidden, size: 3}", "layers.fit={op: squared_error, input: echo, label: x}")
    assert {"echo against x", "Residuals"} <= set(Page(Path("out/report.html").read_text()).texts)


def test_confusion_has_a_row_for_each_label():
    predicted = np.eye(3, dtype=np.float32)[[0, 1, 1, 1, 2]]
    *_, confusion = plots(Answers("guess", "label", predicted, np.array([0, 0, 0, 1, 2]), False), "abc")
    assert "".join(Page(confusion).texts[1:]) == "abc" + "a120" + "b010" + "c001"


def test_tensorboard_has_each_step_once_after_a_resume(run):
    run("out", "train.epochs=2")
    run("out", "--resume")
    logs, history = EventAccumulator("out/tensorboard").Reload(), metrics_of("out")["history"]
    assert [each.step for each in logs.Scalars("train/loss")] == [7, 14, 21]
    wanted = [each["validation"]["metrics"]["accuracy"] for each in history]
    assert [each.value for each in logs.Scalars("validation/accuracy")] == pytest.approx(wanted)


def test_a_confusion_table_cuts_where_the_metrics_do():
    def confusion(*scores):
        return plots(Answers("guess", "label", np.array(scores)[:, None], np.array([0, 1]), False), "ab")[-1]

    assert confusion(0.2, 1.1) == confusion(0.2, 0.9)  # as `squared_error` may overshoot
