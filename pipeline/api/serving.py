"""Serving a model over HTTP."""

import os
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from pipeline.api.engines import open_session, unused_overrides
from pipeline.api.forecasting import forecaster_of
from pipeline.exporting.interface import Interface
from pipeline.runtime.session import Session
from pipeline.runtime.signature import Signature, require_model_name
from pipeline.serving.forecasts import Forecaster
from pipeline.serving.limits import Limits
from pipeline.syntax.diagnostics import Diagnostic, PipelineError, print_to_stderr
from pipeline.syntax.overrides import Overrides, assignments

EXTRAS = ("fastapi", "uvicorn", "prometheus_client")
FORECAST_KEYS = ("data.series", "data.drop_missing")  # of a spec; only /forecast reads them


def serve(
    model: str | Path,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    name: str | None = None,
    token: str | None = None,
    device: str = "auto",
    threads: int | None = None,
    limits: Limits | None = None,
    overrides: Overrides = (),
) -> None:
    """Serve an ONNX file, a run folder or a spec that names its weights, until SIGTERM or SIGINT.

    The name is by default that of the model's spec. The model gets all cores but the one that handles requests.
    """
    if missing := [each for each in EXTRAS if not find_spec(each)]:
        raise PipelineError(Diagnostic(f"serving needs {missing[0]}", fix="Run: pip install 'pipeline-nn[serve]'"))
    if token is not None and not token.strip():
        raise PipelineError(Diagnostic("the token is empty", fix="Give one, or leave the option out."))
    from pipeline.serving.app import Service
    from pipeline.serving.server import listen, run_server

    overrides = assignments(overrides)
    session = open_session(Path(model), device, overrides, threads=threads or max(1, _cores() - 1))
    name = require_model_name(name or session.signature.name)
    limits = limits or Limits()
    service = Service(session, name, limits, token and token.strip(), _forecaster(session))
    unused = unused_overrides(overrides, "serve", but=FORECAST_KEYS if service.forecaster else ())
    print_to_stderr(*unused, *_unused_limits(session.signature, limits), *session.warnings())
    with listen(host, port) as listener:
        where = f"Serving `{name}` on the {'GPU' if session.device == 'cuda' else 'CPU'} at"
        run_server(service, listener, lambda url: print(f"{where} {url} (see /docs)", file=sys.stderr, flush=True))


def _forecaster(session: Session) -> Forecaster | None:
    """The forecaster behind /forecast, if any. If it lacks a package, the other routes are still served."""
    try:
        return forecaster_of(Interface.of_file(session)) if session.signature.forecast else None
    except PipelineError as error:
        problem = error.diagnostics[0]
        print_to_stderr(Diagnostic(f"/forecast is off: {problem.message}", fix=problem.fix, severity="warning"))
        return None


def _unused_limits(signature: Signature, limits: Limits) -> Iterator[Diagnostic]:
    reasons = {}
    if not any(field.depth or field.kind == "text" for field in signature.inputs):
        reasons = dict.fromkeys(["length", "steps"], "the model takes no sequence and no text")
    if signature.mixes_rows:
        reasons["batch"] = "this model's rows affect each other, so requests are never merged"
    for name, reason in reasons.items():
        if getattr(limits, name) != getattr(Limits, name):
            yield Diagnostic(f"`--max-{name}` has no effect: {reason}", severity="warning", code="no-effect")


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
