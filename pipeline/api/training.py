"""Training. torch is imported only once a spec has passed its check, so a wrong one fails quickly."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.api.arguments import require_positive
from pipeline.api.callbacks import AnyCallback, Callbacks
from pipeline.api.frames import make_relative, require_columns, with_tables
from pipeline.api.specs import load
from pipeline.compiler.checker import check
from pipeline.compiler.spec import Spec
from pipeline.compiler.training import require_trainable
from pipeline.data.files.memory import Tables
from pipeline.data.shares.local import local_helpers
from pipeline.exporting.exporter import export_model
from pipeline.exporting.options import ExportOptions
from pipeline.exporting.report import ExportReport
from pipeline.spawning import TrainingWorker, spawn_workers
from pipeline.store.files import write_text
from pipeline.store.folder import RunFolder, default_folder, locked
from pipeline.store.mirror import mirrored
from pipeline.store.model import Model
from pipeline.store.record import RunRecord
from pipeline.store.scores import Scores, aligned, score_rows
from pipeline.syntax.diagnostics import Diagnostic, PipelineError
from pipeline.syntax.overrides import Overrides
from pipeline.syntax.urls import as_path

if TYPE_CHECKING:
    from pipeline.training.job import Job


@dataclass(frozen=True)
class Run:
    """A finished run. Under torchrun or Ray, only the main process has its `folder` and `export`."""

    model: Model
    # By split: `validation` and `test`, or else `train`; for an ensemble, first `out_of_fold`.
    scores: dict[str, Scores]
    folder: Path | None = None
    export: ExportReport | None = None

    def __str__(self) -> str:
        scores = aligned(score_rows(self.scores))
        if not self.folder:
            return scores
        return f"{scores}\n\n{self.export}\nReport:     {RunFolder(self.folder).report}\nRun folder: {self.folder}"


def train(
    spec: Spec | str | Path,
    out: str | Path | None = None,
    *,
    data: Tables | None = None,
    validation: Tables | None = None,
    test: Tables | None = None,
    callbacks: Sequence[AnyCallback] = (),
    overrides: Overrides = (),
    device: str = "auto",
    resume: bool = False,
    overwrite: bool = False,
    processes: int = 1,
    limit: int | None = None,
    optimize: bool = True,
    quiet: bool = False,
) -> Run:
    """Check, train, evaluate and export a spec into the run folder `out`, as `pipeline run` does.

    `data`, `validation` and `test` are paths or tables that take the place of the spec's own.
    """
    require_positive(processes=processes, limit=limit)
    spec = load(spec, overrides=overrides)
    out = default_folder(spec.name, resume or overwrite) if out is None else as_path(out)
    with ExitStack() as stack:
        mirror = stack.enter_context(mirrored(out))
        folder = RunFolder(mirror.folder if mirror else out)
        tables = {"train": data, "validation": validation, "test": test}
        spec = stack.enter_context(with_tables(spec, tables, folder.path))
        graph = check(spec)
        require_trainable(spec, graph)
        require_columns(spec, spec.document.report.segments or ())
        workers = stack.enter_context(spawn_workers(processes))  # they import torch while this process does
        is_alone = processes == 1 and "RANK" not in os.environ
        helpers = stack.enter_context(local_helpers(spec, limit)) if is_alone else None  # they start meanwhile too

        from pipeline.backends.torch.device import choose_device
        from pipeline.training.job import Job

        device = str(choose_device(device))
        job = Job(spec, folder, device, optimize, limit, unfitted_graph=graph, mirror=mirror, helpers=helpers)
        return _run(job, workers, Callbacks(callbacks), resume=resume, overwrite=overwrite, quiet=quiet)


def _run(
    job: "Job", workers: list[TrainingWorker], callbacks: Callbacks, *, resume: bool, overwrite: bool, quiet: bool
) -> Run:
    from pipeline.training.assessment import assess_run
    from pipeline.training.job import run_job
    from pipeline.training.processes import join_launched_processes, join_workers
    from pipeline.training.progress import Display
    from pipeline.training.report import report_page

    spec, folder, mirror = job.spec, job.folder, job.mirror
    out = mirror.url if mirror else folder.path
    with ExitStack() as stack:
        with join_launched_processes(job, resume) as launched:
            display = Display(quiet or not launched.is_main)
            if launched.is_main:
                stack.enter_context(locked(folder.path))
                if mirror:
                    mirror.download(may_replace=resume or overwrite)
                folder.require_free(resume, overwrite)
                if resume and not folder.holds_work:
                    where = " on any of the machines" if launched.size > 1 else ""
                    display.say(f"{out} has no checkpoint{where}, so the run starts from the beginning.")
                record = RunRecord.start(spec, job.limit)
                stack.enter_context(callbacks.running(spec, out))
                if mirror:
                    stack.enter_context(mirror.uploading_at_end())
                target = stack.enter_context(folder.writing())
                job = replace(job, folder=target, resume_from=folder.resume_point if resume else None)
            else:
                callbacks = Callbacks(())
            with join_workers(job, workers, launched) as process_group:
                result = run_job(job, process_group, display, callbacks.on_evaluation)
        if not launched.is_main:
            return Run(result.model, result.scores)
        record.finish(job.folder)
        if mirror:
            make_relative(job.folder.spec, folder.path)
        assessment, note = assess_run(result, job.limit, can_reread=record.has_data_of(spec))
        write_text(job.folder.report, report_page(result, assessment, note))
        exported = _export(result.model, job.folder, ExportOptions(optimize=job.optimize, try_gpu=job.device != "cpu"))
    for warning in exported.warnings:
        display.say(warning)
    run = Run(result.model, result.scores, out, replace(exported, path=RunFolder(out).onnx))
    callbacks.on_end(run)
    return run


def _export(model: Model, folder: RunFolder, options: ExportOptions) -> ExportReport:
    try:
        return export_model(model, folder.onnx, options=options)
    except PipelineError as error:
        saved = Diagnostic(f"the trained weights and their metrics are saved in {folder.path}", severity="note")
        raise PipelineError(*error.diagnostics, saved) from None
