"""The parts that every kind of first spec has."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.api.starter.advice import metrics, proposed_splits, uneven_classes
from pipeline.compiler.schema.column_names import escape_dots
from pipeline.data.errors import file_error, quoted
from pipeline.data.survey import Survey
from pipeline.syntax.templates import escaped
from pipeline.syntax.writer import dump


@dataclass(frozen=True)
class SurveyedTable:
    """What a spec is written from."""

    survey: Survey
    path: str  # relative to the spec
    options: dict[str, Any]  # the keys of `data` that the user set


def refuse_existing(paths: Sequence[Path], force: bool) -> None:
    for path in paths:
        if path.exists() and not force:
            raise file_error(path, "the file exists", "Choose another place with -o, or replace it with --force.")


def entries(items: dict[str, Any], comment: str = "") -> Iterator[str]:
    """The lines of some keys of a section, under a comment."""
    if comment:
        yield f"  # {comment}"
    for key, value in items.items():
        yield textwrap.indent(dump({key: escaped(value)}).rstrip("\n"), "  ")


def heading(found: Survey) -> Iterator[str]:
    yield f"# Predicts {quoted(found.target.column)}. Written by `pipeline init` from {found.rows:,} rows."
    yield "# Take out any column that is not known at the time of a prediction."
    yield "version: 1"


def target_input(found: Survey) -> Iterator[str]:
    """The input `target`, and the reasons why some columns have no input."""
    target = found.target
    label: dict[str, Any] = {"type": "dense", "from": escape_dots(target.column)}
    if target.classes:
        label |= {"type": "ids", "classes": target.classes if found.is_whole else "auto"}
    yield from entries({"target": label}, "The answer.")
    yield from (f"  # Not used: {quoted(each.column)} ({each.reason})." for each in found.guesses if each.reason)


def metric_layers(found: Survey) -> Iterator[str]:
    """The metrics that compare `prediction` with `target`."""
    yield from _comments(uneven_classes(found))
    yield from entries(metrics(found))


def _comments(notes: Iterable[str]) -> Iterator[str]:
    """Each sentence of a note has its own line."""
    return (f"  # {sentence}" for note in notes for sentence in note.splitlines())


def data_section(table: SurveyedTable, held_out: dict[str, Any], comment: str) -> Iterator[str]:
    """`held_out` has the default `validation` and `test`, and `comment` stands above them."""
    found, options = table.survey, {key: each for key, each in table.options.items() if key != "train"}
    yield "\ndata:"
    yield from entries({"train": table.path})
    yield from entries({key: options.pop(key, each) for key, each in held_out.items()}, comment)
    missing = {"missing": found.missing} if found.missing else {}
    yield from entries({"drop_missing": escape_dots(found.target.column)} | options | missing)


def split_comments(table: SurveyedTable) -> Iterator[str]:
    return _comments(proposed_splits(table.survey, table.options))
