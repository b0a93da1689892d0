"""One process's part in a run: from a spec to trained weights and their scores."""

import zlib
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import torch

from pipeline.compiler.checker import check
from pipeline.compiler.spec import Spec
from pipeline.compiler.training import check_training
from pipeline.data import Dataset, Encoders, Splits, fit_encoders, open_splits
from pipeline.ir.graph import Graph
from pipeline.store.files import write_json, write_text
from pipeline.store.folder import RunFolder
from pipeline.store.history import History, Review
from pipeline.store.model import Model, read_encoders, start_run_folder
from pipeline.store.portable import resolved_text
from pipeline.store.scores import Scores
from pipeline.store.weights import write_tensors
from pipeline.syntax.diagnostics import Diagnostic, PipelineError
from pipeline.training.checkpoint import RunState, require_same_setup
from pipeline.training.class_weights import class_factors
from pipeline.training.evaluation import judging, score
from pipeline.training.events import Events
from pipeline.training.loop import Loop
from pipeline.training.memory import within_memory
from pipeline.training.monitor import Monitor
from pipeline.training.progress import Display
from pipeline.training.start import Beginning
from pipeline.training.team import Team
from pipeline.training.trainer import Trainer

METRICS_FORMAT = 1
MOST_TRAINING_ROWS_SCORED = 100_000
# What a resumed run may change.
FREE_OPTIONS = {"epochs", "checkpoint_every"}


@dataclass(frozen=True)
class Job:
    spec: Spec
    folder: RunFolder
    device: str = "cpu"
    optimize: bool = True
    limit: int | None = None
    resume: bool = False
    is_trial: bool = False  # only its validation figures are wanted


@dataclass(frozen=True)
class Outcome:
    model: Model
    trainer: Trainer  # its network has the model's weights
    scores: dict[str, Scores]  # by split
    judged: Dataset  # the last of those splits
    history: History
    kept: Review | None  # the one whose weights the model has


@within_memory()
def carry_out(job: Job, team: Team, display: Display) -> Outcome:
    """The leader must hold the folder's lock. Nothing in the folder changes until the spec and data have passed."""
    spec, folder = job.spec, job.folder
    resumes = team.from_leader(lambda: job.resume and folder.checkpoint.exists())
    if resumes and team.leads:
        require_same_setup(folder.checkpoint, _options(job))  # before the data is read, which takes longer
    beginning = Beginning(spec, check(spec)) if team.leads and not resumes else None
    encoders = _encoders(job, beginning, team)
    graph = check(spec, encoders.sizes)
    advice = check_training(spec, graph)
    splits = open_splits(spec, encoders, judging(graph), job.limit)
    for warning in (*graph.warnings, *advice, *splits.warnings):
        display.say(warning)

    trainer = Trainer(
        graph,
        spec.train,
        beginning.weights(graph, encoders, display.say) if beginning else None,
        job.device,
        optimize=job.optimize,
        team=team,
        run_samples=splits.train.rows * spec.train.epochs,
        class_weights=class_factors(spec, graph, encoders, splits.train),
    )
    state, monitor = _first_state(job, trainer, splits), _monitor(spec, trainer, splits)
    if resumes:
        _resume(job, state, display)
    if team.leads:
        _open_folder(job, encoders, resumes)
    display.say(_plan(graph, splits, trainer))
    events = Events(folder.tensorboard if team.leads and not job.is_trial else None)
    Loop(state, splits, monitor, folder.checkpoint, events, display).run()

    kept = _settle_weights(state, monitor, display)
    scores = _final_scores(trainer, replace(splits, test=None) if job.is_trial else splits, kept)
    model = Model(spec, graph, trainer.network.arrays(), encoders)
    outcome = Outcome(model, trainer, scores, getattr(splits, list(scores)[-1]), state.history, kept)
    if team.leads and not job.is_trial:
        write_tensors(folder.weights, model.weights)
        write_json(folder.metrics, _metrics(outcome, splits))
    return outcome


def _first_state(job: Job, trainer: Trainer, splits: Splits) -> RunState:
    tensors, parameters = trainer.network.tensors(), trainer.network.graph.parameters
    trainer.team.copy_from_leader(tensors.values())
    state = RunState(trainer, _options(job) | _data_marks(splits))
    if job.spec.train.keeps_best and splits.validation:
        changing = [name for name, each in parameters.items() if each.trained or each.statistic]
        state.best = {name: tensors[name].detach().to("cpu", copy=True) for name in changing}
    return state


def _monitor(spec: Spec, trainer: Trainer, splits: Splits) -> Monitor:
    monitor = Monitor(spec, trainer.network.graph)
    if splits.validation and monitor.name != "loss":
        # Only a metric's result tells which figures it has, and a misspelt one should not cost an epoch.
        monitor.value(score(trainer.network, splits.validation, spec.train, most_rows=1))
    return monitor


def _resume(job: Job, state: RunState, display: Display) -> None:
    state.restore(job.folder.checkpoint)
    done, epochs = state.trainer.done, job.spec.train.epochs
    if (reached := done.epochs + bool(state.batches)) > epochs:
        message = f"the run has reached epoch {reached}, and `train.epochs` is {epochs}"
        raise PipelineError(Diagnostic(message, job.spec.locate("train", "epochs")))
    display.say(f"Resuming after step {done.steps:,}.")


def _final_scores(trainer: Trainer, splits: Splits, kept: Review | None) -> dict[str, Scores]:
    scored = partial(score, trainer.network, train=trainer.options, team=trainer.team)
    found = {}
    if splits.validation:
        found["validation"] = kept.validation if kept and kept.validation else scored(splits.validation)
    if splits.test:
        found["test"] = scored(splits.test)
    return found or {"train": scored(splits.train, most_rows=MOST_TRAINING_ROWS_SCORED)}


def _encoders(job: Job, beginning: Beginning | None, team: Team) -> Encoders:
    def found() -> dict[str, Any]:
        fitted = fit_encoders(job.spec, job.limit, beginning.encoders) if beginning else read_encoders(job.folder)
        return fitted.to_json()

    return Encoders.from_json(team.from_leader(found))


def _options(job: Job) -> dict[str, Any]:
    """All but paths, so that a project can move between the parts of a run."""
    written = job.spec.tree.plain()
    train = job.spec.train.model_dump(mode="json", exclude={*FREE_OPTIONS, "start_from"}, exclude_defaults=True)
    return {"inputs": written["inputs"], "layers": written["layers"], "train": train, "--limit": job.limit}


def _data_marks(splits: Splits) -> dict[str, Any]:
    """Enough to notice other data: the number of rows, and a checksum of the first of them."""
    found: dict[str, Any] = {}
    for name, rows in (("train", splits.train), ("validation", splits.validation)):
        checksum = 0
        for batch in islice(rows.batches(1024), 64) if rows is not None else ():
            for _, array in sorted(batch.arrays.items()):
                checksum = zlib.crc32(array.tobytes(), checksum)
        found[f"data.{name}"] = None if rows is None else f"{rows.rows:,} rows with checksum {checksum:08x}"
    return found


def _open_folder(job: Job, encoders: Encoders, resumes: bool) -> None:
    if resumes:
        job.folder.drop_results()
        write_text(job.folder.spec, resolved_text(job.spec))
    else:
        start_run_folder(job.folder, job.spec, encoders)


def _plan(graph: Graph, splits: Splits, trainer: Trainer) -> str:
    where = trainer.device.type + (f" in {trainer.team.size} processes" if trainer.team.size > 1 else "")
    return f"Training {graph.parameter_count:,} parameters on {splits.train.rows:,} rows, on {where}."


def _settle_weights(state: RunState, monitor: Monitor, display: Display) -> Review | None:
    """Give the network the weights to keep."""
    trainer, reviews = state.trainer, state.history.reviews
    if not reviews:
        return None
    if monitor.has_stalled(reviews):
        display.say(f"Stopped early: `{monitor.name}` no longer improves.")
    kept = monitor.best(reviews) if state.best else reviews[-1]
    if state.best:
        display.say(f"Keeping the best weights, those of step {kept.step:,} in epoch {kept.epoch}.")
        with torch.no_grad():
            for name, best in state.best.items():
                trainer.network.tensors()[name].copy_(best)
    elif trainer.optimizer.averages:
        trainer.optimizer.averages.apply()
    return kept


def _metrics(outcome: Outcome, splits: Splits) -> dict[str, Any]:
    return {
        "format": METRICS_FORMAT,
        **{name: each.to_json() for name, each in outcome.scores.items()},
        "kept_step": outcome.kept.step if outcome.kept else 0,
        "bad_rows": splits.bad_rows,
        "history": [each.to_json() for each in outcome.history.reviews],
    }
