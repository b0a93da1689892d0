"""Evaluating a trained model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from pipeline.api.arguments import name_list, require_positive
from pipeline.data import Dataset, Rows, open_data, open_splits
from pipeline.data.drift import drift_warnings
from pipeline.data.files import find_sources
from pipeline.data.files.memory import Tables, source_of
from pipeline.data.scored_rows import rows_of_files, rows_of_split
from pipeline.ir.graph import Graph
from pipeline.store.assessment import Assessment
from pipeline.store.fingerprint import Fingerprint
from pipeline.store.model import Model, load_model
from pipeline.syntax.diagnostics import Diagnostic, PipelineError, print_to_stderr
from pipeline.syntax.overrides import Overrides

IMPORTANCE_ROWS, IMPORTANCE_REPEATS = 10_000, 3


def evaluate(
    model: Model | str | Path,
    data: Tables | None = None,
    *,
    segments: str | Sequence[str] = (),
    importance: bool = False,
    overrides: Overrides = (),
    device: str = "auto",
    optimize: bool = True,
    limit: int | None = None,
) -> Assessment:
    """The loss and metrics of a run folder, or of a spec with weights, on a file, a table or the spec's test data.

    An ensemble that has no test data is scored out of fold. `segments` names columns to break the scores down by, and
    `importance` measures each column's permutation importance.
    """
    from pipeline.backends.torch.device import choose_device
    from pipeline.backends.torch.module import Network
    from pipeline.training.assessment import Assessor
    from pipeline.training.ensemble import CrossValidation
    from pipeline.training.evaluation import evaluation_graph, score
    from pipeline.training.memory import reporting_out_of_memory

    require_positive(limit=limit)
    torch_device, source = choose_device(device), None if data is None else source_of(data)
    if not isinstance(model, Model):
        model = load_model(model, overrides)
    elif overrides:
        print_to_stderr("warning: `overrides` have no effect on a loaded model; pass its run folder")
    graph = scored = evaluation_graph(model.graph)
    if not graph.outputs:
        fix = "`pipeline predict` gives its outputs."
        raise PipelineError(Diagnostic("the model has no loss and no metric", fix=fix))
    spec, encoders, split, read_limit = model.spec, model.encoders, "test", limit
    if source is not None:
        rows = open_data(source, encoders, graph, limit)
    elif not spec.data.test and model.fingerprint and (ensemble := CrossValidation.of(graph)):
        rows = ensemble.with_folds(_training_rows(model, model.fingerprint, graph))
        scored, split, read_limit = ensemble.out_of_fold_graph(), "train", None
    else:
        if (rule := spec.data.held_out.get("test")) and (rule.last or (rule.time and rule.fraction)):
            read_limit = None  # the latest of the first rows are training rows
        rows = _test_rows(model, graph, read_limit)
    print_to_stderr(*rows.warnings, *drift_warnings(rows.drift))

    def reread(keep: Sequence[str]) -> Iterator[Rows]:
        if source is None:
            return rows_of_split(spec, split, encoders, graph, keep, read_limit)
        return rows_of_files(find_sources(source), encoders, graph, keep, limit)

    with reporting_out_of_memory():
        network = Network(scored, model.weights, optimize=optimize).to(torch_device)
        assessor = Assessor(model, network, rows, reread, score(network, rows, spec.train, most_rows=limit))
        if importance and not assessor.columns:
            print_to_stderr(Diagnostic("the model has no column that can be shuffled alone", severity="warning"))
        changes = assessor.importance(IMPORTANCE_ROWS, assessor.scores.rows, IMPORTANCE_REPEATS) if importance else {}
        found = assessor.assess(name_list(segments), changes)
    return replace(found, drift=rows.drift)


def _training_rows(model: Model, fingerprint: Fingerprint, graph: Graph) -> Dataset:
    splits = open_splits(model.spec, model.encoders, graph)
    note = Diagnostic("the spec has no test rows, so these are its out-of-fold scores", severity="note")
    return replace(splits.train, warnings=(*splits.warnings, *fingerprint.verify(model.spec, splits.train), note))


def _test_rows(model: Model, graph: Graph, limit: int | None) -> Dataset:
    spec = model.spec
    if isinstance(spec.data.test, str):  # the training files need not be there
        return open_data(spec.path(spec.data.test, "data", "test"), model.encoders, graph, limit)
    rule, warnings = spec.data.held_out.get("test"), []
    splits = open_splits(spec, model.encoders, graph, limit) if spec.data.test else None
    if splits is None or splits.test is None:
        raise PipelineError(Diagnostic("the spec has no test rows", fix="Name a file with `--data`."))
    if rule and model.fingerprint:
        whole = splits if limit is None else open_splits(spec, model.encoders, graph)
        warnings = model.fingerprint.verify(spec, whole.train)
    return replace(splits.test, warnings=(*splits.warnings, *warnings))
