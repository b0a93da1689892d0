"""One process's part in a run: from a spec to trained weights and their scores."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from pipeline.backends.torch.module import Network
from pipeline.compiler.ensembles import trained_ensemble
from pipeline.compiler.sharding import LARGE
from pipeline.compiler.spec import Spec
from pipeline.compiler.training import check_training
from pipeline.data import Dataset, Encoders, Splits
from pipeline.data.shares.local import LocalHelper
from pipeline.data.shares.passes import Readers
from pipeline.ir.graph import Graph
from pipeline.store.files import write_json
from pipeline.store.fingerprint import Fingerprint
from pipeline.store.folder import RunFolder
from pipeline.store.history import Evaluation, History
from pipeline.store.mirror import Mirror
from pipeline.store.model import Model, fitted_graph, read_encoders, write_setup
from pipeline.store.scores import Scores, figure_text
from pipeline.store.weights import write_tensors
from pipeline.syntax.diagnostics import Diagnostic, PipelineError
from pipeline.training.calibration import fit_calibration
from pipeline.training.checkpoint import RunState, read_metadata, require_same_setup
from pipeline.training.class_weights import class_factors
from pipeline.training.conformal import calibrate_bands
from pipeline.training.distributed import ProcessGroup
from pipeline.training.ensemble import OUT_OF_FOLD, CrossValidation
from pipeline.training.evaluation import evaluation_graph, score
from pipeline.training.events import Events
from pipeline.training.items import ItemStatistics, stores_items
from pipeline.training.loop import Loop
from pipeline.training.memory import reporting_out_of_memory
from pipeline.training.monitor import Monitor
from pipeline.training.progress import Display
from pipeline.training.reading import shared_reading
from pipeline.training.schedule import RunLength
from pipeline.training.sharding import sharded_rows
from pipeline.training.start import InitialWeights
from pipeline.training.trainer import Trainer

METRICS_FORMAT = 1
MOST_TRAINING_ROWS_SCORED = 100_000
MOST_INITIAL_ROWS = 10_000  # that a fine-tuned model is scored on before its first step
CHECKSUM_BATCH, FIRST_BATCHES = 1024, 64
# What a resumed run may change.
FREE_OPTIONS = {"epochs", "steps", "checkpoint_every", "compile", "shard"}
CUTS_TEXT = "text files have parts"  # which decides the order of large data; older checkpoints lack the entry


@dataclass(frozen=True)
class Job:
    """What to train, where, and how."""

    spec: Spec
    folder: RunFolder
    device: str = "cpu"
    optimize: bool = True
    limit: int | None = None
    resume_from: RunFolder | None = None  # it has a checkpoint, and may be `folder` itself
    unfitted_graph: Graph | None = None  # the spec's, checked before fitting; workers need none
    is_trial: bool = False  # only its validation figures are wanted
    mirror: Mirror | None = None  # if the run folder is in an object store
    helpers: list[LocalHelper] | None = None  # if they have been started already


@dataclass(frozen=True)
class JobResult:
    """A trained model, with what its report needs."""

    model: Model
    trainer: Trainer  # its network has the model's weights
    scores: dict[str, Scores]  # by split
    scored_rows: Dataset  # the last of those splits
    history: History
    kept: Evaluation | None  # the one whose weights the model has


@reporting_out_of_memory()
def run_job(
    job: Job,
    process_group: ProcessGroup,
    display: Display,
    on_evaluation: Callable[[Evaluation], bool] = lambda _: False,
) -> JobResult:
    """Fit the encoders, train and score. Nothing in the folder changes until the spec and data have passed.

    Training ends when `on_evaluation` returns true in any process.
    """
    spec, folder = job.spec, job.folder
    with shared_reading(spec, job.limit, process_group, job.helpers) as reading:
        initial, encoders = reading.on_main(partial(_set_up, job, reading.readers, display)) or (None, None)
        encoders = Encoders.from_json(process_group.broadcast_object(encoders and encoders.to_json()))
        graph = fitted_graph(spec, encoders)
        advice = check_training(spec, graph)
        splits = reading.open_splits(spec, encoders, evaluation_graph(graph), job.limit)
    encoders = replace(encoders, profile=splits.profile)
    for warning in (*graph.warnings, *advice, *splits.warnings):
        display.say(warning)

    ensemble = CrossValidation.of(graph)
    if ensemble and stores_items(graph):
        raise PipelineError(Diagnostic("an `ensemble` cannot be trained with retrieval layers", spec.locate("layers")))
    if ensemble:
        splits = replace(splits, train=ensemble.with_folds(splits.train.replicated()))
    length = RunLength.of(spec.train, splits.train.rows)
    trainer = Trainer(
        ensemble.training_graph() if ensemble else graph,
        spec.train,
        initial.weights(graph, encoders, display.say) if initial else None,
        job.device,
        optimize=job.optimize,
        process_group=process_group,
        run_samples=length.samples,
        class_weights=class_factors(spec, graph, encoders, splits.train),
    )
    has_parent = process_group.broadcast_object(bool(initial and initial.has_parent))
    del initial  # it may hold whole weights
    items = ItemStatistics(trainer.network, splits.train)
    items.update()
    state, monitor = _first_state(job, trainer, splits, ensemble), _monitor(spec, graph, trainer, splits)
    state.setup[CUTS_TEXT] = reading.readers.cuts_text
    if resume_from := process_group.broadcast_object(job.resume_from):
        _resume(spec, resume_from, state, length, display)
    scores_by_position = ("test" in spec.data.held_out or ensemble) and not job.is_trial
    fingerprint = Fingerprint.of(spec, splits.train) if scores_by_position else None
    if process_group.is_main:
        _start_folder(job, encoders, fingerprint)
    if spec.train.precision == "tf32" and trainer.device.type == "cpu":
        display.say("`precision: tf32` applies to a GPU alone, so this run trains in float32.")
    if spec.train.shard != "none":
        _announce_sharding(state, folder, display)
    display.say(_plan(graph, splits, trainer))
    is_fine_tuning = has_parent and length.steps and not job.is_trial
    before = _score_before_training(graph, trainer, splits, display) if is_fine_tuning else {}
    events = Events(folder.tensorboard if process_group.is_main and not job.is_trial else None)
    upload = partial(_upload, job, process_group)
    upload()  # a store that takes no writes is found now, and not at the first checkpoint
    Loop(state, splits, monitor, folder.checkpoint, events, display, items, on_evaluation, upload).run()

    splits = replace(splits, test=None) if job.is_trial else splits
    if not splits.validation and not splits.test:
        splits = replace(splits, train=splits.train.replicated(MOST_TRAINING_ROWS_SCORED))
    if ensemble:
        calibrate_bands(trainer.network, None, display.say)  # it only warns: the members have no band in common
        kept, scores = None, _finish_ensemble(ensemble, graph, trainer, splits, display)
    else:
        kept = _load_final_weights(state, monitor, display)
        items.update_vectors()
        is_changed = fit_calibration(trainer.network, splits.validation, "validation", display.say)
        is_changed |= calibrate_bands(trainer.network, splits.validation, display.say)
        scores = _final_scores(trainer, splits, None if is_changed else kept)
    trainer.gather_weights()
    model = Model(spec, graph, trainer.network.arrays(), encoders, fingerprint)
    scored_rows = splits.test or splits.validation or splits.train
    result = JobResult(model, trainer, scores, scored_rows, state.history, kept)
    if process_group.is_main and not job.is_trial:
        write_tensors(folder.weights, model.weights)
        write_json(folder.metrics, _metrics(result, splits) | before)
    return result


def _upload(job: Job, process_group: ProcessGroup) -> None:
    if job.mirror and process_group.is_main:
        job.mirror.upload()
    process_group.barrier()


def _set_up(job: Job, readers: Readers, display: Display) -> tuple[InitialWeights | None, Encoders]:
    """A resumed run has its encoders already, and takes its weights from the checkpoint."""
    if job.resume_from:
        require_same_setup(job.resume_from.checkpoint, _options(job))  # before the data is read, which takes longer
        readers.cuts_text = read_metadata(job.resume_from.checkpoint)["setup"].get(CUTS_TEXT, False)
        return None, read_encoders(job.resume_from)
    assert job.unfitted_graph
    initial = InitialWeights(job.spec, job.unfitted_graph)
    return initial, initial.fitted_encoders(job.limit, display.say)


def _first_state(job: Job, trainer: Trainer, splits: Splits, ensemble: CrossValidation | None) -> RunState:
    tensors, parameters = trainer.network.tensors(), trainer.network.graph.parameters
    trainer.process_group.broadcast(each for name, each in tensors.items() if name not in sharded_rows(trainer.network))
    state = RunState(trainer, _options(job) | _data_checksums(splits), ensemble=ensemble)
    if job.spec.train.keeps_best and splits.validation and not ensemble:
        changing = [name for name, each in parameters.items() if each.trained or each.statistic]
        state.best = {name: tensors[name].detach().to("cpu", copy=True) for name in changing}
    return state


def _monitor(spec: Spec, graph: Graph, trainer: Trainer, splits: Splits) -> Monitor:
    monitor = Monitor(spec, graph)
    if trained_ensemble(graph):  # its members are judged by their loss alone
        monitor.name, monitor.maximize = "loss", False
    if splits.validation and monitor.name != "loss":
        # Only a metric's result tells which figures it has, and a misspelt one should not cost an epoch.
        monitor.value(score(trainer.network, splits.validation, spec.train, most_rows=1))
    return monitor


def _resume(spec: Spec, folder: RunFolder, state: RunState, length: RunLength, display: Display) -> None:
    state.restore(folder.checkpoint)
    done, epochs = state.trainer.done, spec.train.epochs
    if spec.train.steps and done.steps > length.steps:
        message = f"the run has reached step {done.steps:,}, and is to end at step {length.steps:,}"
        raise PipelineError(Diagnostic(message, spec.locate("train", "steps")))
    if done.steps > length.steps:
        message = f"the run has reached epoch {done.epochs + bool(state.batches)}, and `train.epochs` is {epochs}"
        raise PipelineError(Diagnostic(message, spec.locate("train", "epochs")))
    display.say(f"Resuming after step {done.steps:,}.")


def _score_before_training(graph: Graph, trainer: Trainer, splits: Splits, display: Display) -> dict[str, Any]:
    """Say how the starting weights do, and give that as an entry of `metrics.json`."""
    network = trainer.network
    if trained_ensemble(graph):
        network = Network(graph, network.arrays(), optimize=network.optimize).to(trainer.device)
    split = "validation" if splits.validation else "training"
    rows = splits.validation or splits.train.replicated(MOST_INITIAL_ROWS)
    scores = score(network, rows, trainer.options, trainer.process_group, most_rows=MOST_INITIAL_ROWS)
    figures = ", ".join(f"{name} {figure_text(value)}" for name, value in scores.figures.items())
    display.say(f"Before the first step, on {scores.rows:,} {split} rows: {figures}")
    return {"before_training": scores.to_json()}


def _final_scores(trainer: Trainer, splits: Splits, kept: Evaluation | None) -> dict[str, Scores]:
    scored = partial(score, trainer.network, train=trainer.options, process_group=trainer.process_group)
    found = {}
    if splits.validation:
        found["validation"] = kept.validation if kept and kept.validation else scored(splits.validation)
    if splits.test:
        found["test"] = scored(splits.test)
    return found or {"train": scored(splits.train, most_rows=MOST_TRAINING_ROWS_SCORED)}


def _finish_ensemble(
    ensemble: CrossValidation, graph: Graph, trainer: Trainer, splits: Splits, display: Display
) -> dict[str, Scores]:
    """Score the members' best weights, and leave the trainer with the network that gave the last of the scores."""
    weights = ensemble.final_weights(trainer.network, splits.train)
    if trainer.done.steps:
        display.say(ensemble.summary(weights))

    def use(graph: Graph) -> Network:
        trainer.network = Network(graph, weights, optimize=trainer.network.optimize).to(trainer.device)
        return trainer.network

    if splits.validation:
        fit_calibration(use(graph), splits.validation, "validation", display.say)
    else:
        fit_calibration(use(ensemble.out_of_fold_graph()), splits.train, "out-of-fold", display.say)
    weights = trainer.network.arrays()
    network, process_group = use(ensemble.out_of_fold_graph()), trainer.process_group
    rows = MOST_TRAINING_ROWS_SCORED
    found = {OUT_OF_FOLD: score(network, splits.train, trainer.options, process_group, most_rows=rows)}
    if splits.validation or splits.test:
        use(graph)
        found |= _final_scores(trainer, splits, None)
    return found


def _options(job: Job) -> dict[str, Any]:
    """All but paths, so that a project can move between the parts of a run."""
    written = job.spec.tree.plain()
    train = job.spec.train.model_dump(mode="json", exclude={*FREE_OPTIONS, "start_from"}, exclude_defaults=True)
    return {"inputs": written["inputs"], "layers": written["layers"], "train": train, "--limit": job.limit}


def _data_checksums(splits: Splits) -> dict[str, Any]:
    """The number of rows and their checksum. The first rows have an entry of their own, as older checkpoints do."""
    found: dict[str, Any] = {"data.train": None, "data.validation": None}
    for name, rows in (("train", splits.train), ("validation", splits.validation)):
        if rows is None:
            continue
        checksum = 0
        for batch in islice(rows.batches(CHECKSUM_BATCH), FIRST_BATCHES):
            for _, array in sorted(batch.arrays.items()):
                checksum = zlib.crc32(array.tobytes(), checksum)
        found[f"data.{name}"] = f"{rows.rows:,} rows with checksum {checksum:08x}"
        if rows.rows > CHECKSUM_BATCH * FIRST_BATCHES:
            found[f"data.{name} (all rows)"] = f"checksum {zlib.crc32(repr(rows.checksums).encode()):08x}"
    return found


def _start_folder(job: Job, encoders: Encoders, fingerprint: Fingerprint | None) -> None:
    if not job.resume_from or job.resume_from.path != job.folder.path:
        job.folder.clear()
    write_setup(job.folder, job.spec, encoders, fingerprint, relative=not job.mirror)


def _announce_sharding(state: RunState, folder: RunFolder, display: Display) -> None:
    if names := sharded_rows(state.trainer.network):
        state.shared_folder(folder.checkpoint)  # to fail now, and not at the first checkpoint
        parameters = state.trainer.network.graph.parameters
        display.say(f"Sharding {len(names)} weights, with {sum(parameters[name].size for name in names):,} values.")
    elif state.trainer.process_group.size == 1:
        display.say("`train.shard` has no effect in one process.")
    else:
        display.say(f"`train.shard` has no effect: it finds nothing with {LARGE:,} values or more.")


def _plan(graph: Graph, splits: Splits, trainer: Trainer) -> str:
    processes = trainer.process_group.size
    where = trainer.device.type + (f" in {processes} processes" if processes > 1 else "")
    parameters, count = trainer.network.graph.parameters.values(), f"{graph.parameter_count:,}"
    if any(each.options.frozen for each in parameters):
        count = f"{sum(each.size for each in parameters if each.trained):,} of {count}"
    return f"Training {count} parameters on {splits.train.rows:,} rows, on {where}."


def _load_final_weights(state: RunState, monitor: Monitor, display: Display) -> Evaluation | None:
    """Give the network the weights to keep."""
    trainer, evaluations = state.trainer, state.history.evaluations
    if not evaluations:
        return None
    if monitor.has_stalled(evaluations):
        display.say(f"Stopped early: `{monitor.name}` no longer improves.")
    kept = monitor.best(evaluations) if state.best else evaluations[-1]
    if state.best:
        display.say(f"Keeping the best weights, those of step {kept.step:,} in epoch {kept.epoch}.")
        tensors = trainer.network.tensors()
        for name, best in state.best.items():
            tensors[name].detach().copy_(best)
    elif trainer.optimizers.average:
        trainer.optimizers.average.apply()
    return kept


def _metrics(result: JobResult, splits: Splits) -> dict[str, Any]:
    return {
        "format": METRICS_FORMAT,
        **{name: each.to_json() for name, each in result.scores.items()},
        "kept_step": result.kept.step if result.kept else 0,
        "bad_rows": splits.bad_rows,
        "history": [each.to_json() for each in result.history.evaluations],
    }
