"""Paths in object stores (`s3://` and `gs://`), read and written through `pyarrow.fs`."""

import errno
import io
import os
import posixpath
import re
import stat
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Self

from pipeline.syntax.diagnostics import Diagnostic, PipelineError

if TYPE_CHECKING:
    _NativePath = Path
else:
    _NativePath = type(Path())  # Python 3.11 cannot subclass `Path` itself

SCHEMES = ("s3:", "gs:")  # as pathlib parses them: the first part of a relative path
REQUEST_BYTES = 1 << 20
ATTEMPTS = 10  # the pauses between them double, and come to about 25 s
GCS_RETRY_TIME = timedelta(seconds=30)
SILENT_SECONDS = 30  # after which a connection counts as dropped
_FIXES = {
    "s3:": "Check the bucket, AWS_ENDPOINT_URL, AWS_REGION, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
    "gs:": "Check the bucket, and GOOGLE_APPLICATION_CREDENTIALS.",
}


def as_path(given: str | os.PathLike[str]) -> Path:
    """An `ObjectPath` for a URL, even one that has been through `Path`, and otherwise a `Path`."""
    path = Path(given)
    if not path.parts or path.parts[0] not in SCHEMES:
        return path
    # The message does not repeat the URL, which may hold a key.
    if not re.fullmatch(r"[\w.-]+", "".join(path.parts[1:2])) or re.search(r"\?[\w-]+=", str(path)):
        message = f"a URL is written `{path.parts[0]}//BUCKET/PATH`, with no keys or options in it"
        raise PipelineError(Diagnostic(message, fix="Give those in the store's own environment variables."))
    return ObjectPath(path)


class ObjectPath(_NativePath):
    """An object, or a prefix of objects. It has the methods of `Path` that read, and is written by `upload`."""

    open_cached: Callable[[], Any] | None = None  # if set, it does the work of `open_native`
    _listed: Any = None  # its `FileInfo`, if a listing gave it, which saves a request

    def __str__(self) -> str:
        if self.parts[1:] and self.parts[0] in SCHEMES:
            return f"{self.parts[0]}//{self.key}"
        return super().__str__()

    @property
    def key(self) -> str:
        """`BUCKET/PATH`, as `pyarrow.fs` takes it."""
        return posixpath.normpath("/".join(self.parts[1:]))

    def absolute(self) -> Self:
        return self

    def resolve(self, strict: bool = False) -> Self:
        return type(self)(self.parts[0], self.key)

    def exists(self, **_: Any) -> bool:
        return self._info().type.name != "NotFound"

    def is_file(self, **_: Any) -> bool:
        return self._info().type.name == "File"

    def is_dir(self, **_: Any) -> bool:
        return self._info().type.name == "Directory"

    def stat(self, **_: Any) -> os.stat_result:
        """Only the type, the size and the time of the last change are filled in."""
        info = self._info()
        if info.type.name == "NotFound":
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))
        mode = stat.S_IFREG if info.is_file else stat.S_IFDIR
        return os.stat_result((mode, 0, 0, 1, 0, 0, info.size or 0, 0, 0, 0), {"st_mtime_ns": info.mtime_ns})

    def glob(self, pattern: Any, **_: Any) -> Any:
        """The objects that match. As in a shell, `*` does not match a name that starts with a dot."""
        wanted = pattern.split("/")
        found = self.objects(recursive=len(wanted) > 1 or pattern == "**")
        return (each for each in found if _matches(each.parts[len(self.parts) :], wanted))

    def rglob(self, pattern: Any, **_: Any) -> Any:
        return self.glob(f"**/{pattern}")

    def matches(self) -> list[Self]:
        """The objects that this path matches as a pattern."""
        fixed = next((at for at, part in enumerate(self.parts) if re.search(r"[*?\[]", part)), None)
        return list(type(self)(*self.parts[:fixed]).glob("/".join(self.parts[fixed:]))) if fixed else []

    def objects(self, recursive: bool = True) -> list[Self]:
        """The objects under this prefix."""
        from pyarrow.fs import FileSelector

        with self._request("list") as store:
            listing = store.get_file_info(FileSelector(self.key, allow_not_found=True, recursive=recursive))
        found = []
        for info in (each for each in listing if each.is_file):
            found.append(self / posixpath.relpath(info.path, self.key))
            found[-1]._listed = info
        return found

    def open_native(self) -> Any:
        """A seekable Arrow file. Each read of it is a request."""
        if self.open_cached:
            return self.open_cached()
        self.stat()
        with self._request("read") as store:
            return store.open_input_file(self.key)

    def open(self, mode: str = "r", buffering: int = -1, *arguments: Any, **options: Any) -> Any:
        if mode not in ("r", "rt", "rb"):
            self.mkdir()
        file = io.BufferedReader(self.open_native(), REQUEST_BYTES)
        return file if mode == "rb" else io.TextIOWrapper(file, *arguments, **options)

    def mkdir(self, *_: Any, **__: Any) -> NoReturn:
        raise PipelineError(Diagnostic(f"{self} cannot be in an object store", fix="Name a place on a disk."))

    def unlink(self, missing_ok: bool = False) -> None:
        if not missing_ok or self.is_file():
            with self._request("delete") as store:
                store.delete_file(self.key)

    def download(self, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        with self.open_native() as source, file.open("wb") as target:
            while source.tell() < source.size():
                with self._request("read"):
                    piece = source.read_buffer(16 * REQUEST_BYTES)
                if not piece.size:
                    raise PipelineError(f"{self} has changed while it was read")
                target.write(piece)

    def upload(self, file: Path) -> None:
        """The object is replaced whole, or not at all."""
        from pyarrow import memory_map

        def write() -> None:
            # Not `copy_files`, which ignores a part that fails.
            with self._request("write") as store, memory_map(str(file)) as source:
                content = source.read_buffer()
                with store.open_output_stream(self.key, compression=None) as stream:
                    stream.write(content)

        # Closing a stream publishes whatever it has got, so it is written on a thread, which Ctrl-C cannot cut short.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(write).result()

    def _info(self) -> Any:
        with self._request("read") as store:
            return self._listed or store.get_file_info(self.key)

    @contextmanager
    def _request(self, verb: str) -> Iterator[Any]:
        """Gives the filesystem, which retries by itself. What still fails becomes a `PipelineError`."""
        try:
            yield _s3(self.parts[1]) if self.parts[0] == "s3:" else _gcs()
        except (OSError, ValueError, ImportError) as error:
            cause = str(error).partition("\n")[0]
            raise PipelineError(Diagnostic(f"cannot {verb} {self}", None, (cause,), _FIXES[self.parts[0]])) from None


@contextmanager
def local_copy(path: Path, *companions: str) -> Iterator[Path]:
    """The file itself, or a temporary download of an object and of the named objects beside it that exist."""
    if not isinstance(path, ObjectPath):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="pipeline-", ignore_cleanup_errors=True) as folder:
        path.stat()
        for each in (path, *filter(ObjectPath.is_file, map(path.with_name, companions))):
            each.download(Path(folder, each.name))
        with named_as(Path(folder), path.parent):
            yield Path(folder, path.name)


@contextmanager
def named_as(folder: Path, url: Path) -> Iterator[None]:
    """Within it, errors name the URL in place of the temporary folder that stands in for it."""
    try:
        yield
    except PipelineError as error:
        for index, each in enumerate(error.diagnostics):
            message, fix, *notes = (text and text.replace(str(folder), str(url)) for text in _texts(each))
            error.diagnostics[index] = replace(each, message=message, fix=fix, notes=tuple(notes))
        raise


def _texts(diagnostic: Diagnostic) -> list[Any]:
    return [diagnostic.message, diagnostic.fix, *diagnostic.notes]


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    if not parts or not pattern:
        return not parts and list(pattern) in ([], ["**"])
    is_hidden = parts[0].startswith(".") and not pattern[0].startswith(".")
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or (not is_hidden and _matches(parts[1:], pattern))
    return not is_hidden and fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def _s3(bucket: str) -> Any:
    settings = frozenset((name, value) for name, value in os.environ.items() if name.startswith("AWS_") and value)
    return _s3_with(bucket, settings)


@cache
def _s3_with(bucket: str, settings: frozenset[tuple[str, str]]) -> Any:
    """Arrow finds the keys by itself, as the AWS tools do."""
    from pyarrow.fs import AwsDefaultS3RetryStrategy, S3FileSystem, resolve_s3_region

    given = dict(settings)
    endpoint = given.get("AWS_ENDPOINT_URL_S3") or given.get("AWS_ENDPOINT_URL")
    region = given.get("AWS_REGION") or given.get("AWS_DEFAULT_REGION")
    attempts = given.get("AWS_MAX_ATTEMPTS", str(ATTEMPTS))
    if not attempts.isdecimal():
        raise PipelineError(f"AWS_MAX_ATTEMPTS is `{attempts}`; give a whole number")
    return S3FileSystem(
        endpoint_override=endpoint,
        region=region or ("us-east-1" if endpoint else resolve_s3_region(bucket)),
        retry_strategy=AwsDefaultS3RetryStrategy(int(attempts)),
        request_timeout=SILENT_SECONDS,
    )


@cache
def _gcs() -> Any:
    from pyarrow.fs import GcsFileSystem

    return GcsFileSystem(retry_time_limit=GCS_RETRY_TIME)
