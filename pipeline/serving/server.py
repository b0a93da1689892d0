"""Listening, and stopping without dropping a request."""

import signal
import socket
import threading
from collections.abc import Callable

import uvicorn
from starlette.types import ASGIApp

from pipeline.syntax.diagnostics import Diagnostic, PipelineError

GRACE = 30  # seconds that requests in flight are given after SIGTERM
IDLE = 75  # seconds that a connection is kept; longer than proxies keep theirs, so it is never closed under them


def listen(host: str, port: int) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        fix = "Choose another `--host` or `--port`; port 0 takes any free one."
        raise PipelineError(Diagnostic(f"cannot listen on {host}:{port}: {reason}", fix=fix)) from None


def run_server(app: ASGIApp, listener: socket.socket, on_start: Callable[[str], None]) -> None:
    """Serve until SIGTERM or SIGINT. `on_start` is given the server's URL."""
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ws="none",
        timeout_keep_alive=IDLE,
        timeout_graceful_shutdown=GRACE,
    )
    server = uvicorn.Server(config)
    # Once it has stopped, uvicorn raises the signal again for the handler that it found, which must not kill us.
    signals = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, server.handle_exit) for number in signals}
    try:
        host, port = listener.getsockname()[:2]
        on_start(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")
        server.run([listener])
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
