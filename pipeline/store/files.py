"""The atomic file writer. Every file that the product writes goes through `staged`."""

import glob
import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeline.syntax.diagnostics import Diagnostic, PipelineError
from pipeline.syntax.urls import ObjectPath, as_path

UNFINISHED = ".unfinished"  # the suffix of a temporary folder

Inputs = Collection[str | Path]  # what a command reads: files, folders (with all that they hold) or glob patterns


@contextmanager
def staged(path: Path, inputs: Inputs = ()) -> Iterator[Path]:
    """A temporary path to write, which replaces `path` only if the block succeeds.

    Files that the block writes beside it are moved too, and before it. None of them may replace one of `inputs`.
    An `OSError` names `path`. A pipe or device, such as /dev/stdout, is written directly. A URL is uploaded to.
    """
    path = as_path(path)
    if path.is_dir():
        raise PipelineError(f"{path} is a folder; give the name of a file to write")
    if isinstance(path, ObjectPath):
        yield from _staged_object(path, inputs)
        return
    with _errors_naming(path):
        if path.is_char_device() or path.is_fifo():
            yield path
            return
        require_not_input(path, inputs)
        target = path.resolve() if path.is_symlink() else path
        if not target.parent.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(UNFINISHED, f".{target.name[:40]}.", target.parent) as folder:
            draft = Path(folder, target.name)
            yield draft
            drafts = sorted(Path(folder).iterdir(), key=lambda each: each == draft)
            _move_into(target.parent, drafts, inputs)


def _staged_object(url: ObjectPath, inputs: Inputs) -> Iterator[Path]:
    require_not_input(url, inputs)
    with tempfile.TemporaryDirectory(prefix="pipeline-") as folder:
        draft = Path(folder, url.name)
        yield draft
        drafts = sorted(Path(folder).iterdir(), key=lambda each: each == draft)
        for each in drafts:
            require_not_input(url.with_name(each.name), inputs)
        for each in drafts:
            url.with_name(each.name).upload(each)


def _move_into(folder: Path, drafts: list[Path], inputs: Inputs) -> None:
    """Move the drafts into the folder. All that can fail comes before the first file is replaced."""
    for draft in drafts:
        require_not_input(folder / draft.name, inputs)
        with draft.open("r+b") as file:
            os.fsync(file)
        if (folder / draft.name).is_file():
            shutil.copymode(folder / draft.name, draft)
    for draft in drafts:
        draft.replace(folder / draft.name)


@contextmanager
def _errors_naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.filename is not None and UNFINISHED not in str(error.filename):
            raise  # it is about another file, such as one that the block reads
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None


def require_not_input(path: Path, inputs: Inputs) -> None:
    """Refuse a path that is one of `inputs`, under any of its names. Call it early to fail before long work."""
    if not (path := as_path(path)).is_file():
        return
    for given in map(as_path, inputs):
        if type(given) is type(path) and any(_is_same(file, path) for file in files_matching(given)):
            message = f"cannot write {path}: it is an input of this command, and would be lost"
            raise PipelineError(Diagnostic(message, fix="Choose another name for the output."))


def _is_same(file: Path, other: Path) -> bool:
    return str(file) == str(other) if isinstance(file, ObjectPath) else file.is_file() and file.samefile(other)


def files_matching(given: Path) -> Iterable[Path]:
    """The file itself, all that a folder holds, or what a pattern matches."""
    if given.is_dir():
        return given.rglob("*")
    if given.exists():
        return [given]
    if isinstance(given, ObjectPath):
        return given.matches()
    root = next((parent for parent in given.parents if parent.is_dir()), Path())  # its name may hold brackets
    matches = glob.iglob(str(given.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    return (root / match for match in matches)


def write_bytes(path: Path, content: bytes, inputs: Inputs = ()) -> None:
    with staged(path, inputs) as draft:
        draft.write_bytes(content)


def write_text(path: Path, text: str, inputs: Inputs = ()) -> None:
    write_bytes(path, text.encode(), inputs)


def write_json(path: Path, value: Any, inputs: Inputs = ()) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n", inputs)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise PipelineError(f"{path} is damaged: {error}") from None
