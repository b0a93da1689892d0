"""Joining, cutting and rearranging the samples of packed tensors."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from pipeline.data.batch import offsets_of
from pipeline.runtime.signature import Field

MERGED_BATCH_ROWS = 256  # by default, a server merges requests up to this many rows

Arrays = dict[str, np.ndarray]  # by tensor name


def sample_count(field: Field, arrays: Mapping[str, np.ndarray]) -> int:
    return len(arrays[field.tiers[0].tensors[0].name])


def join(batches: Sequence[Arrays]) -> Arrays:
    if len(batches) == 1:
        return batches[0]
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def split(fields: Iterable[Field], arrays: Arrays, samples: Sequence[int]) -> list[Arrays]:
    """Cut a batch into consecutive ones with these numbers of samples."""
    if len(samples) == 1:
        return [arrays]
    parts: list[Arrays] = [{} for _ in samples]
    first = offsets_of(np.array(samples, np.int64)).tolist()
    for field in fields:
        bounds = first
        for tier in field.tiers:
            for tensor in tier.tensors:
                whole = arrays[tensor.name]
                for part, start, stop in zip(parts, bounds, bounds[1:], strict=False):
                    part[tensor.name] = whole[start:stop]
            if tier.counts:
                bounds = offsets_of(arrays[tier.counts])[bounds].tolist()
    return parts


def take(
    fields: Iterable[Field],
    arrays: Mapping[str, np.ndarray],
    samples: Sequence[int] | np.ndarray,
    resize: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Arrays:
    """The chosen samples. `resize` gives sequences of free length new lengths, by cutting or repeating their steps."""
    taken: Arrays = {}
    for field in fields:
        chosen = np.asarray(samples, np.int64)
        for level, tier in enumerate(field.tiers):
            taken |= {tensor.name: arrays[tensor.name][chosen] for tensor in tier.tensors}
            if tier.counts:
                old = new = taken[tier.counts]
                if resize and level < field.depth and not field.lengths[level]:
                    new = taken[tier.counts] = np.where(old > 0, resize(old), 0)
                starts = offsets_of(arrays[tier.counts])[chosen]
                positions = np.arange(new.sum()) - offsets_of(new)[:-1].repeat(new)
                chosen = starts.repeat(new) + positions % old.repeat(new)  # the items of the next tier
    return taken
