"""What the columns of an unknown table seem to hold, judged from its first rows."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.compiler.schema.data import Reading
from pipeline.data.cells.dates import looks_like_date, parse_dates
from pipeline.data.cells.lists import holds_lists, is_list, items_of
from pipeline.data.cells.scalars import MISSING, MISSING_WORDS, as_text, is_numeric, numbers, words
from pipeline.data.chunk import Chunk, File
from pipeline.data.encoders.vocabulary import in_order, usual_spelling
from pipeline.data.errors import CellError, RowLog, error_subject, file_error
from pipeline.data.files import find_files, open_table, read_chunks

SURVEYED_BYTES = 32 << 20
MOST_NUMBERED_CLASSES = 10
MOST_CLASSES = 1000

Role = Literal["number", "amount", "category", "date", "text", "tags", "vector", "pairs", "image", "unused"]

_NUMERAL = r"^[-+\x{2212}]?[.,]?\d[\d.,' \x{a0}\x{202f}]*([eE][-+]?\d+)?$"
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|zip|zipcode|postcode|code|index))$|[a-z](Id|ID)$|^Unnamed: ")


@dataclass(frozen=True)
class ColumnGuess:
    column: str
    role: Role  # an amount is a number with a long tail
    options: dict[str, Any] = field(default_factory=dict)  # of an input that reads it
    reason: str = ""  # why it is unused


@dataclass(frozen=True)
class Target:
    column: str
    classes: list[str] | None = None
    mean: float = 0.0
    deviation: float = 1.0


@dataclass(frozen=True)
class Survey:
    guesses: list[ColumnGuess]
    target: Target
    rows: int
    is_whole: bool  # there are no more rows than these
    missing: list[str]  # marks such as `?` in columns of numbers


def survey(path: Path, target: str, reading: Reading) -> Survey:
    paths = find_files(path)
    table = open_table(paths[0], reading, [target])
    if table.names:
        target = table.names[table.positions([target])[target]]
    log, chunks, size = RowLog(reading.bad_rows), list[Chunk](), 0
    for chunk in read_chunks(paths, reading, [name for name in table.names if name], log):
        cells = {name: words(as_text(array), chunk.file) for name, array in chunk.cells.items()}
        chunks.append(Chunk(cells, chunk.places, chunk.files))
        if (size := size + sum(array.nbytes for array in cells.values())) > SURVEYED_BYTES:
            break
    if not chunks:
        raise file_error(path, "the file has no rows")
    head = chunks[0].concat(*chunks[1:])
    missing = list(dict.fromkeys(mark for array in head.cells.values() for mark in _missing_marks(array)))

    def judge(rows: Chunk) -> tuple[list[ColumnGuess], Target]:
        guesses = []
        for name, array in rows.cells.items():
            blanked = pc.if_else(pc.is_in(array, pa.array(missing, pa.string())), "", array)
            with error_subject(f"the column `{name}`"):
                if name == target:
                    found = _target(name, blanked, rows.file)
                else:
                    guesses.append(_guess_role(name, blanked, rows.file))
        return guesses, found

    head, (guesses, found) = head.valid_rows(judge, log)
    return Survey(guesses, found, len(head), size <= SURVEYED_BYTES, missing)


def _present(array: pa.Array) -> pa.Array:
    return array.filter(pc.invert(pc.is_in(pc.utf8_lower(array), pa.array(MISSING))))


def _share(cells: pa.Array, pattern: str) -> float:
    return pc.mean(pc.match_substring_regex(cells, pattern)).as_py() or 0.0


def _missing_marks(array: pa.Array) -> list[str]:
    """One or two texts without a letter or a digit, or such as `unknown`, in a column that is otherwise numbers."""
    distinct = _present(array).unique()
    others = distinct.filter(pc.invert(pc.match_substring_regex(distinct, _NUMERAL)))
    are_marks = _share(others, r"(?i)^(\W+|unknown|missing|n\.a\.|#.*)$") == 1
    return others.to_pylist() if are_marks and len(others) <= 2 < len(distinct) - len(others) else []


def _are_numerals(cells: pa.Array) -> bool:
    """A few other cells among many numbers are mistakes, to be reported. `007` is not a number."""
    return _share(cells, _NUMERAL) > 0.95 and not _share(cells, r"^0\d")


def _target(name: str, array: pa.Array, file: File) -> Target:
    cells = _present(array)
    if _are_numerals(cells):
        values = numbers(array, file)
        values = values[np.isfinite(values)]
        if len(np.unique(values)) > MOST_NUMBERED_CLASSES or (values != values.round()).any():
            return Target(name, None, float(values.mean()), float(values.std()))
    else:
        cells = array.filter(pc.invert(pc.is_in(array, pa.array(MISSING_WORDS))))
    classes = in_order(list({usual_spelling(cell) for cell in cells.unique().to_pylist()}))
    if not 2 <= len(classes) <= MOST_CLASSES or holds_lists(array):
        message = f"the target `{name}` has {len(classes):,} different value{'s' * (len(classes) != 1)}"
        raise file_error(file.path, message, f"A target is a number, or one of 2 to {MOST_CLASSES:,} classes.")
    return Target(name, classes)


def _guess_role(name: str, array: pa.Array, file: File) -> ColumnGuess:
    cells = _present(array)
    distinct = len(cells.unique())
    all_differ = distinct > max(20, 0.9 * len(cells))
    if distinct == 0 or (distinct == 1 and len(cells) == len(array)):
        return ColumnGuess(name, "unused", reason="it never changes")
    if _share(cells, r"^[\[{].*[\]}]$") == 1:
        return _guess_list(name, cells)
    if np.mean([looks_like_date(cell, file) for cell in cells[:100].to_pylist()]) > 0.95:
        return _guess_date(name, array, file)
    if _are_numerals(cells) and not _IDENTIFIER.search(name):
        return _guess_number(name, numbers(array, file))
    if _share(cells, r"(?i)\.(png|jpe?g|bmp|gif|webp|tiff?)$") == 1 and (file.path.parent / str(cells[0])).is_file():
        return ColumnGuess(name, "image")
    for separator in "|;":
        if _share(cells, re.escape(separator)) > 0.2 and _share(cells, r"[.!?]( |$)") < 0.2:
            return ColumnGuess(name, "tags", {"split": separator})
    if distinct > max(20, len(cells) / 10) and _share(cells, r"\S\s+\S|[\x{3040}-\x{9fff}]{4}") > 0.5:
        return ColumnGuess(name, "text")
    return (
        ColumnGuess(name, "unused", reason="nearly every row has its own")
        if all_differ
        else ColumnGuess(name, "category")
    )


def _guess_number(name: str, values: np.ndarray) -> ColumnGuess:
    values = values[np.isfinite(values)]
    if len(values) > 20 and (np.diff(values) == 1).all():
        return ColumnGuess(name, "unused", reason="it counts the rows")
    skew = np.mean((values - values.mean()) ** 3) / (values.std() ** 3 or 1)
    return ColumnGuess(name, "amount" if skew > 3 and values.min() >= 0 and values.max() > 10 else "number")


def _guess_date(name: str, array: pa.Array, file: File) -> ColumnGuess:
    dates = [date for date in parse_dates(array, file)[0] if date]
    seen = {"month": [d.month for d in dates], "weekday": [d.weekday() for d in dates], "hour": [d.hour for d in dates]}
    if parts := [part for part, values in seen.items() if len(set(values)) > 1]:
        return ColumnGuess(name, "date", {"date": parts})
    return ColumnGuess(name, "unused", reason="its month, weekday and hour never change")


def _guess_list(name: str, cells: pa.Array) -> ColumnGuess:
    try:
        lengths, items = items_of(cells)
    except CellError:
        return ColumnGuess(name, "unused", reason="its lists are not JSON")
    if not holds_lists(cells) or not len(items):
        return ColumnGuess(name, "unused", reason="it is not a list")
    if holds_lists(items) or pa.types.is_nested(items.type):
        return _guess_pairs(name, items)
    if items.type == pa.string():
        return ColumnGuess(name, "tags", {"split": "|"})
    if lengths.min() == lengths.max():
        return ColumnGuess(name, "vector", {"size": int(lengths[0])})
    return ColumnGuess(name, "unused", reason="its lists differ in length; read it with `sequence: true`")


def _guess_pairs(name: str, items: pa.Array) -> ColumnGuess:
    """`[id, value]` pairs, as libsvm has."""
    if is_list(items) and is_numeric(items.flatten()) and (items_of(items)[0] == 2).all():
        ids = items.flatten().to_numpy(zero_copy_only=False)[::2]
        if ids.min() >= 0 and (ids == ids.round()).all():
            return ColumnGuess(name, "pairs", {"size": int(ids.max()) + 1})
    return ColumnGuess(name, "unused", reason="it is not a plain list")
