"""Files as a config sees them: read as bytes, found from its own folder too, and never overwritten."""

import builtins
import bz2
import functools
import gzip
import io
import os
import shutil
import tarfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from converters.paddle import notes
from converters.paddle.python2 import strings


def _next_line(file: Any) -> str:
    line = file.readline()
    if not line:
        raise StopIteration
    return strings.from_bytes(line)


class _ByteReader(io.BufferedReader):
    __next__ = _next_line  # type: ignore[assignment]


class _ByteWriter(io.BufferedRandom):
    __next__ = _next_line  # type: ignore[assignment]

    def write(self, text: Any) -> int:
        return super().write(strings.to_bytes(text))


class StringFile(io.BytesIO):
    """`StringIO`, and `BytesIO` given a byte string."""

    __next__ = _next_line  # type: ignore[assignment]

    def __init__(self, text: Any = b"") -> None:
        super().__init__(strings.to_bytes(text))

    def write(self, text: Any) -> int:
        return super().write(strings.to_bytes(text))


def open_file(name: Any, mode: str = "r", buffering: int = -1, **text_options: Any) -> Any:
    """Python 2's `open` and `file`."""
    if text_options or "U" in mode:
        options = text_options or {"encoding": "ascii", "errors": "surrogateescape"}
        return builtins.open(name, mode.replace("U", "") or "r", **options)  # noqa: PTH123
    reads_only = mode[0] == "r" and "+" not in mode
    raw: Any = builtins.open(name, "rb" if reads_only else mode[0] + "+b", buffering=0)  # noqa: PTH123, SIM115
    return _ByteReader(raw) if reads_only else _ByteWriter(raw)


class PathRedirection:
    """Redirects the child's paths, so that a script's `open("model.tar", "w")` cannot empty a trained model."""

    def __init__(self, config_folder: Path, scratch: Path) -> None:
        self.config_folder = config_folder
        self.scratch = scratch
        self.copies: dict[str, Path] = {}  # of the user's files, by real path
        self.created: set[str] = set()

    def for_reading(self, name: Any) -> Any:
        if not isinstance(name, str | Path) or not str(name):
            return name
        if not os.access(name, os.F_OK) and os.access(self.config_folder / name, os.F_OK):
            name = str(self.config_folder / name)
        return str(self.copies.get(os.path.realpath(name), name)) if self.copies else name

    def for_writing(self, name: Any, keeps_content: bool) -> Any:
        if not isinstance(name, str | Path):
            return name
        path = os.path.realpath(name)
        if not os.access(path, os.F_OK):
            self.created.add(path)
        if path in self.created or not Path(path).is_file():
            return name
        if path not in self.copies:
            notes.inform(f"{name} is left as it was: what this line writes goes to a temporary copy")
            self.copies[path] = self.scratch / f"copy-{len(self.copies)}"
            self.created.add(os.path.realpath(self.copies[path]))
            if keeps_content:
                shutil.copyfile(path, self.copies[path])
        return str(self.copies[path])

    def install(self) -> None:
        real_open = builtins.open

        def routed_open(file: Any, mode: str = "r", *rest: Any, **options: Any) -> Any:
            writes = bool(set(mode) & set("wa+"))
            found = self.for_writing(file, "w" not in mode) if writes else self.for_reading(file)
            return real_open(found, mode, *rest, **options)

        builtins.open = io.open = tarfile.bltn_open = routed_open  # type: ignore[attr-defined]
        for name in ("exists", "isfile", "isdir", "getsize"):
            setattr(os.path, name, self.redirected(getattr(os.path, name)))
        os.listdir = self.redirected(os.listdir)
        for archive in (gzip.GzipFile, bz2.BZ2File, tarfile.ExFileObject, zipfile.ZipExtFile):
            archive.__next__ = _next_line  # type: ignore[method-assign, assignment]

    def redirected(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def routed(path: Any = ".") -> Any:
            return function(self.for_reading(path))

        return routed
