"""The CRC-32 of each port of some encoded rows, put together from those of runs of the rows."""

import zlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from pipeline.data.batch import Batch

# As in zlib, the highest bit of a word is the coefficient of x^0.
POLYNOMIAL, X_TO_THE_8 = 0xEDB88320, 1 << 23


@dataclass
class RunChecksums:
    """Of consecutive rows."""

    start: int
    stop: int
    checksums: dict[str, int] = field(default_factory=lambda: defaultdict(int))
    sizes: dict[str, int] = field(default_factory=lambda: defaultdict(int))  # in bytes


def checksums_of_runs(batches: Iterable[tuple[int, Batch]]) -> list[RunChecksums]:
    """Each batch comes after the number of its first row."""
    runs: list[RunChecksums] = []
    for start, batch in batches:
        if not runs or runs[-1].stop != start:
            runs.append(RunChecksums(start, start))
        run = runs[-1]
        run.stop += batch.samples
        for port, array in batch.arrays.items():
            run.checksums[port] = zlib.crc32(array.tobytes(), run.checksums[port])
            run.sizes[port] += array.nbytes
    return runs


def joined_checksums(runs: Iterable[RunChecksums]) -> dict[str, int]:
    """The CRC of two runs is the first's times x^(the second's bits), plus the second's."""
    joined: dict[str, int] = {}
    for run in sorted(runs, key=lambda run: run.start):
        for port, checksum in run.checksums.items():
            joined[port] = _shifted(joined.get(port, 0), run.sizes[port]) ^ checksum
    return joined


def _shifted(checksum: int, size: int) -> int:
    power = X_TO_THE_8
    while size and checksum:
        if size % 2:
            checksum = _product(checksum, power)
        power, size = _product(power, power), size // 2
    return checksum


def _product(a: int, b: int) -> int:
    """Of two polynomials over GF(2), modulo that of the CRC."""
    product = 0
    for bit in reversed(range(32)):
        if a >> bit & 1:
            product ^= b
        b = (b >> 1) ^ (POLYNOMIAL if b & 1 else 0)
    return product
