"""The run folder: what it holds, and who may write it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pipeline.store.files import UNFINISHED, read_json, write_json
from pipeline.syntax.diagnostics import Diagnostic, PipelineError
from pipeline.syntax.urls import as_path

FORMAT = 1
LOCK = ".lock"
REPLACEMENT = ".next"  # the subfolder in which a run goes on while the old model stays whole


@dataclass(frozen=True)
class _File:
    """An attribute of a `RunFolder` that gives the path of one of its files."""

    name: str

    def __get__(self, folder: "RunFolder", owner: type) -> Path:
        return folder.path / self.name


class RunFolder:
    """The files of one run. Nothing in them names the folder itself, so it can be moved."""

    marker = _File("run.json")
    spec = _File("spec.yaml")
    encoders = _File("encoders.json")
    checkpoint = _File("checkpoint.safetensors")
    shards = _File("checkpoint.shards")
    tensorboard = _File("tensorboard")
    weights = _File("weights.safetensors")
    metrics = _File("metrics.json")
    onnx = _File("model.onnx")
    report = _File("report.html")

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def is_run(self) -> bool:
        return self.marker.is_file()

    @property
    def holds_work(self) -> bool:
        return self.is_run and (self.checkpoint.exists() or self.weights.exists())

    @property
    def model_files(self) -> list[Path]:
        """The files that cannot be made again from the others."""
        return [self.marker, self.spec, self.encoders, self.weights, self.checkpoint, self.metrics]

    def require_readable(self) -> None:
        if not self.is_run:
            fix = "Name the spec in it." if self.spec.exists() else "`pipeline run SPEC --out DIR` makes one."
            raise PipelineError(Diagnostic(f"{self.path} is not a run folder: it has no {self.marker.name}", fix=fix))
        require_format(read_json(self.marker), FORMAT, self.marker)

    def require_trained(self) -> None:
        self.require_readable()
        if not self.weights.exists():
            fix = "Run the same `pipeline run` command with `--resume`."
            raise PipelineError(Diagnostic(f"the run in {self.path} has not finished training", fix=fix))

    def require_free(self, resume: bool, overwrite: bool) -> None:
        """Refuse a folder whose files a run would replace by mistake. The caller must hold the lock."""
        if self._replacement.weights.exists() and not self.weights.exists():
            self._adopt_replacement()  # a run was killed while its files were moving in
        if self.is_run:
            self.require_readable()
        elif foreign := self.contents():
            message = f"{self.path} is not a run folder, and a run would replace its {foreign[0].name}"
            raise PipelineError(Diagnostic(message, fix="Choose another `--out`."))
        if self.holds_work and not (resume or overwrite):
            fix = "Add `--resume` to go on with it or `--overwrite` to replace it, or choose another `--out`."
            raise PipelineError(Diagnostic(f"{self.path} already holds a run", fix=fix))
        if self.holds_work and resume and not self.resume_point:
            fix = f"To train on from its weights, use `--set weights={self.path}` with another `--out`."
            raise PipelineError(Diagnostic(f"the run in {self.path} has no checkpoint to resume from", fix=fix))

    @property
    def resume_point(self) -> "RunFolder | None":
        """The folder with the latest checkpoint."""
        return next((each for each in (self._replacement, self) if each.checkpoint.exists()), None)

    @property
    def _replacement(self) -> "RunFolder":
        return RunFolder(self.path / REPLACEMENT)

    @contextmanager
    def writing(self) -> Iterator["RunFolder"]:
        """The folder for a run to write. If this one has a model, it is a subfolder, which moves in on success."""
        if not self.weights.exists():
            yield self
            return
        yield self._replacement
        for path in self.contents():
            if path.is_dir() or not (self._replacement.path / path.name).exists():
                _remove(path)
        self.weights.unlink()  # so that the old weights never stand beside the new encoders
        self._adopt_replacement()

    def _adopt_replacement(self) -> None:
        new = self._replacement
        for path in sorted(new.path.glob("[!.]*"), key=lambda each: each == new.weights):
            path.replace(self.path / path.name)
        shutil.rmtree(new.path)

    def clear(self) -> None:
        """Delete what a run has written. Other files stay."""
        shutil.rmtree(self._replacement.path, ignore_errors=True)
        for path in self.contents():
            _remove(path)

    def write_marker(self, **fields: Any) -> None:
        write_json(self.marker, {"format": FORMAT, **fields, "written_by": f"pipeline-nn {version('pipeline-nn')}"})

    def contents(self) -> list[Path]:
        """The files and folders that a run has written, but for the marker."""
        companions = [self.onnx.with_suffix(each) for each in (".onnx.data", ".signature.json", ".samples.json")]
        results = [self.weights, self.metrics, self.report, self.onnx, *companions]
        paths = [*results, self.checkpoint, self.shards, self.tensorboard, self.encoders, self.spec]
        return [path for path in paths if path.exists()]


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


def require_format(stored: object, newest: int, path: Path) -> None:
    found = stored.get("format") if isinstance(stored, dict) else None
    if not isinstance(found, int):
        raise PipelineError(f"{path} is damaged, or is another program's: it states no format")
    if found > newest:
        message = f"{path} has format {found}, and this release reads up to {newest}"
        raise PipelineError(Diagnostic(message, fix="Upgrade pipeline-nn."))


def default_folder(name: str, latest: bool) -> Path:
    """`runs/NAME`, `runs/NAME-2` and so on: the first that does not exist, or the one before it."""
    previous = path = Path("runs", name)
    numbers = count(2)
    while path.exists():
        previous, path = path, Path("runs", f"{name}-{next(numbers)}")
    return previous if latest else path


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Lock a folder for writing. The system releases the lock when the process ends, however it ends."""
    if path.exists() and not path.is_dir():
        raise PipelineError(Diagnostic(f"{path} is a file, not a folder", fix="Choose another `--out`."))
    is_new = not path.exists()
    as_path(path).mkdir(parents=True, exist_ok=True)  # it refuses a URL
    lock = FileLock(path / LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        fix = "Wait for it to end, or choose another `--out`."
        raise PipelineError(Diagnostic(f"another run is writing to {path}", fix=fix)) from None
    try:
        for drafts in [*path.glob(f".*{UNFINISHED}"), *path.glob(f"{REPLACEMENT}/.*{UNFINISHED}")]:
            shutil.rmtree(drafts)
        yield
    finally:
        if is_new and all(each.name == LOCK for each in path.iterdir()):
            with suppress(OSError):  # another run has come since
                (path / LOCK).unlink()
                path.rmdir()
        lock.release()
