"""Searching a spec's variables."""

import json
import math
import shutil
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pipeline.api.arguments import require_positive
from pipeline.api.specs import load
from pipeline.backends.torch.device import choose_device
from pipeline.compiler.checker import check
from pipeline.compiler.schema.tune import Tune
from pipeline.compiler.spec import Spec, build_spec
from pipeline.compiler.training import require_trainable, require_tunable
from pipeline.store.files import write_text
from pipeline.store.folder import RunFolder, default_folder, locked
from pipeline.store.history import Trial
from pipeline.store.model import source_files
from pipeline.store.portable import written_text
from pipeline.store.scores import figure_text
from pipeline.syntax.diagnostics import Diagnostic, PipelineError
from pipeline.syntax.overrides import Overrides, is_override
from pipeline.syntax.templates import escaped
from pipeline.syntax.tree import Tree
from pipeline.training.distributed import SINGLE_PROCESS
from pipeline.training.divergence import Diverged
from pipeline.training.job import Job, run_job
from pipeline.training.memory import OutOfMemory
from pipeline.training.monitor import Monitor
from pipeline.training.progress import Display

TRIALS, BEST = "trials.json", "best.yaml"


@dataclass(frozen=True)
class Tuned:
    """A finished search."""

    trials: list[Trial]
    best: Trial
    spec: Path  # the spec with the best values
    monitor: str

    def __str__(self) -> str:
        best = _describe(self.best, self.monitor)
        return f"Best of {len(self.trials)}: {best}\nTrain it with:  pipeline run {self.spec}"


def tune(
    spec: Spec | str | Path,
    out: str | Path | None = None,
    *,
    overrides: Overrides = (),
    trials: int | None = None,
    device: str = "auto",
    resume: bool = False,
    limit: int | None = None,
    quiet: bool = False,
) -> Tuned:
    """Search the spec's `tune.vars` for the best `train.monitor` on the validation data, as `pipeline tune` does."""
    if not find_spec("optuna"):
        raise PipelineError(Diagnostic("tuning needs Optuna", fix="Install it with:  pip install 'pipeline-nn[tune]'"))
    from pipeline.training.search import Study

    require_positive(limit=limit)
    spec = load(spec, overrides=overrides)
    graph = check(spec)
    require_trainable(spec, graph)
    options, monitor, display = require_tunable(spec), Monitor(spec, graph), Display(quiet)
    folder = default_folder(f"{spec.name}-tune", resume) if out is None else Path(out)
    device = str(choose_device(device))
    for name in options.vars:
        if is_override(at := spec.written.value["vars"].value[name].at):
            display.say(Diagnostic(f"this has no effect: the search sets `{name}`", at, severity="warning"))
    with locked(folder):
        _require_free(folder, resume)
        setup = [_without_trial_count(spec, options), limit]
        search = Study(options, spec.train.seed, monitor.maximize, folder / TRIALS, setup)
        total = trials or options.trials
        while len(search.trials) < total and (values := search.next_values()) is not None:
            number = len(search.trials) + 1
            run = RunFolder(folder / f"trial-{number}")
            job = Job(spec, run, device, limit=limit, resume_from=run.resume_point, is_trial=True)
            trial = _run_trial(job, number, values, monitor, quiet)
            search.trials.append(trial)
            search.save()
            shutil.rmtree(job.folder.path, ignore_errors=True)
            display.say(_describe(trial, monitor.name))
            if search.best:
                _write_best(spec, search.best, folder / BEST, monitor.name)
        if len(search.trials) < total:
            display.say("No untried values are left.")
        if search.best is None:
            raise PipelineError(f"no trial gave a figure; their causes are in {folder / TRIALS}")
        _write_best(spec, search.best, folder / BEST, monitor.name)
    return Tuned(search.trials, search.best, folder / BEST, monitor.name)


def _require_free(folder: Path, resume: bool) -> None:
    if not resume and any(any(folder.glob(name)) for name in (TRIALS, BEST, "trial-*")):
        fix = "Add `--resume` to go on with it, or choose another `--out`."
        raise PipelineError(Diagnostic(f"{folder} already holds a search", fix=fix))


def _without_trial_count(spec: Spec, options: Tune) -> dict[str, Any]:
    return spec.written.plain() | {"tune": options.model_dump(mode="json", exclude={"trials"})}


def _with_values(spec: Spec, values: dict[str, Any]) -> Spec:
    """The spec with these variables, as if its file had them. So a path among them is relative to that file."""
    variables = spec.written.value["vars"]
    changed = {name: Tree.of(escaped(value), variables.value[name].at) for name, value in values.items()}
    variables = replace(variables, value=variables.value | changed)
    written = replace(spec.written, value=spec.written.value | {"vars": variables})
    return build_spec(written, (), spec.folder, spec.name)


def _run_trial(job: Job, number: int, values: dict[str, Any], monitor: Monitor, quiet: bool) -> Trial:
    """Train one trial. A wrong, diverging or huge network fails it, and any other error ends the search."""
    try:
        spec = _with_values(job.spec, values)
        job = replace(job, spec=spec, unfitted_graph=check(spec))
    except PipelineError as error:
        return Trial(number, values, None, error.diagnostics[0].message)
    try:
        result = run_job(job, SINGLE_PROCESS, Display(quiet, f"trial {number}, ", lines=False))
    except (Diverged, OutOfMemory) as error:
        return Trial(number, values, None, error.diagnostics[0].message)
    if "validation" not in result.scores:
        at = spec.locate("data", "validation")
        raise PipelineError(Diagnostic("there are no validation rows to compare trials on", at))
    value = monitor.value(result.scores["validation"])
    if not math.isfinite(value):
        return Trial(number, values, None, f"`{monitor.name}` is undefined")
    return Trial(number, values, value)


def _write_best(spec: Spec, best: Trial, path: Path, monitor: str) -> None:
    header = f"{spec.name}, with the best values that `pipeline tune` found.\n{_describe(best, monitor)}"
    write_text(path, written_text(_with_values(spec, best.vars), header), source_files(spec))


def _describe(trial: Trial, monitor: str) -> str:
    values = ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in trial.vars.items())
    result = f"failed: {trial.failure}" if trial.value is None else f"validation {monitor} {figure_text(trial.value)}"
    return f"trial {trial.number} ({values}): {result}"
