"""A disk cache for an object that several passes read, so that the store sends each byte once."""

import io
from pathlib import Path

import numpy as np
import pyarrow as pa

PAGE_BYTES = 1 << 16


class PageCache:
    """The pages of one object that this process has read, in a sparse file."""

    def __init__(self, source: pa.NativeFile, file: Path) -> None:
        self.size, self._source, self._file = source.size(), source, file
        self._is_cached = np.zeros(-(-self.size // PAGE_BYTES), bool)
        file.touch()

    def open(self) -> pa.NativeFile:
        return pa.PythonFile(_CachedFile(self), mode="r")

    def read(self, start: int, count: int) -> bytes:
        first = start // PAGE_BYTES
        absent = first + np.flatnonzero(~self._is_cached[first : -(-(start + count) // PAGE_BYTES)])
        with self._file.open("r+b") as file:
            if len(absent):
                low, high = int(absent[0]), int(absent[-1]) + 1
                file.seek(low * PAGE_BYTES)
                file.write(self._source.read_at((high - low) * PAGE_BYTES, low * PAGE_BYTES))
                file.flush()
                self._is_cached[low:high] = True
            file.seek(start)
            return file.read(count)


class _CachedFile(io.RawIOBase):
    def __init__(self, cache: PageCache) -> None:
        self._cache, self._position = cache, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._cache.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        content = self._cache.read(self._position, self._cache.size if size < 0 else size)
        self._position += len(content)
        return content
