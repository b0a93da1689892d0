"""A run folder in an object store. The run works in a temporary folder, whose changes are uploaded."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pipeline.store.files import UNFINISHED
from pipeline.store.folder import LOCK, REPLACEMENT, RunFolder
from pipeline.syntax.diagnostics import PipelineError
from pipeline.syntax.urls import ObjectPath, named_as

Version = tuple[int, int, int]  # a file's inode, size and time of change


class Mirror:
    """Keeps the objects under `url` the same as the files in `folder`."""

    def __init__(self, url: ObjectPath, folder: Path) -> None:
        self.url, self.folder = url, folder
        self._uploaded: dict[Path, Version] = {}

    def download(self, may_replace: bool) -> None:
        """Fetch what a run has written there. Other objects are left alone."""
        remote = RunFolder(self.url)
        if not may_replace and remote.weights.exists():
            remote.require_free(resume=False, overwrite=False)  # it refuses, which needs no download
        names = {REPLACEMENT, remote.marker.name, *(each.name for each in remote.contents())}
        for each in self.url.objects():
            parts = each.parts[len(self.url.parts) :]
            if parts[0] in names:
                each.download(self.folder.joinpath(*parts))
        self._uploaded = self._versions()

    def upload(self) -> None:
        """Send what has changed, in an order that leaves a whole checkpoint wherever it is cut short."""
        versions, local = self._versions(), RunFolder(Path())
        changed = self._changed(versions)
        if local.weights in changed:
            self._delete(local.weights)  # so that the old weights never stand beside the new encoders
        # The marker makes it a run. A checkpoint needs the encoders and its shards, and the weights mark the end.
        order = {local.marker.name: -1, local.checkpoint.name: 1, local.weights.name: 2}
        for name in sorted(changed, key=lambda each: order.get(each.name, 0)):
            (self.url / name.as_posix()).upload(self.folder / name)
            self._uploaded[name] = versions[name]
        for name in sorted(self._uploaded.keys() - versions.keys(), key=lambda each: -order.get(each.name, 0)):
            self._delete(name)

    @contextmanager
    def uploading_at_end(self) -> Iterator[None]:
        """Upload when the block ends. A failed export must not cost the weights, so new ones go up even then."""
        try:
            yield
        except PipelineError:
            if any(name.name == RunFolder(Path()).weights.name for name in self._changed(self._versions())):
                self.upload()
            raise
        self.upload()

    def _delete(self, name: Path) -> None:
        if self._uploaded.pop(name, None):
            (self.url / name.as_posix()).unlink(missing_ok=True)

    def _changed(self, versions: dict[Path, Version]) -> list[Path]:
        return [name for name, version in versions.items() if self._uploaded.get(name) != version]

    def _versions(self) -> dict[Path, Version]:
        found = {}
        for path in self.folder.rglob("*"):
            if path.is_file() and path.name != LOCK and UNFINISHED not in str(path):
                status = path.stat()
                found[path.relative_to(self.folder)] = status.st_ino, status.st_size, status.st_mtime_ns
        return found


@contextmanager
def mirrored(out: Path) -> Iterator[Mirror | None]:
    """A mirror if `out` is a URL. It is empty until its `download`."""
    if not isinstance(out, ObjectPath):
        yield None
        return
    with tempfile.TemporaryDirectory(prefix="pipeline-run-") as scratch:
        folder = Path(scratch, out.name)
        with named_as(folder, out):
            yield Mirror(out, folder)
