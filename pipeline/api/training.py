"""Training and evaluating. torch is imported only once a spec has passed its check, so a wrong one fails quickly."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from pipeline.api.specs import load
from pipeline.compiler.checker import check
from pipeline.compiler.spec import Spec
from pipeline.compiler.training import require_trainable
from pipeline.data import Dataset, open_data, open_splits
from pipeline.exporting import ExportOptions, ExportReport, export_model
from pipeline.ir.graph import Graph
from pipeline.store.files import write_text
from pipeline.store.fingerprint import Fingerprint
from pipeline.store.folder import RunFolder, default_folder, locked
from pipeline.store.model import Model, load_model
from pipeline.store.scores import Scores, score_table
from pipeline.syntax.diagnostics import Diagnostic, PipelineError


@dataclass(frozen=True)
class Run:
    """A finished run. Under torchrun or Ray, only the main process has its `folder` and `export`."""

    model: Model
    scores: dict[
        str, Scores
    ]  # by split: `validation` and `test`, or else `train`; for an ensemble, first `out_of_fold`
    folder: Path | None = None
    export: ExportReport | None = None

    def __str__(self) -> str:
        lines = [score_table(self.scores)]
        if self.folder:
            lines += [
                "",
                str(self.export),
                f"Report:     {RunFolder(self.folder).report}",
                f"Run folder: {self.folder}",
            ]
        return "\n".join(lines)


def train(
    spec: Spec | str | Path,
    out: str | Path | None = None,
    *,
    overrides: Sequence[str] = (),
    device: str = "auto",
    resume: bool = False,
    overwrite: bool = False,
    processes: int = 1,
    limit: int | None = None,
    optimize: bool = True,
    quiet: bool = False,
) -> Run:
    """Check, train, evaluate and export a spec into the run folder `out`, as `pipeline run` does."""
    spec = load(spec, overrides=overrides)
    graph = check(spec)
    require_trainable(spec, graph)

    from pipeline.backends.torch.device import choose_device
    from pipeline.training.job import Job, run_job
    from pipeline.training.processes import join_launched_processes, start_processes
    from pipeline.training.progress import Display
    from pipeline.training.report import report_page

    folder = RunFolder(default_folder(spec.name, resume or overwrite) if out is None else Path(out))
    job = Job(spec, folder, str(choose_device(device)), optimize, limit, unfitted_graph=graph)
    with ExitStack() as stack:
        with join_launched_processes(job, resume) as launched:
            display = Display(quiet or not launched.is_main)
            if launched.is_main:
                stack.enter_context(locked(folder.path))
                folder.require_free(resume, overwrite)
                if resume and not folder.holds_work:
                    where = " on any of the machines" if launched.size > 1 else ""
                    display.say(f"{folder.path} has no checkpoint{where}, so the run starts from the beginning.")
                target = stack.enter_context(folder.writing())
                job = replace(job, folder=target, resume_from=folder.resume_point if resume else None)
            with start_processes(job, processes, launched) as process_group:
                result = run_job(job, process_group, display)
        if not launched.is_main:
            return Run(result.model, result.scores)
        write_text(job.folder.report, report_page(result))
        exported = _export(result.model, job.folder, ExportOptions(optimize=optimize, try_gpu=job.device != "cpu"))
    for warning in exported.warnings:
        display.say(warning)
    return Run(result.model, result.scores, folder.path, replace(exported, path=folder.onnx))


def _export(model: Model, folder: RunFolder, options: ExportOptions) -> ExportReport:
    try:
        return export_model(model, folder.onnx, options=options)
    except PipelineError as error:
        saved = Diagnostic(f"the trained weights and their metrics are saved in {folder.path}", severity="note")
        raise PipelineError(*error.diagnostics, saved) from None


def evaluate(
    model: Model | str | Path,
    data: str | Path | None = None,
    *,
    overrides: Sequence[str] = (),
    device: str = "auto",
    optimize: bool = True,
    limit: int | None = None,
) -> Scores:
    """The loss and metrics of a run folder, or of a spec with weights, on a file or else on the spec's test data.

    An ensemble that has no test data is scored out of fold.
    """
    from pipeline.backends.torch.device import choose_device
    from pipeline.backends.torch.module import Network
    from pipeline.training.ensemble import CrossValidation
    from pipeline.training.evaluation import evaluation_graph, score
    from pipeline.training.memory import reporting_out_of_memory

    place = choose_device(device)
    if not isinstance(model, Model):
        model = load_model(model, overrides)
    elif overrides:
        print("warning: `overrides` have no effect on a loaded model; pass its run folder", file=sys.stderr)
    graph = evaluation_graph(model.graph)
    if not graph.outputs:
        fix = "`pipeline predict` gives its outputs."
        raise PipelineError(Diagnostic("the model has no loss and no metric", fix=fix))
    if data is not None:
        rows = open_data(data, model.encoders, graph, limit)
    elif not model.spec.data.test and model.fingerprint and (ensemble := CrossValidation.of(graph)):
        rows, graph = ensemble.with_folds(_training_rows(model, model.fingerprint, graph)), ensemble.out_of_fold_graph()
    else:
        rows = _test_rows(model, graph, limit)
    for warning in rows.warnings:
        print(warning, file=sys.stderr)
    with reporting_out_of_memory():
        network = Network(graph, model.weights, optimize=optimize).to(place)
        return score(network, rows, model.spec.train, most_rows=limit)


def _training_rows(model: Model, fingerprint: Fingerprint, graph: Graph) -> Dataset:
    splits = open_splits(model.spec, model.encoders, graph)
    note = Diagnostic("the spec has no test rows, so these are its out-of-fold scores", severity="note")
    return replace(splits.train, warnings=(*splits.warnings, *fingerprint.verify(model.spec, splits.train), note))


def _test_rows(model: Model, graph: Graph, limit: int | None) -> Dataset:
    spec = model.spec
    if isinstance(spec.data.test, str):  # the training files need not be there
        return open_data(spec.path(spec.data.test, "data", "test"), model.encoders, graph, limit)
    rule, warnings = spec.data.held_out.get("test"), []
    if rule and rule.time and rule.fraction:
        limit = None  # the latest of the first rows are training rows
    splits = open_splits(spec, model.encoders, graph, limit) if spec.data.test else None
    if splits is None or splits.test is None:
        raise PipelineError(Diagnostic("the spec has no test rows", fix="Name a file with `--data`."))
    if rule and model.fingerprint:
        whole = splits if limit is None else open_splits(spec, model.encoders, graph)
        warnings = model.fingerprint.verify(spec, whole.train)
    return replace(splits.test, warnings=(*splits.warnings, *warnings))
