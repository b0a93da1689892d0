"""The `report` section."""

from pipeline.ir.options import OneOrMore, Options


class Report(Options):
    segments: OneOrMore[str] | None = None
    """Columns by whose values `report.html` breaks the scores down. The model need not read them."""
    importance: bool = True
    """Whether `report.html` has the permutation importance of the columns."""
