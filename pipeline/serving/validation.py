"""Checking a request's tensors before the graph sees them. A wrong length would shift the rows of its neighbours."""

import re
from datetime import datetime
from itertools import pairwise

import numpy as np

from pipeline.data.batch import offsets_of
from pipeline.runtime.packed import Arrays, sample_count
from pipeline.runtime.signature import Field, Signature
from pipeline.serving.limits import Limits, RequestError
from pipeline.serving.rows import describe

DATE = re.compile(rb"\d{4}-\d\d-\d\d($|[T ]\d\d:\d\d)")


def require_row_count(count: int, limits: Limits) -> None:
    if count > limits.rows:
        raise RequestError(f"the request has {count:,} rows, and the limit is {limits.rows:,} (--max-rows)", 413)


def validate(signature: Signature, arrays: Arrays, limits: Limits) -> None:
    """Check lengths, limits and values. `arrays` has every input tensor, with its datatype and fixed axes."""
    first = signature.inputs[0]
    samples = sample_count(first, arrays)
    require_row_count(samples, limits)
    if not samples:
        raise RequestError("the request has no rows")
    for field in signature.inputs:
        items, source = samples, f"`{first.name}` has {samples} rows"
        for level, tier in enumerate(field.tiers):
            for tensor in tier.tensors:
                if len(arrays[tensor.name]) != items:
                    raise RequestError(f"`{tensor.name}` has {len(arrays[tensor.name])} items, but {source}")
            if tier.counts:
                counts = arrays[tier.counts].tolist()  # Python's integers cannot overflow
                _check_counts(field, level, counts, arrays, limits)
                items = sum(counts)
                source = f"`{tier.counts}` adds up to {items}"
        _check_values(field, arrays)
    for a, b in signature.equal_lengths:
        if arrays[a].tobytes() != arrays[b].tobytes():
            raise RequestError(f"`{a}` and `{b}` must be equal, because their sequences meet step by step")


def _check_counts(field: Field, level: int, counts: list[int], arrays: Arrays, limits: Limits) -> None:
    """Check one level's lengths."""
    if not counts:
        return
    least, most = min(counts), max(counts)
    if least < 0:
        raise _wrong(field, arrays, level, counts.index(least), f"has a length of {least}")
    if level < field.depth and (fixed := field.lengths[level]) and not least == most == fixed:
        odd = most if least == fixed else least
        raise _wrong(field, arrays, level, counts.index(odd), f"has {odd} steps, and must have {fixed}")
    if level == field.depth and field.kind == "sparse":
        return
    unit = "steps" if level < field.depth else "bytes"
    if most > limits.length:
        what = f"has {most:,} {unit}, and the limit is {limits.length:,} (--max-length)"
        raise _wrong(field, arrays, level, counts.index(most), what, 413)
    if most * len(counts) > limits.steps:
        size = f"{len(counts):,} sequences of up to {most:,} {unit}"
        message = f"`{field.name}` has {size}, and the limit on the product is {limits.steps:,} (--max-steps)"
        raise RequestError(message, 413)


def _check_values(field: Field, arrays: Arrays) -> None:
    data, last = arrays[field.data.name], len(field.tiers) - 1
    if field.kind in ("ids", "sparse") and data.size:
        unsigned = data.view(np.uint64)  # a negative id is then a huge one
        if unsigned[place := unsigned.argmax()] >= field.size:
            raise _wrong(field, arrays, last, place, f"has the id {data[place]}, outside 0 to {field.size - 1}")
    elif field.kind == "category" and (field.choices or not field.optional):
        for row, text in enumerate(data.tolist()):
            if not text and not field.optional:
                raise _wrong(field, arrays, last, row, "is missing")
            if text and field.choices and text not in field.choices:
                raise _wrong(field, arrays, last, row, f"has {describe(text)}, which is not one of its classes")
    elif field.date:
        for row, (start, stop) in enumerate(pairwise(offsets_of(arrays[f"{field.stem}.counts"]).tolist())):
            if (stop > start or not field.optional) and not _is_date(data[start:stop].tobytes()):
                raise _wrong(field, arrays, field.depth, row, "must be a date, as in 2013-01-31 or 2013-01-31T06:00")
    if field.valued or field.kind in ("dense", "number"):
        numbers = arrays[f"{field.stem}.values"] if field.valued else data
        good = ~np.isinf(numbers) if field.optional else np.isfinite(numbers)
        if np.count_nonzero(good) < good.size:
            cell = np.unravel_index(good.argmin(), good.shape)
            what = "is missing, or NaN" if np.isnan(numbers[cell]) else "has a number that is too large for float32"
            raise _wrong(field, arrays, last, cell[0], what)


def _is_date(text: bytes) -> bool:
    """Whether it is an ISO 8601 date with dashes. The graph reads digits by position, so no other form will do."""
    try:
        return bool(DATE.match(text) and datetime.fromisoformat(text.decode()))
    except ValueError:
        return False


def _wrong(
    field: Field, arrays: Arrays, level: int, place: int | np.intp, what: str, status: int = 400
) -> RequestError:
    """An error that names the row of the item at `place` in the field's tier `level`."""
    for tier in reversed(field.tiers[:level]):
        place = offsets_of(arrays[tier.counts or ""]).searchsorted(place, "right") - 1
    return RequestError(f"row {place + 1}: `{field.name}` {what}", status)
