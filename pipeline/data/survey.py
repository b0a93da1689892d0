"""Infers the type of each column of a table from its first rows, for `init`."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.compiler.schema.data import Reading
from pipeline.data.cells.dates import looks_like_date, parse_dates, unix_time
from pipeline.data.cells.lists import holds_lists, is_list, items_of
from pipeline.data.cells.numbers import are_numerals, numbers
from pipeline.data.cells.scalars import MISSING, MISSING_WORDS, as_text, is_numeric, words
from pipeline.data.chunk import Chunk
from pipeline.data.encoders.vocabulary import in_order, usual_spelling
from pipeline.data.errors import CellError, RowLog, error_subject, file_error, quoted
from pipeline.data.files import find_sources, open_table, read_chunks
from pipeline.data.files.memory import DataSource
from pipeline.data.notation import Notation

SURVEYED_BYTES = 32 << 20
MOST_NUMBERED_CLASSES = 10
MOST_CLASSES = 1000
SAMPLED_CELLS = 5000  # an even sample, which decides whether a column is numeric

Role = Literal["number", "amount", "category", "date", "text", "tags", "vector", "pairs", "image", "unused"]

_MISSING_MARK = r"(?i)^(\W+|unknown|missing|n\.a\.|#.*)$"
_DOTTED_CODE = r"^\d+(\.\d+){2,}$"
_WITH_UNIT = r"^[-+]?\d[\d.,]* ?(?P<unit>[^\d.,][^\d]{0,8}\d?)$"
_TIME_NAME = re.compile(r"(?i:time|date|epoch|seen|created|updated|(^|[\W_])(ts|at|when)$)|[a-z]At$")
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|zip|zipcode|postcode|code|index))$|[a-z](Id|ID)$|^Unnamed: ")


@dataclass(frozen=True)
class ColumnGuess:
    column: str
    role: Role  # an amount is a number with a long tail
    options: dict[str, Any] = field(default_factory=dict)  # of an input that reads it
    reason: str = ""  # why it is unused
    distinct: int = 0  # the number of different values
    has_missing: bool = False


@dataclass(frozen=True)
class Target:
    column: str
    classes: list[str] | None = None
    mean: float = 0.0
    deviation: float = 1.0
    counts: list[int] = field(default_factory=list)  # of the rows of each class


@dataclass(frozen=True)
class Survey:
    guesses: list[ColumnGuess]
    target: Target
    rows: int
    is_whole: bool  # there are no more rows than these
    missing: list[str] | dict[str, list[str]]  # for `data.missing`: marks such as `?` in columns of numbers


def survey(source: DataSource, target: str, reading: Reading) -> Survey:
    path, paths = Path(str(source)), find_sources(source)
    table = open_table(paths[0], reading, [target])
    if table.names:
        target = table.names[table.positions([target])[target]]
    log, chunks, size = RowLog(reading.bad_rows), list[Chunk](), 0
    for chunk in read_chunks(paths, reading, [name for name in table.names if name], log):
        cells = {name: words(as_text(array), chunk.notation(name)) for name, array in chunk.cells.items()}
        chunks.append(Chunk(cells, chunk.places, chunk.files))
        if (size := size + sum(array.nbytes for array in cells.values())) > SURVEYED_BYTES:
            break
    if not chunks:
        raise file_error(path, "the file has no rows")
    head = chunks[0].concat(*chunks[1:])
    marks = list(dict.fromkeys(mark for array in head.cells.values() for mark in _missing_marks(array)))

    def blanked(array: pa.Array) -> pa.Array:
        return pc.if_else(pc.is_in(array, pa.array(marks, pa.string())), "", array)

    # Among words, `unknown` is a class like any other.
    marks_are_classes = not _are_numerals(_present(blanked(head.cells[target])))

    def guess_all(rows: Chunk) -> tuple[list[ColumnGuess], Target]:
        guesses = []
        for name, array in rows.cells.items():
            with error_subject(f"the column `{name}`"):
                if name == target:
                    found = _target(name, array if marks_are_classes else blanked(array), rows.notation(name), path)
                else:
                    guesses.append(_guess_column(name, blanked(array), rows.notation(name)))
        return guesses, found

    head, (guesses, found) = head.valid_rows(guess_all, log)
    categorical = {guess.column for guess in guesses if guess.role == "category"}
    if marks_are_classes:
        categorical.add(target)
    missing = _missing_option(head, marks, categorical, reading)
    return Survey(guesses, found, len(head), size <= SURVEYED_BYTES, missing)


def _missing_option(
    head: Chunk, marks: list[str], categorical: set[str], reading: Reading
) -> list[str] | dict[str, list[str]]:
    """`data.missing`: the given marks and those found, by column if one is also a value of a `categorical` column."""
    found = {
        name: array.filter(pc.is_in(array, pa.array(marks, pa.string()))).unique().to_pylist()
        for name, array in head.cells.items()
    }
    if not any(found[name] for name in categorical) and not isinstance(reading.missing, dict):
        return [*(reading.missing or ()), *marks]
    by_column = {name: reading.missing_in(name) + ([] if name in categorical else found[name]) for name in found}
    return {name: each for name, each in by_column.items() if each}


def _present(array: pa.Array) -> pa.Array:
    return array.filter(pc.invert(pc.is_in(pc.utf8_lower(array), pa.array(MISSING))))


def _share(cells: pa.Array, pattern: str) -> float:
    return pc.mean(pc.match_substring_regex(cells, pattern)).as_py() or 0.0


def _missing_marks(array: pa.Array) -> list[str]:
    """The marks for a missing value, such as `?` or `unknown`, if a column has one or two and else only numbers."""
    distinct = _present(array).unique()
    is_mark = pc.match_substring_regex(distinct, _MISSING_MARK)
    marks, others = distinct.filter(is_mark), distinct.filter(pc.invert(is_mark))
    return marks.to_pylist() if 0 < len(marks) <= 2 < len(others) and _are_numerals(others) else []


def _are_numerals(cells: pa.Array) -> bool:
    """Whether a column is numbers. A few other cells are mistakes, to be reported; `007` and `2.10.3` are codes."""
    sample = cells[:: 1 + len(cells) // SAMPLED_CELLS]
    if not len(sample) or are_numerals(sample).mean() <= 0.95 or _share(cells, r"^0\d"):
        return False
    return bool(are_numerals(cells.filter(pc.match_substring_regex(cells, _DOTTED_CODE)).unique()).all())


def _target(name: str, array: pa.Array, notation: Notation, path: Path) -> Target:
    cells = _present(array)
    if _are_numerals(cells):
        values = numbers(array, notation)
        values = values[np.isfinite(values)]
        is_plain = not _share(cells, r"[^-+\d.,]")
        if len(np.unique(values)) > MOST_NUMBERED_CLASSES or (values != values.round()).any() or not is_plain:
            return Target(name, None, float(values.mean()), float(values.std()))
    else:
        cells = array.filter(pc.invert(pc.is_in(array, pa.array(MISSING_WORDS))))
    counts = Counter[str]()
    for each in cells.value_counts().to_pylist():
        counts[usual_spelling(each["values"])] += each["counts"]
    classes = in_order(list(counts))
    units = pc.struct_field(pc.extract_regex(cells.unique(), _WITH_UNIT), "unit").drop_null()
    if len(units) > max(MOST_NUMBERED_CLASSES, 0.9 * len(classes)) and len(units.unique()) <= 3:
        message = f"the target `{name}` has numbers with a unit, as in {quoted(cells[0])}"
        raise file_error(path, message, "Take the unit out of the cells. Only currencies and `%` are read.")
    if not 2 <= len(classes) <= min(MOST_CLASSES, max(50, 0.9 * len(cells))) or holds_lists(array):
        message = f"the target `{name}` has {len(classes):,} different value{'s' * (len(classes) != 1)}"
        fix = f"A target is a number, or one of 2 to {MOST_CLASSES:,} classes that each have several rows."
        raise file_error(path, f"{message} in {len(cells):,} rows", fix)
    return Target(name, classes, counts=[counts[each] for each in classes])


def _guess_column(name: str, array: pa.Array, notation: Notation) -> ColumnGuess:
    cells = _present(array)
    distinct = len(cells.unique())
    guess = _guess_role(name, array, cells, distinct, notation)
    return replace(guess, distinct=distinct, has_missing=len(cells) < len(array))


def _guess_role(name: str, array: pa.Array, cells: pa.Array, distinct: int, notation: Notation) -> ColumnGuess:
    """`cells` are those of `array` that are not missing."""
    if distinct == 0 or (distinct == 1 and len(cells) == len(array)):
        return ColumnGuess(name, "unused", reason="it never changes")
    if _share(cells, r"^[\[{].*[\]}]$") == 1:
        return _guess_list(name, cells)
    first = cells[:100].to_pylist()
    is_unix_time = _TIME_NAME.search(name) and not notation.reading.dates and all(map(unix_time, first))
    if is_unix_time or np.mean([looks_like_date(cell, notation) for cell in first]) > 0.95:
        return _guess_date(name, array, notation)
    if _are_numerals(cells) and not _IDENTIFIER.search(name):
        return _guess_number(name, numbers(array, notation))
    if _share(cells, r"(?i)\.(png|jpe?g|bmp|gif|webp|tiff?)$") == 1 and (notation.folder / str(cells[0])).is_file():
        return ColumnGuess(name, "image")
    for separator in "|;":
        if _share(cells, re.escape(separator)) > 0.2 and _share(cells, r"[.!?]( |$)") < 0.2:
            return ColumnGuess(name, "tags", {"split": separator})
    if distinct > max(20, len(cells) / 10) and _share(cells, r"\S\s+\S|[\x{3040}-\x{9fff}]{4}") > 0.5:
        return ColumnGuess(name, "text")
    if distinct > max(20, 0.9 * len(cells)):
        return ColumnGuess(name, "unused", reason="nearly every row has its own")
    return ColumnGuess(name, "category")


def _guess_number(name: str, values: np.ndarray) -> ColumnGuess:
    values = values[np.isfinite(values)]
    if len(values) > 20 and (np.diff(values) == 1).all():
        return ColumnGuess(name, "unused", reason="it counts the rows")
    skew = np.mean((values - values.mean()) ** 3) / (values.std() ** 3 or 1)
    return ColumnGuess(name, "amount" if skew > 3 and values.min() >= 0 and values.max() > 10 else "number")


def _guess_date(name: str, array: pa.Array, notation: Notation) -> ColumnGuess:
    dates = [date for date in parse_dates(array, notation)[0] if date]
    seen = {"month": [d.month for d in dates], "weekday": [d.weekday() for d in dates], "hour": [d.hour for d in dates]}
    # Nothing is learned about a month that no row has, and the next month is the likeliest to be asked about.
    fewest = {"month": 12, "weekday": 2, "hour": 2}
    if parts := [part for part, values in seen.items() if len(set(values)) >= fewest[part]]:
        return ColumnGuess(name, "date", {"date": parts})
    return ColumnGuess(name, "date", {"type": "dense", "date": ["elapsed"], "fill": "median", "quantiles": 16})


def _guess_list(name: str, cells: pa.Array) -> ColumnGuess:
    try:
        lengths, items = items_of(cells)
    except CellError:
        return ColumnGuess(name, "unused", reason="it is not a JSON list of values")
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
