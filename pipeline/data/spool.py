"""Encoded rows on disk, in small blocks that can be read in any order."""

import math
import os
import tempfile
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO

import numpy as np

from pipeline.data.batch import Batch, Layout, layout_of, offsets_of
from pipeline.ir.types import Type
from pipeline.ir.values import ports
from pipeline.syntax.diagnostics import Diagnostic, PipelineError

BLOCK_BYTES = 1 << 17
_BUFFERS_IN_A_READ = 1024  # IOV_MAX


class Spool:
    """A file of encoded rows. Each block holds its ports' bytes, one port after another.

    `blocks` is [blocks, 1 + ports]: a block's count of samples, then each port's count of items.
    """

    def __init__(
        self, types: Mapping[str, Type], file: IO[bytes] | None = None, blocks: np.ndarray | None = None
    ) -> None:
        self.types = types
        self.layout: Layout = layout_of(types)
        by_name = {port.name: port for name, type in types.items() for port in ports(name, type)}
        self._ports = [by_name[name] for name in self.layout]
        self._dtypes = [np.dtype("<f4" if port.dtype == "float" else "<i8") for port in self._ports]
        sizes = [math.prod(port.shape) * dtype.itemsize for port, dtype in zip(self._ports, self._dtypes, strict=True)]
        self._item_bytes = np.array(sizes, np.int64)
        self.file = file or tempfile.TemporaryFile(prefix="pipeline-")  # noqa: SIM115
        self._position_lock = threading.Lock()
        weakref.finalize(self, _discard, self.file)
        self._written = [np.zeros((0, 1 + len(self._ports)), np.int64) if blocks is None else blocks]
        self.finish()
        self.block_count, self._size = len(self.blocks), int(self._offsets[-1])

    def add(self, batch: Batch) -> np.ndarray:
        """Gives the new blocks' rows of `index`."""
        size = math.ceil(batch.samples / max(1, round(batch.nbytes / BLOCK_BYTES)))
        blocks = [batch.slice(start, start + size) for start in range(0, batch.samples, size)]
        try:
            self.file.seek(self._size)  # past it may be the remains of a write that failed
            for block in blocks:
                for port, dtype in zip(self.layout, self._dtypes, strict=True):
                    self.file.write(np.ascontiguousarray(block.arrays[port], dtype).data)
            self.file.flush()
            self._size = self.file.tell()
        except OSError as error:
            fix = "They go to `data.cache` if it is set, and otherwise under TMPDIR. Name a place with more room."
            raise PipelineError(Diagnostic(f"cannot write the encoded rows: {error.strerror}", fix=fix)) from None
        counts = [[each.samples, *(len(each.arrays[port]) for port in self.layout)] for each in blocks]
        self._written.append(np.array(counts, np.int64))
        self.block_count += len(blocks)
        return self._index(self._written[-1], self.block_count - len(blocks))

    @property
    def index(self) -> np.ndarray:
        """[blocks, 3]: each block's number, samples and bytes."""
        return self._index(self.blocks, 0)

    def _index(self, blocks: np.ndarray, first: int) -> np.ndarray:
        return np.column_stack([first + np.arange(len(blocks)), blocks[:, 0], blocks[:, 1:] @ self._item_bytes])

    def finish(self) -> None:
        """Makes what was added readable."""
        self.blocks = np.concatenate(self._written)
        self._written = [self.blocks]
        self.block_bytes = self.blocks[:, 1:] @ self._item_bytes
        self._offsets = offsets_of(self.block_bytes)

    def read(self, blocks: Sequence[int] | np.ndarray) -> Batch:
        """Read these blocks as one batch, straight into its arrays."""
        samples, *items = self.blocks[blocks].sum(0).tolist()
        arrays = [
            np.empty((count, *port.shape), dtype)
            for count, port, dtype in zip(items, self._ports, self._dtypes, strict=True)
        ]
        memory = [array.reshape(-1).view(np.uint8).data for array in arrays]
        sizes = self.blocks[blocks, 1:] * self._item_bytes
        ends = np.cumsum(sizes, axis=0)
        for offset, firsts, lasts in zip(
            self._offsets[blocks].tolist(), (ends - sizes).tolist(), ends.tolist(), strict=True
        ):
            buffers = [each[first:last] for each, first, last in zip(memory, firsts, lasts, strict=True)]
            self._read_at(offset, buffers)
        return Batch(dict(zip(self.layout, arrays, strict=True)), samples, self.layout)

    def _read_at(self, offset: int, buffers: list[memoryview]) -> None:
        # Forked workers share a file's position, so it is used only on Windows, which has neither fork nor preadv.
        if hasattr(os, "preadv"):
            for start in range(0, len(buffers), _BUFFERS_IN_A_READ):
                offset += os.preadv(self.file.fileno(), buffers[start : start + _BUFFERS_IN_A_READ], offset)
            return
        with self._position_lock:
            self.file.seek(offset)
            for buffer in buffers:
                buffer[:] = self.file.read(len(buffer))


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing tries again to write what a full disk has refused
        file.close()
