"""The default starter spec: an ensemble of small networks over embeddings of the numbers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from pipeline.api.starter.writing import InputTemplate, NamedInput, SurveyedTable, entries, entry, inputs_by_role
from pipeline.compiler.schema.column_names import escape_dots
from pipeline.data.survey import ColumnGuess, Survey

FEWEST_ROWS = 50  # with fewer, a fold is too small to tell when its member should stop
STEPS, BATCH_SIZE = 3000, 128
PATIENCE = 500  # in steps
FEWEST_EPOCHS = 10  # a large table gets more steps, to be read this often
MANY_ROWS = 50_000  # from here on, also larger batches
MOST_IDS = 1000  # of one column. Each id has weights in every member, so this is less than for one network.
WIDE = 700  # inputs of the first layer, from which the members are half as wide, to keep a step quick

_SCALED = {"fill": "median", "standardize": "robust"}
_RANKED = {"fill": "median", "quantiles": 64}
_COUNTED = {"vocabulary": {"min_count": 2, "max_size": MOST_IDS}}
_NON_NUMERIC: dict[str, InputTemplate] = {
    "category": ("categories", "sparse", _COUNTED, "Rare, new and missing values share an id."),
    "date": ("date", "dense", _RANKED, "A date after the last training row counts as the time of that row."),
    "text": ("words", "sparse", {"tokenize": "words", **_COUNTED}, "A bag of words."),
    "tags": ("tags", "sparse", _COUNTED, "Several values in a cell."),
    "vector": ("vector", "dense", _SCALED, ""),
}
_PLAIN_ROLES = {"number", "amount", "category", "date"}


def why_no_ensemble(found: Survey) -> str | None:
    """The reason for which one small network suits this table better, if there is one."""
    roles = {guess.role for guess in found.guesses}
    if roles & {"image", "pairs"} or not roles & _PLAIN_ROLES:
        return "the ensemble is for columns of numbers, categories and dates"
    if found.rows < FEWEST_ROWS:
        return f"an ensemble needs {FEWEST_ROWS} rows"
    return None


def table_ensemble(table: SurveyedTable) -> Iterator[str]:
    """The lines of the spec."""
    found = table.survey
    inputs = list(_inputs(found.guesses))
    yield from table.heading()
    hidden = 128 if sum(map(_width, found.guesses)) < WIDE else 64
    yield f"\nvars: {{hidden: {hidden}, folds: 6}}  # to try others: --set hidden={2 * hidden}\n\ninputs:"
    for name, comment, declared in inputs:
        yield from _input_lines(name, comment, declared)
    yield from table.target_input()
    yield "\nlayers:"
    yield from _model(found, inputs)
    yield from table.metric_layers()
    yield from table.data_section({})
    yield from _train(found)


def _width(guess: ColumnGuess) -> int:
    """About how many inputs of the first layer a column becomes."""
    ids = min(guess.distinct, MOST_IDS)
    widths = {"number": 5, "amount": 5, "date": 16, "category": ids, "tags": ids, "text": MOST_IDS}
    return widths.get(guess.role, guess.options.get("size", 0))


def _inputs(guesses: Sequence[ColumnGuess]) -> Iterator[NamedInput]:
    def columns(chosen: Sequence[ColumnGuess]) -> list[str]:
        return [escape_dots(each.column) for each in chosen]

    numeric = [each for each in guesses if each.role in ("number", "amount")]
    if numbers := columns([each for each in numeric if each.distinct > 2]):
        comment = "Centred on the median, which also stands for a missing number. Outliers are pulled in."
        yield "numbers", comment, {"type": "dense", "from": numbers, **_SCALED}
        yield "ranks", "The same columns by rank, to be embedded.", {"type": "dense", "from": numbers, **_RANKED}
    if flags := columns([each for each in numeric if each.distinct <= 2]):
        yield "flags", "Numbers that have two values.", {"type": "dense", "from": flags, **_SCALED}
    if gaps := columns([each for each in numeric if each.has_missing]):
        yield "gaps", "1 where a number is missing.", {"type": "dense", "from": gaps, "fill": "indicator"}
    yield from inputs_by_role([_with_date_parts(each) for each in guesses], _NON_NUMERIC)


def _with_date_parts(guess: ColumnGuess) -> ColumnGuess:
    """A date column with the parts that the ensemble reads: always the elapsed time, and the day for the month."""
    if guess.role != "date":
        return guess
    cycles = ["day_of_year" if part == "month" else part for part in guess.options["date"] if part != "elapsed"]
    return replace(guess, options={"date": ["elapsed", *cycles]})


def _input_lines(name: str, comment: str, declared: dict[str, Any]) -> Iterator[str]:
    """An input's lines. `ranks` takes the columns of `numbers` by a YAML anchor, so they are edited in one place."""
    if name == "ranks":
        lines = entries({name: declared | {"from": "numbers"}}, comment)
        return (line.replace("from: numbers", "from: *numbers") for line in lines)
    lines = entries({name: declared}, comment)
    return (line.replace("from: [", "from: &numbers [", 1) for line in lines) if name == "numbers" else lines


def _model(found: Survey, inputs: Sequence[NamedInput]) -> Iterator[str]:
    target = found.target
    model: dict[str, Any] = {"op": "table_ensemble"}
    model["input"] = [name for name, _, declared in inputs if "quantiles" not in declared]
    if embedded := [name for name, _, declared in inputs if "quantiles" in declared]:
        model["embed"] = embedded
    cost: dict[str, Any] = {"op": "cross_entropy", "input": "prediction", "label": "target"}
    remark = ""
    if target.classes:
        model |= {"size": len(target.classes) if found.is_whole else {"of": "target"}, "act": "softmax"}
    else:
        deviation = target.deviation or 1
        model |= {"size": 1, "by": float(f"{deviation:.4g}"), "plus": float(f"{target.mean:.7g}")}
        cost |= {"op": "squared_error", "gradient_scale": float(f"{deviation**-2:.3g}")}
        remark = "`by`, `plus` and `gradient_scale` (1 / by²) make training the same in any units."
    yield "  # Each member learns from all folds of the rows but one. That one stops it, and gives the scores."
    yield entry("prediction", model | {"hidden": "$hidden", "folds": "$folds"})
    yield from entries({"cost": cost}, remark)


def _train(found: Survey) -> Iterator[str]:
    batch_size = BATCH_SIZE if found.rows < MANY_ROWS and found.is_whole else 4 * BATCH_SIZE
    epoch_steps = found.rows / batch_size
    # A validation reads every row, and costs a third of an epoch.
    every = 50 * min(math.ceil(2 * epoch_steps / 50), 10)
    steps = max(STEPS, 100 * math.ceil(FEWEST_EPOCHS * epoch_steps / 100))
    yield "\ntrain:"
    yield f"  steps: {steps}" if found.is_whole else f"  epochs: {FEWEST_EPOCHS}"
    yield f"  batch_size: {batch_size}"
    yield "  optimizer: {name: adamw, learning_rate: 6e-3, betas: [0.9, 0.99], l2: 0.15}"
    yield "  schedule: {name: cosine, warmup: 100}"
    yield "  average: {window: 1, max_steps: 30}  # members are judged and kept by the mean of their recent weights"
    yield f"  validate_every: {every}"
    yield f"  early_stopping: {max(4, PATIENCE // every)}  # validations in which no member improves"
