"""A starter spec for a table. Each kind of spec has a module here, with a function that gives its lines."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from pipeline.api.starter.advice import proposed_splits, uneven_classes
from pipeline.api.starter.ensemble import table_ensemble, why_no_ensemble
from pipeline.api.starter.forecaster import SERIES_KEYS, ForecastTask, forecaster
from pipeline.api.starter.pretrained import PretrainedEncoder, fine_tuning
from pipeline.api.starter.small import small_network
from pipeline.api.starter.writing import SurveyedTable, refuse_existing
from pipeline.compiler.checker import check
from pipeline.compiler.data import with_overrides
from pipeline.compiler.schema.data import Data
from pipeline.compiler.spec import parse_spec
from pipeline.compiler.validation import validate
from pipeline.data.errors import file_error
from pipeline.data.files import find_files
from pipeline.data.survey import survey
from pipeline.store.files import require_not_input, write_text
from pipeline.syntax.diagnostics import Diagnostic, PipelineError, print_to_stderr
from pipeline.syntax.tree import Tree


def init_spec(
    data: str | Path,
    target: str,
    out: str | Path = "spec.yaml",
    overrides: Sequence[str] = (),
    force: bool = False,
    *,
    preset: Literal["accurate", "fast"] | None = None,
    forecast: ForecastTask | None = None,
    pretrained: str | None = None,
) -> Path:
    """Write a spec that predicts the column `target` from the others. `overrides` set keys of `data`.

    `pretrained` is a model to fine-tune: a name on the hub, a checkpoint's folder, or a converted one.
    """
    if pretrained and (preset or forecast):
        raise PipelineError("`--pretrained` chooses the network, so it cannot go with `--preset` or `--horizon`")
    data, out = Path(data), Path(out)
    sources = find_files(data)
    require_not_input(out, sources)
    refuse_existing([out], force)
    options = _data_options(overrides)
    # A forecaster's splits and `series` are not whole until the table has been surveyed.
    known = {key: each for key, each in options.plain().items() if not (forecast and key in SERIES_KEYS)}
    reading = validate(Data, options, "`data`", known).reading
    found = survey(data, target, reading)
    if not forecast and all(guess.role == "unused" for guess in found.guesses):
        reasons = "; ".join(f"`{each.column}`: {each.reason}" for each in found.guesses)
        raise file_error(data, f"there is no column to predict `{target}` from", reasons or None)
    train = Path(os.path.relpath(data.resolve(), out.parent.resolve())).as_posix()
    table = SurveyedTable(found, train, options.plain())
    if forecast:
        lines, notes = forecaster(table, forecast, data, reading)
    elif pretrained:
        lines, notes = fine_tuning(table, PretrainedEncoder.open(pretrained, out.parent)), _advice(table)
    else:
        lines, notes = lines_for_preset(table, preset)
    text = "\n".join(lines) + "\n"
    graph = check(parse_spec(text, folder=out.parent, name=str(out)))
    write_text(out, text, sources)
    print_to_stderr(*graph.warnings, *notes)
    return out


def lines_for_preset(table: SurveyedTable, preset: str | None) -> tuple[Iterator[str], list[str]]:
    """The lines of a spec, and what the user should be told."""
    notes = _advice(table)
    if preset == "fast":
        return small_network(table), notes
    if reason := why_no_ensemble(table.survey):
        return small_network(table), [f"The spec has one small network, because {reason}.", *notes]
    return table_ensemble(table), notes


def _advice(table: SurveyedTable) -> list[str]:
    return [*uneven_classes(table.survey), *proposed_splits(table.survey, table.options)]


def _data_options(overrides: Sequence[str]) -> Tree:
    for assignment in overrides:
        if not assignment.startswith("data."):
            raise PipelineError(f"`init` sets only keys of `data`, as in data.encoding=cp1252, and not `{assignment}`")
        if assignment.partition("=")[0].strip() == "data.train":
            print_to_stderr(Diagnostic("`--set data.train` has no effect: DATA names it", severity="warning"))
    return with_overrides({}, overrides)
