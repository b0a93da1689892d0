"""How one column writes its cells, which decides what `1.250` and `03/04/2024` mean.

Most cells can be read in one way only. For the others, three things count, all about the cell's own column: the spec's
options, what the training files showed, and what the file being read shows. If the last two disagree, the cell is
refused. No other column has a say.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from pipeline.compiler.schema.data import Reading
from pipeline.data.spellings import HashSpellings, Spellings

MarkRole = Literal["decimal", "thousands"]
DateOrder = Literal["day first", "month first"]
OTHER_MARK = {".": ",", ",": "."}
DURATION_UNITS = {"s", "ms", "us", "ns"}  # in which Arrow stores a duration


@dataclass
class Conventions:
    """What the cells of a column have shown. Those of the training files are stored with the model."""

    decimal_marks: set[str] = field(default_factory=set)
    thousands_marks: set[str] = field(default_factory=set)
    date_orders: set[DateOrder] = field(default_factory=set)
    units: set[str] = field(default_factory=set)  # currencies, `%`, and `DURATION_UNITS`

    def update(self, other: "Conventions") -> None:
        for key, found in vars(other).items():
            getattr(self, key).update(found)

    def to_json(self) -> dict[str, list[str]]:
        return {key: sorted(found) for key, found in vars(self).items() if found}

    def stated_roles(self, mark: str) -> set[MarkRole]:
        """The roles in which this mark itself has been seen."""
        seen: dict[MarkRole, set[str]] = {"decimal": self.decimal_marks, "thousands": self.thousands_marks}
        return {role for role, marks in seen.items() if mark in marks}

    def implied_roles(self, mark: str) -> set[MarkRole]:
        """The stated roles, and those that follow from the other mark's."""
        opposite: dict[MarkRole, MarkRole] = {"decimal": "thousands", "thousands": "decimal"}
        return self.stated_roles(mark) | {opposite[role] for role in self.stated_roles(OTHER_MARK[mark])}


@dataclass
class ColumnRule:
    """What a model knows about one column, whichever file it comes from."""

    source: str  # its name, or that of the column that a window is made from
    is_number: bool = False  # some input reads each cell as one number
    is_date: bool = False
    separator: str | None = None  # some input reads each cell as a text, and joins a list with this
    trained: Conventions | None = None  # None if there is no model yet, so that the file alone decides
    categories: Spellings | None = None
    hashed: HashSpellings | None = None


@dataclass
class Notation:
    """All that is needed to read the cells of one column of one file."""

    reading: Reading
    rule: ColumnRule
    folder: Path = Path()  # what the paths of images are relative to
    point_may_group: bool = False  # `1.250` may be 1250, as in a file with semicolons or a spreadsheet's text
    seen: Conventions = field(default_factory=Conventions)  # in this file, so far

    @cached_property
    def missing_words(self) -> list[str]:
        marks = self.reading.missing_in(self.rule.source)
        return [*marks, *(f"{each}.0" for each in marks)]

    @cached_property
    def missing_numbers(self) -> list[float]:
        return missing_numbers(self.reading, self.rule.source)

    def role_of(self, mark: str, in_amount: bool = False) -> MarkRole | None:
        """What `.` or `,` means before exactly three digits. None if that is unknown or contradicted."""
        if self.reading.decimal:
            return "decimal" if mark == self.reading.decimal else "thousands"
        shown, trained = self.seen.implied_roles(mark), self.rule.trained
        expected = trained.stated_roles(mark) if trained else set()
        point_is_usual = mark == "." and not self.point_may_group and not in_amount
        if point_is_usual and len(expected) != 1 and (trained or len(shown) != 1):
            expected = {"decimal"}
        possible = (shown & expected if shown else expected) if len(expected) == 1 else shown
        return next(iter(possible)) if len(possible) == 1 else None

    @property
    def date_order(self) -> DateOrder | None:
        """The order in a date such as 03/04/2024. None if that is unknown or contradicted."""
        orders = set(self.seen.date_orders)
        if self.rule.trained and len(self.rule.trained.date_orders) == 1:
            orders |= self.rule.trained.date_orders
        return orders.pop() if len(orders) == 1 else None

    def unit_warnings(self) -> Iterator[str]:
        """Units are dropped or applied cell by cell, so a change of unit would otherwise pass unseen."""
        name, trained = self.rule.source, self.rule.trained
        expected = trained.units if trained else self.seen.units
        if ("%" in expected) != ("%" in self.seen.units):
            where = "in the training data and not here" if "%" in expected else "here and not in the training data"
            yield f"the column `{name}` has percent signs {where}; 12.5% is read as 0.125"
        for unit in self.seen.units & DURATION_UNITS:
            yield f"the column `{name}` has durations, read in {unit}; tables differ in that, so convert it to numbers"
        currencies = sorted((expected | self.seen.units) - {"%"} - DURATION_UNITS)
        if len(currencies) > 1 and self.seen.units:
            yield f"the column `{name}` mixes the currencies {' and '.join(currencies)}, which are not converted"


def missing_numbers(reading: Reading, column: str) -> list[float]:
    """The numbers that `data.missing` lists for a column."""
    return [float(each) for each in reading.missing_in(column) if re.fullmatch(r"[-+]?\d+(\.\d*)?(e[-+]?\d+)?", each)]
