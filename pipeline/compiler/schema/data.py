"""The `data` section. Paths are relative to the spec."""

import codecs
import re
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pipeline.compiler.schema.column_names import ColumnNames, folded
from pipeline.compiler.schema.inputs import FileName, Word, Words
from pipeline.ir.options import NonNegative, OneOrMore, Options, Size

SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
CALENDAR_STEP = re.compile(r"([1-9]\d{0,3}) *(bd|mo|q|y)")  # business days, months, quarters and years
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
ENDINGS = {
    ".csv": "csv", ".tsv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".parquet": "parquet",
    ".pq": "parquet", ".libsvm": "libsvm", ".svm": "libsvm", ".xlsx": "xlsx", ".xlsm": "xlsx",
    ".xls": "xlsx", ".ods": "xlsx",
}  # fmt: skip


def file_ending(path: PurePath) -> str:
    """The suffix that tells a file's format: `.csv` for `rows.CSV.gz`."""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()


def _seconds(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    if not (match := re.fullmatch(rf"(\d+\.?\d*) *({'|'.join(SECONDS)})", given)):
        raise ValueError(f"should be a number with one of the units {', '.join(SECONDS)}, as in `48h`")
    return float(match[1]) * SECONDS[match[2]]


def _step(given: Any) -> Any:
    if isinstance(given, str) and (match := CALENDAR_STEP.fullmatch(given)):
        return match[1] + match[2]
    try:
        length = _seconds(given)
    except ValueError:
        raise ValueError(f"should be a number with one of the units {', '.join(SECONDS)}, bd, mo, q, y") from None
    if type(length) not in (int, float) or length <= 0:
        raise ValueError("should be a length of time above 0, as in `1h` or `1mo`")
    return float(length)


def _delimiter(given: str) -> str:
    character = {"tab": "\t", "\\t": "\t", "space": " "}.get(given, given)
    if len(character) != 1 or not character.isascii() or character in '\0\r\n"':
        raise ValueError("should be one character, `tab` or `space`")
    return character


def _encoding(name: str) -> str:
    try:
        "".encode(codecs.lookup(name).name)
    except LookupError:
        raise ValueError("is not a text encoding; common ones are utf-8, utf-16 and cp1252") from None
    return name


Duration = Annotated[NonNegative, BeforeValidator(_seconds, json_schema_input_type=float | str)]
Share = Annotated[float, Field(ge=0, lt=1, strict=True)]
Files = FileName | Annotated[list[FileName], Field(min_length=1)]


class Split(Options):
    """Rows to hold out of the training files."""

    fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The share to hold out: of the rows, of the groups, or of the latest rows."""
    group: OneOrMore[str] | None = None
    """Rows that agree in these columns stay on one side."""
    stratify: OneOrMore[str] | None = None
    """Each value of these columns, such as a class, has the same share of its rows held out."""
    folds: Annotated[int, Field(ge=2, le=1000)] | None = None
    """In place of `fraction`: deal the rows or the groups into this many folds, and hold out one."""
    fold: Annotated[int, Field(ge=1)] | None = None
    """Which of the `folds`, counted from 1."""
    time: str | None = None
    """Hold out the latest rows by this column. With `data.series`, its time is the default."""
    start: float | str | None = None
    """In place of `fraction`: the first time that is held out."""
    gap: Duration = 0
    """Leave out the rows for this long before the held-out time, as in `48h`."""
    where: dict[str, OneOrMore[Word]] | None = None
    """Hold out the rows that have one of these values in each of these columns, as in `{fold: [3, 4]}`."""
    last: Size | None = None
    """Hold out the last so many events of each series of `data.series`, but never its first."""

    @model_validator(mode="after")
    def _has_one_rule(self) -> Self:
        if sum(each is not None for each in (self.fraction, self.folds, self.start, self.where, self.last)) != 1:
            raise ValueError("needs exactly one of `fraction`, `folds`, `start`, `where` and `last`")
        if bool(self.folds) != bool(self.fold) or (self.fold or 0) > (self.folds or 0):
            raise ValueError("needs both `folds` and a `fold` among them, as in `{folds: 5, fold: 1}`")
        if self.stratify and (self.group or self.where or self.last or self.is_by_time):
            raise ValueError("can `stratify` only a random split of rows, and not one by `group`, `time` or `where`")
        if self.folds and self.is_by_time:
            raise ValueError("has `folds`, which are random, so it cannot be by `time`")
        if bool(self.group) + bool(self.where) + bool(self.last) + self.is_by_time > 1:
            raise ValueError("should split in one way: by `group`, by `time`, by `where` or by `last`")
        return self

    @property
    def columns(self) -> list[str]:
        """Those that decide where a row goes."""
        return list(self.group or self.stratify or self.where or filter(None, [self.time]))

    @property
    def is_by_time(self) -> bool:
        return bool(self.time or self.gap or self.start is not None)


class Series(Options):
    """How rows form time series, for the inputs that have `window`, `ahead` or `history`."""

    time: str
    """The column that orders the rows: dates, or numbers."""
    group: OneOrMore[str] | None = None
    """Rows that agree in these columns are one series."""
    every: Annotated[float | str, BeforeValidator(_step)] | None = None
    """The length of a step, as in `1h`, `1bd` (Monday to Friday), `1mo`, `1q` or `1y`.
    A step that has no row repeats the one before. By default a row is a step."""

    @property
    def calendar_step(self) -> tuple[int, str] | None:
        """The count and the unit of a step whose length varies."""
        match = CALENDAR_STEP.fullmatch(str(self.every))
        return (int(match[1]), match[2]) if match else None

    def keeps_apart(self, split: Split) -> bool:
        """Whether no sample on one side of the split can have seen the answers of the other."""
        columns = split.group or split.where
        return set(columns) <= set(self.group or ()) if columns else bool(split.last) or split.time == self.time


class Reading(Options):
    """How files are read. A trained model keeps these options, for the files that it is given later."""

    format: Literal["csv", "jsonl", "parquet", "libsvm"] | None = None
    """For files whose names do not tell. The default is `csv`, which has any delimiter."""
    columns: ColumnNames | None = None
    """The names of the columns of a file that has no header, as in `[label, i1..i13, c1..c26]`."""
    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = None
    """By default, whichever of comma, semicolon, tab and `|` gives the columns that the spec reads."""
    quotes: bool = True
    """Whether `"` encloses a cell, or is a character like any other."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where a column does not show it. The other mark then stands between thousands."""
    dates: str | None = None
    """How dates are written, where that is ambiguous, as in `"%d/%m/%Y"`; `"%s"` is Unix seconds."""
    missing: dict[str, OneOrMore[Word]] | OneOrMore[Word] | None = None
    """More ways to write a missing value, as in `["?", -999]`, or by column, as in `{age: unknown}`."""
    encoding: Annotated[str, AfterValidator(_encoding)] = "utf-8"
    """Of text files."""
    drop_missing: ColumnNames | None = None
    """In training and evaluation, leave out the rows that have no value in one of these columns."""
    bad_rows: NonNegative = 0
    """How many wrong rows may be left out and reported: a count or, below 1, a share."""
    series: Series | None = None
    """How rows form time series."""

    def missing_in(self, column: str) -> list[str]:
        """What `missing` lists for a column."""
        if not isinstance(self.missing, dict):
            return self.missing or []
        return [mark for name, marks in self.missing.items() if folded(name) == folded(column) for mark in marks]


class Data(Reading):
    train: Files | None = None
    """A file, a folder, a pattern such as `logs/*.tsv.gz`, or a list of them."""
    validation: Share | Files | Split | None = None
    """Files, or the share or the rows to hold out of `train`. It guides early stopping and tuning."""
    test: Share | Files | Split | None = None
    """The same, for the final figures."""
    classes: dict[str, FileName | Words] = {}
    """Class names for an output, as a file or a list. An output has those of its label without this."""
    bucket_by_length: bool = False
    """In training, make batches of sequences of similar length."""
    cache: FileName | None = None
    """A folder that keeps encoded rows from one run to the next. Without it, they are in a temporary file."""

    @model_validator(mode="after")
    def _leaves_training_rows(self) -> Self:
        if sum(split.fraction or 0 for split in self.held_out.values()) >= 1:
            raise ValueError("holds out all rows for `validation` and `test`")
        for name, split in self.held_out.items():
            if split.is_by_time and not split.time:
                raise ValueError(f"needs `{name}.time`, the column to split by")
            if split.last and not (self.series and self.series.group):
                raise ValueError(f"has `{name}.last`, which needs a `series` with a `time` and a `group`")
            if self.series and not self.series.keeps_apart(split):
                raise ValueError(f"has a `series`, whose windows overlap; split `{name}` by its `time` or its `group`")
        test, validation = (self.held_out.get(name) for name in ("test", "validation"))
        if test and test.is_by_time and validation and validation.last:
            raise ValueError("holds out the latest rows for `test`, so `validation` cannot have the `last` ones")
        return self

    @property
    def reading(self) -> Reading:
        return Reading.model_construct(**{key: getattr(self, key) for key in Reading.model_fields})

    @property
    def held_out(self) -> dict[str, Split]:
        """The splits that are cut from the training files, `test` first. A time series is cut by time by default."""
        found = {}
        for name, given in (("test", self.test), ("validation", self.validation)):
            split = Split(fraction=given) if given and isinstance(given, float) else given
            if isinstance(split, Split):
                if self.series and not (split.columns or split.folds or split.last):
                    split = split.model_copy(update={"time": self.series.time})
                found[name] = split
        return found
