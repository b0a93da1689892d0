"""The forward-backward algorithm on a GPU, in log space. A program takes one sequence through both passes."""

from typing import Any

import triton
import triton.language as tl

from pipeline.ir import chains

START, END, TRANSITIONS = map(tl.constexpr, (chains.START, chains.END, chains.TRANSITIONS))
IMPOSSIBLE = tl.constexpr(-1e30)  # the score of the tags that only fill up a block


def settings_for(tags: int) -> dict[str, Any]:
    """The kernel's compile-time constants."""
    block = triton.next_power_of_2(tags)
    return {"tags": tags, "block": block, "num_warps": 1 if block <= 32 else 8}


@triton.jit
def _log_sum_exp(x: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    largest = tl.maximum(tl.max(x, axis), IMPOSSIBLE)
    return largest + tl.log(tl.sum(tl.exp(x - tl.expand_dims(largest, axis)), axis))


@triton.jit
def forward_backward(
    scores: tl.tensor, weight: tl.tensor, ends: tl.tensor,
    totals: tl.tensor, d_scores: tl.tensor, d_weight: tl.tensor,
    tags: tl.constexpr, block: tl.constexpr,
) -> None:  # fmt: skip
    """Both passes for one sequence. Each step's scores are normalised, so that a long sequence loses no precision."""
    sequence, tag = tl.program_id(0).to(tl.int64), tl.arange(0, block)
    first, stop = tl.load(ends + sequence - 1, sequence > 0, 0), tl.load(ends + sequence)
    is_tag, is_pair = tag < tags, (tag[:, None] < tags) & (tag[None, :] < tags)
    pairs = (TRANSITIONS + tag[:, None]) * tags + tag[None, :]  # [from, to]
    transitions = tl.load(weight + pairs, is_pair, IMPOSSIBLE)
    ending = tl.load(weight + END * tags + tag, is_tag, IMPOSSIBLE)

    arriving = tl.load(weight + START * tags + tag, is_tag, IMPOSSIBLE)
    reached, total = arriving, tl.full((), 0.0, tl.float32)
    for row in range(first, stop):
        reached = arriving + tl.load(scores + row * tags + tag, is_tag, IMPOSSIBLE)
        scale = _log_sum_exp(reached, 0)
        reached, total = reached - scale, total + scale
        tl.store(d_scores + row * tags + tag, reached, is_tag)  # until the backward pass replaces it
        arriving = _log_sum_exp(reached[:, None] + transitions, 0)
    scale = _log_sum_exp(reached + ending, 0)
    tl.store(totals + sequence, tl.where(stop > first, total + scale, 0.0))
    tl.debug_barrier()

    # `visits` is the probability of each tag at a step, given the whole sequence.
    d_weight += sequence * (TRANSITIONS + tags) * tags
    visits = tl.where(stop > first, tl.exp(reached + ending - scale), 0.0)
    tl.store(d_weight + END * tags + tag, visits, is_tag)
    uses = tl.zeros((block, block), tl.float32)
    for done in range(1, stop - first):
        row = stop - done
        steps = tl.load(d_scores + (row - 1) * tags + tag, is_tag, IMPOSSIBLE)[:, None] + transitions
        tl.debug_barrier()  # all threads have read this row, one iteration ago
        tl.store(d_scores + row * tags + tag, visits, is_tag)
        arrivals = tl.maximum(_log_sum_exp(steps, 0), IMPOSSIBLE)
        used = tl.where(is_pair, tl.exp(steps - arrivals[None, :]) * visits[None, :], 0.0)
        uses += used
        visits = tl.sum(used, 1)
    tl.debug_barrier()
    tl.store(d_scores + first * tags + tag, visits, tag < tl.where(stop > first, tags, 0))
    tl.store(d_weight + START * tags + tag, visits, is_tag)
    tl.store(d_weight + pairs, uses, is_pair)
