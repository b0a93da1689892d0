"""Opening data for a model: the splits of a spec, a file to evaluate on, or a file to predict."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from pipeline.compiler.data import label_leaks
from pipeline.compiler.spec import Spec
from pipeline.data.batch import Batch
from pipeline.data.cache import Cache
from pipeline.data.chunk import KEPT
from pipeline.data.dataset import Dataset
from pipeline.data.drift import ColumnCounts, ColumnDrift, ColumnProfile, Profile, Profiler
from pipeline.data.encoders import Encoders
from pipeline.data.errors import RowLog, file_error, listing, quoted
from pipeline.data.files import find_sources
from pipeline.data.files.memory import DataSource, source_of
from pipeline.data.reader import Reader, Rows
from pipeline.data.shares.passes import converted_rows, current_readers
from pipeline.data.shares.tasks import Chunks, RemoteBlocks, Results
from pipeline.data.splits import SPLITS, files_of, no_training_rows
from pipeline.data.spool import Spool
from pipeline.ir.graph import Graph, Pairing
from pipeline.layers.retrieval import ItemScores
from pipeline.syntax.diagnostics import Diagnostic

_CONVERTED_ROWS = 4096  # at a time, for prediction
_SAMPLED_ROWS = 200_000  # enough for a time series to have whole windows
_STATISTICS = TypeAdapter(tuple[dict[str, ColumnProfile], tuple[ColumnDrift, ...]], config={"defer_build": True})


@dataclass(frozen=True)
class Splits:
    train: Dataset
    validation: Dataset | None
    test: Dataset | None
    warnings: tuple[Diagnostic, ...]  # to be shown: what was left out or filled, and splits that are empty
    bad_rows: int
    profile: Profile = field(default_factory=dict)  # of the training rows
    # Training rows that other processes hold, each after the count of `train`'s blocks that come before them.
    remote: Sequence[tuple[int, RemoteBlocks]] = ()


@dataclass(frozen=True)
class _Classes:
    """The ids that a label has in some training rows."""

    label: str
    ids: np.ndarray


def open_splits(spec: Spec, encoders: Encoders, graph: Graph, limit: int | None = None) -> Splits:
    """Every row is checked and encoded now, once. `limit` reads only the first rows of each split's files."""
    reader = Reader(encoders, graph.inputs, graph.pairings)
    encoded = partial(_encoded, _training_history(spec, encoders, graph))
    for split in SPLITS:
        files_of(spec, split)  # a missing file is reported before any is read

    remote: list[tuple[int, RemoteBlocks]] = []

    def encode(spools: dict[str, Spool]) -> dict[str, Any]:
        log, profilers = RowLog(spec.data.bad_rows), {split: Profiler() for split in SPLITS}
        untrained = {name: np.ones(encoders[name].size, bool) for name in _fitted_labels(reader)}
        for source in SPLITS:
            for split, result in converted_rows(spec, source, reader, encoded, log, limit):
                match result:
                    case Batch():
                        spools[split].add(result)
                    case RemoteBlocks():
                        remote.append((spools[split].block_count, result))
                    case Profiler():
                        profilers[split].merge(result)
                    case _Classes(label, ids):
                        untrained[label][ids] = False
        for name, has_no_rows in untrained.items():
            if absent := [quoted(encoders[name].names[id]) for id in np.flatnonzero(has_no_rows)]:
                log.warn(f"no training row has the class {listing(absent)} of `{name}`, so the model cannot learn it")
        for message in encoders.spelling_warnings():
            log.warn(message, "If they are one, spell them alike.")
        for spool in spools.values():
            spool.finish()
        if not spools["train"].block_count and not remote:
            raise no_training_rows(spec, log)
        profile = profilers["train"].to_profile(profilers["validation"])
        statistics = _STATISTICS.dump_python((profile, tuple(profilers["test"].against(profile).drift())), mode="json")
        return {"bad_rows": log.bad, "warnings": [_stored(each) for each in log.close()], "statistics": statistics}

    if cache := Cache.of(spec, encoders, limit, list(graph.inputs), graph.pairings, current_readers().cuts_text):
        spools, report = cache.rows(graph.inputs, encode)
    else:
        spools = {split: Spool(graph.inputs) for split in SPLITS}
        report = encode(spools)
    warnings = [Diagnostic(**each) for each in report["warnings"]]
    # `check` has told the leaks that it could see without the file's header.
    columns = {name: encoder.column_names for name, encoder in encoders.inputs.items()}
    if columns.keys() == spec.inputs.keys() and any(each.has_header_range for each in spec.inputs.values()):
        written = {name: each.column_names(name) for name, each in spec.inputs.items()}
        told = list(label_leaks(spec, graph, written))
        warnings += [each for each in label_leaks(spec, graph, columns) if each not in told]
    for split in SPLITS[1:]:
        if getattr(spec.data, split) and not len(spools[split].blocks):
            message = f"`data.{split}` has no rows, so it is left out"
            warnings.append(Diagnostic(message, spec.locate("data", split), severity="warning"))
    profile, drift = _STATISTICS.validate_python(report["statistics"])
    validation = Dataset(spools["validation"]) if len(spools["validation"].blocks) else None
    test = Dataset(spools["test"], drift=drift) if len(spools["test"].blocks) else None
    train = Dataset(spools["train"], spec.data.bucket_by_length)
    return Splits(train, validation, test, tuple(warnings), report["bad_rows"], profile, remote)


def _training_history(spec: Spec, encoders: Encoders, graph: Graph) -> int:
    """A history that serves only as `exclude`, and so may be very long, is cut short where no metric will read it."""
    inputs = set(graph.inputs)
    if spec.data.validation or spec.data.test:
        read = {name for node in graph.nodes.values() if not isinstance(node.layer, ItemScores) for name in node.reads}
        inputs &= read
    return Reader(encoders, inputs).longest_history


def _fitted_labels(reader: Reader) -> list[str]:
    return [name for name, encoder in reader.inputs.items() if encoder.declared.classes == "auto"]


def _encoded(training_history: int, reader: Reader, chunks: Chunks, log: RowLog) -> Results:
    """Batches, the classes of those that are for training, and at the end a `Profiler` for each split."""
    training_reader, profilers = copy(reader), defaultdict[str, Profiler](Profiler)
    training_reader.longest_history = training_history
    for split, chunk in chunks:
        log.counts = profilers[split]
        for batch in (training_reader if split == "train" else reader).encode(chunk, log):
            yield split, batch
            for name in _fitted_labels(reader) if split == "train" else ():
                yield split, _Classes(name, np.unique(batch.arrays.get(name, batch.arrays.get(f"{name}.ids", []))))
    yield from profilers.items()


def _stored(diagnostic: Diagnostic) -> dict[str, Any]:
    return {key: getattr(diagnostic, key) for key in ("message", "notes", "fix", "severity")}


def open_data(path: str | DataSource, encoders: Encoders, graph: Graph, limit: int | None = None) -> Dataset:
    """A file, a folder, a pattern or a table in memory, read by the rules of the training data."""
    spool, log = Spool(graph.inputs), RowLog(encoders.reading.bad_rows, counts=ColumnCounts(encoders.profile))
    reader = Reader(encoders, graph.inputs, graph.pairings)
    for chunk in reader.chunks(find_sources(source_of(path)), log, limit):
        for batch in reader.encode(chunk, log):
            spool.add(batch)
    spool.finish()
    warnings = tuple(log.close())
    if not len(spool.blocks):
        raise file_error(Path(str(path)), "; ".join(["there are no rows", *(each.message for each in warnings)]))
    return Dataset(spool, warnings=warnings, drift=tuple(log.counts.drift()))


def read_rows(
    path: str | DataSource,
    encoders: Encoders,
    inputs: Iterable[str],
    pairings: Iterable[Pairing] = (),
    size: int = 1024,
    keep: Sequence[str] = (),
    limit: int | None = None,
    log: RowLog | None = None,
) -> Iterator[Rows]:
    """Every row, in order, at most `size` at a time, with the columns `keep` as the file has them."""
    reader, log = Reader(encoders, inputs, pairings), log or RowLog()
    kept = [KEPT + name for name in keep]
    for chunk in reader.chunks(find_sources(source_of(path)), log, limit, also=kept, every_row=True):
        yield from reader.rows(chunk, log, size, keep, ahead=max(1, _CONVERTED_ROWS // size))


def sample_rows(spec: Spec, encoders: Encoders, graph: Graph, count: int) -> Rows:
    """Up to `count` valid rows from the start of the training files."""
    reader, log = Reader(encoders, graph.inputs, graph.pairings), RowLog(spec.data.bad_rows)
    for chunk in reader.chunks(files_of(spec, "train"), log, limit=_SAMPLED_ROWS + count):
        for rows in reader.rows(chunk, log, count):
            return rows
    raise no_training_rows(spec, log)
