"""What `init` notices about a table: uneven classes, and rows for which a random split would overstate the scores."""

import re
from collections.abc import Iterator
from typing import Any

from pipeline.data.errors import quoted
from pipeline.data.survey import ColumnGuess, Survey
from pipeline.syntax.templates import escaped
from pipeline.syntax.writer import dump

RARE = 0.2  # of the share that each class would have if all were even
FEWEST_GROUPS = 20
_GROUP_NAME = re.compile(
    r"(?i:(^|[\W_])(id|customer|client|user|account|patient|subject|person|household|device|session|store|school))$"
    r"|[a-z](Id|ID)$"
)


def rare_class(found: Survey) -> int | None:
    """The id of the rarest class, if the classes are very uneven."""
    counts = found.target.counts
    return counts.index(min(counts)) if counts and min(counts) < RARE * sum(counts) / len(counts) else None


def metrics(found: Survey) -> dict[str, dict[str, Any]]:
    """The metric layers, by name. Where classes are very uneven, accuracy would reward ignoring the rare one."""
    classes, rare = found.target.classes, rare_class(found)
    layers: dict[str, dict[str, Any]] = {"error": {"op": "regression_error"}}
    if classes:
        layers = {"auc": {"op": "auc"}} if len(classes) == 2 and found.is_whole else {}
        if rare is None:
            layers = {"accuracy": {"op": "accuracy"}} | layers
        else:
            layers["pr_auc"] = {"op": "pr_auc", "positive": classes[rare]}
            layers["rare_class"] = {"op": "precision_recall", "positive": classes[rare]}
    return {name: {"op": each["op"], "input": "prediction", "label": "target"} | each for name, each in layers.items()}


def uneven_classes(found: Survey) -> Iterator[str]:
    target, rare = found.target, rare_class(found)
    if target.classes and rare is not None:
        share = target.counts[rare] / sum(target.counts)
        yield (
            f"The classes are very uneven: {quoted(target.classes[rare])} has {100 * share:.2g}% of the rows.\n"
            "So its PR-AUC, precision and recall are reported in place of accuracy."
        )


def proposed_splits(found: Survey, options: dict[str, Any]) -> Iterator[str]:
    """Splits by time and by group, unless the user has chosen the test rows in `options`."""
    if "test" in options:
        return
    if time := next(filter(_is_time, found.guesses), None):
        yield (
            f"The rows have a time, {quoted(time.column)}, and scores on random rows flatter a model of later ones.\n"
            f"To test on the latest rows, put under `data`:  {_test_split('time', time.column)}"
        )
    if groups := [each for each in found.guesses if _is_group(each, found.rows)]:
        group = max(groups, key=lambda each: each.distinct).column
        yield (
            f"Rows share their {quoted(group)}, and scores on random rows flatter a model of new ones.\n"
            f"To test on unseen groups, put under `data`:  {_test_split('group', group)}"
        )


def _is_time(guess: ColumnGuess) -> bool:
    is_year = guess.role == "number" and guess.column.lower() == "year" and guess.distinct > 2
    return (guess.role == "date" or is_year) and not guess.has_missing


def _is_group(guess: ColumnGuess, rows: int) -> bool:
    return bool(_GROUP_NAME.search(guess.column)) and FEWEST_GROUPS <= guess.distinct <= rows * 0.75


def _test_split(key: str, column: str) -> str:
    return " ".join(dump({"test": {"fraction": 0.1, key: escaped(column)}}).splitlines())
