"""What `$(...)` can compute: arithmetic, comparison, indexing and a few functions. No code is run."""

import ast
import math
import operator
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from pipeline.syntax.diagnostics import Location, suggest
from pipeline.syntax.tree import MAX_VALUES, refuse

MAX_LENGTH = 500
LARGEST = 10**18


def _range(*bounds: int) -> list[int]:
    if len(numbers := range(*bounds)) > MAX_VALUES:
        raise ValueError(f"a range may hold at most {MAX_VALUES:,} numbers")
    return list(numbers)


def _whole(number: float) -> float:
    return int(number) if number.is_integer() else number


def _divide(a: float, b: float) -> float:
    rough = a / b
    return a // b if isinstance(a + b, int) and a % b == 0 else _whole(rough)


def _power(a: float, b: float) -> float:
    """Whole numbers stay exact, which a float's 53 bits would not."""
    rough = math.pow(a, b)  # it refuses at once what is too large to compute
    return a**b if isinstance(a + b, int) and b >= 0 else _whole(rough)


ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _divide,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
}
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "int": int,
    "len": len,
    "max": max,
    "min": min,
    "range": _range,
    "sqrt": math.sqrt,
}
CONSTANTS = {"true": True, "false": False, "null": None}


@lru_cache(maxsize=4096)
def _parse(text: str) -> ast.expr:
    return ast.parse(text.strip(), mode="eval").body


def compute(text: str, lookup: Callable[[str], Any], at: Location) -> Any:
    """The value of an expression, whose variables come from `lookup`."""

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int() | float() | str() as constant):
                return constant
            case ast.Name(id=name):
                return CONSTANTS[name] if name in CONSTANTS else lookup(name)
            case ast.BinOp(left, op, right) if type(op) in ARITHMETIC:
                operands = value(left), value(right)
                if not all(isinstance(each, int | float) for each in operands):
                    raise TypeError("arithmetic needs numbers")
                if abs(result := ARITHMETIC[type(op)](*operands)) > LARGEST:
                    raise OverflowError("the result is too large")
                return result
            case ast.UnaryOp(op, operand) if type(op) in OPERATORS:
                return OPERATORS[type(op)](value(operand))
            case ast.Compare(left, [op], [right]) if type(op) in OPERATORS:
                return OPERATORS[type(op)](value(left), value(right))
            case ast.BoolOp(_, [*_, ast.Constant(value=last)]) if not isinstance(last, bool):
                fix = f"To choose a value, write:  A if CONDITION else {last!r}"
                refuse(f"`and` and `or` give true or false, and never `{last!r}`", at, fix)
            case ast.BoolOp(op, operands):
                return (all if isinstance(op, ast.And) else any)(value(each) for each in operands)
            case ast.IfExp(test, then, otherwise):
                return value(then if value(test) else otherwise)
            case ast.List(items):
                return [value(each) for each in items]
            case ast.Subscript(container, index):
                return value(container)[value(index)]
            case ast.Attribute(container, key):
                return value(container)[key]
            case ast.Call(ast.Name(id=name), arguments, []):
                if name not in FUNCTIONS:
                    refuse(f"`{name}` is not a function of `$(...)`", at, suggest(name, FUNCTIONS))
                return FUNCTIONS[name](*map(value, arguments))
        refuse(f"`{ast.unparse(node)}` is not allowed in `$(...)`", at)

    if len(text) > MAX_LENGTH:
        refuse(f"an expression may be at most {MAX_LENGTH} characters long", at)
    try:
        return value(_parse(text))
    except SyntaxError:
        fix = "Inside `$(...)`, write variables without `$`." if "$" in text else None
        refuse(f"`$({text})` is not an expression", at, fix)
    except KeyError as error:
        refuse(f"cannot compute `$({text})`: there is no key {error}", at)
    except (ArithmeticError, IndexError, TypeError, ValueError, RecursionError) as error:
        refuse(f"cannot compute `$({text})`: {error}", at)
