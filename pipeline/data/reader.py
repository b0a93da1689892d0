"""From files to the values of some inputs: the columns to read, their checks, and their encoders."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.compiler.schema.column_names import unescape_dots
from pipeline.compiler.schema.data import Series
from pipeline.data.batch import Batch, Layout, layout_of
from pipeline.data.cells.numbers import is_missing
from pipeline.data.cells.packing import pack
from pipeline.data.chunk import CHUNK_BYTES, KEPT, Chunk, Result
from pipeline.data.columns import Column
from pipeline.data.encoders import Encoders
from pipeline.data.encoders.ops import NUMPY
from pipeline.data.errors import RowLog, Substitution, error_subject, in_lists, quoted, refuse_any
from pipeline.data.events import as_lists, with_histories
from pipeline.data.files import open_table, read_chunks
from pipeline.data.files.memory import DataSource
from pipeline.data.files.parts import FilePart
from pipeline.data.files.table import Table
from pipeline.data.series import in_time_order, windowed
from pipeline.data.sorting import sorted_chunks
from pipeline.ir.graph import Pairing
from pipeline.ir.values import Value, from_ports, to_ports

Raw = Mapping[Column, Value]


@dataclass(frozen=True)
class Rows:
    """A batch, with what it was made from."""

    batch: Batch
    columns: Raw  # as an exported graph takes them
    kept: dict[str, pa.Array]


class Reader:
    """Reads, checks and encodes the columns of some of a model's inputs."""

    def __init__(self, encoders: Encoders, inputs: Iterable[str], pairings: Iterable[Pairing] = ()) -> None:
        self.encoders, self.reading = encoders, encoders.reading
        self.inputs = {name: encoders[name] for name in inputs}
        self.pairings = sorted(pairings, key=lambda pairing: pairing.a.axis)
        self._near_missed: set[str] = set()
        self.longest_history = max((each.declared.history or 0 for each in self.inputs.values()), default=0)
        self.columns: dict[Column, str] = {}  # each with what a message calls it
        for name, encoder in self.inputs.items():
            for column in encoder.columns:
                suffix = f" (column `{column.source}`)" if column.source != name else ""
                self.columns.setdefault(column, f"input `{name}`{suffix}")

    def chunks(
        self,
        paths: Sequence[DataSource | FilePart],
        log: RowLog,
        limit: int | None,
        also: Sequence[str] = (),
        every_row: bool = False,
        last: Mapping[str, int] | None = None,
        with_inputs: bool = True,
    ) -> Iterator[Chunk]:
        """Read the inputs' columns, and those in `also`. With `every_row`, as to predict, no row is left out.

        `last` has, by split, how many events to mark at the end of each series.
        Without `with_inputs`, the inputs' columns are not read, but still tell the header from a title.
        """
        dropped = [] if every_row else [unescape_dots(name) for name in self.reading.drop_missing or ()]
        series = self.reading.series if last else self._series(paths[0])
        names = [column.source if series else column.name for column in self.columns]
        names += [series.time, *(series.group or ())] if series else []
        expected = tuple(dict.fromkeys([*names, *also, *dropped]))
        names = list(expected if with_inputs else dict.fromkeys([*also, *dropped]))

        def read(log: RowLog) -> Iterator[Chunk]:
            tables = (self._table(path, expected) for path in paths)
            return _first_rows(read_chunks(tables, self.reading, names, log), limit)

        chunks = (_with_values_in(dropped, chunk, log) for chunk in read(log))
        if not series:
            return chunks
        if last or self.longest_history:
            ordered = in_time_order(chunks, self.columns, series, log, every_row)
            samples = with_histories(ordered, self.columns, self.longest_history, last or {})
            samples = sorted_chunks(map(self._with_lists, samples), []) if every_row else samples
        else:
            # Rows are kept or left out alike, whichever of the model's inputs are read.
            steps = [each.steps for encoder in self.encoders.inputs.values() for each in encoder.columns if each.steps]
            samples = windowed(chunks, self.columns, steps, series, log, every_row)
        # Sorting turns cells into text, so kept columns come from a second reading.
        return _with_kept(samples, read(RowLog())) if any(name.startswith(KEPT) for name in names) else samples

    def _with_lists(self, chunk: Chunk) -> Chunk:
        return replace(chunk, cells={name: as_lists(each, self.longest_history) for name, each in chunk.cells.items()})

    def _table(self, source: DataSource | FilePart, expected: tuple[str, ...]) -> Table:
        if isinstance(source, FilePart):
            return self._open_last(source.path, expected).only(source)
        return self._open(source, expected)

    def _open(self, path: DataSource, expected: tuple[str, ...]) -> Table:
        return open_table(path, self.reading, expected, self.encoders.rules)

    @cached_property
    def _open_last(self) -> Callable[[DataSource, tuple[str, ...]], Table]:
        """The parts of a file share one reading of its header."""
        return lru_cache(maxsize=1)(self._open)

    def _series(self, path: DataSource | FilePart) -> Series | None:
        """The series options, if there are windows or horizons to make. A file may hold them already."""
        stepped = tuple(column.name for column in self.columns if column.steps)
        if self.reading.series and stepped and not all(map(self._table(path, stepped).has, stepped)):
            return self.reading.series
        return None

    def pack(self, chunk: Chunk, log: RowLog) -> Iterator[tuple[Chunk, Raw]]:
        """The chunk's valid rows, with their raw columns."""
        return self._valid_parts(chunk, self._raw, log)

    def encode(self, chunk: Chunk, log: RowLog) -> Iterator[Batch]:
        return (batch for _, _, batch in self._encode_and_count(chunk, log))

    def rows(self, chunk: Chunk, log: RowLog, size: int, keep: Sequence[str] = (), ahead: int = 1) -> Iterator[Rows]:
        """Batches of at most `size` rows. `ahead` of them are converted at once, which saves calls for each column."""
        names = {column: f"column{number}" for number, column in enumerate(self.columns)}
        layout = layout_of({name: column.type for column, name in names.items()})
        has_images = any(column.image for column in self.columns)
        for valid, raw, batch in self._encode_and_count(chunk, log, size if has_images else size * ahead):
            ports = {
                port: np.asarray(array)
                for column in raw
                for port, array in to_ports(names[column], raw[column]).items()
            }
            self._warn_of_near_misses(valid, raw, log)
            packed = Batch(ports, len(valid), layout)
            for start in range(0, len(valid), size):
                arrays = packed.slice(start, start + size).arrays
                columns = {column: from_ports(name, raw[column].type, arrays) for column, name in names.items()}
                kept = {name: valid.cells[KEPT + name][start : start + size] for name in keep}
                yield Rows(batch.slice(start, start + size), columns, kept)

    def _warn_of_near_misses(self, chunk: Chunk, raw: Raw, log: RowLog) -> None:
        for column, value in raw.items():
            spellings = chunk.notation(column.name).rule.categories
            has_unknown = log.substituted.get((Substitution.UNKNOWN, column.source), (0, 0))[0]
            if column.kind != "category" or not spellings or not has_unknown or column.source in self._near_missed:
                continue
            if pair := spellings.near_miss(value.data.unique().to_pylist()):
                self._near_missed.add(column.source)
                found, known = map(quoted, pair)
                log.warn(f"`{column.source}` has {found}, which is unknown to the model; it was trained on {known}")

    def _encode_and_count(
        self, chunk: Chunk, log: RowLog, size: int | None = None
    ) -> Iterator[tuple[Chunk, Raw, Batch]]:
        for valid, (raw, values) in self._valid_parts(chunk, self._encoded, log, size):
            self._count_substitutions(raw, values, log)
            arrays = {port: array for name, value in values.items() for port, array in to_ports(name, value).items()}
            yield valid, raw, Batch(arrays, len(valid), self.layout)

    def _count_substitutions(self, raw: Raw, values: Mapping[str, Value], log: RowLog) -> None:
        """A column that several inputs read is counted once."""
        missing = {column: _count_missing(column, value) for column, value in raw.items() if column.optional}
        unknown = {}
        for name, encoder in self.inputs.items():
            for column, (count, total) in zip(encoder.columns, encoder.count_unknown(values[name]), strict=False):
                empty = missing[column][0] if column.kind == "category" else 0  # these have the unknown id too
                unknown[column.counted_as] = count - empty, total - empty
        for name, counts in {column.counted_as: counts for column, counts in missing.items()}.items():
            log.substitute(Substitution.MISSING, name, *counts)
            log.counts.add(name, "missing", *counts)
        for name, counts in unknown.items():
            log.substitute(Substitution.UNKNOWN, name, *counts)
            log.counts.add(name, "unknown", *counts)
        numbers = [column for column in raw if column.kind in ("number", "dense") and not column.image]
        for name, column in {column.counted_as: column for column in numbers}.items():
            log.counts.add_numbers(name, raw[column].data)

    def _valid_parts(
        self, chunk: Chunk, convert: Callable[[Chunk], Result], log: RowLog, size: int | None = None
    ) -> Iterator[tuple[Chunk, Result]]:
        # A chunk of paths is small until its images are decoded.
        pixels = sum(column.size for column in self.columns if column.image)
        size = size or max(1, CHUNK_BYTES // pixels if pixels else len(chunk))
        for start in range(0, len(chunk), size):
            valid, result = chunk.slice(start, start + size).valid_rows(convert, log)
            if len(valid):
                yield valid, result

    def _raw(self, chunk: Chunk) -> Raw:
        raw, chunk = {}, self._with_lists(chunk)
        for column, subject in self.columns.items():
            with error_subject(subject):
                raw[column] = pack(chunk.cells[column.name], column, chunk.notation(column.name))
        for name, encoder in self.inputs.items():
            first, *others = encoder.columns
            for other, axis in itertools.product(others, range(len(first.lengths))):
                with error_subject(f"the columns `{first.name}` and `{other.name}` of input `{name}` go step by step,"):
                    _require_equal(raw[first].lengths, raw[other].lengths[axis], axis)
        return raw

    def _encoded(self, chunk: Chunk) -> tuple[Raw, dict[str, Value]]:
        raw = self._raw(chunk)
        values = {
            name: each.input_value(NUMPY, [raw[column] for column in each.columns])
            for name, each in self.inputs.items()
        }
        for pairing in self.pairings:
            _check_pairing(pairing, values)
        return raw, values

    @cached_property
    def layout(self) -> Layout:
        return layout_of({name: encoder.type for name, encoder in self.inputs.items()})


def _count_missing(column: Column, value: Value) -> tuple[int, int]:
    """How many of a raw column's values are missing, and of how many."""
    if column.kind == "category":
        sizes = pc.binary_length(value.data).to_numpy()
    elif value.counts is not None:
        sizes = value.counts
    else:
        return int(np.count_nonzero(value.data != value.data)), value.data.size
    return len(sizes) - int(np.count_nonzero(sizes)), len(sizes)


def _with_kept(samples: Iterator[Chunk], originals: Iterator[Chunk]) -> Iterator[Chunk]:
    """The samples with the kept columns of `originals`, which has the same rows in other chunks."""
    original = None
    for chunk in samples:
        while len(chunk):
            original = original or next(originals)
            count = min(len(chunk), len(original))
            kept = {name: cells[:count] for name, cells in original.cells.items() if name.startswith(KEPT)}
            head = chunk.slice(0, count)
            yield replace(head, cells=head.cells | kept)
            chunk, original = chunk.slice(count, len(chunk)), original.slice(count, len(original))


def _check_pairing(pairing: Pairing, values: Mapping[str, Value]) -> None:
    """Check two sequences that meet step by step. Lengths that layers make are checked as the network runs."""
    a, b = (pairing.a, pairing.b) if pairing.a.origin in values else (pairing.b, pairing.a)
    if a.origin not in values:
        return
    lengths = values[a.origin].lengths
    if (
        b.origin in values
        and a.axis == b.axis
        and all(map(np.array_equal, lengths[: a.axis], values[b.origin].lengths))
    ):
        other = values[b.origin].lengths[b.axis]
    elif b.length:
        other = np.full(len(lengths[a.axis]), b.length)
    else:
        return
    with error_subject(f"input `{a.origin}` and `{b.origin}` meet step by step in `{pairing.layer}`,"):
        _require_equal(lengths, other, a.axis)


def _require_equal(lengths: Sequence[np.ndarray], other: np.ndarray, axis: int) -> None:
    own = lengths[axis]
    with in_lists(*lengths[:axis]):
        refuse_any(own != other, lambda at: f"but their lengths differ: {own[at]} and {other[at]} steps")


def _first_rows(chunks: Iterator[Chunk], limit: int | None) -> Iterator[Chunk]:
    for chunk in chunks:
        yield chunk if limit is None else chunk.slice(0, limit)
        if limit is not None and (limit := limit - len(chunk)) <= 0:
            return


def _with_values_in(columns: Sequence[str], chunk: Chunk, log: RowLog) -> Chunk:
    for name in columns:
        missing = is_missing(chunk.cells[name], chunk.notation(name))
        log.drop(f"with no `{name}`", int(missing.sum()))
        chunk = chunk.filter(~missing)
    return chunk
