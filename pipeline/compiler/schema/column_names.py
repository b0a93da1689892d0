"""Names of columns as a spec writes them: `a..b` is a range, and `a.\\.b` is the one column `a..b`."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator

from pipeline.ir.options import OneOrMore

MAX_RANGE = 100_000

_NUMBERED = re.compile(r"(.*?)(\d{1,18})(\D*)\.\.\1(\d{1,18})\3", re.ASCII)


def range_ends(name: str) -> tuple[str, str] | None:
    """The ends of a range that only the file's header can fill in, such as `temp..visibility`."""
    first, _, last = name.partition("..")
    return (first.strip(), last.strip()) if first and last else None


def expand_ranges(names: Iterable[str]) -> list[str]:
    """Write out each numbered range: `c08..c10` is `c08`, `c09` and `c10`."""
    found = []
    for name in names:
        if not (match := _NUMBERED.fullmatch(name)):
            found.append(name)
            continue
        stem, first, ending, last = match.groups()
        if not 0 <= int(last) - int(first) < MAX_RANGE:
            raise ValueError(f"has the range `{name}`, which should count up through at most {MAX_RANGE:,} columns")
        found += [f"{stem}{number:0{len(first)}}{ending}" for number in range(int(first), int(last) + 1)]
    return found


def escape_dots(name: str) -> str:
    """A column's name, written so that it is not taken for a range."""
    return re.sub(r"\.(?=\.)", r".\\", name) if range_ends(name) else name


def unescape_dots(name: str) -> str:
    return re.sub(r"(?<=\.)\\(?=\.)", "", name)


@lru_cache(maxsize=1 << 12)
def folded(name: str) -> str:
    """A name without its case and separators: `Tail Number`, `tail_number` and `tailNumber` are one column."""
    return re.sub(r"[\s_\ufeff\u200b]|(?<=\w)-", "", name).casefold()


ColumnNames = Annotated[OneOrMore[str], AfterValidator(expand_ranges)]
