"""The sections of the page."""

import math
from collections.abc import Iterable, Iterator
from html import escape
from importlib.resources import files

from pipeline.backends.torch.precision import matmul_precision
from pipeline.compiler.drawing import svg
from pipeline.runtime.forecasts import forecast_layout
from pipeline.store.assessment import Assessment
from pipeline.store.history import History
from pipeline.store.scores import score_rows
from pipeline.training.job import JobResult
from pipeline.training.report.answers import collect_answers, compared_layers, plots
from pipeline.training.report.charts import Trace, chart, table
from pipeline.training.report.forecasts import forecast_plots

MOST_METRICS = 7


def report_page(result: JobResult, assessment: Assessment, note: str = "") -> str:
    """The page's HTML. `assessment` is of the last split, and `note` says what its importance was measured on."""
    spec, graph = result.model.spec, result.model.graph
    with matmul_precision(spec.train.precision):
        answer_sections = [_forecast_section(result), *_answer_sections(result)]
    body = [
        f"<h1>{escape(spec.name)}</h1>",
        f"<p>{escape(spec.document.description or '')}</p>",
        f'<p class="aside">{escape(_summary(result))}</p>',
        "<h2>Scores</h2>",
        *_score_sections(result, assessment, note),
        _section("Training", "", _curves(result.history, spec.train.monitor)),
        *answer_sections,
        f'<h2>Network</h2><div class="wide">{svg(spec, graph)}</div>',
    ]
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{escape(spec.name)}: run report</title>
<style>{files(__package__).joinpath("style.css").read_text()}</style>
<main>{"".join(body)}</main>
</html>
"""


def _summary(result: JobResult) -> str:
    train, done = result.model.spec.train, result.trainer.done
    kept = f" The weights are those of step {result.kept.step:,}, in epoch {result.kept.epoch}." if result.kept else ""
    steps = f"{done.steps:,} steps of {train.optimizer.name} at batch size {train.batch_size:,}"
    return f"{result.model.graph.parameter_count:,} parameters, {steps}.{kept}"


def _score_sections(result: JobResult, assessment: Assessment, note: str) -> Iterator[str]:
    split, rows = list(result.scores)[-1].replace("_", " "), score_rows(result.scores)
    if assessment.baseline:
        rows = [[*rows[0], f"baseline on {split}"], *([*row, assessment.baseline_text(row[0])] for row in rows[1:])]
    yield table(rows)
    if assessment.baseline:
        yield '<p class="aside">The baseline always answers the mean label, or the shares of the classes.</p>'
    for cells in assessment.segment_tables():
        yield _section(f"Scores by {cells[0][0]}", f"On the {split} rows, with baselines in brackets.", [table(cells)])
    if assessment.importance:
        yield _section("Importance of the columns", note, [table(assessment.importance_table())])
    elif note:
        yield f'<p class="aside">{escape(note)}</p>'


def _section(title: str, aside: str, figures: Iterable[str]) -> str:
    drawn = "".join(figures)
    return drawn and f'<h2>{escape(title)}</h2><p class="aside">{escape(aside)}</p><div class="figures">{drawn}</div>'


def _curves(history: History, monitor: str) -> Iterator[str]:
    steps = [each.step for each in history.curve]
    validations = {each.step: each.validation.figures for each in history.evaluations if each.validation}

    def validation(name: str) -> Trace:
        values = [each.get(name, math.nan) for each in validations.values()]
        return Trace("validation", list(validations), values, "marked" if len(values) < 50 else "line", "second")

    yield chart("Loss", "step", "", Trace("training", steps, [each.loss for each in history.curve]), validation("loss"))
    metrics = [name for name in next(iter(validations.values()), {}) if name != "loss"]
    for name in sorted(metrics, key=lambda name: name != monitor)[:MOST_METRICS]:
        yield chart(name, "step", "", validation(name))
    if len(set(rates := [each.rate for each in history.curve])) > 1:
        yield chart("Learning rate", "step", "", Trace("", steps, rates))


def _forecast_section(result: JobResult) -> str:
    model = result.model
    if not (layout := forecast_layout(model.graph, model.encoders, model.graph.nodes)):
        return ""
    aside = f"On the {list(result.scores)[-1]} rows. `pipeline backtest` gives the figures, also by series."
    figures = forecast_plots(result.trainer.network, result.scored_rows, layout, model.encoders)
    return _section(f"Forecasts of {layout.target}", aside, figures)


def _answer_sections(result: JobResult) -> Iterator[str]:
    model = result.model
    found, samples = collect_answers(result.trainer.network, result.scored_rows)
    extent = "all" if samples == result.scored_rows.rows else "the first"
    aside = f"On {extent} {samples:,} {list(result.scores)[-1]} rows, unweighted."
    for each in found:
        names = model.encoders.class_names(model.graph, each.label)
        yield _section(f"{each.layer} against {each.label}", aside, plots(each, names))
    if found and (more := len(compared_layers(model.graph)) - len(found)):
        yield f'<p class="aside">{more} more compared layers are not plotted.</p>'
