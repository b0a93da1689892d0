"""Read trained values from a v1 `pass-NNNNN` folder, a v2 archive or a merged model."""

import struct
import tarfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import IO

import numpy as np

from converters.core.notes import ConversionError, Notes
from converters.core.weights import Values
from converters.paddle.records import model_file

Files = Iterator[tuple[str, IO[bytes], int]]  # name, content, bytes

_HEADER = struct.Struct("<iIQ")  # format, bytes a value, count
_VALUE_TYPES = {4: "<f4", 8: "<f8"}  # builds with WITH_DOUBLE wrote the second
_PLAIN_FORMAT, _MKLDNN_FORMAT = 0, 1
_WHAT_IS_READ = "Give a v1 pass-NNNNN folder, a v2 .tar or .tar.gz, or a merged model."


def read(path: Path, sizes: Mapping[str, int], notes: Notes) -> Values:
    """Every parameter in the checkpoint, flat, by legacy's name.

    `sizes` is what the network needs. A parameter of another name or size is not loaded: an array that takes no
    memory stands for it. One that is damaged is reported here, and is None.
    """
    if model_file.is_merged(path):
        return _read(_files_of_merged_model(path), path, sizes, notes)
    found = _read(_files_of_folder(path) if path.is_dir() else _files_of_archive(path), path, sizes, notes)
    if sizes and not found and (passes := sorted(path.glob("pass-*")) or sorted(path.glob("*.tar*"))):
        raise ConversionError(f"{path} holds passes, not parameters", f"Choose one: --weights {passes[-1]}")
    return found


def read_open_archive(file: IO[bytes], notes: Notes) -> Values:
    """All the parameters in an archive that a script has opened."""
    name = getattr(file, "name", "the archive")
    return _read(_members(file, name), name, None, notes)


def _read(files: Files, path: object, sizes: Mapping[str, int] | None, notes: Notes) -> Values:
    found: Values = {}
    needed = sizes or {}
    try:
        for member, file, length in files:
            name = member if sizes is None or member in sizes else PurePosixPath(member).name
            header = file.read(_HEADER.size)
            if name not in needed and not _is_header(header):
                continue  # `done`, the config's copy, a .protobuf
            if name in found:
                raise ConversionError(f"{path} holds `{name}` more than once", "Give one pass at a time.")
            if not (corruption := _corruption(header, length)):
                found[name] = _values(name, header, file, sizes, notes)
            elif sizes is None or name in sizes:
                notes.error(f"parameter `{name}` in {path} {corruption}")
                found[name] = None
    except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
        cause = getattr(error, "strerror", None) or "it is truncated or damaged"
        unread = ", ".join(f"`{name}`" for name in needed if name not in found)
        hints = [f"These parameters were not reached: {unread}."] if unread else []
        raise ConversionError(f"cannot read the weights in {path}: {cause}", *hints) from None
    return found


def _files_of_folder(folder: Path) -> Files:
    for path in sorted(folder.iterdir()):
        if path.is_file():
            with path.open("rb") as file:
                yield path.name, file, path.stat().st_size


def _files_of_merged_model(path: Path) -> Files:
    """The parameters of a merged model. They follow its config, in order, each laid out as in a file of its own."""
    with path.open("rb") as file:
        for parameter in model_file.read(file).config.get("parameters", []):
            start, header = file.tell(), file.read(_HEADER.size)
            _, width, count = _HEADER.unpack(header) if _is_header(header) else (0, 0, 0)
            length = min(_HEADER.size + width * count, path.stat().st_size - start)
            file.seek(start)
            yield parameter["name"], file, length
            file.seek(start + length)


def _files_of_archive(path: Path) -> Files:
    with path.open("rb") as file:
        yield from _members(file, path)


def _members(opened: IO[bytes], path: object) -> Files:
    if not tarfile.is_tarfile(opened):
        raise ConversionError(f"{path} is not a tar archive", _WHAT_IS_READ)
    opened.seek(0)
    with tarfile.open(fileobj=opened) as archive:
        for member in archive:
            if member.isfile() and (file := archive.extractfile(member)):
                yield member.name, file, member.size
        while archive.fileobj.read(1 << 20):  # gzip compares its checksum only at the very end
            pass


def _is_header(header: bytes) -> bool:
    if len(header) < _HEADER.size:
        return False
    layout, width, _ = _HEADER.unpack(header)
    return layout in (_PLAIN_FORMAT, _MKLDNN_FORMAT) and width in _VALUE_TYPES


def _corruption(header: bytes, length: int) -> str | None:
    if len(header) < _HEADER.size:
        return f"is truncated: its {length} bytes do not even hold a header"
    if not _is_header(header):
        return "does not start with a parameter's header"
    layout, width, count = _HEADER.unpack(header)
    held = (length - _HEADER.size) // width
    if layout == _MKLDNN_FORMAT:
        return "is stored in MKL-DNN's layout; save it again from legacy with use_mkldnn off"
    if held < count:
        return f"is truncated: it holds {held} of its {count} values"
    if held > count:
        return f"holds {held} values where its header says {count}"
    return None


def _values(name: str, header: bytes, file: IO[bytes], sizes: Mapping[str, int] | None, notes: Notes) -> np.ndarray:
    _, width, count = _HEADER.unpack(header)
    if sizes is not None and count != sizes.get(name):
        return np.broadcast_to(np.float32(0), count)
    values = np.frombuffer(file.read(count * width), _VALUE_TYPES[width]).astype(np.float32, copy=False)
    if not np.isfinite(values).all():
        notes.warn(f"parameter `{name}` holds NaN or infinite values", "Training had diverged; try an earlier pass.")
    return values
