"""Which files a spec names, and which rows of its training files are held out."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.compiler.schema.data import Split
from pipeline.compiler.spec import Spec
from pipeline.data.cells.dates import start_time, times
from pipeline.data.cells.scalars import to_mask, words
from pipeline.data.chunk import Chunk
from pipeline.data.encoders.statistics import Reservoir
from pipeline.data.encoders.vocabulary import usual_spelling
from pipeline.data.errors import RowLog, error_subject
from pipeline.data.events import HELD
from pipeline.data.files import find_files
from pipeline.data.folds import RandomSplit
from pipeline.data.series import REACH, TIME
from pipeline.data.spellings import number_key
from pipeline.syntax.diagnostics import Diagnostic, PipelineError
from pipeline.syntax.tree import refuse

SPLITS = ("train", "validation", "test")


def files_of(spec: Spec, split: str) -> list[Path]:
    """The files of a split. There are none if it is cut from the training files, or is not in the spec."""
    given = getattr(spec.data, split)
    if split == "train" and not given:
        refuse("the spec has no training data", spec.locate("data"), "Name it:  data: {train: FILE}")
    patterns = [given] if isinstance(given, str) else given if isinstance(given, list) else []
    at = spec.locate("data", split)
    return list(dict.fromkeys(path for each in patterns for path in find_files(spec.path(each, "data", split), at)))


def no_training_rows(spec: Spec, log: RowLog) -> PipelineError:
    notes = [each.message.capitalize() + "." for each in log.close()]
    if log.read and spec.data.held_out:
        notes.append(f"Of {log.read:,} rows read, the rest are held out for {' and '.join(spec.data.held_out)}.")
    return PipelineError(Diagnostic("there are no rows to train on", spec.locate("data", "train"), tuple(notes)))


def split_chunks(
    chunks: Iterator[Chunk],
    rules: Mapping[str, Split],
    starts: Mapping[str, float],
    random: Mapping[str, RandomSplit],
    log: RowLog,
) -> Iterator[tuple[str, Chunk]]:
    """The chunks' rows, each with the name of their split. A row's split depends on no seed."""
    for chunk in chunks:
        chunk, when = chunk.valid_rows(lambda rows: {name: _times(rows, rules[name]) for name in starts}, log)
        free = np.ones(len(chunk), bool)
        for name, rule in rules.items():
            if name in starts:
                held = when[name] >= starts[name]
                reach = chunk.cells[REACH].to_numpy() if REACH in chunk.cells else when[name]
                barred = (when[name] >= starts[name] - rule.gap) | (reach >= starts[name])
                log.drop(f"in the gap before the {name} rows", int((free & barred & ~held).sum()))
            elif rule.last:
                held = barred = to_mask(chunk.cells[HELD + name])
            else:
                held = barred = _matching(chunk, rule) if rule.where else random[name].holds_out(chunk)
            yield name, chunk.filter(free & held)
            free &= ~barred
        yield "train", chunk.filter(free)


def _times(chunk: Chunk, rule: Split) -> np.ndarray:
    if TIME in chunk.cells:  # a series is split by its own time
        return chunk.cells[TIME].to_numpy()
    with error_subject(f"the time `{rule.time}`"):
        return times(chunk.cells[rule.time or ""], chunk.notation(rule.time or ""))


def starts_of_splits(spec: Spec, sampled_times: Callable[[Split], Reservoir]) -> dict[str, float]:
    """The first held-out time of each split that is by time. Validation comes just before test."""
    starts: dict[str, float] = {}
    rules = spec.data.held_out
    for name, rule in rules.items():
        if rule.start is not None:
            starts[name] = start_time(rule.start, spec.data.reading, spec.locate("data", name, "start"))
        elif rule.time and rule.fraction:
            ordered = sampled_times(rule).column(0)
            shares_time = "test" in starts and rules["test"].time == rule.time
            end = int(np.searchsorted(ordered, starts["test"] - rules["test"].gap)) if shares_time else len(ordered)
            count = max(1, round(rule.fraction * len(ordered)))
            starts[name] = ordered[max(0, end - count)] if len(ordered) else 0
    return starts


def valid_times(chunk: Chunk, rule: Split, log: RowLog) -> np.ndarray:
    """[rows, 1]: the time of each row that has one."""
    return chunk.valid_rows(lambda rows: _times(rows, rule), log)[1][:, None]


def _matching(chunk: Chunk, rule: Split) -> np.ndarray:
    matches = np.ones(len(chunk), bool)
    for name, values in (rule.where or {}).items():
        cells, wanted = words(chunk.cells[name], chunk.notation(name)), set(map(usual_spelling, values))
        numbers = set(filter(None, map(number_key, wanted)))
        spellings = [
            cell for cell in cells.unique().to_pylist() if usual_spelling(cell) in wanted or _whole_key(cell) in numbers
        ]
        matches &= to_mask(pc.is_in(cells, pa.array(spellings, pa.string())))
    return matches


def _whole_key(cell: str) -> str | None:
    """`3.00` is the fold 3, but the version `1.10` is not `1.1`."""
    key = number_key(cell)
    return key if key and key.endswith(".") else None
