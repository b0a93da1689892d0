"""Serving a model over HTTP."""

import os
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from pipeline.api.engines import open_session
from pipeline.runtime.signature import require_model_name
from pipeline.serving.limits import Limits
from pipeline.syntax.diagnostics import Diagnostic, PipelineError

EXTRAS = ("fastapi", "uvicorn", "prometheus_client")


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
    overrides: Sequence[str] = (),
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

    session = open_session(Path(model), device, overrides, threads=threads or max(1, _cores() - 1))
    name = require_model_name(name or session.signature.name)
    service = Service(session, name, limits or Limits(), token and token.strip())
    for warning in session.warnings():
        print(warning, file=sys.stderr)
    with listen(host, port) as listener:
        where = f"Serving `{name}` on the {'GPU' if session.device == 'cuda' else 'CPU'} at"
        run_server(service, listener, lambda url: print(f"{where} {url} (see /docs)", file=sys.stderr, flush=True))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
