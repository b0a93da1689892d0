"""The forward-backward algorithm over packed sequences, on the CPU. `ir.chains` gives the layout of the weight."""

import numpy as np

from pipeline.backends.torch.kernels.jit import kernel
from pipeline.ir.chains import END, START, TRANSITIONS

Results = tuple[np.ndarray, np.ndarray, np.ndarray]
LARGEST_SCALED = 50  # with transitions below this size, what underflows in float64 cannot matter


def forward_backward(scores: np.ndarray, lengths: np.ndarray, weight: np.ndarray) -> Results:
    """The log partition of each sequence, and its gradients: [steps, tags] and [sequences, tags + 2, tags]."""
    return (_by_scaling if np.abs(weight).max() < LARGEST_SCALED else _in_log_space)(scores, lengths, weight)


def _in_log_space(scores: np.ndarray, lengths: np.ndarray, weight: np.ndarray) -> Results:
    """The algorithm in log space. It is slower, and right for transitions of any size."""
    totals, visits, uses = np.zeros(len(lengths)), np.zeros(scores.shape), np.zeros((len(lengths), *weight.shape))
    transitions, stops = weight[TRANSITIONS:], lengths.cumsum()
    for sequence in np.flatnonzero(lengths):
        first, stop = stops[sequence] - lengths[sequence], stops[sequence]
        reached = [weight[START] + scores[first]]
        for step in range(first + 1, stop):
            reached.append(np.logaddexp.reduce(reached[-1][:, None] + transitions, 0) + scores[step])
        total = totals[sequence] = np.logaddexp.reduce(reached[-1] + weight[END])
        ahead = weight[END]  # the score of all that follows each tag
        for step in range(stop - 1, first - 1, -1):
            visits[step] = np.exp(reached.pop() + ahead - total)
            onward = transitions + scores[step] + ahead
            if reached:
                uses[sequence, TRANSITIONS:] += np.exp(reached[-1][:, None] + onward - total)
            ahead = np.logaddexp.reduce(onward, 1)
        uses[sequence, START], uses[sequence, END] = visits[first], visits[stop - 1]
    return totals, visits, uses


@kernel
def _by_scaling(scores: np.ndarray, lengths: np.ndarray, weight: np.ndarray) -> Results:
    """The algorithm on rescaled probabilities, so that a step takes `tags` exponentials and not `tags * tags`."""
    tags, factors = scores.shape[1], np.exp(weight)
    totals, uses = np.zeros(len(lengths)), np.zeros((len(lengths), tags + TRANSITIONS, tags))
    visits = np.zeros(scores.shape)  # first the share of each tag among the paths so far, in the end among all paths
    own = np.empty(scores.shape)  # each step's factors, rescaled
    ahead, onward = np.empty(tags), np.empty(tags)  # the weight of all that follows a tag, without and with its own
    stop = 0
    for sequence, length in enumerate(lengths):
        first, stop = stop, stop + length
        if not length:
            continue
        for step in range(first, stop):
            here = visits[step]
            if step == first:
                _add(here, factors[START], 1.0)
            else:
                for tag in range(tags):
                    _add(here, factors[TRANSITIONS + tag], visits[step - 1, tag])
            largest = scores[step].max()
            for tag in range(tags):
                own[step, tag] = np.exp(scores[step, tag] - largest)
            scale = _dot(here, own[step])
            totals[sequence] += largest + np.log(scale)
            for tag in range(tags):
                own[step, tag] /= scale
                here[tag] *= own[step, tag]

        scale = _dot(visits[stop - 1], factors[END])
        totals[sequence] += np.log(scale)
        for tag in range(tags):
            ahead[tag] = factors[END, tag] / scale
        for step in range(stop - 1, first - 1, -1):
            for tag in range(tags):
                visits[step, tag] *= ahead[tag]
                onward[tag] = ahead[tag] * own[step, tag]
            for tag in range(tags if step > first else 0):
                ahead[tag] = _dot(factors[TRANSITIONS + tag], onward)
                _add(uses[sequence, TRANSITIONS + tag], onward, visits[step - 1, tag])
        for row in range(TRANSITIONS, TRANSITIONS + tags):
            for tag in range(tags):
                uses[sequence, row, tag] *= factors[row, tag]
        _add(uses[sequence, START], visits[first], 1.0)
        _add(uses[sequence, END], visits[stop - 1], 1.0)
    return totals, visits, uses


@kernel
def _add(total: np.ndarray, row: np.ndarray, factor: float) -> None:
    for index in range(len(row)):
        total[index] += row[index] * factor


@kernel
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for index in range(len(a)):
        total += a[index] * b[index]
    return total
