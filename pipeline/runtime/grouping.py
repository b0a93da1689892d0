"""Runs a batch in groups of like length. onnxruntime's cells and loops spend as long on padding as on real steps."""

import numpy as np

from pipeline.runtime.packed import Arrays, join, take
from pipeline.runtime.session import Session
from pipeline.runtime.signature import Signature

FEWEST_SAMPLES = 16  # in a group: a step of fewer costs nearly as much, as it reads all the weights
LEAST_SAVING = 4096  # padded steps that each further run must spare


def run_by_length(session: Session, feed: Arrays) -> Arrays:
    """What `session(feed)` gives, for a feed that has been checked."""
    signature = session.signature
    lengths = _lengths(signature, feed) if session.device == "cpu" and not signature.mixes_rows else None
    groups = [] if lengths is None else length_groups(lengths)
    if len(groups) < 2:
        return session(feed)
    answers = join([session(take(signature.inputs, feed, group)) for group in groups])
    return take(signature.outputs, answers, np.concatenate(groups).argsort())


def _lengths(signature: Signature, feed: Arrays) -> np.ndarray | None:
    """Of each sample's longest sequence. The graph cuts text into words, so its bytes have to stand for them."""
    fields = (field for field in signature.inputs if field.depth or field.kind == "text")
    found = [feed[counts] for field in fields if (counts := field.tiers[0].counts)]
    return np.max(found, 0) if found and len(found[0]) >= 2 * FEWEST_SAMPLES else None


def length_groups(lengths: np.ndarray) -> list[np.ndarray]:
    """The samples' numbers, longest first. A group ends where lengths fall under two thirds of its first."""
    order = np.argsort(-lengths, kind="stable")
    descending, cuts = lengths[order], [0]
    while True:
        longest = descending[cuts[-1]]
        rest = descending[cuts[-1] + FEWEST_SAMPLES :]
        left = np.arange(len(rest), 0, -1)
        worth = (rest * 3 < longest * 2) & ((longest - rest) * left >= LEAST_SAVING) & (left >= FEWEST_SAMPLES)
        if not worth.any():
            return np.split(order, cuts[1:])
        cuts.append(len(order) - int(left[worth.argmax()]))
