"""The parts that every kind of starter spec has."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.api.starter.advice import metrics, proposed_splits, uneven_classes
from pipeline.compiler.schema.column_names import escape_dots
from pipeline.data.errors import file_error, quoted
from pipeline.data.survey import ColumnGuess, Survey
from pipeline.syntax.templates import escaped
from pipeline.syntax.writer import dump

InputTemplate = tuple[str, str, dict[str, Any], str]  # an input's name, type, options and comment
NamedInput = tuple[str, str, dict[str, Any]]  # an input's name, comment and declaration
_SHARING_AN_INPUT = ("number", "amount", "category")  # a column of any other role gets an input of its own


@dataclass(frozen=True)
class SurveyedTable:
    """What a spec is written from. Its methods give the lines of the sections that depend on the table alone."""

    survey: Survey
    path: str  # relative to the spec
    options: dict[str, Any]  # the keys of `data` that the user set

    def heading(self) -> Iterator[str]:
        found = self.survey
        yield f"# Predicts {quoted(found.target.column)}. Written by `pipeline init` from {found.rows:,} rows."
        yield "# Take out any column that is not known at the time of a prediction."
        yield "version: 1"

    def target_input(self) -> Iterator[str]:
        """The input `target`, and the reasons why some columns have no input."""
        found, target = self.survey, self.survey.target
        label: dict[str, Any] = {"type": "dense", "from": escape_dots(target.column)}
        if target.classes:
            label |= {"type": "ids", "classes": target.classes if found.is_whole else "auto"}
        yield from entries({"target": label}, "The answer.")
        yield from (f"  # Not used: {quoted(each.column)} ({each.reason})." for each in found.guesses if each.reason)

    def metric_layers(self) -> Iterator[str]:
        """The metrics that compare `prediction` with `target`."""
        yield from _comments(uneven_classes(self.survey))
        yield from entries(metrics(self.survey))

    def data_section(self, held_out: dict[str, Any], comment: str = "", propose_splits: bool = True) -> Iterator[str]:
        """The `data` section. `held_out` has the default `validation` and `test`, with `comment` above them."""
        found, options = self.survey, {key: each for key, each in self.options.items() if key != "train"}
        yield "\ndata:"
        yield from entries({"train": self.path})
        yield from entries({key: options.pop(key, each) for key, each in held_out.items()}, comment)
        missing = {"missing": found.missing} if found.missing else {}
        yield from entries({"drop_missing": escape_dots(found.target.column)} | options | missing)
        if propose_splits:
            yield from _comments(proposed_splits(found, self.options))


def inputs_by_role(guesses: Sequence[ColumnGuess], templates: Mapping[str, InputTemplate]) -> Iterator[NamedInput]:
    """The inputs for the columns whose roles have a template."""
    for role, (name, type, options, comment) in templates.items():
        same = [guess for guess in guesses if guess.role == role]
        if same and role in _SHARING_AN_INPUT:
            yield name, comment, {"type": type, "from": [escape_dots(each.column) for each in same], **options}
            continue
        for number, each in enumerate(same, 1):
            declared = {"type": type, "from": escape_dots(each.column), **each.options, **options}
            numbered = f"{name}_{number}" if len(same) > 1 else name
            yield numbered, comment if number == 1 else "", declared


def refuse_existing(paths: Sequence[Path], force: bool) -> None:
    for path in paths:
        if path.exists() and not force:
            raise file_error(path, "the file exists", "Choose another place with -o, or replace it with --force.")


def entries(items: dict[str, Any], comment: str = "") -> Iterator[str]:
    """The lines of some keys of a section, under a comment. A `$` in their values is plain text."""
    if comment:
        yield f"  # {comment}"
    yield from (entry(key, escaped(value)) for key, value in items.items())


def entry(key: str, value: Any) -> str:
    """One key of a section. A `$` in its value names a variable."""
    return textwrap.indent(dump({key: value}).rstrip("\n"), "  ")


def _comments(notes: Iterable[str]) -> Iterator[str]:
    """The notes as comments, with a line for each sentence."""
    return (f"  # {sentence}" for note in notes for sentence in note.splitlines())
