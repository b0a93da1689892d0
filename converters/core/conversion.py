"""One conversion: its staging folder, its notes, and what it prints at the end."""

import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from converters.core import destination
from converters.core.notes import ConversionError, Notes
from pipeline.store.files import write_text
from pipeline.store.weights import write_tensors
from pipeline.syntax.writer import dump

WEIGHTS = "weights.safetensors"


@dataclass(frozen=True)
class DataFile:
    path: str  # relative to the spec
    rows: int


@dataclass
class Conversion:
    """A converter's output: its files and notes. Further files, such as vocabularies, go into the folder `stage`."""

    stage: Path
    notes: Notes
    data: dict[str, DataFile] = field(default_factory=dict)  # by split, for the summary

    def write(self, spec: Mapping[str, Any], tensors: Mapping[str, np.ndarray] | None, header: str) -> None:
        """Write the spec, and the weights under the spec's names. `header` is a comment on the first line."""
        if tensors is not None:
            write_tensors(self.stage / WEIGHTS, tensors)
            last = {key: spec[key] for key in ("data", "train") if key in spec}
            spec = {key: spec[key] for key in spec if key not in last} | {"weights": WEIGHTS} | last
        write_text(self.stage / destination.SPEC, dump(spec, header))


@contextmanager
def converting(folder: Path, inputs: list[Path]) -> Iterator[Conversion]:
    """Run a converter's work, move its files into `folder`, and print the outcome. After an error, exit with 1.

    The spec of a wrong network is published too, so that it can be mended. No file among `inputs` is replaced.
    """
    notes, written = Notes(), []
    try:
        with destination.staging(folder) as stage:
            conversion = Conversion(stage, notes)
            yield conversion
            if (stage / destination.SPEC).exists():
                written = destination.publish(stage, folder, inputs)
    except ConversionError as error:
        notes.add(error.note)
    if notes:
        print(notes.render(), file=sys.stderr)
    for path in written:
        rows = next((each.rows for each in conversion.data.values() if folder / each.path == path), 0)
        print(f"Wrote {path}" + (f" ({rows:,} row{'s' * (rows > 1)})" if rows else ""))
    if notes.failed:
        sys.exit(1)
    print("Next:")
    for command in _next_commands(folder, conversion.data, has_weights=folder / WEIGHTS in written):
        print(f"  pipeline {shlex.join(command)}")


def _next_commands(folder: Path, data: Mapping[str, DataFile], has_weights: bool) -> list[list[str]]:
    spec = str(folder / destination.SPEC)
    paths = {name: str(folder / split.path) for name, split in data.items()}
    commands = [["check", spec]]
    if has_weights:
        rows = paths.get("test") or paths.get("train") or "ROWS.jsonl"
        commands.append(["predict", spec, "--data", rows, "-o", "predictions.jsonl"])
        commands.append(["export", spec, "-o", str(folder / "model.onnx")])
        commands.append(["serve", str(folder / "model.onnx")])
    if "train" in paths or not has_weights:
        commands.append(["run", spec, *([] if "train" in paths else ["--set", "data.train=ROWS.jsonl"])])
    return commands
