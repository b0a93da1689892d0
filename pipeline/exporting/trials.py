"""The batches that an export is verified on."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pipeline.data.encoders.ops import NUMPY
from pipeline.exporting.interface import Interface
from pipeline.ir.values import to_ports
from pipeline.runtime.packed import Arrays, sample_count, take
from pipeline.runtime.signature import NUMPY_TYPES, Field, Signature

MOST_ROWS, FEWEST_ROWS, MOST_VALUES = 64, 4, 500_000
TEXTS = ("one", "Two words", "naïve café, 東京 🙂")
DATES = ("2013-01-31 06:00", "2024-02-29 23:59", "1999-12-31 00:00")


@dataclass(frozen=True)
class TrialBatch:
    """One batch, in the form that each engine takes."""

    name: str
    samples: int
    feed: Arrays  # for the file
    arrays: Arrays  # encoded, for torch
    real: bool  # rows of the user's, as they are


def rows_wanted(signature: Signature) -> int:
    """How many rows to verify on: fewer where a row is as large as an image."""
    values = sum(field.size for field in signature.inputs if field.kind == "dense")
    return max(FEWEST_ROWS, min(MOST_ROWS, MOST_VALUES // max(values, 1)))


def trials(interface: Interface, feed: Arrays, real: bool) -> Iterator[TrialBatch]:
    """The given rows, then other batch sizes and sequence lengths made from them."""
    fields = interface.signature.inputs
    count = sample_count(fields[0], feed)
    few = np.arange(-1, -4, -1) % count
    feeds = {"the sample": feed, "a batch of one": take(fields, feed, [0]), "a batch of three": take(fields, feed, few)}
    unchanged = set(feeds) if real else set()
    if any(None in field.lengths for field in fields):
        feeds["a batch of shorter sequences"] = take(fields, feed, few[:2], lambda lengths: (lengths + 1) // 2)
        feeds["a batch of longer sequences"] = take(fields, feed, few[:2], lambda lengths: 2 * lengths + 1)
    for name, each in feeds.items():
        values = interface.encode(NUMPY, each)
        arrays = {port: array for key, value in values.items() for port, array in to_ports(key, value).items()}
        yield TrialBatch(name, sample_count(fields[0], each), each, arrays, name in unchanged)


def made_up_rows(signature: Signature, count: int) -> Arrays:
    """Random rows, for a model whose data is not at hand.

    All sequences of a sample are equally long, so that any of them may be paired.
    """
    rng = np.random.default_rng(0)
    # For each sequence level, the lengths that inputs must have there.
    fixed = [{field.lengths[level] for field in signature.inputs if field.depth > level} - {None} for level in (0, 1)]
    arrays: Arrays = {}
    for field in signature.inputs:
        arrays |= _made_up(field, count, fixed, rng)
    return arrays


def _made_up(field: Field, count: int, fixed: list[set[int | None]], rng: np.random.Generator) -> Arrays:
    arrays = {}
    for level, tier in enumerate(field.tiers[: field.depth]):
        length = field.lengths[level] or next(iter(fixed[level]), None)
        lengths = np.full(count, length) if length else 2 + np.arange(count) % 4
        arrays[tier.counts] = lengths
        count = int(lengths.sum())
    if field.kind == "sparse":
        counts = arrays[f"{field.stem}.counts"] = rng.integers(1, 4, count)
        count = int(counts.sum())
        if field.valued:
            arrays[f"{field.stem}.values"] = rng.random(count, np.float32)
    data: np.ndarray
    if field.kind in ("dense", "number"):
        data = rng.random((count, *field.shape))
    elif field.kind in ("ids", "sparse"):
        data = rng.integers(field.size, size=count)
    else:
        data = rng.choice(field.choices or (DATES if field.date else TEXTS), count)
    if field.kind == "text":
        encoded = [each.encode() for each in data]
        arrays[f"{field.stem}.counts"] = np.array([len(each) for each in encoded])
        data = np.array([*b"".join(encoded)])
    return arrays | {field.data.name: data.astype(NUMPY_TYPES[field.data.datatype])}
