"""The `inputs` section: the type of each input, and the columns that it is built from."""

import itertools
from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, StrictInt, model_validator

from pipeline.compiler.schema.column_names import ColumnNames, range_ends, unescape_dots
from pipeline.ir.options import Abbreviated, OneOrMore, Options, Positive, Size, listed
from pipeline.ir.sizes import symbolic
from pipeline.ir.types import Level, Type
from pipeline.layers.classes import flag_as_word

DatePart = Literal["year", "quarter", "month", "day", "weekday", "day_of_year", "hour", "minute", "elapsed"]
# The least value of each part, and the number of values.
DATE_RANGES = {
    "quarter": (1, 4), "month": (1, 12), "day": (1, 31), "weekday": (0, 7), "day_of_year": (1, 366), "hour": (0, 24),
    "minute": (0, 60),
}  # fmt: skip
MAX_WINDOW = 100_000

# Each of these turns a column into ids in its own way, so an input has at most one.
ID_MAKERS = ("vocabulary", "classes", "hash", "buckets", "date", "tokenizer")
_ENCODING_OPTIONS = (
    *ID_MAKERS, "fill", "clip", "log", "standardize", "quantiles", "split", "tokenize", "max_length", "image",
)  # fmt: skip
_TYPES_OF_OPTION = {
    "dense": ("shape", "standardize", "quantiles", "log", "clip", "image"),
    "sparse": ("values",),
    "ids or sparse": ("vocabulary", "classes", "hash", "buckets", "tokenize", "split"),
}


def _unique(words: list[str]) -> list[str]:
    word, times = Counter(words).most_common(1)[0]
    if times > 1:
        raise ValueError(f"has `{word}` more than once")
    return words


Word = Annotated[str, BeforeValidator(flag_as_word, json_schema_input_type=str | float | bool)]
Words = Annotated[list[Word], Field(min_length=1), AfterValidator(_unique)]
FileName = Annotated[str, Field(strict=True, min_length=1)]


class Vocabulary(Options):
    """The words that get an id. By default they are counted in the training rows, and the commonest comes first."""

    min_count: Size = 1
    """A word that is rarer than this in the training rows is unknown."""
    max_size: Size | None = None
    """Keep at most this many words, for each column."""
    file: FileName | None = None
    """Take the words from a file instead: one on each line, in the order of their ids."""
    unknown: Annotated[StrictInt, Field(ge=0)] | str | None = None
    """The id or the word, of those in `file`, that unknown words get. By default they get an id after the last."""
    of: str | None = None
    """Share the vocabulary of this other input. Where it is counted, the words of both count."""

    @model_validator(mode="after")
    def _is_counted_or_given(self) -> Self:
        if self.of and self.model_fields_set != {"of"}:
            raise ValueError(f"is that of `{self.of}`, so its other options belong there")
        if self.file and (self.min_count > 1 or self.max_size):
            raise ValueError("takes its words from `file`, so `min_count` and `max_size` do not apply")
        if self.unknown is not None and not self.file:
            raise ValueError("has `unknown`, which names an entry of a `file`")
        return self


class Subwords(Options):
    """A pretrained model's tokenizer. It adds the model's special tokens, which count towards `max_length`."""

    file: FileName
    """A `tokenizer.json`."""
    gives: Literal["tokens", "segments"] = "tokens"
    """`segments` gives, for each token, which text of a pair it is from."""


class ImageOptions(Options):
    """How an image becomes pixels, in the order of these keys. After resizing, its centre is cropped to `shape`."""

    resize: Size | tuple[Size, Size] | None = None
    """The length of the shorter side, which keeps the proportions, or `[height, width]`. By default, as in `shape`."""
    resample: Literal["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"] = "bilinear"
    """Pillow's filter for resizing."""
    mean: Annotated[tuple[float, ...], BeforeValidator(listed)] = (0.0,)
    """Subtracted from the pixels, which run from 0 to 1: one number, or one for each channel."""
    std: Annotated[tuple[Positive, ...], BeforeValidator(listed)] = (1.0,)
    """What they are then divided by."""

    @property
    def normalizes(self) -> bool:
        return (self.mean, self.std) != ((0.0,), (1.0,))


class PluginEncoder(Abbreviated):
    """An encoder from another package. Any other key is one of that encoder's options."""

    model_config = ConfigDict(extra="allow")
    main_key = "name"

    name: str
    """Its name in the entry point group `pipeline.encoders`."""


class Input(Options):
    type: Literal["dense", "ids", "sparse"]
    """A row is a vector of numbers, one id, or a few ids out of many."""
    size: Size | None = None
    """The width of a dense or sparse row, or the number of different ids. Not needed where the columns decide it."""
    shape: OneOrMore[Size] | None = None
    """In place of `size`, for an image: channels first."""
    sequence: bool | Literal["nested"] = False
    """Each sample has a list of rows or, if nested, a list of such lists."""
    values: bool = False
    """Sparse entries have a value each."""

    columns: ColumnNames | None = Field(None, alias="from")
    """The column, or the columns, to read; `a..b` is a range. The default is the input's own name."""
    window: Annotated[int, Field(gt=0, le=MAX_WINDOW)] | None = None
    """A sequence of the last so many steps of `data.series`, ending with the row itself."""
    ahead: Annotated[int, Field(gt=0, le=MAX_WINDOW)] | None = None
    """The value so many steps later in `data.series`. With `window`, the window ends there."""
    history: Annotated[int, Field(gt=0, le=MAX_WINDOW)] | None = None
    """A sequence of up to so many earlier events of `data.series`, oldest first, without the row itself."""

    fill: float | Literal["mean", "median", "indicator"] | None = None
    """What a missing number becomes. Without this, it is an error. `indicator` gives 1 for it, and 0 for any other."""
    clip: tuple[float | None, float | None] | None = None
    """The least and the greatest value, as `[0, 100]` or `[null, 100]`."""
    log: bool = False
    """After clipping, take `log(1 + |x|)`, and keep the sign."""
    standardize: bool | Literal["robust"] = False
    """Last, subtract the training rows' mean and divide by their standard deviation. `robust` takes their median and
    interquartile range, and then bends outliers smoothly to within ±3."""
    quantiles: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """In place of `standardize`: a rank from 0 to 1, linear within this many equally full bins of the training rows."""
    moments_of: str | None = None
    """Give the mean and the deviation of this column over the training rows of the series that `from` names."""

    vocabulary: FileName | Words | Vocabulary | None = Field(None, examples=["auto"])
    """Give each category or token an id, with one more for unknown ones: `auto`, a file, a list or a mapping."""
    classes: FileName | Words | None = Field(None, examples=["auto"])
    """A label's class names: `auto` (sorted), a file or a list. Any other value is an error."""
    hash: Size | None = None
    """Hash each category or token to one of this many ids."""
    buckets: Annotated[list[float], Field(min_length=1)] | Annotated[int, Field(ge=2, le=10_000)] | None = None
    """The id is the count of these edges that a number reaches. A count gives that many equally full buckets."""
    date: OneOrMore[DatePart] | None = None
    """The parts of a date to use, as numbers in a dense input and otherwise as ids. `elapsed` is days since 1970."""
    split: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    """A cell holds several categories, with this character between them."""
    tokenize: Literal["words", "spaces", "characters"] | None = None
    """Cut text into lower-case words without punctuation, at white space only, or into characters."""
    tokenizer: FileName | Subwords | None = None
    """Cut text into a pretrained model's subwords, by its `tokenizer.json`. Two columns are read as a pair."""
    max_length: Size | None = None
    """Keep only the first so many tokens of a cell."""
    image: bool | ImageOptions = False
    """The column holds paths of images, relative to the data file. They are resized to `shape`, from 0 to 1."""
    encoder: PluginEncoder | None = None
    """An encoder from another package, in place of the options above: its name, or a mapping with its options."""

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.size and self.shape:
            raise ValueError("has both `size` and `shape`; give one")
        if self.history and (self.window or self.ahead):
            raise ValueError("has `history`, so it cannot have `window` or `ahead`")
        if self.moments_of:
            defaults = Input.model_fields
            others = [key for key, value in self if value != defaults[key].default]
            if self.type != "dense" or self.part_count > 1 or set(others) - {"type", "columns", "moments_of"}:
                raise ValueError("has `moments_of`, which goes only with `type: dense` and one column in `from`")
            return self
        if self.encoder:
            if given := [key for key in _ENCODING_OPTIONS if getattr(self, key) != Input.model_fields[key].default]:
                raise ValueError(f"has `encoder`, which replaces `{given[0]}`; give one")
            return self
        self._check_options()
        self._check_columns()
        implied = self._implied_size()
        if implied and self.size and implied != self.size:
            raise ValueError(f"has `size: {self.size}`, but its columns and options give {implied}; leave `size` out")
        if not (self.size or self.shape or implied or self.id_maker or self.has_header_range):
            options = "`from`" if self.type == "dense" else "one of `vocabulary`, `classes`, `hash` and `buckets`"
            raise ValueError(f"needs `size`, or {options}")
        return self

    def _check_options(self) -> None:
        for types, options in _TYPES_OF_OPTION.items():
            for option in options:
                if getattr(self, option) and self.type not in types:
                    raise ValueError(f"is `{self.type}`, but `{option}` needs the type {types}")
        makers = [f"`{option}`" for option in ID_MAKERS if getattr(self, option)]
        if len(makers) > 1 and not (len(makers) == 2 and self.buckets and self.classes):
            raise ValueError(f"has {' and '.join(makers)}; give one")
        if self.values and makers:
            raise ValueError(f"has `values`, but {makers[0]} gives ids without values")
        if self.fill is not None and self.type != "dense" and not self.buckets:
            raise ValueError("has `fill`, which is for numbers; a missing category is unknown, with no need to fill it")
        if self.split and self.tokenize:
            raise ValueError("has `split` and `tokenize`; give one")
        if self.tokenizer:
            self._check_tokenizer()
        elif self.has_tokens and not (self.vocabulary or self.hash):
            raise ValueError("needs `vocabulary` or `hash`, to give its tokens ids")
        if self.max_length and not self.has_tokens:
            raise ValueError("has `max_length`, which needs `tokenize`, `tokenizer` or `split`")
        if self.clip and self.clip[0] is not None and self.clip[1] is not None and self.clip[0] >= self.clip[1]:
            raise ValueError("has a `clip` whose least value is not below its greatest")
        if isinstance(self.buckets, list) and any(a >= b for a, b in itertools.pairwise(self.buckets)):
            raise ValueError("has `buckets` whose edges do not increase")
        if self.buckets and self.classes == "auto":
            raise ValueError("has `buckets`, so `classes` should list a name for each")
        if self.buckets and isinstance(self.classes, list) and len(self.classes) != self.ids_per_part()[0]:
            raise ValueError(f"has {self.ids_per_part()[0]} buckets, but {len(self.classes)} `classes`")
        for part in self.date or ():
            if self.type != "dense" and part not in DATE_RANGES:
                raise ValueError(f"has the date part `{part}`, which has no fixed range; put it in a dense input")
        if self.standardize and self.quantiles:
            raise ValueError("has `standardize` and `quantiles`; give one")
        if self.fill == "indicator" and (self.buckets or self.clip or self.log or self.standardize or self.quantiles):
            raise ValueError("has `fill: indicator`, which leaves no number for its other options to work on")
        if self.image and not (self.shape and len(self.shape) == 3 and self.shape[0] in (1, 3, 4)):
            raise ValueError("has `image`, so it needs `shape: [channels, height, width]` with 1, 3 or 4 channels")
        if isinstance(self.image, ImageOptions):
            self._check_image(self.image)

    def _check_tokenizer(self) -> None:
        if self.type != "ids":
            raise ValueError(f"is `{self.type}`, but `tokenizer` needs the type ids, with `sequence: true`")
        if self.split or self.tokenize:
            raise ValueError(f"has `tokenizer` and `{'split' if self.split else 'tokenize'}`; give one")
        if self.part_count > 2 or self.has_header_range:
            raise ValueError("has `tokenizer`, so it should read one column, or a pair of them")

    def _check_image(self, image: ImageOptions) -> None:
        assert self.shape
        channels, *sides = self.shape
        if not {len(image.mean), len(image.std)} <= {1, channels}:
            message = f"needs one number in `image.mean` and `image.std`, or one for each of {channels} channels"
            raise ValueError(message)
        resized = [image.resize] * 2 if isinstance(image.resize, int) else image.resize or sides
        if any(side < cropped for side, cropped in zip(resized, sides, strict=True)):
            raise ValueError(f"has an `image.resize` that is smaller than the {sides} to be cropped from it")
        for key in ("standardize", "quantiles", "log", "clip", "fill") if image.normalizes else ():
            if getattr(self, key) is not Input.model_fields[key].default:
                raise ValueError(f"has `image.mean` or `image.std`, which replace `{key}`")

    def _check_columns(self) -> None:
        several = self.part_count > 1 or self.has_header_range
        if self.shape and (several or self.date) and not self.has_header_range and self.part_count != self.width:
            raise ValueError(f"has a `shape` of {self.width} values, but its columns give {self.part_count}")
        if several and (self.image or self.classes):
            raise ValueError(f"has `{'image' if self.image else 'classes'}`, so it should read one column")
        if several and self.type != "dense" and not self.id_maker:
            raise ValueError("reads several columns, so it needs `vocabulary`, `hash` or `buckets`")
        if self.adds_level and self.depth <= self.has_rows_as_steps:
            raise ValueError("gives several ids for a row, so it needs `type: sparse`, or one more `sequence` level")
        if self.has_rows_as_steps and self.depth - self.adds_level > 1:
            option = "window" if self.window else "history"
            raise ValueError(f"has `{option}`, whose steps are rows, and so cannot be a nested sequence")

    @property
    def id_maker(self) -> str | None:
        """The option that turns its columns into ids."""
        return "buckets" if self.buckets else next((key for key in ID_MAKERS if getattr(self, key)), None)

    def column_names(self, name: str) -> list[str]:
        """The columns that the input `name` reads, as files call them. A range through the header is one item."""
        return [unescape_dots(each) for each in self.columns] if self.columns else [name]

    @property
    def offsets(self) -> range:
        """The steps of its series that it reads, counted from the sample's own row."""
        if self.history:
            return range(-self.history, 0)
        last = self.ahead or 0
        return range(last - (self.window or 1) + 1, last + 1)

    @property
    def has_rows_as_steps(self) -> bool:
        return bool(self.window or self.history)

    @property
    def vocabulary_owner(self) -> str | None:
        """The other input whose vocabulary it shares."""
        return self.vocabulary.of if isinstance(self.vocabulary, Vocabulary) else None

    @property
    def has_tokens(self) -> bool:
        return bool(self.split or self.tokenize or self.tokenizer)

    @property
    def has_header_range(self) -> bool:
        return any(map(range_ends, self.columns or ()))

    @property
    def part_count(self) -> int:
        """A part is a column, or one part of a column's dates."""
        return len(self.columns or [""]) * len(self.date or [""])

    @property
    def width(self) -> int:
        """The declared size; 0 where there is none."""
        return Type(self.type, tuple(self.shape or [self.size or 0])).size

    @property
    def depth(self) -> int:
        return 2 if self.sequence == "nested" else int(self.sequence or self.has_rows_as_steps)

    @property
    def adds_level(self) -> bool:
        """Whether its innermost sequence is made of one row's tokens or parts."""
        if self.encoder:
            return False
        return self.type == "ids" and (self.has_tokens or self.part_count > 1 or self.has_header_range)

    def ids_per_part(self) -> list[int]:
        """For one column, where the options alone decide it. A missing date and an unknown word have the last id."""
        if self.date:
            return [DATE_RANGES[part][1] + 1 for part in self.date]
        if self.buckets:
            return [len(self.buckets) + 1 if isinstance(self.buckets, list) else self.buckets]
        if isinstance(self.vocabulary, list):
            return [len(self.vocabulary) + 1]
        return [len(self.classes)] if isinstance(self.classes, list) else []

    def _implied_size(self) -> int | None:
        if self.moments_of:
            return 2
        if self.hash or self.has_header_range or self.encoder:
            return self.hash
        if self.type != "dense":
            return sum(self.ids_per_part()) * len(self.columns or [""]) or None
        if self.part_count > 1 or self.date:
            return self.part_count
        # One column may hold a list of numbers.
        picks_cells = self.columns or self.has_rows_as_steps or self.ahead
        is_transformed = self.standardize or self.quantiles or self.log or self.clip or self.fill is not None
        return 1 if (picks_cells or is_transformed) and not self.width else None

    def static_type(self, name: str, fitted_size: int | None) -> Type:
        """`fitted_size` comes from fitted encoders. Without it, a size that waits on data is symbolic."""
        lengths = [self.window, None][: self.depth]
        if self.adds_level and not self.has_tokens and not self.has_header_range:
            lengths[-1] = self.part_count
        levels = tuple(Level(name, axis, length) for axis, length in enumerate(lengths))
        size = self.size or self._implied_size() or fitted_size or symbolic(name)
        return Type(self.type, tuple(self.shape or [size]), levels, valued=self.values, name=name)
