"""The output folder. A file in it is replaced only if an earlier conversion wrote it and nobody has changed it."""

import contextlib
import hashlib
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from converters.core.notes import ConversionError
from pipeline.store.files import require_not_input, write_text

SPEC = "spec.yaml"
_CHECKSUMS = ".converted"  # one line a file, as sha256sum writes it


@contextlib.contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A temporary folder on the same disk as `folder`. It is removed at the end, whether or not it was published."""
    _refuse_to_replace(folder, [SPEC])
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        stage = tempfile.TemporaryDirectory(prefix=".converting-", dir=folder)
    except OSError as error:
        fix = "Choose another folder with -o."
        raise ConversionError(f"cannot write into {folder}: {error.strerror}", fix) from None
    try:
        with stage:
            yield Path(stage.name).absolute()
    finally:
        for path in created:
            with contextlib.suppress(OSError):
                path.rmdir()  # only if still empty


def publish(stage: Path, folder: Path, inputs: list[Path]) -> list[Path]:
    """Move what was written into `folder`, unless any of it would replace an input or a file of the user's."""
    digests = {path.relative_to(stage).as_posix(): _digest(path) for path in sorted(stage.rglob("*")) if path.is_file()}
    _refuse_to_replace(folder, digests)
    for name in digests:
        require_not_input(folder / name, inputs)
    checksums = _read_checksums(folder) | digests
    for name in digests:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (stage / name).replace(folder / name)
    write_text(folder / _CHECKSUMS, "".join(f"{digest}  {name}\n" for name, digest in checksums.items()))
    return [folder / name for name in digests]


def _refuse_to_replace(folder: Path, names: Iterable[str]) -> None:
    checksums = _read_checksums(folder)
    for name in names:
        path = folder / name
        if path.parent != folder and path.parent.is_file():
            path = path.parent
        if path.exists() and not (path.is_file() and checksums.get(name) == _digest(path)):
            why = "has been changed since it was converted" if name in checksums else "is already there"
            fix = "Move it away, or choose another folder with -o."
            raise ConversionError(f"{path} {why}, so nothing was written", fix)


def _read_checksums(folder: Path) -> dict[str, str]:
    lines = (folder / _CHECKSUMS).read_text("utf-8").splitlines() if (folder / _CHECKSUMS).is_file() else []
    return {name: digest for digest, _, name in (line.partition("  ") for line in lines)}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
