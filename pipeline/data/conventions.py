"""Learning from a spec's files how each column writes numbers, dates and hashed ids."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from pipeline.compiler.spec import Spec
from pipeline.data.cells.dates import observe_dates
from pipeline.data.cells.lists import holds_lists, items_of
from pipeline.data.cells.numbers import numbers, observe_numbers
from pipeline.data.cells.scalars import is_text, words
from pipeline.data.encoders import Encoders
from pipeline.data.errors import AmbiguousCell, CellError, RowLog
from pipeline.data.files import open_table
from pipeline.data.notation import ColumnRule, Conventions, Notation
from pipeline.data.spellings import HashSpellings
from pipeline.data.splits import SPLITS, files_of
from pipeline.syntax.diagnostics import PipelineError

LEARNED_CELLS = 10_000  # of a column, from which its units and the spelling of its ids are taken


def with_conventions(spec: Spec, encoders: Encoders, known: Encoders | None) -> Encoders:
    """Add the conventions that the start of the data shows. A hashed column of `known` keeps its spellings."""
    rules = encoders.rules_for_learning()
    hashed = encoders.hashed_columns() - (known.hashed_columns() if known else set())
    rules = {name: rule for name, rule in rules.items() if rule.is_number or rule.is_date or name in hashed}
    conventions, spellings = dict[str, Conventions](), dict[str, HashSpellings]()
    with suppress(PipelineError):  # whatever is wrong with a file is reported when its rows are read
        for path in (path for split in SPLITS if rules for path in files_of(spec, split)):
            for name, notation, cells in _read_start(path, encoders, rules):
                conventions.setdefault(name, Conventions()).update(_notable(notation))
                if name in hashed and name not in spellings:
                    spellings[name] = _hash_spellings(cells[:LEARNED_CELLS], notation)
            if not any(each.to_json() for each in conventions.values()):
                break  # the first file is written plainly; a later one that is not must show so itself
    notable = {name: each for name, each in conventions.items() if each.to_json()}
    return replace(
        encoders,
        conventions={**encoders.conventions, **notable},
        hash_spellings={**encoders.hash_spellings, **spellings},
    )


def _read_start(
    path: Path, encoders: Encoders, rules: Mapping[str, ColumnRule]
) -> list[tuple[str, Notation, pa.Array]]:
    """Each column's notation and some cells. Past the first chunk, it reads only while some cell is ambiguous."""
    table = open_table(path, encoders.reading, rules, rules)
    table.chunk_bytes //= 8  # most columns show their notation at once
    names = list(filter(table.has, rules))
    cells: dict[str, pa.Array] = {}
    undecided = names
    for chunk in table.read(names, RowLog(budget=float("inf"))):
        cells = cells or chunk.cells
        undecided = [name for name in undecided if not _observe(chunk.cells[name], chunk.notation(name))]
        if not undecided:
            break
    return [(name, table.file.notation(name), array) for name, array in cells.items()]


def _observe(cells: pa.Array, notation: Notation) -> bool:
    """Note what the cells show. Returns False if that leaves some of them ambiguous."""
    if notation.rule.is_date and observe_dates(cells, notation) and not notation.seen.date_orders:
        return False
    if notation.rule.is_number and is_text(cells):
        observe_numbers(cells, notation)
        try:
            numbers(cells[:LEARNED_CELLS], notation)
        except CellError as error:
            return not isinstance(error, AmbiguousCell) or bool(notation.reading.decimal)
    return True


def _notable(notation: Notation) -> Conventions:
    """The conventions to store. A decimal point is the default, and must not settle a later file's `1.250`."""
    seen = notation.seen
    if notation.point_may_group or seen.units - {"%"}:
        return seen
    return replace(seen, decimal_marks=seen.decimal_marks - {"."})


def _hash_spellings(cells: pa.Array, notation: Notation) -> HashSpellings:
    with suppress(CellError):
        while holds_lists(cells):
            cells = items_of(cells)[1]
        return HashSpellings.of(words(cells, notation))
    return HashSpellings()
