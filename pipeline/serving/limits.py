"""The server's limits, and the error for a request that it refuses."""

from dataclasses import dataclass

from pipeline.runtime.packed import MERGED_BATCH_ROWS

MEBIBYTE = 1 << 20


@dataclass(frozen=True)
class Limits:
    body: int = 16 * MEBIBYTE
    """Bytes in a request."""
    rows: int = 4096
    """Rows in a request."""
    length: int = 16_384
    """Steps in a sequence, or bytes in a text."""
    steps: int = 1_000_000
    """A request's sequences times the longest of them, since a recurrent layer pads them all to that length."""
    queue: int = 1024
    """Requests that wait for the model."""
    batch: int = MERGED_BATCH_ROWS
    """Rows that requests are merged up to. 1 turns merging off."""
    memory: int = 512 * MEBIBYTE
    """Estimated bytes of memory for one row, and for the answer."""
    work: int = 32_768 * MEBIBYTE
    """The same estimate summed over a request's rows, which stands for time."""


class RequestError(Exception):
    """A request that gets an error in place of an answer."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.message, self.status = message, status
