"""The output folder. A file in it is replaced only if an earlier conversion wrote it and nobody has changed it."""

import contextlib
import hashlib
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from converters.core.notes import ConversionError
from pipeline.store.files import require_not_input, write_text

SPEC = "spec.yaml"
_RECEIPT = ".converted"  # one line a file, as sha256sum writes it


@contextlib.contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """An empty folder to write into, on the same disk as `folder`. Nothing is left of it, published or not."""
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
    receipt = _receipt(folder) | digests
    for name in digests:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (stage / name).replace(folder / name)
    write_text(folder / _RECEIPT, "".join(f"{digest}  {name}\n" for name, digest in receipt.items()))
    return [folder / name for name in digests]


def _refuse_to_replace(folder: Path, names: Iterable[str]) -> None:
    receipt = _receipt(folder)
    for name in names:
        path = folder / name
        if path.parent != folder and path.parent.is_file():
            path = path.parent
        if path.exists() and not (path.is_file() and receipt.get(name) == _digest(path)):
            why = "has been changed since it was converted" if name in receipt else "is already there"
            fix = "Move it away, or choose another folder with -o."
            raise ConversionError(f"{path} {why}, so nothing was written", fix)


def _receipt(folder: Path) -> dict[str, str]:
    lines = (folder / _RECEIPT).read_text("utf-8").splitlines() if (folder / _RECEIPT).is_file() else []
    return {name: digest for digest, _, name in (line.partition("  ") for line in lines)}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
