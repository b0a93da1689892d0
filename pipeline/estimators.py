"""scikit-learn estimators that train the spec that `pipeline init` would write for their data."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa

from pipeline.api.predictor import Predictor
from pipeline.api.specs import parse
from pipeline.api.starter import lines_for_preset
from pipeline.api.starter.writing import SurveyedTable
from pipeline.api.training import train
from pipeline.compiler.checker import check
from pipeline.compiler.schema.data import Reading
from pipeline.data.cells.scalars import MISSING_WORDS, cell_text
from pipeline.data.encoders.vocabulary import usual_spelling
from pipeline.data.files.memory import Frame
from pipeline.data.survey import Target, survey
from pipeline.serving.predictions import Predictions
from pipeline.store.folder import RunFolder
from pipeline.syntax.diagnostics import PipelineError

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import Tags, check_random_state
    from sklearn.utils.extmath import softmax
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("the estimators need scikit-learn:  pip install 'pipeline-nn[sklearn]'") from error

TARGET, OUTPUT = "(target)", "prediction"


class _ExportedModel:
    """An ONNX file's bytes, which can be pickled, and their session, which is loaded on first use."""

    def __init__(self, content: bytes, device: str) -> None:
        self.content, self.device = content, device

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.content, self.device)

    @cached_property
    def predictor(self) -> Predictor:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            path = Path(scratch, "model.onnx")
            path.write_bytes(self.content)
            return Predictor(path, device=self.device)


class _NetworkEstimator(BaseEstimator):
    def __init__(
        self,
        preset: Literal["accurate", "fast"] = "accurate",
        overrides: Mapping[str, Any] | None = None,
        random_state: Any = 0,
        device: str = "auto",
        out: str | Path | None = None,
    ) -> None:
        """`overrides` change the spec, as in `{"hidden": 64}`. `out` keeps the run folder, which each fit replaces."""
        self.preset, self.overrides, self.random_state = preset, overrides, random_state
        self.device, self.out = device, out

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _target(self, y: np.ndarray) -> tuple[Target, pa.Array]:
        raise NotImplementedError

    def fit(self, X: Any, y: Any) -> Self:
        """`X` is an array of numbers, or a table whose columns may also be categories, texts and dates."""
        if self.preset not in ("accurate", "fast"):
            raise ValueError(f"`preset` is 'accurate' or 'fast', not {self.preset!r}")
        y = validate_data(self, y=y)
        features = self._frame(X, reset=True)
        check_consistent_length(range(features.rows), y)
        if features.rows < 2:
            raise ValueError(f"cannot fit to {features.rows} sample")
        target, cells = self._target(y)
        self.spec_ = self._spec(features, target)
        seed = check_random_state(self.random_state).randint(2**31)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            out = Path(scratch if self.out is None else self.out)
            spec = parse(self.spec_, overrides={"train.seed": seed, **(self.overrides or {})})
            data = _with_column(features, cells)
            self.scores_ = train(spec, out, data=data, device=self.device, overwrite=True, quiet=True).scores
            self.onnx_ = RunFolder(out).onnx.read_bytes()
        self._gives_logits = check(spec).type_of(OUTPUT).logits_of == "softmax"  # only through `overrides`
        self._model = _ExportedModel(self.onnx_, self.device)
        return self

    def _spec(self, features: Frame, target: Target) -> str:
        # The survey would guess the kind of target, so it gets a stand-in.
        found = survey(_with_column(features, pa.repeat(0.5, features.rows)), TARGET, Reading())
        if all(guess.role == "unused" for guess in found.guesses):
            reasons = "; ".join(f"`{each.column}`: {each.reason}" for each in found.guesses)
            raise PipelineError(f"there is no column to predict from ({reasons})")
        missing = found.missing
        if isinstance(missing, list) and set(missing).intersection(target.classes or ()):
            missing = dict.fromkeys(features.names, missing)  # a list would make that class a missing label
        table = SurveyedTable(replace(found, target=target, missing=missing), "table.parquet", {"test": 0})
        return "\n".join(lines_for_preset(table, self.preset)[0]) + "\n"

    def _frame(self, X: Any, reset: bool) -> Frame:
        if hasattr(X, "__arrow_c_stream__") and len(getattr(X, "shape", ())) == 2:
            validate_data(self, X, reset=reset, skip_check_array=True)
            frame = Frame.of(X.reset_index(drop=True) if hasattr(X, "iloc") else X)
        else:
            X = validate_data(self, X, reset=reset, dtype=[np.float64, np.float32], ensure_all_finite="allow-nan")
            frame = Frame([], [pa.chunked_array([np.ascontiguousarray(column)]) for column in X.T], len(X))
        names = getattr(self, "feature_names_in_", [f"x{number}" for number in range(self.n_features_in_)])
        return replace(frame, names=list(names))

    def _answers(self, X: Any) -> Predictions:
        check_is_fitted(self, "onnx_")
        return self._model.predictor.predict(self._frame(X, reset=False))


def _with_column(frame: Frame, target: pa.Array) -> Frame:
    return Frame([*frame.names, TARGET], [*frame.columns, pa.chunked_array([target])], frame.rows)


class NetworkClassifier(ClassifierMixin, _NetworkEstimator):
    """After `fit`, `spec_` is the spec's text, `scores_` its held-out scores, and `onnx_` the exported file's bytes."""

    def _target(self, y: np.ndarray) -> tuple[Target, pa.Array]:
        check_classification_targets(y)
        self.classes_, ids, counts = np.unique(y, return_inverse=True, return_counts=True)
        if len(counts) < 2:
            raise ValueError("cannot fit to one class")
        names = [usual_spelling(cell_text(each).strip()) for each in self.classes_.tolist()]
        if len(set(names).difference(MISSING_WORDS)) < len(names):  # a file could not tell them apart
            names = [str(id) for id in range(len(names))]
        self._class_names = names
        return Target(TARGET, names, counts=counts.tolist()), pa.array(names).take(ids)

    def predict_proba(self, X: Any) -> np.ndarray:
        answers = self._answers(X)
        classes = self._model.predictor.classes(OUTPUT)
        chances = answers[OUTPUT][:, [classes.index(name) for name in self._class_names]].astype(np.float64)
        return softmax(chances) if self._gives_logits else chances / chances.sum(1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]


class NetworkRegressor(RegressorMixin, _NetworkEstimator):
    """After `fit`, `spec_` is the spec's text, `scores_` its held-out scores, and `onnx_` the exported file's bytes."""

    def _target(self, y: np.ndarray) -> tuple[Target, pa.Array]:
        y = y.astype(np.float64)
        return Target(TARGET, None, float(y.mean()), float(y.std())), pa.array(y)

    def predict(self, X: Any) -> np.ndarray:
        return self._answers(X)[OUTPUT].astype(np.float64)
