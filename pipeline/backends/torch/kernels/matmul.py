"""Matrix products inside kernels. A matrix is (place, row stride), and widths are multiples of 16."""

import numba
from numba import int64

from pipeline.backends.torch.kernels.jit import CACHE
from pipeline.backends.torch.kernels.simd import LANES, MATRIX, MOST_ROWS, load, load_one, store, store_one, tile

Matrix = tuple[int, int]

ROW_BLOCK = 192  # rows of the left matrix that stay in the second-level cache
DEPTH_BLOCK = 256  # rows of a panel that stay in the first-level cache
PACK_ABOVE = 64  # rows of a result from which it pays to copy the operands into the order in which they are read
OPTIONS = {"nogil": True, "error_model": "numpy", "no_cpython_wrapper": True, "cache": CACHE}
inline = numba.njit(**{**OPTIONS, "cache": False}, forceinline=True, no_cfunc_wrapper=True)


@inline
def copy(to: int, source: int, count: int) -> None:
    whole = count - count % LANES
    for index in range(0, whole, LANES):
        store(to + index, load(source + index))
    for index in range(whole, count):
        store_one(to + index, load_one(source + index))


@numba.njit(numba.void(int64, int64, int64, MATRIX, MATRIX, MATRIX, MATRIX), **OPTIONS)
def product(rows: int, columns: int, depth: int, a: Matrix, panels: Matrix, start: Matrix, c: Matrix) -> None:
    """c = start + a @ b, where b is stored as panels of [depth, 16]: (place, the stride from panel to panel)."""
    for top in range(0, rows, ROW_BLOCK):
        bottom = min(rows, top + ROW_BLOCK)
        for k in range(0, depth, DEPTH_BLOCK):
            span, base = min(DEPTH_BLOCK, depth - k), c if k else start
            for column in range(0, columns, LANES):
                b = (panels[0] + column // LANES * panels[1] + k * LANES, LANES)
                row = top
                while row < bottom:
                    left = bottom - row
                    count = 4 if left in (7, 8) else min(left, MOST_ROWS)  # one or two rows would idle the processor
                    given, result = (base[0] + row * base[1] + column, base[1]), (c[0] + row * c[1] + column, c[1])
                    tile(count, span, (a[0] + row * a[1] + k, a[1], 1), b, given, result)
                    row += count


def outer_scratch(rows: int) -> int:
    """The floats that `add_outer` needs for a result of this many rows."""
    return (rows + MOST_ROWS + LANES) * DEPTH_BLOCK + LANES if rows > PACK_ABOVE else 0


@numba.njit(numba.void(int64, int64, int64, MATRIX, MATRIX, MATRIX, int64), **OPTIONS)
def add_outer(rows: int, columns: int, depth: int, a: Matrix, b: Matrix, c: Matrix, scratch: int) -> None:
    """c += transpose(a) @ b, for a [depth, rows] and b [depth, columns]."""
    pack = rows > PACK_ABOVE
    packed = scratch + DEPTH_BLOCK * LANES
    for k in range(0, depth, DEPTH_BLOCK):
        span = min(DEPTH_BLOCK, depth - k)
        for row in range(0, rows if pack else 0, MOST_ROWS):
            for step in range(span):
                to, source = packed + row * span + step * MOST_ROWS, a[0] + (k + step) * a[1] + row
                if row + LANES <= rows or k + step + 1 < depth:  # else a whole vector would end past a
                    store(to, load(source))
                else:
                    copy(to, source, min(MOST_ROWS, rows - row))
        for column in range(0, columns, LANES):
            right = (b[0] + k * b[1] + column, b[1])
            if pack:
                for step in range(span):
                    store(scratch + step * LANES, load(right[0] + step * b[1]))
                right = (scratch, LANES)
            for row in range(0, rows, MOST_ROWS):
                left = (packed + row * span, 1, MOST_ROWS) if pack else (a[0] + k * a[1] + row, 1, a[1])
                result = (c[0] + row * c[1] + column, c[1])
                tile(min(MOST_ROWS, rows - row), span, left, right, result, result)
