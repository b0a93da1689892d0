"""LSTM and GRU over packed sequences on the CPU, forwards and backwards.

A task is one tower and a share of its sequences, longest first, so threads never wait for each other. It keeps a row
for each step of each sequence, ordered by step:

    states  [x | h before | c before]       gates  [i | f | candidate | o] or [r | u | candidate | carried]

`size` and `width` are the cell's and the input's, rounded up to 16. `carried` is the recurrent part of a GRU's
candidate if the reset comes after the product, and r * h if before. The backward pass writes the gates' gradients to
its thread's own scratch memory, in the same layout.
"""

from typing import Any

import numba
from numba import carray

from pipeline.backends.torch.kernels.jit import CACHE
from pipeline.backends.torch.kernels.launch import NEXT_TASK, NEXT_THREAD, job_type
from pipeline.backends.torch.kernels.matmul import add_outer, copy, inline, product
from pipeline.backends.torch.kernels.simd import LANES, activate, claim, integer, load, prefetch, sigmoid, slope, store
from pipeline.backends.torch.operators.recurrent import GRU_AFTER, GRU_BEFORE, LSTM

HOIST_ABOVE = 64  # the width of [x | h] up to which one product a step beats projecting all inputs first

JOB = job_type("""
    kind act state_act sign reverse final size width inputs
    shares sequences steps order lengths starts share_starts
    x result panels vectors zeros states state_stride gates gate_stride carry scratch scratch_size
    x_gradient weight_gradient vector_gradient
""")
# `vectors` is [towers, 7, size]: four biases (for a GRU three, and the candidate's), then three peepholes.
VECTORS = 7


@inline
def _prefetch_row(place: int, floats: int) -> None:
    """Start to load a row. A small cell does so little with each that it would otherwise wait for memory."""
    for k in range(0, floats, LANES):
        prefetch((place + k) * 4)


@inline
def _live(job: Any, share: int, count: int, step: int) -> int:
    """How many of the share's first `count` sequences are longer than `step`."""
    while count and integer(job.lengths, share + (count - 1) * job.shares) <= step:
        count -= 1
    return count


@inline
def _row(job: Any, tower: int, sequence: int, step: int) -> int:
    """The packed row of a step of a sequence."""
    offset = integer(job.lengths, sequence) - 1 - step if job.reverse else step
    return tower * job.steps + integer(job.starts, sequence) + offset


@inline
def _result(job: Any, tower: int, sequence: int, step: int) -> int:
    """The place of a step's output, or 0 if it has none."""
    if not job.final:
        return job.result + _row(job, tower, sequence, step) * job.size
    if step != integer(job.lengths, sequence) - 1:
        return 0
    return job.result + (tower * job.sequences + integer(job.order, sequence)) * job.size


@inline
def _layout(job: Any, task: int) -> tuple[int, int, int, int, int, int, int]:
    """A task's tower and share, its counts of rows and of sequences, and the places of its memory."""
    tower, share = divmod(task, job.shares)
    first = integer(job.share_starts, share)
    rows = integer(job.share_starts, share + 1) - first
    members = (job.sequences - share - 1) // job.shares + 1
    first += tower * job.steps
    carry = job.carry + task * (job.sequences // job.shares + 1) * 3 * job.size
    states, gates = job.states + first * job.state_stride, job.gates + first * job.gate_stride
    return tower, share, rows, members, states, gates, carry


@numba.cfunc(numba.void(numba.types.voidptr), cache=CACHE, error_model="numpy")
def forward(pointer: Any) -> None:
    job = carray(pointer, 1, JOB)[0]
    size, width, kind, act, state_act = job.size, job.width, job.kind, job.act, job.state_act
    state_stride, gate_stride, panel = job.state_stride, job.gate_stride, (job.width + job.size) * LANES
    columns = (4 if kind == LSTM else 3) * size
    hoist = kind != LSTM or width + size > HOIST_ABOVE
    while True:
        task = claim(pointer, NEXT_TASK)
        if task >= job.tasks:
            break
        tower, share, rows, members, states, gates, spare = _layout(job, task)
        panels, vectors = job.panels + tower * columns * (width + size), job.vectors + tower * VECTORS * size
        recurrent, peep = panels + width * LANES, vectors + 4 * size
        candidate_panels = (recurrent + 2 * size // LANES * panel, panel)

        at, step, count = states, 0, _live(job, share, members, 0)
        while count:
            for member in range(count):
                source = job.x + _row(job, tower, share + member * job.shares, step) * job.inputs
                if width:
                    store(at + width - LANES, 0)
                    copy(at, source, job.inputs)
                else:  # the input is already projected
                    to = gates + (at - states) // state_stride * gate_stride
                    for k in range(0, columns, LANES):
                        store(to + k, load(source + k) + load(vectors + k))
                for k in range(0, 0 if step else 2 * size, LANES):
                    store(at + width + k, 0)
                at += state_stride
            step += 1
            count = _live(job, share, count, step)
        if hoist and width:
            product(rows, columns, width, (states, state_stride), (panels, panel), (vectors, 0), (gates, gate_stride))

        step, count = 0, _live(job, share, members, 0)
        while count:
            following = _live(job, share, count, step + 1)
            hidden, opened = (states + width, state_stride), (gates, gate_stride)
            carried, candidates = (gates + 3 * size, gate_stride), (gates + 2 * size, gate_stride)
            if not hoist and width:
                product(count, columns, width + size, (states, state_stride), (panels, panel), (vectors, 0), opened)
            elif step:
                product(count, columns if kind == LSTM else 2 * size, size, hidden, (recurrent, panel), opened, opened)
            if kind != LSTM:
                for member in range(count):
                    g, h = gates + member * gate_stride, hidden[0] + member * state_stride
                    for k in range(0, size, LANES):
                        reset = sigmoid(load(g + k))
                        store(g + k, reset)
                        store(g + 3 * size + k, reset * load(h + k))
                if kind == GRU_AFTER:
                    product(count, size, size, hidden, candidate_panels, (vectors + 3 * size, 0), carried)
                else:
                    product(count, size, size, carried, candidate_panels, candidates, candidates)
            for member in range(count):
                g, h = gates + member * gate_stride, hidden[0] + member * state_stride
                if not hoist:
                    _prefetch_row(g + count * gate_stride, gate_stride)
                after = h + count * state_stride if member < following else spare
                for k in range(0, size, LANES):
                    if kind == LSTM:
                        before = load(h + size + k)
                        ingate = sigmoid(load(g + k) + before * load(peep + k))
                        forget = sigmoid(load(g + size + k) + before * load(peep + size + k))
                        candidate = activate(act, load(g + 2 * size + k))
                        store(g + k, ingate)
                        store(g + size + k, forget)
                        store(g + 2 * size + k, candidate)
                        store(after + size + k, forget * before + ingate * candidate)
                    else:
                        update, candidate = sigmoid(load(g + size + k) * job.sign), load(g + 2 * size + k)
                        if kind == GRU_AFTER:
                            candidate = candidate + load(g + k) * load(g + 3 * size + k)
                        candidate = activate(act, candidate)
                        store(g + size + k, update)
                        store(g + 2 * size + k, candidate)
                        store(after + k, candidate + update * (load(h + k) - candidate))
                if member >= following:
                    spare += 2 * size
            # A second pass, so that the processor overlaps the rows' long chains of dependent steps.
            spare -= (count - following) * 2 * size
            for member in range(count):
                g, after = gates + member * gate_stride, hidden[0] + (count + member) * state_stride
                if member >= following:
                    after, spare = spare, spare + 2 * size
                for k in range(0, size if kind == LSTM else 0, LANES):
                    cell = load(after + size + k)
                    outgate = sigmoid(load(g + 3 * size + k) + cell * load(peep + 2 * size + k))
                    store(g + 3 * size + k, outgate)
                    store(after + k, outgate * activate(state_act, cell))
                result = _result(job, tower, share + member * job.shares, step)
                if result:
                    copy(result, after, job.size)
            states, gates = states + count * state_stride, gates + count * gate_stride
            step, count = step + 1, following


@numba.cfunc(numba.void(numba.types.voidptr), cache=CACHE, error_model="numpy")
def backward(pointer: Any) -> None:
    """The backward pass. `result` holds the outputs' gradient, and `panels` the transposed weights."""
    job = carray(pointer, 1, JOB)[0]
    size, width, kind, act, state_act = job.size, job.width, job.kind, job.act, job.state_act
    state_stride, gate_stride, zeros = job.state_stride, job.gate_stride, (job.zeros, 0)
    columns = (4 if kind == LSTM else 3) * size
    panel, scratch = columns * LANES, 0
    while True:
        task = claim(pointer, NEXT_TASK)
        if task >= job.tasks:
            break
        if not scratch:
            scratch = job.scratch + claim(pointer, NEXT_THREAD) * job.scratch_size
        tower, share, rows, members, first_state, first_gate, carry = _layout(job, task)
        panels, peep = job.panels + tower * columns * (width + size), job.vectors + (tower * VECTORS + 4) * size
        recurrent, sums = panels + width * columns, job.vector_gradient + task * VECTORS * size
        candidate_panels = (recurrent + 2 * size * LANES, panel)
        weights = job.weight_gradient + task * columns * (width + size)
        d_gates = d_inputs = scratch + rows * gate_stride
        spare = d_inputs + rows * width
        for k in range(0, members * 3 * size, LANES):  # for each sequence: the gradients of h, c and `carried`
            store(carry + k, 0)
        for k in range(0, columns * (width + size), LANES):
            store(weights + k, 0)
        into_hidden = (carry, 3 * size)
        states, gates = first_state + rows * state_stride, first_gate + rows * gate_stride

        count = 0
        for step in range(integer(job.lengths, share) - 1, -1, -1):
            while count < members and integer(job.lengths, share + count * job.shares) > step:
                count += 1
            states, gates = states - count * state_stride, gates - count * gate_stride
            d_gates -= count * gate_stride
            for member in range(count):
                g, h = gates + member * gate_stride, states + member * state_stride + width
                d_row, own = d_gates + member * gate_stride, carry + member * 3 * size
                if size <= HOIST_ABOVE:
                    _prefetch_row(g - count * gate_stride, gate_stride)
                    _prefetch_row(h - width - count * state_stride, state_stride)
                result = _result(job, tower, share + member * job.shares, step)
                if result:
                    for k in range(0, size, LANES):
                        store(own + k, load(own + k) + load(result + k))
                for k in range(0, size, LANES):
                    hidden, candidate = load(own + k), load(g + 2 * size + k)
                    if kind == LSTM:
                        ingate, forget, outgate = load(g + k), load(g + size + k), load(g + 3 * size + k)
                        before = load(h + size + k)
                        cell = forget * before + ingate * candidate
                        activated = activate(state_act, cell)
                        d_outgate = hidden * activated * outgate * (1 - outgate)
                        d_cell = load(own + size + k) + hidden * outgate * slope(state_act, activated)
                        d_cell = d_cell + d_outgate * load(peep + 2 * size + k)
                        d_ingate = d_cell * candidate * ingate * (1 - ingate)
                        d_forget = d_cell * before * forget * (1 - forget)
                        store(d_row + k, d_ingate)
                        store(d_row + size + k, d_forget)
                        store(d_row + 2 * size + k, d_cell * ingate * slope(act, candidate))
                        store(d_row + 3 * size + k, d_outgate)
                        peeped = d_ingate * load(peep + k) + d_forget * load(peep + size + k)
                        store(own + size + k, d_cell * forget + peeped)
                        store(sums + 4 * size + k, load(sums + 4 * size + k) + d_ingate * before)
                        store(sums + 5 * size + k, load(sums + 5 * size + k) + d_forget * before)
                        store(sums + 6 * size + k, load(sums + 6 * size + k) + d_outgate * cell)
                    else:
                        reset, update = load(g + k), load(g + size + k)
                        d_candidate = hidden * (1 - update) * slope(act, candidate)
                        store(d_row + size + k, hidden * (load(h + k) - candidate) * update * (1 - update) * job.sign)
                        store(d_row + 2 * size + k, d_candidate)
                        store(own + k, hidden * update)
                        if kind == GRU_AFTER:
                            store(d_row + k, d_candidate * load(g + 3 * size + k) * reset * (1 - reset))
                            store(d_row + 3 * size + k, d_candidate * reset)
                        else:
                            store(d_row + 3 * size + k, 0)
            if kind == GRU_AFTER:
                d_carried_rows = (d_gates + 3 * size, gate_stride)
                product(count, size, size, d_carried_rows, candidate_panels, into_hidden, into_hidden)
            elif kind == GRU_BEFORE:
                into_carried = (carry + 2 * size, 3 * size)
                product(count, size, size, (d_gates + 2 * size, gate_stride), candidate_panels, zeros, into_carried)
                for member in range(count):
                    g, h = gates + member * gate_stride, states + member * state_stride + width
                    d_row, own = d_gates + member * gate_stride, carry + member * 3 * size
                    for k in range(0, size, LANES):
                        reset, d_carried = load(g + k), load(own + 2 * size + k)
                        store(d_row + k, d_carried * load(h + k) * reset * (1 - reset))
                        store(own + k, load(own + k) + d_carried * reset)
            if step:
                depth, start = (columns, zeros) if kind == LSTM else (2 * size, into_hidden)
                product(count, size, depth, (d_gates, gate_stride), (recurrent, panel), start, into_hidden)
            for member in range(count):
                for k in range(0, 4 * size, LANES):
                    store(sums + k, load(sums + k) + load(d_gates + member * gate_stride + k))

        inputs, opened = (states, state_stride), (d_gates, gate_stride)
        if kind == LSTM:
            add_outer(width + size, columns, rows, inputs, opened, (weights, columns), spare)
        else:
            add_outer(width + size, 2 * size, rows, inputs, opened, (weights, columns), spare)
            candidates = (d_gates + 2 * size, gate_stride)
            add_outer(width, size, rows, inputs, candidates, (weights + 2 * size, columns), spare)
            if kind == GRU_AFTER:
                left, right = (states + width, state_stride), (d_gates + 3 * size, gate_stride)
            else:
                left, right = (gates + 3 * size, gate_stride), candidates
            add_outer(size, size, rows, left, right, (weights + width * columns + 2 * size, columns), spare)
        if job.x_gradient:
            product(rows, width, columns, opened, (panels, panel), zeros, (d_inputs, width))
            at, stride = (d_inputs, width) if width else opened
            step, count = 0, _live(job, share, members, 0)
            while count:
                for member in range(count):
                    row = _row(job, tower, share + member * job.shares, step)
                    copy(job.x_gradient + row * job.inputs, at, job.inputs)
                    at += stride
                step += 1
                count = _live(job, share, count, step)
