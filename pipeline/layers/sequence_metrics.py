"""Metrics on whole sequences of ids. A nested sequence counts as one."""

import re
from dataclasses import replace

import numpy as np

from pipeline.ir.objectives import Metric, Tally, ratio
from pipeline.ir.options import OneOrMore, Ref
from pipeline.ir.scope import Scope
from pipeline.ir.sizes import same_size
from pipeline.ir.types import Type
from pipeline.ir.values import Value
from pipeline.layers.metrics import f1_figures, known_ids

OUTSIDE = "O"
_TAG = re.compile(r"([BIESLU])(?:[-_](.+))?")


def sample_of_each_step(value: Value) -> np.ndarray:
    found = np.arange(len(value.lengths[0]))
    for lengths in value.lengths:
        found = np.repeat(found, lengths)
    return found


def _require_id_sequences(scope: Scope, *types: Type) -> None:
    for each in types:
        scope.require_sequence(each)
        scope.require_kind(each, "ids")


class ChunkF1(Metric, op="chunk_f1", goal="max"):
    """Precision, recall and F1 of chunks, such as names. One is right if its start, its end and its type all are.

    A chunk starts at a `B` or `S`, after an `E` or `S`, and wherever the type changes, so a stray `I` opens one.
    """

    input: Ref
    """Predicted tags, as ids."""
    label: Ref
    tags: OneOrMore[str]
    """The name of each id: `O` for outside, or `B-`, `I-`, `E-` (or `L-`) or `S-` (or `U-`) and a type.

    Where the label's classes have these names, they may come in any order.
    """

    def check(self, scope: Scope, input: Type, label: Type) -> None:
        _require_id_sequences(scope, input, label)
        scope.same_steps(input, label)
        for tag in self.tags:
            if tag != OUTSIDE and not _TAG.fullmatch(tag):
                fix = f"Write `I-{tag}` if each run of it is a chunk, or `{OUTSIDE}` if it is in none."
                raise scope.problem(f"cannot tell what place the tag `{tag}` has in a chunk", option="tags", fix=fix)
        names = label.class_names or ()
        if any(tag != OUTSIDE and tag in names and names.index(tag) != id for id, tag in enumerate(self.tags)):
            scope.layer = self.model_copy(update={"tags": [name if name in self.tags else OUTSIDE for name in names]})
        elif not same_size(len(self.tags), label.size):
            message = f"names {len(self.tags)} tags, but `{label.name}` has {label.size}; unnamed ids count as outside"
            scope.warn(message, label, option="tags", fix="Use one list as `tags` here and as the label's `classes`.")

    def tally(self, input: Value, label: Value) -> Tally:
        sample = sample_of_each_step(label)
        predicted, true = self._chunks(input.data, sample), self._chunks(label.data, sample)
        return Tally([len(predicted & true), len(predicted), len(true)])

    def _chunks(self, ids: np.ndarray, sample: np.ndarray) -> set[tuple[int, int, str]]:
        """The first step, last step and type of each chunk."""
        matches = map(_TAG.fullmatch, [*self.tags, OUTSIDE])
        parsed = [match.groups("") if match else (OUTSIDE, "") for match in matches]
        place, type = np.array(parsed)[np.minimum(ids, len(self.tags))].T
        inside = place != OUTSIDE
        may_go_on, may_follow = np.isin(place, list("BI")), np.isin(place, list("IEL"))
        joined = may_go_on[:-1] & may_follow[1:] & (type[:-1] == type[1:]) & (sample[:-1] == sample[1:])
        first, last = np.flatnonzero(inside & ~np.r_[False, joined]), np.flatnonzero(inside & ~np.r_[joined, False])
        return set(zip(first.tolist(), last.tolist(), type[first].tolist(), strict=True))

    def result(self, tally: Tally) -> dict[str, float]:
        right, predicted, true = tally.totals
        return f1_figures(ratio(right, predicted, 0.0), ratio(right, true, 0.0))


class EditDistance(Metric, op="edit_distance", goal="min"):
    """The fewest substitutions, deletions and insertions that turn the label into the prediction.

    `edits_per_symbol` is all edits over all the labels' symbols: the usual word or character error rate. `error` is the
    mean over samples of the edits over the longer of the two lengths; `substitution_error`, `deletion_error` and
    `insertion_error` are its parts. `sequence_error` is the share of samples that need any edit.
    """

    input: Ref
    """Predicted ids, such as `ctc_decode` gives. Of the results of a beam search, the best is taken."""
    label: Ref

    def check(self, scope: Scope, input: Type, label: Type) -> None:
        _require_id_sequences(scope, input, label)

    def tally(self, input: Value, label: Value) -> Tally:
        totals = np.zeros(7)
        for predicted, true in zip(_by_sample(input), _by_sample(replace(label, data=known_ids(label))), strict=True):
            edits = _edits(true, predicted)
            totals += [*np.divide(edits, max(len(predicted), len(true), 1)), any(edits), 1, sum(edits), len(true)]
        return Tally(totals)

    def result(self, tally: Tally) -> dict[str, float]:
        *parts, wrong, samples, edits, symbols = tally.totals
        kinds = zip(("substitution", "deletion", "insertion", "sequence"), [*parts, wrong], strict=True)
        means = {f"{kind}_error": ratio(total, samples) for kind, total in kinds}
        return {"edits_per_symbol": ratio(edits, symbols), "error": ratio(sum(parts), samples), **means}


def _by_sample(value: Value) -> list[np.ndarray]:
    samples = len(value.lengths[0])
    if value.type.scored:
        counts, beams = value.lengths[0], np.split(value.data, value.lengths[1].cumsum())  # and an empty one
        return [beams[end - count] if count else beams[-1] for count, end in zip(counts, counts.cumsum(), strict=True)]
    return np.split(value.data, np.bincount(sample_of_each_step(value), minlength=samples).cumsum())[:samples]


def _edits(true: np.ndarray, predicted: np.ndarray) -> tuple[int, int, int]:
    """Substitutions, deletions and insertions. Where alignments tie, substitutions are preferred, then deletions."""
    columns = np.arange(len(predicted) + 1)
    distances = [columns]
    for symbol in true:
        above = distances[-1]
        row = above + 1
        row[1:] = np.minimum(row[1:], above[:-1] + (predicted != symbol))
        distances.append(np.minimum.accumulate(row - columns) + columns)  # allows for runs of insertions
    i, j = len(true), len(predicted)
    substitutions = deletions = insertions = 0
    while i and j:
        here = distances[i][j]
        if (change := int(here - distances[i - 1][j - 1])) in (0, 1):
            i, j, substitutions = i - 1, j - 1, substitutions + change
        elif here == distances[i - 1][j] + 1:
            i, deletions = i - 1, deletions + 1
        else:
            j, insertions = j - 1, insertions + 1
    return substitutions, deletions + i, insertions + j
