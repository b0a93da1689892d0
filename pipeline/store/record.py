"""Where a run came from: when it ran, on which data, and from which other runs."""

import hashlib
import math
import uuid
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from pipeline.compiler.spec import Spec
from pipeline.data.splits import SPLITS, files_of
from pipeline.store.files import read_json
from pipeline.store.folder import RunFolder
from pipeline.syntax.diagnostics import PipelineError
from pipeline.syntax.urls import ObjectPath

BLOCK_BYTES = 1 << 20
DISK_BLOCKS, STORE_BLOCKS = 64, 4  # the most that are read of a split; in an object store, each is a request


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class RunRecord:
    """The `record` in `run.json`."""

    data: dict[str, str]  # by split that has files: their fingerprint
    parents: list[dict[str, str | None]]  # the `path` of each run or file that gave it weights, and a run's `id`
    limit: int | None = None
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    started: str = field(default_factory=_now)
    finished: str | None = None

    @classmethod
    def start(cls, spec: Spec, limit: int | None) -> Self:
        return cls(data_fingerprints(spec), [_parent(path) for path in _weight_sources(spec)], limit)

    def has_data_of(self, spec: Spec) -> bool:
        """Whether the spec's files are still there, as they were at the start."""
        try:
            return data_fingerprints(spec) == self.data
        except (PipelineError, OSError):
            return False

    def finish(self, folder: RunFolder) -> None:
        folder.write_marker(**read_json(folder.marker) | {"record": asdict(replace(self, finished=_now()))})

    @classmethod
    def read(cls, folder: RunFolder) -> Self | None:
        """A run's record, or None if it has not finished or version 0.1 wrote it."""
        stored = read_json(folder.marker).get("record")
        return cls(**stored) if stored else None


def data_fingerprints(spec: Spec) -> dict[str, str]:
    """A hash for each split that has files. It depends on their contents and order, and not on their names."""
    files = {split: files_of(spec, split) for split in SPLITS}
    return {split: fingerprint(paths) for split, paths in files.items() if paths}


def fingerprint(paths: list[Path]) -> str:
    """A hash of every file's size, and of blocks that are spread evenly over the files taken as one stream."""
    sizes = [(path, path.stat().st_size) for path in paths if path.is_file()]
    total = sum(size for _, size in sizes)
    blocks = STORE_BLOCKS if any(isinstance(path, ObjectPath) for path in paths) else DISK_BLOCKS
    stride = max(BLOCK_BYTES, math.ceil((total - BLOCK_BYTES) / (blocks - 1)))
    digest, offset = hashlib.sha256(), 0  # where the present file starts in the stream
    for path, size in sizes:
        digest.update(size.to_bytes(8))
        for block in range(-offset, total - offset, stride):
            start, stop = max(block, 0), min(block + BLOCK_BYTES, size)
            if start < stop:
                with path.open("rb") as file:
                    file.seek(start)
                    digest.update(file.read(stop - start))
        offset += size
    return digest.hexdigest()[:12]


def _weight_sources(spec: Spec) -> Iterator[Path]:
    if spec.document.weights:
        yield spec.path(spec.document.weights, "weights")
    for index, start in enumerate(spec.train.start_from or ()):
        if start.weights:
            yield spec.path(start.weights, "train", "start_from", index, "weights")


def _parent(path: Path) -> dict[str, str | None]:
    folder = RunFolder(path if path.is_dir() else path.parent)
    record = RunRecord.read(folder) if folder.is_run and path in (folder.path, folder.weights) else None
    return {"path": str(path.resolve()), "id": record.id if record else None}
