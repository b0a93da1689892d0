"""A run's history as TensorBoard logs, if that package is installed."""

import time
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from pipeline.store.history import History


class Events:
    def __init__(self, folder: Path | None) -> None:
        self.folder = folder if find_spec("tensorboard") else None
        self._path: Path | None = None
        self._points = self._evaluations = 0  # written so far

    def write(self, history: History) -> None:
        """Append what is new. The first call deletes older logs, whose last steps a resumed run may repeat."""
        if self.folder is None:
            return
        if self._path is None:
            self.folder.mkdir(exist_ok=True)
            for old in self.folder.glob("events.out.tfevents.*"):
                old.unlink()
            self._path = self.folder / f"events.out.tfevents.{int(time.time())}.pipeline"
        found: list[tuple[int, Mapping[str, float]]] = []
        for point in history.curve[self._points :]:
            found.append((point.step, {"train/loss": point.loss, "train/learning_rate": point.rate}))
        for evaluation in history.evaluations[self._evaluations :]:
            if evaluation.validation:
                figures = evaluation.validation.figures
                found.append((evaluation.step, {f"validation/{name}": each for name, each in figures.items()}))
        self._points, self._evaluations = len(history.curve), len(history.evaluations)
        _append(self._path, sorted(found, key=lambda each: each[0]))


def _append(path: Path, points: list[tuple[int, Mapping[str, float]]]) -> None:
    """Write the events at once. TensorBoard's own writer has a thread, in which a full disk would go unseen."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    with path.open("ab") as file:
        writer = RecordWriter(file)
        if not file.tell():
            writer.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
        for step, figures in points:
            values = [{"tag": tag, "simple_value": value} for tag, value in figures.items()]
            writer.write(Event(wall_time=time.time(), step=step, summary={"value": values}).SerializeToString())
