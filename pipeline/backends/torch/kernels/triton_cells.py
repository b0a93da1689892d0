"""LSTM and GRU on a GPU, each pass in one launch. A program takes 16 sequences of one tower through all their steps.

For each step, `saved` has blocks of `size` floats:

    LSTM  a: input   b: forget  c: candidate  d: output   h before   h   cell before   cell
    GRU   a: reset   b: update  c: candidate  d: carried  h before   h

The gates are saved after their activations. `carried` is the recurrent part of the candidate if the reset comes after
the product, and reset * h if before. Threads pass a step's results to each other through memory, across a barrier.
"""

import triton
import triton.language as tl

from pipeline.backends.torch.operators import recurrent

SEQUENCES = tl.constexpr(16)  # the fewest rows that `tl.dot` takes
PREVIOUS, HIDDEN, OLD_CELL, CELL = map(tl.constexpr, range(4, 8))
LSTM, GRU_AFTER, GRU_BEFORE = map(tl.constexpr, (recurrent.LSTM, recurrent.GRU_AFTER, recurrent.GRU_BEFORE))
TANH, SIGMOID = (tl.constexpr(recurrent.ACTIVATIONS.index(name)) for name in ("tanh", "sigmoid"))


@triton.jit
def _activate(x: tl.tensor, kind: tl.constexpr) -> tl.tensor:
    if kind == TANH:
        return 2 * tl.sigmoid(2 * x) - 1
    elif kind == SIGMOID:
        return tl.sigmoid(x)
    else:
        return tl.where(x < 0, 0.0, x)


@triton.jit
def _slope(y: tl.tensor, kind: tl.constexpr) -> tl.tensor:
    """An activation's derivative, from its result."""
    if kind == TANH:
        return 1 - y * y
    elif kind == SIGMOID:
        return y * (1 - y)
    else:
        return tl.where(y > 0, 1.0, 0.0)


@triton.jit
def _product(
    left: tl.tensor, live: tl.tensor, right: tl.tensor, wanted: tl.tensor, stride: tl.tensor, depth: tl.tensor,
    tile: tl.constexpr, precision: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """A tile of a matrix product. `left` [16, 1] points to rows, and `right` [1, tile] to columns with a `stride`."""
    total = tl.zeros((SEQUENCES, tile), tl.float32)
    for first in range(0, depth, tile):
        k = first + tl.arange(0, tile)
        a = tl.load(left + k[None, :], live & (k[None, :] < depth), 0.0)
        b = tl.load(right + k[:, None] * stride, wanted & (k[:, None] < depth), 0.0)
        total = tl.dot(a, b, total, input_precision=precision)
    return total


@triton.jit
def _sequences(schedule: tl.tensor, sequences: tl.tensor, steps: tl.tensor, reverse: tl.constexpr) -> tl.tuple:
    """For this program's sequences, as [16, 1]: the length, the row taken first, and the row of a final state."""
    place = tl.program_id(0) * SEQUENCES + tl.arange(0, SEQUENCES)[:, None]
    exists, tower = place < sequences, tl.program_id(1).to(tl.int64)
    length = tl.load(schedule + sequences + place, exists, 0)
    start = tower * steps + tl.load(schedule + 2 * sequences + place, exists, 0) + reverse * (length - 1)
    return length, start, tower * sequences + tl.load(schedule + place, exists, 0)


@triton.jit(do_not_specialize=["sequences", "steps"])
def forward(
    gates: tl.tensor, result: tl.tensor, saved: tl.tensor,
    weight: tl.tensor, extra: tl.tensor, schedule: tl.tensor, sequences: tl.tensor, steps: tl.tensor,
    kind: tl.constexpr, act: tl.constexpr, state_act: tl.constexpr, sign: tl.constexpr,
    reverse: tl.constexpr, final: tl.constexpr,
    size: tl.constexpr, stride: tl.constexpr, tile: tl.constexpr, precision: tl.constexpr,
) -> None:  # fmt: skip
    """The forward pass. `gates` is the projected input, with its bias."""
    width: tl.constexpr = (4 if kind == LSTM else 3) * size
    onward: tl.constexpr = 1 - 2 * reverse
    weight += tl.program_id(1) * size * width
    extra += tl.program_id(1) * (3 if kind == LSTM else 1) * size
    length, start, final_row = _sequences(schedule, sequences, steps, reverse)
    for step in range(tl.load(schedule + sequences + tl.program_id(0) * SEQUENCES)):
        live, row = step < length, start + step * onward
        has_before, own = live & (row != start), saved + row * stride
        before = own - onward * stride
        state = before + HIDDEN * size
        if final:
            output, has_output = result + final_row * size, step == length - 1
        else:
            output, has_output = result + row * size, live
        for first in range(0, size, tile):
            k = first + tl.arange(0, tile)[None, :]
            wanted = k < size
            mask, given, columns = live & wanted, gates + row * width + k, weight + k
            a = _product(state, has_before, columns, wanted, width, size, tile, precision)
            a += tl.load(given, mask, 0.0)
            b = _product(state, has_before, columns + size, wanted, width, size, tile, precision)
            b += tl.load(given + size, mask, 0.0)
            previous = tl.load(state + k, has_before & wanted, 0.0)
            if kind == LSTM:
                old = tl.load(before + CELL * size + k, has_before & wanted, 0.0)
                a = tl.sigmoid(a + old * tl.load(extra + k, wanted, 0.0))
                b = tl.sigmoid(b + old * tl.load(extra + size + k, wanted, 0.0))
                c = _product(state, has_before, columns + 2 * size, wanted, width, size, tile, precision)
                c = _activate(c + tl.load(given + 2 * size, mask, 0.0), act)
                cell = b * old + a * c
                d = _product(state, has_before, columns + 3 * size, wanted, width, size, tile, precision)
                d += tl.load(given + 3 * size, mask, 0.0) + cell * tl.load(extra + 2 * size + k, wanted, 0.0)
                d = tl.sigmoid(d)
                hidden = d * _activate(cell, state_act)
                tl.store(own + 2 * size + k, c, mask)
                tl.store(own + OLD_CELL * size + k, old, mask)
                tl.store(own + CELL * size + k, cell, mask)
                tl.store(own + HIDDEN * size + k, hidden, mask)
                tl.store(output + k, hidden, has_output & wanted)
            else:
                a, b = tl.sigmoid(a), tl.sigmoid(b * sign)
                if kind == GRU_AFTER:
                    d = _product(state, has_before, columns + 2 * size, wanted, width, size, tile, precision)
                    d += tl.load(extra + k, wanted, 0.0)
                else:
                    d = a * previous
            tl.store(own + k, a, mask)
            tl.store(own + size + k, b, mask)
            tl.store(own + 3 * size + k, d, mask)
            tl.store(own + PREVIOUS * size + k, previous, mask)
        tl.debug_barrier()
        if kind != LSTM:
            for first in range(0, size, tile):
                k = first + tl.arange(0, tile)[None, :]
                wanted = k < size
                mask = live & wanted
                if kind == GRU_AFTER:
                    c = tl.load(own + k, mask, 0.0) * tl.load(own + 3 * size + k, mask, 0.0)
                else:
                    c = _product(own + 3 * size, live, weight + 2 * size + k, wanted, width, size, tile, precision)
                c = _activate(c + tl.load(gates + row * width + 2 * size + k, mask, 0.0), act)
                previous = tl.load(own + PREVIOUS * size + k, mask, 0.0)
                hidden = c + tl.load(own + size + k, mask, 0.0) * (previous - c)
                tl.store(own + 2 * size + k, c, mask)
                tl.store(own + HIDDEN * size + k, hidden, mask)
                tl.store(output + k, hidden, has_output & wanted)
            tl.debug_barrier()


@triton.jit(do_not_specialize=["sequences", "steps"])
def backward(
    d_blocks: tl.tensor, carried: tl.tensor, gradient: tl.tensor, saved: tl.tensor,
    weight: tl.tensor, extra: tl.tensor, schedule: tl.tensor, sequences: tl.tensor, steps: tl.tensor,
    kind: tl.constexpr, act: tl.constexpr, state_act: tl.constexpr, sign: tl.constexpr,
    reverse: tl.constexpr, final: tl.constexpr,
    size: tl.constexpr, stride: tl.constexpr, tile: tl.constexpr, precision: tl.constexpr,
) -> None:  # fmt: skip
    """The backward pass. `d_blocks` gets the gradients of a to d before their activations.

    In `carried`, each step leaves the gradients of h and of the cell for the step before it.
    """
    width: tl.constexpr = (4 if kind == LSTM else 3) * size
    onward: tl.constexpr = 1 - 2 * reverse
    weight += tl.program_id(1) * size * width
    extra += tl.program_id(1) * (3 if kind == LSTM else 1) * size
    length, start, final_row = _sequences(schedule, sequences, steps, reverse)
    count = tl.load(schedule + sequences + tl.program_id(0) * SEQUENCES)
    for done in range(count):
        step = count - 1 - done
        live, has_after, row = step < length, step + 1 < length, start + step * onward
        has_before, own, to = live & (row != start), saved + row * stride, d_blocks + row * 4 * size
        received, passed_on = carried + row * 2 * size, carried + (row - onward) * 2 * size
        if final:
            output, has_output = gradient + final_row * size, step == length - 1
        else:
            output, has_output = gradient + row * size, live
        for first in range(0, size, tile):
            k = first + tl.arange(0, tile)[None, :]
            wanted = k < size
            mask = live & wanted
            a, b = tl.load(own + k, mask, 0.0), tl.load(own + size + k, mask, 0.0)
            c, d = tl.load(own + 2 * size + k, mask, 0.0), tl.load(own + 3 * size + k, mask, 0.0)
            d_hidden = tl.load(output + k, has_output & wanted, 0.0) + tl.load(received + k, has_after & wanted, 0.0)
            if kind == LSTM:
                old = tl.load(own + OLD_CELL * size + k, mask, 0.0)
                activated = _activate(b * old + a * c, state_act)
                d_d = d_hidden * activated * d * (1 - d)
                d_cell = tl.load(received + size + k, has_after & wanted, 0.0)
                d_cell += d_hidden * d * _slope(activated, state_act) + d_d * tl.load(extra + 2 * size + k, wanted, 0.0)
                d_a = d_cell * c * a * (1 - a)
                d_b = d_cell * old * b * (1 - b)
                d_c = d_cell * a * _slope(c, act)
                peeped = d_a * tl.load(extra + k, wanted, 0.0) + d_b * tl.load(extra + size + k, wanted, 0.0)
                tl.store(passed_on + size + k, d_cell * b + peeped, has_before & wanted)
            else:
                previous = tl.load(own + PREVIOUS * size + k, mask, 0.0)
                d_b = d_hidden * (previous - c) * b * (1 - b) * sign
                d_c = d_hidden * (1 - b) * _slope(c, act)
                d_a, d_d = d_c * d * a * (1 - a), d_c * a  # with the reset before, the next loop replaces both
                tl.store(received + size + k, d_hidden * b, mask)  # a GRU has no cell, so that block is free
            tl.store(to + k, d_a, mask)
            tl.store(to + size + k, d_b, mask)
            tl.store(to + 2 * size + k, d_c, mask)
            tl.store(to + 3 * size + k, d_d, mask)
        tl.debug_barrier()
        if kind == GRU_BEFORE:
            for first in range(0, size, tile):
                k = first + tl.arange(0, tile)[None, :]
                wanted = k < size
                mask = live & wanted
                d_d = _product(to + 2 * size, live, weight + k * width + 2 * size, wanted, 1, size, tile, precision)
                a, d = tl.load(own + k, mask, 0.0), tl.load(own + 3 * size + k, mask, 0.0)
                tl.store(to + k, d_d * d * (1 - a), mask)
                tl.store(to + 3 * size + k, d_d * a, mask)
            tl.debug_barrier()
        for first in range(0, size, tile):
            k = first + tl.arange(0, tile)[None, :]
            wanted = k < size
            mask, rows = has_before & wanted, weight + k * width
            total = _product(to, has_before, rows, wanted, 1, width if kind == LSTM else 2 * size, tile, precision)
            if kind != LSTM:
                total += tl.load(received + size + k, mask, 0.0)
            if kind == GRU_AFTER:
                total += _product(to + 3 * size, has_before, rows + 2 * size, wanted, 1, size, tile, precision)
            if kind == GRU_BEFORE:
                total += tl.load(to + 3 * size + k, mask, 0.0)
            tl.store(passed_on + k, total, mask)
        tl.debug_barrier()
