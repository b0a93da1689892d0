"""Symbolic sizes: those that are not known until a vocabulary has been fitted."""

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class _Division:
    """A quotient or a remainder that does not simplify."""

    dividend: Any
    symbol: str  # `//` or `%`
    divisor: Any

    def __str__(self) -> str:
        sides = (str(side) if str(side).isalnum() else f"({side})" for side in (self.dividend, self.divisor))
        return f"({self.symbol.join(sides)})"


_Factor = str | _Division  # a text is a variable: the size of the input or layer of that name
_Term = tuple[tuple[_Factor, ...], int]  # a product of factors, and its coefficient


@dataclass(frozen=True, repr=False)
class SymbolicSize:
    """A polynomial in unknown sizes, in normal form. It prints as its formula.

    It has `+`, `-`, `*`, `//` and `%`, which give an int where the unknowns cancel. `==` compares formulas, so use
    `same_size` for sizes. It has no order and no number: `<`, `int()` and `range()` raise `TypeError`.

    Only `infer` ever meets one, so annotations say `int`.
    """

    terms: tuple[_Term, ...]

    def __add__(self, other: Any) -> Any:
        return _sum_of([*self.terms, *_terms(other)])

    def __mul__(self, other: Any) -> Any:
        return _sum_of((a + b, m * n) for a, m in self.terms for b, n in _terms(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __floordiv__(self, other: Any) -> Any:
        return _divmod(self, other)[0]

    def __rfloordiv__(self, other: Any) -> Any:
        return _divmod(other, self)[0]

    def __mod__(self, other: Any) -> Any:
        return _divmod(self, other)[1]

    def __rmod__(self, other: Any) -> Any:
        return _divmod(other, self)[1]

    def evaluate(self, size_of: Callable[[str], Any]) -> Any:
        """Its value, given that of each variable."""

        def value(factor: _Factor) -> Any:
            if isinstance(factor, str):
                return size_of(factor)
            a, b = (side if is_known(side) else side.evaluate(size_of) for side in (factor.dividend, factor.divisor))
            return a // b if factor.symbol == "//" else a % b

        return sum(coefficient * math.prod(map(value, factors)) for factors, coefficient in self.terms)

    @property
    def variables(self) -> list[str]:
        found: dict[str, int] = {}
        self.evaluate(lambda name: found.setdefault(name, symbolic(name)))
        return list(found)

    def __repr__(self) -> str:
        text = ""
        for factors, coefficient in self.terms:
            shown = factors if factors and abs(coefficient) == 1 else (abs(coefficient), *factors)
            text += ("-" if coefficient < 0 else "+") + "*".join(map(str, shown))
        return text.removeprefix("+")

    def __format__(self, number_format: str) -> str:
        return repr(self)


def _terms(size: int | SymbolicSize) -> tuple[_Term, ...]:
    if isinstance(size, SymbolicSize):
        return size.terms
    return (((), operator.index(size)),)


def _sum_of(terms: Iterable[_Term]) -> Any:
    """An int, or a `SymbolicSize` with like terms collected and the constant last."""
    collected = Counter[tuple[_Factor, ...]]()
    for factors, coefficient in terms:
        collected[tuple(sorted(factors, key=str))] += coefficient
    products = [factors for factors in collected if collected[factors]]
    products.sort(key=lambda each: (-len(each), str(each)))
    if not any(products):
        return collected[()]
    return SymbolicSize(tuple((factors, collected[factors]) for factors in products))


def _divmod(dividend: Any, divisor: Any) -> tuple[Any, Any]:
    """Divide out the largest multiple of the divisor that the formulas show, and leave the rest undivided."""
    unit_factors, unit = _terms(divisor)[0]
    whole = []
    for factors, coefficient in _terms(dividend):
        if coefficient % unit == 0 and Counter(unit_factors) <= Counter(factors):
            whole.append((tuple((Counter(factors) - Counter(unit_factors)).elements()), coefficient // unit))
    quotient = _sum_of(whole)
    rest = dividend - quotient * divisor
    if rest == 0:
        return quotient, 0
    if is_known(rest, divisor):
        return quotient + rest // divisor, rest % divisor
    return symbolic(_Division(dividend, "//", divisor)), symbolic(_Division(dividend, "%", divisor))


def symbolic(name: _Factor) -> int:
    """The unknown size of the input or layer with this name."""
    return _sum_of([((name,), 1)])


def as_option(size: int) -> str:
    """A size as a spec can write it, for a fix: `4`, `{of: k}` or `{of: k, plus: 1}`. Any other is its formula."""
    for name in size.variables if isinstance(size, SymbolicSize) else ():
        if is_known(extra := size - symbolic(name)):
            return f"{{of: {name}, plus: {extra}}}" if extra else f"{{of: {name}}}"
    return str(size)


def is_known(*sizes: object) -> bool:
    return not any(isinstance(size, SymbolicSize) for size in sizes)


# Each of these lets pass what only the data can settle. The graph is checked again once its sizes are known.


def same_size(a: int, b: int) -> bool:
    """Whether two sizes can be equal."""
    return a == b or not is_known(a - b)


def same_shape(a: Sequence[int], b: Sequence[int]) -> bool:
    return len(a) == len(b) and all(map(same_size, a, b))


def at_least(a: int, b: int) -> bool:
    """Whether `a >= b` can hold."""
    return not is_known(a - b) or a - b >= 0


def divisible(size: int, by: int) -> bool:
    """Whether `size` can be a multiple of `by`."""
    return same_size(size % by, 0)
