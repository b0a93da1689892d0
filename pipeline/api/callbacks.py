"""Callbacks for `train`, and the one that logs a run to MLflow."""

import json
import math
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeline.compiler.spec import Spec
from pipeline.store.folder import RunFolder
from pipeline.store.history import Evaluation
from pipeline.store.record import RunRecord
from pipeline.syntax.diagnostics import Diagnostic, PipelineError
from pipeline.syntax.urls import local_copy

if TYPE_CHECKING:
    from pipeline.api.training import Run


class Callback:
    """The base class of hooks for `train`. Override any method. Only the main process calls them."""

    def on_start(self, spec: Spec, folder: Path) -> None:
        """The spec has passed its check, and no data has been read."""

    def on_evaluation(self, evaluation: Evaluation) -> bool | None:
        """After each epoch or validation. Returning `True` ends training, as early stopping does."""
        return None

    def on_end(self, run: "Run") -> None:
        """The run folder is complete."""

    def on_error(self, error: BaseException) -> None:
        """The run has failed or was interrupted. The error is raised afterwards."""


AnyCallback = Callback | Callable[[Evaluation], bool | None]  # a function stands for `on_evaluation`


class Callbacks(Callback):
    """Several callbacks, which are called in order."""

    def __init__(self, given: Sequence[AnyCallback]) -> None:
        self.objects = [each for each in given if isinstance(each, Callback)]
        self.functions = [each.on_evaluation if isinstance(each, Callback) else each for each in given]
        if wrong := [each for each in self.functions if not callable(each) or isinstance(each, type)]:
            raise PipelineError(f"a callback is a function or an instance of `pipeline.Callback`, not {wrong[0]!r}")

    @contextmanager
    def running(self, spec: Spec, folder: Path) -> Iterator[None]:
        started = []
        try:
            for each in self.objects:
                each.on_start(spec, folder)
                started.append(each)
            yield
        except BaseException as error:
            for each in started:
                each.on_error(error)
            raise

    def on_evaluation(self, evaluation: Evaluation) -> bool:
        results = [each(evaluation) for each in self.functions]
        return any(each is True or each is np.True_ for each in results)  # not whatever a logging function returns

    def on_end(self, run: "Run") -> None:
        for each in self.objects:
            each.on_end(run)


class MLflow(Callback):
    """Logs a run's settings, figures and files to MLflow. The default `tracking_uri` is MLflow's own."""

    def __init__(self, experiment: str = "pipeline", tracking_uri: str | None = None) -> None:
        try:
            import mlflow
        except ModuleNotFoundError:
            fix = "Install it with:  pip install 'pipeline-nn[mlflow]'"
            raise PipelineError(Diagnostic("logging to MLflow needs its package", fix=fix)) from None
        self._mlflow, self.experiment, self.tracking_uri = mlflow, experiment, tracking_uri
        self.run_id = ""

    def on_start(self, spec: Spec, folder: Path) -> None:
        try:
            self.client = client = self._mlflow.MlflowClient(self.tracking_uri)
            found = client.get_experiment_by_name(self.experiment)
            experiment = found.experiment_id if found else client.create_experiment(self.experiment)
            self.run_id = client.create_run(experiment, run_name=folder.resolve().name).info.run_id
        except self._mlflow.MlflowException as error:
            raise PipelineError(f"MLflow cannot start a run: {error.message}") from None
        written, train = spec.written.plain(), spec.train.model_dump(mode="json", exclude_none=True)
        settings = dict(_flattened({"vars": written.get("vars") or {}, "train": train}, ""))
        client.log_batch(self.run_id, params=[self._mlflow.entities.Param(*each) for each in settings.items()])

    def on_evaluation(self, evaluation: Evaluation) -> None:
        self._log("train", {"loss": evaluation.train_loss}, evaluation.step)
        if evaluation.validation:
            self._log("validation", evaluation.validation.figures, evaluation.step)

    def on_end(self, run: "Run") -> None:
        assert run.folder
        for split, scores in run.scores.items():
            self._log(f"final/{split}", scores.figures, 0)
        folder = RunFolder(run.folder)
        if record := RunRecord.read(folder):
            location = str(run.folder.resolve())
            tags = {"id": record.id, "folder": location, "data": record.data, "parents": record.parents}
            for key, text in _flattened(tags, "pipeline"):
                self.client.set_tag(self.run_id, key, text)
        for path in [folder.spec, folder.metrics, folder.report, *run.folder.glob(f"{folder.onnx.name}*")]:
            with local_copy(path) as file:
                self.client.log_artifact(self.run_id, str(file))
        self.client.set_terminated(self.run_id)

    def on_error(self, error: BaseException) -> None:
        self.client.set_terminated(self.run_id, "FAILED" if isinstance(error, Exception) else "KILLED")

    def _log(self, prefix: str, figures: Mapping[str, float], step: int) -> None:
        now, metric = int(time.time() * 1000), self._mlflow.entities.Metric
        finite = {_key(f"{prefix}/{name}"): value for name, value in figures.items() if math.isfinite(value)}
        metrics = [metric(key, value, now, step) for key, value in finite.items()]
        self.client.log_batch(self.run_id, metrics)


def _key(name: str) -> str:
    """The name with `_` for each character that MLflow does not allow."""
    return re.sub(r"[^\w./ -]", "_", name)


def _flattened(value: Any, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for inner, each in value.items():
            yield from _flattened(each, f"{key}.{inner}" if key else inner)
    else:
        yield _key(key), value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
