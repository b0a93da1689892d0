"""Forecasting the next steps of time series, and backtesting a forecaster."""

import math
from pathlib import Path
from typing import Literal

from pipeline.api.arguments import require_positive
from pipeline.api.engines import load_source, open_engine, torch_engine, unused_overrides
from pipeline.data import open_splits
from pipeline.data.cells.dates import start_time
from pipeline.data.errors import RowLog
from pipeline.data.files import find_sources
from pipeline.data.files.memory import Tables, source_of
from pipeline.data.reader import Reader
from pipeline.data.shares.passes import Readers
from pipeline.data.splits import files_of
from pipeline.data.time_steps import usual_season
from pipeline.exporting.interface import Interface
from pipeline.serving.backtests import Backtest, run_backtest
from pipeline.serving.forecasts import Forecaster
from pipeline.serving.predictions import AnswerBatch, Predictions
from pipeline.store.model import Model
from pipeline.syntax.diagnostics import Diagnostic, PipelineError, print_to_stderr
from pipeline.syntax.overrides import Overrides, assignments


def forecaster_of(interface: Interface) -> Forecaster:
    if not (layout := interface.signature.forecast):
        note = "A forecaster's outputs are what its losses compare with one column of numbers that is read `ahead`."
        fix = "Use `pipeline predict`, or write one with `pipeline init --horizon`. Export an older file again."
        raise PipelineError(Diagnostic("the model is not a forecaster", notes=(note,), fix=fix))
    return Forecaster(layout, Reader(interface.encoders, interface.inputs, interface.pairings), interface.feed)


def forecast(
    model: str | Path,
    data: Tables,
    *,
    future: Tables | None = None,
    engine: Literal["torch", "onnx"] | None = None,
    device: str = "auto",
    overrides: Overrides = (),
) -> Predictions:
    """The steps after the last known value of each series: iterate over them, or call `.write(path)` or `.to_arrow()`.

    The columns that are known ahead come from later rows of `data` whose target is empty, or from `future`.
    """
    overrides, log = assignments(overrides), RowLog()
    ready = open_engine(Path(model), engine, device, overrides)
    forecaster, history = forecaster_of(ready.interface), find_sources(source_of(data))
    later = None if future is None else find_sources(source_of(future))
    batches = forecaster.batches(history, later, log)
    answers = [AnswerBatch({}, forecaster.columns(rows, ready.run(rows))) for rows in batches]
    print_to_stderr(*unused_overrides(overrides, "forecast", but=["data.drop_missing"]), *ready.warnings, *log.close())
    files = [each for each in (*history, *(later or ()), *ready.sources) if isinstance(each, Path)]
    return Predictions((), answers, lambda: files)


def backtest(
    model: str | Path,
    data: Tables | None = None,
    *,
    start: str | float | None = None,
    stride: int = 1,
    season: int | None = None,
    device: str = "auto",
    overrides: Overrides = (),
) -> Backtest:
    """Forecast from every `stride`th step from `start` on, with fixed weights, and score that beside seasonal naive.

    By default the rows are those of the spec, and `start` is where its test rows begin.
    """
    require_positive(stride=stride, season=season)
    overrides = assignments(overrides)
    loaded = load_source(Path(model), overrides, "a backtest")
    ready = torch_engine(loaded, device)
    forecaster, spec, log = forecaster_of(ready.interface), loaded.spec, RowLog()
    assert spec.data.series
    has_test_files = isinstance(spec.data.test, str | list)
    source = files_of(spec, "test" if has_test_files else "train") if data is None else find_sources(source_of(data))
    test_start = _test_start(loaded)
    if start is not None:
        first = start_time(start, spec.data.reading)
        if test_start is not None and first < test_start:
            log.warn("the backtest starts before the test rows, and scores on steps seen in training are too good")
    elif test_start is None and not (has_test_files and data is None):
        fix = "Give `--start`: a time after all that the model was trained and validated on."
        raise PipelineError(Diagnostic("cannot tell at which time the test rows begin", fix=fix))
    else:
        first = -math.inf if test_start is None else test_start
    if test_start is None and not has_test_files:
        log.warn("the spec has no test period to check `start` against, so training may have seen these steps")
    season = season or usual_season(spec.data.series)
    found = run_backtest(forecaster, ready.run, source, log, start=first, stride=stride, season=season)
    print_to_stderr(*unused_overrides(overrides, "backtest"), *log.close())
    return found


def _test_start(model: Model) -> float | None:
    """The first time of the spec's test rows, if it holds them out by time and that can still be worked out."""
    spec, trained = model.spec, model.fingerprint
    if not (rule := spec.data.held_out.get("test")) or not rule.time:
        return None
    if rule.start is not None and (not trained or trained.test_rule.get("start") == rule.start):
        return start_time(rule.start, spec.data.reading)
    try:
        if trained:
            trained.verify(spec, open_splits(spec, model.encoders, model.graph.for_inference()).train)
        return Readers().held_out_starts(spec, model.encoders, None)["test"]
    except PipelineError:  # the training rows are gone, or have changed
        return None
