"""Running a batch in groups of similar length, so that short samples are not padded to a long neighbour."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.data.batch import offsets_of
from pipeline.data.encoders.ops import NUMPY
from pipeline.data.encoders.text import tokens
from pipeline.ir.graph import Graph
from pipeline.runtime.cost import Cost
from pipeline.runtime.packed import Arrays, join, sample_count, take
from pipeline.runtime.session import Session
from pipeline.runtime.signature import Field

GROUP_BYTES = {"cpu": 128 << 20, "cuda": 1 << 30}  # the most that a group of several samples may need
FEWEST_SAMPLES = 16  # in a group, if memory allows: a step of fewer costs nearly as much, as it reads all the weights
LEAST_SAVED_STEPS = 4096  # of padding, for each further run on the CPU
LEAST_SAVED_SHARE = 1 / 32  # of `GROUP_BYTES`, in attention's scores of padding, for each further run


@dataclass(frozen=True)
class SampleSizes:
    """How large each sample of a batch is. The last axis of each array counts samples."""

    sequences: np.ndarray  # [levels, samples]: how many it has at each sequence level of each input
    longest: np.ndarray  # [levels, samples]: the steps of the longest of those
    entries: np.ndarray  # [samples]: of its sparse rows

    def alone(self, cost: Cost) -> np.ndarray:
        """The bytes that each sample needs by itself."""
        padded = self.sequences * cost.of_sequence(self.longest)
        return cost.per_sample + cost.per_entry * self.entries + padded.max(0, initial=0)

    def together(self, cost: Cost, samples: np.ndarray) -> np.ndarray:
        """The bytes that the first of these samples needs, then the first two as one padded batch, and so on."""
        longest = np.maximum.accumulate(self.longest[:, samples], 1)
        padded = self.sequences[:, samples].cumsum(1) * cost.of_sequence(longest)
        return (cost.per_sample + cost.per_entry * self.entries[samples]).cumsum() + padded.max(0, initial=0)


def excessive_cost(session: Session, feed: Arrays, memory: int, work: int) -> str | None:
    """Why a checked feed asks for too much, if it does.

    `memory` is the most bytes for one row, and for the answer. `work` is the most for all rows, which stands for time.
    """
    cost = session.cost
    if _upper_bound(cost, feed) <= min(memory, work):
        return None
    sizes = _sizes_for(session, feed)
    alone = sizes.alone(cost)
    if alone.max() > memory:
        return _over(f"row {alone.argmax() + 1} is too long for this model: it", alone.max(), memory, "--max-memory")
    steps = (sizes.sequences * sizes.longest).sum(1).max(initial=0)
    dense = [field for field in session.signature.outputs if field.kind == "dense"]
    answer = 4 * sum(field.size * (steps if field.depth else len(alone)) for field in dense)
    if answer > memory:
        return _over("the answer", answer, memory, "--max-memory")
    return _over("the request, over all its rows,", alone.sum(), work, "--max-work") if alone.sum() > work else None


def _upper_bound(cost: Cost, feed: Arrays) -> int:
    """A quick bound on a batch's bytes, which spares most batches a closer look."""
    items = sum(map(len, feed.values()))  # no count or length can be larger
    return items * (cost.per_sample + cost.per_entry + cost.of_sequence(items))


def _over(subject: str, needed: float, limit: int, flag: str) -> str:
    return f"{subject} needs about {needed / 2**20:,.0f} MiB, and the limit is {limit / 2**20:,.0f} ({flag})"


def run_by_length(session: Session, feed: Arrays) -> Arrays:
    """What `session(feed)` gives, for a feed that has been checked."""
    signature, cost = session.signature, session.cost
    if signature.mixes_rows or sample_count(signature.inputs[0], feed) < 2:
        return session(feed)
    if not cost.per_step and _upper_bound(cost, feed) <= GROUP_BYTES[session.device]:  # nothing is padded
        return session(feed)
    groups = length_groups(_sizes_for(session, feed), cost, session.device)
    return _run_groups(session, signature.inputs, signature.outputs, feed, groups)


def run_graph_by_length(
    run: Callable[[Arrays], Arrays], graph: Graph, outputs: Sequence[Field], batch: Arrays, device: str
) -> Arrays:
    """What `run(batch)` gives, where `run` computes a graph from its encoded inputs, as on torch."""
    if graph.mixes_rows:
        return run(batch)
    inputs = [Field.of(name, type) for name, type in graph.inputs.items()]
    groups = length_groups(sample_sizes(inputs, batch), Cost.of_graph(graph), device)
    return _run_groups(run, inputs, outputs, batch, groups)


def _run_groups(
    run: Callable[[Arrays], Arrays],
    inputs: Sequence[Field],
    outputs: Sequence[Field],
    feed: Arrays,
    groups: list[np.ndarray],
) -> Arrays:
    if len(groups) < 2:
        return run(feed)
    answers = join([run(take(inputs, feed, group)) for group in groups])
    return take(outputs, answers, np.concatenate(groups).argsort())


def length_groups(sizes: SampleSizes, cost: Cost, device: str = "cpu") -> list[np.ndarray]:
    """The samples' numbers in groups, longest first.

    A group ends where it would pass `GROUP_BYTES`, or where lengths fall under two thirds of its first and that saves
    enough padding to pay for another run.
    """
    lengths = sizes.longest.max(0, initial=0)
    waiting, groups = np.argsort(-lengths, kind="stable"), []
    while len(waiting):
        longest, rest = lengths[waiting[0]], lengths[waiting]
        taken = np.arange(len(waiting))  # by a cut before each sample
        left = len(waiting) - taken
        pays = cost.per_pair * (longest**2 - rest**2) * left >= LEAST_SAVED_SHARE * GROUP_BYTES[device]
        if device == "cpu":
            pays |= ((longest - rest) * left >= LEAST_SAVED_STEPS) & (np.minimum(taken, left) >= FEWEST_SAMPLES)
        ends = (pays & (rest * 3 < longest * 2)) | (sizes.together(cost, waiting) > GROUP_BYTES[device])
        ends[0] = False
        count = ends.argmax() if ends.any() else len(waiting)
        groups.append(waiting[:count])
        waiting = waiting[count:]
    return groups


def sample_sizes(fields: Sequence[Field], feed: Mapping[str, np.ndarray]) -> SampleSizes:
    """Measure each sample. A text counts both as steps and as sparse entries, since its tokens may become either."""
    samples = sample_count(fields[0], feed)
    sequences, longest, entries = [], [], np.zeros(samples)
    for field in fields:
        bounds = np.arange(samples + 1)  # of each sample's items in this tier
        for level, tier in enumerate(field.tiers[:-1]):
            counts, items = feed[tier.counts], np.diff(bounds)
            if level < field.depth or field.kind == "text":
                sequences.append(items)
                longest.append(np.maximum.reduceat(np.append(counts, 0), bounds[:-1]) * (items > 0))
            bounds = offsets_of(counts)[bounds]
            if level == field.depth:
                entries += np.diff(bounds)
    shape = len(longest), samples
    return SampleSizes(np.array(sequences, float).reshape(shape), np.array(longest, float).reshape(shape), entries)


def _sizes_for(session: Session, feed: Arrays) -> SampleSizes:
    """`sample_sizes` for a file. A text's bytes stand for its tokens, unless the batch is large enough to matter."""
    fields = session.signature.inputs
    sizes = sample_sizes(fields, feed)
    texts = [field for field in fields if field.kind == "text"]
    if not texts or sizes.alone(session.cost).sum() <= GROUP_BYTES[session.device]:
        return sizes
    counted = {f"{field.stem}.counts": _token_counts(session, field, feed) for field in texts}
    return sample_sizes(fields, feed | counted)


def _token_counts(session: Session, field: Field, feed: Arrays) -> np.ndarray:
    """The most tokens that any encoder makes of each text."""
    most = np.ones_like(feed[f"{field.stem}.counts"])
    for encoder in session.encoders.inputs.values():
        if field not in map(session.signature.field_of, encoder.columns):
            continue
        if encoder.declared.tokenizer:
            most = np.maximum(most, session.signature.encode(NUMPY, encoder, feed).lengths[-1])
        elif encoder.declared.has_tokens:
            found = tokens(NUMPY, field.from_tensors(feed), encoder.declared)
            most = np.maximum(most, np.asarray(found.counts))
    return most
