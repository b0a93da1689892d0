"""What a run shows on standard error: a bar on a terminal, and a line for each evaluation anywhere."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

from pipeline.store.history import Evaluation
from pipeline.store.scores import figure_text

LOG_SECONDS = 30  # between lines within an epoch, where there is no terminal
MOST_FIGURES = 5


class Display:
    def __init__(self, quiet: bool = False, title: str = "", lines: bool = True) -> None:
        self.title, self.lines = title, lines
        self.console = Console(file=sys.stderr, quiet=quiet, markup=False, highlight=False, emoji=False)
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.TextColumn("{task.completed:,} rows"),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.fields[loss]}"),
            console=self.console,
            transient=True,
            refresh_per_second=4,
            disable=not self.console.is_terminal,
        )
        self._task = self._bar.add_task("", loss="")
        self._shown_at = self._evaluated_at = time.monotonic()

    def say(self, text: object) -> None:
        if self.lines:
            self.console.print(str(text), soft_wrap=True)

    @contextmanager
    def running(self) -> Iterator[None]:
        self._evaluated_at = time.monotonic()
        if self._bar.disable:
            yield
        else:
            with self._bar:
                yield

    def start_epoch(self, epoch: int, epochs: int, rows_done: int, rows: int | None) -> None:
        self.start_bar(f"epoch {epoch}/{epochs}", rows_done, rows)

    def start_bar(self, name: str, rows_done: int, rows: int | None) -> None:
        self._bar.remove_task(self._task)
        self._task = self._bar.add_task(self.title + name, total=rows, completed=rows_done, loss="")

    def advance(self, rows: int) -> None:
        if not self._bar.disable:
            self._bar.advance(self._task, rows)

    def show_loss(self, step: int, loss: float) -> None:
        self._bar.update(self._task, loss=f"loss {figure_text(loss)}")
        if self._bar.disable and time.monotonic() - self._shown_at > LOG_SECONDS:
            self._shown_at = time.monotonic()
            self.say(f"step {step:,}  loss {figure_text(loss)}")

    def show_evaluation(self, evaluation: Evaluation, epochs: int, monitor: str) -> None:
        line = f"epoch {evaluation.epoch}/{epochs}  step {evaluation.step:,}  loss {figure_text(evaluation.train_loss)}"
        if evaluation.validation:
            figures = evaluation.validation.figures
            names = sorted(figures, key=lambda name: name not in ("loss", monitor))[:MOST_FIGURES]
            line += "  validation: " + ", ".join(f"{name} {figure_text(figures[name])}" for name in names)
        now = time.monotonic()
        self.say(f"{line}  ({now - self._evaluated_at:.1f} s)")
        self._shown_at = self._evaluated_at = now
