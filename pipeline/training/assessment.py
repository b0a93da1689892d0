"""Puts a model's scores in context, for `evaluate` and the report."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from pipeline.backends.torch.module import Network
from pipeline.data import Batch, Dataset, Rows
from pipeline.data.batch import concatenate
from pipeline.data.cells.scalars import MISSING as NOT_NUMBERS
from pipeline.data.encoders.vocabulary import usual_spelling
from pipeline.data.scored_rows import rows_of_split
from pipeline.data.splits import SPLITS
from pipeline.store.assessment import Assessment
from pipeline.store.model import Model
from pipeline.store.scores import Scores
from pipeline.training.baseline import Baseline
from pipeline.training.evaluation import BATCH_SIZE, evaluation_graph, first_rows, score
from pipeline.training.importance import Importance, feature_columns, permutation_importance, raw_batch
from pipeline.training.job import JobResult

MOST_REPORTED_COLUMNS = 100
FEWEST_REPORTED_ROWS, MOST_REPORTED_ROWS = 256, 5000  # that the report's importance is measured on
MOST_REREAD_ROWS = 200_000  # of the files, to find those rows
MOST_SEGMENTS = 20
QUANTILES = 5  # the segments of a column that has more numbers than that
PIECE_BYTES = 16 << 20
OTHERS, MISSING = "(others)", "(missing)"


@dataclass(frozen=True)
class Assessor:
    """A network, and the rows that it has been scored on."""

    model: Model
    network: Network
    dataset: Dataset
    reread: Callable[[Sequence[str]], Iterator[Rows]]  # the same rows before encoding, with these columns beside them
    scores: Scores  # of the first rows of `dataset`, or of all

    @cached_property
    def columns(self) -> dict[str, list[str]]:
        return feature_columns(self.model.graph, self.model.encoders, evaluation_graph(self.model.graph))

    def assess(self, segments: Sequence[str] = (), importance: Importance | None = None) -> Assessment:
        found = self._with_baseline(self.scores, self._batches)
        return replace(found, segments=self._segments(list(dict.fromkeys(segments))), importance=importance or {})

    def importance(self, rows: int, among: int, repeats: int = 1) -> Importance:
        """Measured on a random sample of the first `among` rows. A sorted column may not vary in the first few."""
        if not self.columns:
            return {}
        is_sampled = np.random.default_rng(0).permutation(among) < rows
        batch = concatenate(list(_rows_where(is_sampled, self._batches())))
        raw = concatenate(list(_rows_where(is_sampled, map(raw_batch, self.reread(())))))
        return permutation_importance(batch, raw, self.columns, self.model.encoders, self._score, repeats)

    @cached_property
    def _baseline(self) -> Baseline:
        return Baseline(self.model.graph, self.model.spec.train)

    def _with_baseline(self, scores: Scores, batches: Callable[[], Iterator[Batch]]) -> Assessment:
        return Assessment(scores.rows, scores.losses, scores.metrics, self._baseline.score(batches))

    def _batches(self) -> Iterator[Batch]:
        """The scored rows. Small rows come in large batches, so that passes without the model take few calls."""
        row_bytes = self.dataset.spool.block_bytes.sum() / self.dataset.rows
        is_flat = not any(type.levels for type in self.model.graph.inputs.values())
        size = int(np.clip(PIECE_BYTES / max(1, row_bytes), BATCH_SIZE, 4096 if is_flat else BATCH_SIZE))
        return first_rows(self.dataset.batches(size), self.scores.rows)

    def _score(self, batches: Iterable[Batch]) -> Scores:
        size = max(BATCH_SIZE, self.model.spec.train.batch_size)
        parts = (batch.slice(start, start + size) for batch in batches for start in range(0, batch.samples, size))
        return score(self.network, parts, self.model.spec.train)

    def _segments(self, columns: list[str]) -> dict[str, dict[str, Assessment]]:
        kept = [rows.kept for rows in self.reread(columns)] if columns else []
        found = {}
        for column in columns:
            names, numbers = _segment_numbers(pa.concat_arrays([each[column] for each in kept])[: self.scores.rows])
            found[column] = {name: self._segment(numbers == number) for number, name in enumerate(names)}
        return found

    def _segment(self, is_in: np.ndarray) -> Assessment:
        def batches() -> Iterator[Batch]:
            return _rows_where(is_in, self._batches())

        return self._with_baseline(self._score(batches()), batches)


def _rows_where(holds: np.ndarray, batches: Iterable[Batch]) -> Iterator[Batch]:
    """The samples at which a mask holds. No batch past its end is read."""
    for batch in batches:
        if len(rows := np.flatnonzero(holds[: batch.samples])):
            yield batch.take(rows)
        if not len(holds := holds[batch.samples :]):
            return


def _segment_numbers(cells: pa.Array) -> tuple[list[str], np.ndarray]:
    """The names of a column's segments, and each row's index among them. Numbers are in order, and texts by size."""
    encoded = cells.dictionary_encode()
    values, indices = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    order = np.argsort(-np.bincount(indices), kind="stable")
    labels = [usual_spelling(value) or MISSING for value in values]
    with suppress(ValueError):
        numbers = np.array([np.nan if value.lower() in NOT_NUMBERS else float(value) for value in values])
        order = np.argsort(numbers)
        if len(values) > MOST_SEGMENTS:
            labels = _ranges(numbers, numbers[indices])
    names = list(dict.fromkeys(labels[at] for at in order))
    if len(names) > MOST_SEGMENTS:
        names = [*names[:MOST_SEGMENTS], OTHERS]
    number_of = {name: number for number, name in enumerate(names)}
    return names, np.array([number_of.get(label, MOST_SEGMENTS) for label in labels])[indices]


def _ranges(distinct: np.ndarray, numbers: np.ndarray) -> list[str]:
    """For each distinct number, the name of its range. The ranges have about equally many rows."""
    edges = np.nanquantile(numbers, np.arange(1, QUANTILES) / QUANTILES)
    places = np.where(np.isnan(distinct), -1, np.searchsorted(edges, distinct))
    members = {place: distinct[places == place] for place in set(places.tolist())}
    names = {place: f"{each.min():.10g} to {each.max():.10g}" for place, each in members.items()} | {-1: MISSING}
    return [names[place] for place in places.tolist()]


def _quickly_reread_rows(result: JobResult, split: str) -> int:
    """How many rows of a split can be read again without a long pass over the files."""
    data, done = result.model.spec.data, result.trainer.done
    rule = data.held_out.get(split)
    if done.epochs and done.samples / done.epochs <= MOST_REREAD_ROWS:
        return MOST_REREAD_ROWS
    if data.series or (rule and (rule.is_by_time or rule.where)):  # its first rows may be the files' last
        return 0
    return int(MOST_REREAD_ROWS * ((rule.fraction or 1 / (rule.folds or 1)) if rule else 1))


def assess_run(result: JobResult, limit: int | None, can_reread: bool) -> tuple[Assessment, str]:
    """For the report: the last split's scores in context, and a note on the importance.

    The importance scores about a tenth as many rows as training took, so it adds a few percent to a run.
    """
    model, (split, scores) = result.model, list(result.scores.items())[-1]
    options, graph = model.spec.document.report, evaluation_graph(model.graph)

    def reread(keep: Sequence[str]) -> Iterator[Rows]:
        return rows_of_split(model.spec, split if split in SPLITS else "train", model.encoders, graph, keep, limit)

    assessor = Assessor(model, result.trainer.network, result.scored_rows, reread, scores)
    if not can_reread:
        return assessor.assess(), "The data changed during training, so segments and importance are left out."
    columns = len(assessor.columns) if options.importance else 0
    importance, note = None, ""
    cheap_rows = _quickly_reread_rows(result, split)
    if columns > MOST_REPORTED_COLUMNS or (columns > 1 and cheap_rows < FEWEST_REPORTED_ROWS):
        note = "The importance of the columns would take long. `pipeline evaluate --importance` measures it."
    elif columns > 1:
        budget = np.clip(result.trainer.done.samples / 10 / columns, FEWEST_REPORTED_ROWS, MOST_REPORTED_ROWS)
        among = min(scores.rows, cheap_rows)
        rows = min(among, int(budget))
        importance = assessor.importance(rows, among)
        extent = f"{rows:,} of the {'first ' * (among < scores.rows)}{among:,} {split.replace('_', ' ')} rows"
        note = f"How each figure changes when one column is shuffled, on {extent}."
    return assessor.assess(options.segments or (), importance), note
