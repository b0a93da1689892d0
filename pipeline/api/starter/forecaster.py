"""A starter spec that forecasts time series."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pipeline.api.starter.writing import SurveyedTable, entries, entry
from pipeline.compiler.data import with_overrides
from pipeline.compiler.schema.column_names import escape_dots, folded
from pipeline.compiler.schema.data import SECONDS, Reading, Series
from pipeline.compiler.validation import validate
from pipeline.data.cells.dates import seconds
from pipeline.data.errors import file_error, listing, quoted
from pipeline.data.series_survey import SeriesGuess, survey_series
from pipeline.data.survey import ColumnGuess, Survey
from pipeline.data.time_steps import usual_season
from pipeline.syntax.diagnostics import PipelineError, suggest
from pipeline.syntax.templates import escaped

SERIES_KEYS = ("series", "validation", "test")  # of `data`
TRAINING_STEPS = 1000
_USED_ROLES = ("number", "amount", "category")


@dataclass(frozen=True)
class ForecastTask:
    """What the user has said about the forecast. The rest is worked out from the table."""

    horizon: int
    window: int | None = None
    time: str | None = None
    group: Sequence[str] | None = None
    known: Sequence[str] = ()


@dataclass(frozen=True)
class _Plan:
    series: SeriesGuess
    time: str
    known: list[str]
    horizon: int
    window: int
    season: int
    validation: float  # shares of the rows
    test: float


def forecaster(
    table: SurveyedTable, task: ForecastTask, path: Path, reading: Reading
) -> tuple[Iterator[str], list[str]]:
    """The lines of the spec, and what the user should be told."""
    found, given = table.survey, table.options.get("series", {})
    if not isinstance(given, dict):
        raise PipelineError("`data.series` is a mapping; set one of its keys, as in data.series.every=1d")
    if found.target.classes and not all(each.lstrip("-").isdigit() for each in found.target.classes):
        raise file_error(path, f"a forecast is of numbers, and `{found.target.column}` holds classes")
    time = _column(found, task.time or given.get("time") or _only_date(found, path), path)
    group = task.group if task.group is not None else given.get("group")
    group = group and [_column(found, name, path) for name in ([group] if isinstance(group, str) else group)]
    known = [_column(found, name, path) for name in task.known]
    others = [each for each in found.guesses if each.role in _USED_ROLES and each.column not in (time, *known)]
    others.sort(key=lambda each: (each.role != "category", each.distinct))
    guess = survey_series(path, reading, time, group, [each.column for each in others])
    columns = guess.group[0] if len(guess.group) == 1 else guess.group or None
    guess = replace(guess, every=given.get("every", guess.every))
    written = given | {"time": time, "group": columns, "every": guess.every}
    written = {key: each for key, each in written.items() if each is not None}
    season = usual_season(validate(Series, with_overrides(written, ()), "`data.series`"))
    plan = _planned(guess, time, known, task, season, path)
    return _lines(replace(table, options=table.options | {"series": written}), plan), list(_notes(found, plan))


def _column(found: Survey, name: str, path: Path) -> str:
    """A column other than the target, as the file spells it."""
    columns = {folded(each.column): each.column for each in found.guesses}
    if folded(name) not in columns:
        raise file_error(path, f"there is no column `{name}` besides the target", suggest(name, columns.values()))
    return columns[folded(name)]


def _only_date(found: Survey, path: Path) -> str:
    dates = [each.column for each in found.guesses if each.role == "date"]
    if len(dates) != 1:
        message = f"there are dates in {listing([quoted(each) for each in dates]) or 'no column'}"
        raise file_error(path, message, "Name the column of time with --time.")
    return dates[0]


def _planned(guess: SeriesGuess, time: str, known: list[str], task: ForecastTask, season: int, path: Path) -> _Plan:
    """Choose the window and the held-out shares.

    Each held-out period is at least two horizons long, and a window takes at most half of what is left.
    Errors vary with the time of year, so the band is calibrated on a whole year where there are four.
    """
    horizon, length = task.horizon, min(guess.steps, guess.rows // guess.count)
    test, years = max(0.1, math.ceil(200 * horizon / length) / 100), _days(guess) / 365
    validation = max(test, math.ceil(100 / years) / 100) if years >= 4 else test
    room = int(length * (1 - validation - test)) - horizon
    window = task.window or min(max(4 * horizon, 2 * season), room // 2)
    if not 2 <= window <= room:
        message = f"series of about {length:,} steps are too short to train, validate and test on with this horizon"
        raise file_error(path, message, f"They need about {5 * horizon + (task.window or 4):,} steps or more.")
    return _Plan(guess, time, known, horizon, window, season, validation, test)


def _notes(found: Survey, plan: _Plan) -> Iterator[str]:
    series = plan.series
    by = f" by {listing([quoted(name) for name in series.group])}" if series.group else ""
    step = f"a step of {series.every}" if series.every else "uneven times, so that each row is a step"
    yield f"Found {series.count:,} series{by}, with {step} in {quoted(plan.time)}."
    if past := [quoted(each.column) for each in _features(found, plan) if each.column not in plan.known]:
        yield f"Only the past of {listing(past)} is read. Name those that are known ahead with --known."
    if unread := set(plan.known) - {each.column for each in _features(found, plan)} - {plan.time}:
        yield f"--known has no effect on {listing(sorted(map(quoted, unread)))}, which the spec does not read by step."


def _features(found: Survey, plan: _Plan) -> list[ColumnGuess]:
    keys = plan.time, *plan.series.group
    return [each for each in found.guesses if each.role in _USED_ROLES and each.column not in keys]


def _days(series: SeriesGuess) -> float:
    """The days from the first date to the last; 0 if the times are numbers."""
    times = list(map(seconds, series.dates)) or [0]
    return (max(times) - min(times)) / SECONDS["d"]


def _calendar_parts(series: SeriesGuess) -> list[str]:
    """The parts of the date that have a cycle longer than a step, of which the rows span two."""
    if not series.every or len(series.dates) < 2:
        return []
    days = _days(series)
    step = days / (len(series.dates) - 1)
    cycles = {"hour": 1, "weekday": 7, "month": 365}
    return [part for part, cycle in cycles.items() if step < 0.9 * cycle and days >= 2 * cycle - 1.1 * step]


def _step_inputs(found: Survey, plan: _Plan) -> Iterator[tuple[str, dict[str, Any], bool]]:
    """Each input's name, its options, and whether it is known ahead."""
    for is_known, prefix in ((False, "past_"), (True, "")):
        for role, name in zip(_USED_ROLES, ("numbers", "amounts", "categories"), strict=True):
            same = [each for each in _features(found, plan) if each.role == role]
            same = [each for each in same if (each.column in plan.known) == is_known]
            declared: dict[str, Any] = {"type": "dense", "from": [escape_dots(each.column) for each in same]}
            if role == "category":
                declared |= {"type": "sparse", "vocabulary": {"max_size": 1000}}
            else:
                declared |= {"log": True} if role == "amount" else {}
                declared |= {"fill": "mean"} if any(each.has_missing for each in same) else {}
                declared |= {"standardize": True}
            if same:
                yield prefix + name, declared, is_known
    if parts := _calendar_parts(plan.series):
        yield "calendar", {"type": "sparse", "from": escape_dots(plan.time), "date": parts}, True


def _window_input(name: str, declared: dict[str, Any], ahead: bool = False) -> str:
    """The line of an input that reads the window, or the horizon."""
    steps = {"window": "$horizon", "ahead": "$horizon"} if ahead else {"window": "$window"}
    return entry(name, escaped(declared) | steps)


def _lines(table: SurveyedTable, plan: _Plan) -> Iterator[str]:
    found, group = table.survey, plan.series.group
    inputs = list(_step_inputs(found, plan))
    target = {"type": "dense", "from": escape_dots(found.target.column)}
    yield f"# Forecasts {quoted(found.target.column)}. Written by `pipeline init` from {plan.series.rows:,} rows."
    yield f"version: 1\n\nvars: {{window: {plan.window}, horizon: {plan.horizon}, hidden: 32, dropout: 0.0}}\n\ninputs:"
    yield _window_input("history", target)
    yield _window_input("target", target, ahead=True)
    yield from (_window_input(name, declared) for name, declared, _ in inputs)
    known = [(f"{name}_ahead", declared) for name, declared, is_known in inputs if is_known]
    if known:
        yield "  # Known in advance. A forecast needs the future values of these columns; it works out the dates."
    yield from (_window_input(name, declared, ahead=True) for name, declared in known)
    if group:
        yield from entries({"series": {"type": "sparse", "from": list(map(escape_dots, group)), "vocabulary": "auto"}})
    used = {plan.time, *group, *(each.column for each in _features(found, plan))}
    for each in (each for each in found.guesses if each.column not in used):
        yield f"  # Not used: {quoted(each.column)} ({each.reason or 'it is neither a number nor a category'})."
    yield from _layers(plan, [name for name, _, _ in inputs], [name for name, _ in known])
    held_out = {"validation": plan.validation, "test": plan.test}
    yield from table.data_section(held_out, "The latest rows.", propose_splits=False)
    yield from _training(plan)


def _layers(plan: _Plan, past: Sequence[str], known: Sequence[str]) -> Iterator[str]:
    yield "\nlayers:"
    yield "  # Each window is scaled by its own mean and deviation, which the forecast gets back."
    yield "  level: {op: moments, input: history}"
    yield "  scaled: {op: standardize, input: history, moments: level}"
    one_hot = {name: f"one_hot_{name}" for name in (*past, *known) if name.startswith("calendar")}
    yield from entries({new: {"op": "to_dense", "input": name} for name, new in one_hot.items()})
    past, known = ([one_hot.get(name, name) for name in names] for names in (past, known))
    yield from entries({"features": {"op": "concat", "input": ["scaled", *past]}})
    yield "  context: {op: fc, input: features, size: 16, act: relu}"
    yield "  steps: {op: concat, input: [scaled, context]}"
    if plan.series.group:
        yield "  identity: {op: embedding, input: series, size: 8, weight: {init: {std: 0.1}}}"
    yield "  mixer:\n    op: tsmixer\n    history: steps"
    if known:
        yield f"    known: [{', '.join(known)}]"
    if plan.series.group:
        yield "    static: [identity]"
    yield "    horizon: $horizon\n    size: $hidden\n    dropout: $dropout"
    yield "  scores: {op: fc, input: mixer, size: 3}"
    yield "  forecast: {op: quantiles, input: scores, moments: level, levels: [0.1, 0.5, 0.9], calibrate: true}"
    yield "  cost: {op: quantile_loss, input: forecast, label: target}"
    season = plan.season if plan.season <= plan.window else 1
    yield f"  error: {{op: forecast_error, input: forecast, label: target, history: history, season: {season}}}"


def _training(plan: _Plan) -> Iterator[str]:
    series = plan.series
    samples = max(1, series.rows * (1 - plan.validation - plan.test) - series.count * (plan.window + plan.horizon))
    batch_size = 32 if samples < 5_000 else 128 if samples < 500_000 else 512
    epochs = min(100, max(3, round(TRAINING_STEPS * batch_size / samples)))
    yield f"\ntrain:\n  epochs: {epochs}\n  batch_size: {batch_size}\n  optimizer: {{name: adam, learning_rate: 3e-3}}"
    yield "  schedule: cosine\n  keep: best"
