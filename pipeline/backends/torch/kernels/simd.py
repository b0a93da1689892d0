"""Vectors of 16 floats for numba, which LLVM maps to the registers that the processor has.

Kernels address memory by `place`: a byte address divided by 4, so that adding 1 moves on by one float.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

from pipeline.backends.torch.operators.recurrent import ACTIVATIONS, LANES

FLOAT, INT32, INT64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
VECTOR = ir.VectorType(FLOAT, LANES)
MATRIX = types.UniTuple(types.int64, 2)  # (place, row stride)
MOST_ROWS = 6  # with AVX2, 6 x 16 sums fill 12 of the 16 registers


class VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("float32x16")


vector = VectorType()


@register_model(VectorType)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, type: Any) -> None:
        super().__init__(manager, type, VECTOR)


def _pointer(builder: Any, place: Any, to: Any = FLOAT) -> Any:
    return builder.inttoptr(builder.shl(place, INT64(2)), to.as_pointer())


def _splat(builder: Any, number: Any) -> Any:
    first = builder.insert_element(ir.Constant(VECTOR, None), number, INT32(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(INT32, LANES), None))


def _multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])


def _vectors(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    return [
        each if type == vector else _splat(builder, context.cast(builder, each, type, types.float32))
        for each, type in zip(arguments, signature.args, strict=True)
    ]


def _intrinsic(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """Let kernels call a function that emits LLVM instructions. They leave out its first argument, the IR builder."""

    def decorate(emit: Callable[..., Any]) -> Any:
        @functools.wraps(emit)  # numba reads the names of the arguments
        def typed(*_: Any) -> Any:
            return signature, lambda context, builder, signature, given: emit(builder, *given)

        return intrinsic(typed)

    return decorate


@_intrinsic(vector(types.int64))
def load(builder: Any, place: Any) -> Any:
    return builder.load(_pointer(builder, place, VECTOR), align=4)


@intrinsic
def store(typing: Any, place: Any, value: Any) -> Any:
    """Write a vector, or 16 copies of a number."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> None:
        builder.store(_vectors(context, builder, signature, given)[1], _pointer(builder, given[0], VECTOR), align=4)

    return types.void(types.int64, value), emit


@_intrinsic(types.float32(types.int64))
def load_one(builder: Any, place: Any) -> Any:
    return builder.load(_pointer(builder, place))


@_intrinsic(types.void(types.int64, types.float32))
def store_one(builder: Any, place: Any, value: Any) -> None:
    builder.store(value, _pointer(builder, place))


@_intrinsic(types.int64(types.int64, types.int64))
def integer(builder: Any, place: Any, index: Any) -> Any:
    """An element of an int64 array."""
    return builder.load(builder.gep(_pointer(builder, place, INT64), [index]))


@_intrinsic(types.void(types.int64))
def prefetch(builder: Any, address: Any) -> None:
    """Start to bring a byte address into the cache."""
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT32, INT32, INT32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [builder.inttoptr(address, cgutils.voidptr_t), INT32(0), INT32(3), INT32(1)])


@_intrinsic(types.int64(types.voidptr, types.int64))
def claim(builder: Any, counters: Any, index: Any) -> Any:
    """Add 1 to an element of an int64 array, atomically, and give the number before."""
    counter = builder.gep(builder.bitcast(counters, INT64.as_pointer()), [index])
    return builder.atomic_rmw("add", counter, INT64(1), "monotonic")


def _arithmetic(function: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
            return getattr(builder, instruction)(*_vectors(context, builder, signature, given), flags=["contract"])

        return vector(a, b), emit

    overload(function)(lambda a, b: (lambda a, b: apply(a, b)) if vector in (a, b) else None)


_arithmetic(operator.add, "fadd")
_arithmetic(operator.sub, "fsub")
_arithmetic(operator.mul, "fmul")
_arithmetic(operator.truediv, "fdiv")


@_intrinsic(vector(vector))
def sqrt(builder: Any, x: Any) -> Any:
    kind = ir.FunctionType(VECTOR, [VECTOR])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{LANES}f32"), [x])


# tanh(x) = x * P(x²) / Q(x²) on |x| <= 8.7: a minimax fit, with a relative error of 2e-8 before rounding.
TANH_LIMIT = 8.7
TANH_P = (1.39620794e-08, 2.10437596e-05, 0.00352193859, 0.13403215, 1.0)
TANH_Q = (8.02389354e-07, 0.000332875674, 0.025977225, 0.467365396, 1.0)
TANH, SIGMOID, RELU = map(ACTIVATIONS.index, ("tanh", "sigmoid", "relu"))


def _constant(number: float) -> Any:
    return ir.Constant(VECTOR, [number] * LANES)


def _bound(builder: Any, x: Any, comparison: str, limit: float) -> Any:
    return builder.select(builder.fcmp_ordered(comparison, x, _constant(limit)), _constant(limit), x)  # NaN passes


def _tanh(builder: Any, x: Any) -> Any:
    x = _bound(builder, _bound(builder, x, ">", TANH_LIMIT), "<", -TANH_LIMIT)
    square, sums = builder.fmul(x, x), []
    for coefficients in (TANH_P, TANH_Q):
        total = _constant(coefficients[0])
        for each in coefficients[1:]:
            total = _multiply_add(builder, total, square, _constant(each))
        sums.append(total)
    return builder.fdiv(builder.fmul(x, sums[0]), sums[1])


def _sigmoid(builder: Any, x: Any) -> Any:
    half = _constant(0.5)
    return _multiply_add(builder, _tanh(builder, builder.fmul(x, half)), half, half)


def _choose(builder: Any, kind: Any, branches: dict[int, Callable[[], Any]]) -> Any:
    result, after = cgutils.alloca_once(builder, VECTOR), builder.append_basic_block()
    switch = builder.switch(kind, after)
    for case, branch in branches.items():
        builder.position_at_end(block := builder.append_basic_block())
        switch.add_case(INT64(case), block)
        builder.store(branch(), result)
        builder.branch(after)
    builder.position_at_end(after)
    return builder.load(result)


sigmoid = _intrinsic(vector(vector))(_sigmoid)


@_intrinsic(vector(types.int64, vector))
def activate(builder: Any, kind: Any, x: Any) -> Any:
    branches = {
        TANH: lambda: _tanh(builder, x),
        SIGMOID: lambda: _sigmoid(builder, x),
        RELU: lambda: _bound(builder, x, "<", 0.0),
    }
    return _choose(builder, kind, branches)


@_intrinsic(vector(types.int64, vector))
def slope(builder: Any, kind: Any, y: Any) -> Any:
    """An activation's derivative, from its result."""
    zero, one = _constant(0.0), _constant(1.0)
    branches = {
        TANH: lambda: builder.fsub(one, builder.fmul(y, y)),
        SIGMOID: lambda: builder.fmul(y, builder.fsub(one, y)),
        RELU: lambda: builder.select(builder.fcmp_ordered(">", y, zero), one, zero),
    }
    return _choose(builder, kind, branches)


@_intrinsic(types.void(types.int64, types.int64, types.UniTuple(types.int64, 3), MATRIX, MATRIX, MATRIX))
def tile(builder: Any, rows: Any, depth: Any, a: Any, b: Any, start: Any, c: Any) -> None:
    """c = start + a @ b for up to 6 rows and 16 columns, with the sums in registers.

    `a` is (place, row stride, column stride). `b`, `start` and `c` are (place, row stride).
    """
    a, b, start, c = (cgutils.unpack_tuple(builder, each) for each in (a, b, start, c))

    def row(matrix: Any, index: Any) -> Any:
        return builder.gep(_pointer(builder, matrix[0]), [builder.mul(matrix[1], index)])

    def whole(pointer: Any) -> Any:
        return builder.bitcast(pointer, VECTOR.as_pointer())

    after = builder.append_basic_block()
    switch = builder.switch(rows, after)
    for count in range(1, MOST_ROWS + 1):
        builder.position_at_end(block := builder.append_basic_block())
        switch.add_case(INT64(count), block)
        numbers = [INT64(each) for each in range(count)]
        sums = [cgutils.alloca_once_value(builder, builder.load(whole(row(start, r)), align=4)) for r in numbers]
        lefts = [row(a, r) for r in numbers]
        with cgutils.for_range(builder, depth) as loop:
            right, offset = builder.load(whole(row(b, loop.index)), align=4), builder.mul(a[2], loop.index)
            for left, each in zip(lefts, sums, strict=True):
                factor = _splat(builder, builder.load(builder.gep(left, [offset])))
                builder.store(_multiply_add(builder, factor, right, builder.load(each)), each)
        for r, each in zip(numbers, sums, strict=True):
            builder.store(builder.load(each), whole(row(c, r)), align=4)
        builder.branch(after)
    builder.position_at_end(after)
