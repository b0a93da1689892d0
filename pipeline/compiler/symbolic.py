"""Types a layer whose inputs or options have symbolic sizes, even if its type rule needs numbers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from pipeline.ir.layer import Layer
from pipeline.ir.nested import Nested
from pipeline.ir.scope import Scope
from pipeline.ir.sizes import SymbolicSize, is_known, symbolic
from pipeline.ir.types import Level, Type
from pipeline.syntax.diagnostics import PipelineError

MANY_DIVISORS = 720_720  # a multiple of 1 to 16
TRIAL_SIZES = (MANY_DIVISORS, 2 * MANY_DIVISORS, *range(2, 65))


def map_sizes(value: Any, change: Callable[[Any], Any]) -> Any:
    """A type or an option, with `change` applied to each int and symbolic size in it. What is unchanged is shared."""
    if type(value) in (int, SymbolicSize):
        return change(value)
    if isinstance(value, list | tuple):
        items = [map_sizes(each, change) for each in value]
        return value if items == list(value) else type(value)(items)
    if isinstance(value, dict):
        return {key: map_sizes(each, change) for key, each in value.items()}
    if isinstance(value, Type | Level):
        return replace(value, **map_sizes(vars(value), change))
    if isinstance(value, BaseModel):
        given = {key: getattr(value, key) for key in value.model_fields_set}
        changed = map_sizes(given, change)
        return value if changed == given else value.model_copy(update=changed)
    return value


def substituted(value: Any, size_of: Callable[[str], int]) -> Any:
    """A type or an option, with a size in place of each variable."""
    return map_sizes(value, lambda size: size if is_known(size) else size.evaluate(size_of))


def variables(value: Any) -> list[str]:
    """The names whose unknown sizes a type or an option holds."""
    found: dict[str, int] = {}
    substituted(value, lambda name: found.setdefault(name, symbolic(name)))
    return list(found)


def infer(layer: Layer, scope: Scope, given: Mapping[str, Type]) -> Type:
    """Run a type rule. If it fails on symbolic sizes, run it on trial numbers, which no message ever shows.

    If some trial passes, only the data can settle the matter. The result then has a new symbolic size wherever the
    trials differ, and the rule runs again once the sizes are fitted.
    """
    try:
        return layer.infer(scope, **layer.bind(given))
    except Exception as error:  # a plugin's rule may fail in any way on what is not an int
        unknown = variables([layer, *given.values()])
        if not unknown or isinstance(layer, Nested):  # inner layers get trials of their own
            raise
        failure = error
    passed, refused = [], []
    for size in dict.fromkeys([*TRIAL_SIZES, *filter(is_known, (each.size for each in given.values()))]):
        concrete, types = substituted([layer, dict(given)], dict.fromkeys(unknown, size).__getitem__)
        trial = Scope(scope.name, concrete, scope.tree, scope.context, scope.check_inner)
        try:
            passed.append((concrete.infer(trial, **concrete.bind(types)), trial))
        except PipelineError as error:
            refused.append(error)
        except (ArithmeticError, AssertionError, ValueError):  # a plugin's own way to refuse a size
            continue
    if passed:
        return _generalise(passed, scope, given)
    if isinstance(failure, PipelineError) or not refused:
        raise failure
    if refused[1:] and len(set(map(str, refused))) == 1:  # it does not depend on the size
        raise refused[0]
    message = f"accepts none of the sizes that were tried for `{unknown[0]}`, whose size waits on data"
    raise scope.problem(message, fix="Give the input its `size`, to see what the layer needs.", code="symbolic-size")


def _generalise(trials: Sequence[tuple[Type, Scope]], scope: Scope, given: Mapping[str, Type]) -> Type:
    """Fill `scope` with what the trials declared, and return the type of their results."""
    levels = {(level.origin, level.axis): level for each in given.values() for level in each.levels}

    def common_size(sizes: Sequence[Any], name: str) -> Any:
        return sizes[0] if sizes[1:] and len(set(sizes)) == 1 else symbolic(name)

    def common_shape(shapes: Sequence[tuple[int, ...]], name: str) -> tuple[int, ...]:
        axes = list(zip(*(shape for shape in shapes if len(shape) == len(shapes[0])), strict=True))
        return tuple(common_size(sizes, f"{name}[{axis}]" if axes[1:] else name) for axis, sizes in enumerate(axes))

    def common_level(each: Sequence[Level], name: str) -> Level:
        length = each[0].length and common_size([level.length for level in each], f"{name}.length")
        return levels.get((each[0].origin, each[0].axis), replace(each[0], length=length))

    def common_type(types: Sequence[Type], name: str) -> Type:
        by_depth = zip(*(each.levels for each in types if each.depth == types[0].depth), strict=True)
        shape = common_shape([each.shape for each in types], name)
        return replace(types[0], shape=shape, levels=tuple(common_level(each, name) for each in by_depth))

    scopes = [each for _, each in trials]
    first = scopes[0]
    scope.pairings, scope.paired, scope.warnings = first.pairings, first.paired, []
    scope.parameters = {}
    for role, parameter in first.parameters.items():
        shapes = [each.parameters[role].shape for each in scopes if role in each.parameters]
        scope.parameters[role] = replace(parameter, shape=common_shape(shapes, parameter.name))
    scope.followers = [
        replace(nodes[0], type=common_type([node.type for node in nodes], nodes[0].name))
        for nodes in zip(*(each.followers for each in scopes), strict=False)
    ]
    return common_type([type for type, _ in trials], scope.name)
