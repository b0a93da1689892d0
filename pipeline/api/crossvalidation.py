"""K-fold cross-validation of any spec, with an out-of-fold answer for each row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.api.arguments import name_list, require_keepable
from pipeline.api.engines import torch_engine
from pipeline.api.frames import require_columns, with_tables
from pipeline.api.specs import check, load
from pipeline.api.training import train
from pipeline.compiler.spec import Spec
from pipeline.data.files.memory import Tables
from pipeline.data.scored_rows import FILE, ROW, rows_of_split
from pipeline.data.splits import files_of
from pipeline.serving.predictions import AnswerBatch, Predictions
from pipeline.store.files import staged
from pipeline.store.folder import default_folder
from pipeline.store.model import Model, source_files
from pipeline.store.scores import Scores, aligned, figure_text
from pipeline.syntax.diagnostics import Diagnostic, PipelineError, print_to_stderr
from pipeline.syntax.overrides import Overrides

ANSWERS, FOLD = "out_of_fold.parquet", "(fold)"


@dataclass(frozen=True)
class CrossValidated:
    """The result of `crossvalidate`."""

    scores: list[Scores]  # of each fold, by the model that did not see it
    answers: pa.Table  # in the order of the training files
    folder: Path

    def figures(self, name: str) -> np.ndarray:
        """One figure of each fold."""
        return np.array([each.figures.get(name, math.nan) for each in self.scores])

    def __str__(self) -> str:
        rows = [["", "mean", "std", *(f"fold {number + 1}" for number in range(len(self.scores)))]]
        for name in self.scores[0].figures:
            values = self.figures(name)
            rows.append([name, *map(figure_text, [values.mean(), values.std(ddof=1), *values])])
        rows.append(["rows", "", "", *(f"{each.rows:,}" for each in self.scores)])
        return f"{aligned(rows)}\n\nAnswers: {self.folder / ANSWERS}"


def crossvalidate(
    spec: Spec | str | Path,
    out: str | Path | None = None,
    *,
    data: Tables | None = None,
    folds: int = 5,
    stratify: str | Sequence[str] | None = None,
    group: str | Sequence[str] | None = None,
    keep: Sequence[str] = (),
    overrides: Overrides = (),
    device: str = "auto",
    resume: bool = False,
    overwrite: bool = False,
    limit: int | None = None,
    quiet: bool = False,
) -> CrossValidated:
    """Train a run in `out/fold-N` for each fold of the training rows, which takes the place of `data.test`."""
    spec = load(spec, overrides=overrides)
    folder = default_folder(f"{spec.name}-folds", resume or overwrite) if out is None else Path(out)
    rule = {"folds": folds} | _fold_rule(spec, stratify, group)
    keep = name_list(keep)
    scores, tables = [], []
    with with_tables(spec, {"train": data}, folder) as spec:
        spec = load(spec, overrides={"data.test": rule | {"fold": 1}})
        require_columns(spec, keep)
        for output in check(spec).outputs:
            require_keepable(keep, [output, f"{output}.class"])
        for fold in range(1, folds + 1):
            run = train(
                spec, folder / f"fold-{fold}", overrides={"data.test.fold": fold}, device=device, resume=resume,
                overwrite=overwrite, limit=limit, quiet=quiet,
            )  # fmt: skip
            if "test" not in run.scores:
                raise PipelineError(Diagnostic(f"fold {fold} has no rows", fix="Use fewer folds."))
            scores.append(run.scores["test"])
            table = _answers(run.model, keep, device, limit)
            tables.append(table.add_column(2, FOLD, pa.repeat(fold, len(table))))
    answers = _in_file_order(pa.concat_tables(tables, promote_options="default"), files_of(spec, "train"))
    with staged(folder / ANSWERS, source_files(spec)) as draft:
        pq.write_table(answers, draft)
    return CrossValidated(scores, answers, folder)


def _fold_rule(spec: Spec, stratify: Any, group: Any) -> dict[str, Any]:
    """The `stratify` and `group` of the folds: as given, or else those of the spec's own splits."""
    rules = spec.data.held_out.values()
    own_group = next((each.group for each in rules if each.group), None)
    if not (stratify or group):
        group = own_group
        stratify = None if group else next((each.stratify for each in rules if each.stratify), None)
    elif own_group and not group:
        message = f"the spec splits by `{', '.join(own_group)}`, but stratified folds have such groups on both sides"
        fix = "For scores on new groups, leave out `--stratify`."
        print_to_stderr(Diagnostic(message, fix=fix, severity="warning"))
    if not group and any(each.is_by_time for each in rules):
        message = "the spec splits its rows by time, and random folds would train on the future of what they score"
        raise PipelineError(Diagnostic(message, spec.locate("data"), fix="To keep periods whole, give `--group`."))
    return {key: columns for key, columns in (("stratify", stratify), ("group", group)) if columns}


def _answers(model: Model, keep: Sequence[str], device: str, limit: int | None) -> pa.Table:
    graph, engine = model.graph, torch_engine(model, device)
    read = graph.select([*graph.outputs, *graph.losses, *graph.metrics])
    rows = rows_of_split(model.spec, "test", model.encoders, read, [FILE, ROW, *keep], limit)
    return pa.table(Predictions(engine.outputs, (AnswerBatch(engine.run(each), each.kept) for each in rows)))


def _in_file_order(table: pa.Table, paths: list[Path]) -> pa.Table:
    files = pc.index_in(table[FILE], pa.array(map(str, paths))).to_numpy()
    ordered = table.take(np.lexsort((table[ROW].to_numpy(), files)))
    return ordered if paths[1:] else ordered.drop_columns(FILE)
