"""Ctrl-C and SIGTERM, put off until the run can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


class Interrupted(KeyboardInterrupt):
    """A signal ended training, and a checkpoint holds all its steps."""

    def __init__(self, number: int, step: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(number).name} after step {step:,}, which is saved.")
        self.exit_code = 128 + number


@dataclass
class PendingSignal:
    received: int = 0  # a signal's number

    def receive(self, number: int, _frame: object) -> None:
        # Only Ctrl-C insists: launchers send SIGTERM to processes that already have a signal.
        if self.received and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = number


@contextmanager
def deferred_signals() -> Iterator[PendingSignal]:
    pending = PendingSignal()
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, pending.receive) for number in numbers}
    try:
        yield pending
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
