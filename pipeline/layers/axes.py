"""Options that have a value for each axis of a row."""

from typing import Annotated, TypeVar

from pydantic import Field

from pipeline.ir.options import Size
from pipeline.ir.scope import Scope
from pipeline.ir.types import Type

Item = TypeVar("Item")

Count = Annotated[int, Field(ge=0, lt=2**40)]
Sizes = Size | Annotated[list[Size], Field(min_length=1)]
Margin = Count | Annotated[list[Count], Field(min_length=2, max_length=2)]  # one for both ends, or [before, after]
Margins = Count | Annotated[list[Margin], Field(min_length=1)]


def per_axis(given: Item | list[Item], axes: int) -> list[Item]:
    """A single value holds for every axis."""
    return given if isinstance(given, list) else [given] * axes


def margin_pairs(given: Margins, axes: int) -> list[tuple[int, int]]:
    """What comes before and after, on each axis."""
    listed = given if isinstance(given, list) else [given] * axes
    return [(each[0], each[1]) if isinstance(each, list) else (each, each) for each in listed]


def require_axis(scope: Scope, input: Type, axis: int, option: str) -> None:
    if axis >= len(input.shape):
        message = f"names axis {axis}, but the last axis of `{input.name}` is {len(input.shape) - 1}"
        raise scope.problem(message, input, option=option, fix="Axes count from 0, within one row.", code="axis")
