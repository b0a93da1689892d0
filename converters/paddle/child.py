"""Run the user's code in a process of its own, which may crash, hang or alter the interpreter."""

import contextlib
import io
import multiprocessing
import os
import pickle
import signal
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from converters.paddle.python2 import strings

Result = TypeVar("Result")

_GRACE_SECONDS = 3  # for the child to stop by itself, when it can say at which line
_parent: Connection | None = None


class TimeLimitError(BaseException):
    """Raised in the user's code when its time is up. Not an Exception, so that its handlers let it through."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"still running after {seconds:g} second{'s' * (seconds != 1)}")


class ChildError(Exception):
    """The child ended without a result."""


@dataclass(frozen=True)
class _Deadline:
    seconds: float | None


def run(work: Callable[[], Result]) -> Result:
    """Return `work()`, run in a child process. Where it can be forked, the child imports nothing again."""
    context: Any = multiprocessing.get_context("fork" if hasattr(os, "fork") else "spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_serve, args=(work, sender))
    caller = multiprocessing.current_process()
    was_daemon, caller.daemon = caller.daemon, False  # a pool's worker may have no children, lest they outlive it
    process.start()
    caller.daemon = was_daemon
    sender.close()
    try:
        seconds = None
        while receiver.poll(seconds and seconds + _GRACE_SECONDS):
            message = _Unpickler(io.BytesIO(receiver.recv_bytes())).load()
            if not isinstance(message, _Deadline):
                return message
            seconds = message.seconds
        raise ChildError(f"was stopped, {TimeLimitError(seconds or 0)} (see --time-limit)")
    except EOFError:
        process.join(_GRACE_SECONDS)
        code = process.exitcode or 0
        raise ChildError(f"ended its process with {f'signal {-code}' if code < 0 else f'exit code {code}'}") from None
    finally:
        if sys.platform != "win32":
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)  # with whatever it started
        process.kill()
        process.join()
        receiver.close()


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """In the child: raise TimeLimitError after `seconds`. If that does not stop it, the parent ends the process."""

    def expire(*_: Any) -> None:
        raise TimeLimitError(seconds)

    _send(_Deadline(seconds))
    if sys.platform != "win32":
        signal.signal(signal.SIGALRM, expire)
        signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        if sys.platform != "win32":
            signal.setitimer(signal.ITIMER_REAL, 0)
        _send(_Deadline(None))


def _serve(work: Callable[[], Any], parent: Connection) -> None:
    global _parent
    _parent = parent
    if sys.platform != "win32":
        os.setsid()
    os.dup2(2, 1)  # what a config prints is not our result
    sys.stdout = sys.stderr = open(2, "w", buffering=1, encoding="utf-8", errors="surrogateescape", closefd=False)  # noqa: SIM115
    result = work()
    sys.stderr.flush()
    _send(result)


def _send(message: Any) -> None:
    assert _parent is not None
    buffer = io.BytesIO()
    _Pickler(buffer).dump(message)
    _parent.send_bytes(buffer.getbuffer())


class _Pickler(pickle.Pickler):
    """A pickler by which Python 2's byte strings, in names and messages, reach the parent as text."""

    def persistent_id(self, value: Any) -> bytes | None:
        return strings.to_bytes(value) if isinstance(value, str) and not value.isascii() else None


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, spelled: bytes) -> str:
        return spelled.decode("utf-8", "backslashreplace")
