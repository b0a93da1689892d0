"""Where in the user's code a layer is made: the line, the variable that receives it, the loops around it."""

import ast
import functools
import itertools
import linecache
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import CodeType, FrameType

from converters.core.notes import Origin
from converters.paddle.notes import user_frames

Position = tuple[str, int, int]  # file, line, column


@dataclass(frozen=True)
class LoopState:
    """One iteration of a running Python loop."""

    loop: tuple[Position, ...]  # the calls that led to the loop, then the loop itself
    values: dict[str, int | str]  # of the loop's variables, then of those that its body sets
    key: tuple[object, ...]  # tells this iteration from the one before


@dataclass(frozen=True)
class Call:
    """One run of one of the user's functions, and the call that it is making."""

    frame: FrameType  # tells this run from others
    arguments: dict[str, object]  # of the running function
    position: Position
    variable: str | None  # receives the call's result
    returned: bool  # that result is the function's own, at once or through the variable
    loops: tuple[LoopState, ...]  # of the function's loops, outermost first


@dataclass(frozen=True)
class Site:
    origin: Origin | None = None
    calls: tuple[Call, ...] = ()  # outermost first

    @property
    def variable(self) -> str | None:
        return receiver(self.calls)

    @property
    def loops(self) -> list[LoopState]:
        return [state for call in self.calls for state in call.loops]


def receiver(calls: Sequence[Call]) -> str | None:
    """The variable that the last call's result goes to. `return fc_layer(...)` hands it on to the caller."""
    return next((call.variable for call in reversed(calls) if call.variable or not call.returned), None)


def positions(calls: Sequence[Call]) -> tuple[Position, ...]:
    return tuple(call.position for call in calls)


@dataclass(frozen=True)
class _Loop:
    position: Position
    targets: tuple[str, ...]
    assigned: tuple[str, ...] = ()  # in its body


@dataclass(frozen=True)
class _CallText:
    """What the source text says about one call."""

    position: Position
    variable: str | None = None
    returned: bool = False
    loops: tuple[_Loop, ...] = ()  # outermost first


def current_site() -> Site:
    frames = list(user_frames())
    calls: list[Call] = []
    for frame in reversed(frames):
        code, variables = frame.f_code, frame.f_locals
        text = _read_span(code.co_filename, *_span(code, frame.f_lasti))
        loops = tuple(_loop_state(positions(calls), loop, variables) for loop in text.loops)
        arguments = {name: variables.get(name) for name in code.co_varnames[: code.co_argcount]}
        calls.append(Call(frame, arguments, text.position, text.variable, text.returned, loops))
    return Site(Origin(frames[0].f_code.co_filename, frames[0].f_lineno) if frames else None, tuple(calls))


def _loop_state(path: tuple[Position, ...], loop: _Loop, variables: Mapping[str, object]) -> LoopState:
    values = {name: variables.get(name) for name in loop.targets + loop.assigned}
    plain = {name: value for name, value in values.items() if type(value) is int or type(value) is str}
    return LoopState((*path, loop.position), plain, tuple(plain.get(name, id(values[name])) for name in loop.targets))


@functools.cache
def syntax_tree(file: str) -> ast.Module:
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:  # code that was not run from this text, such as a string given to exec
        return ast.parse("")


@functools.cache
def _span(code: CodeType, offset: int) -> tuple[tuple[int, int], tuple[int, int]]:
    line, end_line, column, end_column = next(itertools.islice(code.co_positions(), offset // 2, None))
    return (line or 0, column or 0), (end_line or 0, end_column or 0)


@functools.cache
def _read_span(file: str, start: tuple[int, int], end: tuple[int, int]) -> _CallText:
    path = _enclosing(syntax_tree(file), start, end)
    variable, returned = _receiver(path)
    loops: list[_Loop] = []
    for node, inner in itertools.pairwise(path):
        if isinstance(node, ast.FunctionDef | ast.Lambda | ast.GeneratorExp):  # these run in frames of their own
            loops.clear()
        if isinstance(node, ast.For) and inner is not node.iter:
            assigned = [_names(each.targets[0]) for each in node.body if isinstance(each, ast.Assign)]
            loops.append(_Loop((file, node.lineno, node.col_offset), _names(node.target), sum(assigned, ())))
        elif isinstance(node, ast.While):
            loops.append(_Loop((file, node.lineno, node.col_offset), ()))
        elif isinstance(node, ast.ListComp | ast.GeneratorExp) and inner is node.elt:
            for target in (each.target for each in node.generators):
                loops.append(_Loop((file, target.lineno, target.col_offset), _names(target)))
    if isinstance(call := path[-1], ast.Call) and _name(call.func) == "map":
        loops.append(_Loop((file, *start), ()))
    # The end tells `a + b + c` from `a + b`, which start together.
    return _CallText((file, *end), variable, returned, tuple(loops))


def _enclosing(node: ast.AST, start: tuple[int, int], end: tuple[int, int]) -> list[ast.AST]:
    """The nodes that hold the span, outermost first."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.expr | ast.stmt):
            if (child.lineno, child.col_offset) <= start and end <= (child.end_lineno or 0, child.end_col_offset or 0):
                return [node, *_enclosing(child, start, end)]
        elif len(below := _enclosing(child, start, end)) > 1:
            return [node, *below]
    return [node]


def _receiver(path: list[ast.AST]) -> tuple[str | None, bool]:
    """The variable that the innermost node's value goes to, and whether its function returns that value."""
    if isinstance(path[-1], ast.AugAssign):
        return _name(path[-1].target), False
    place = None  # in `a, b = ..., ...`
    for node, parent in itertools.pairwise(reversed(path)):
        match parent:
            case ast.Tuple():
                place = list(ast.iter_child_nodes(parent)).index(node)
                continue
            case ast.Assign(targets=[ast.Tuple(elts=targets), *_]) if place is not None and place < len(targets):
                return _name(targets[place]), False
            case _ if place is not None:
                break
            case ast.Assign(targets=[target, *_]) | ast.withitem(optional_vars=ast.expr() as target):
                return _name(target), _name(target) in _returned_names(path)
            case ast.Return() | ast.Lambda():
                return None, True
            case ast.IfExp():
                continue
            case ast.ListComp(elt=element) if element is node:
                continue
        break
    return None, False


def _returned_names(path: list[ast.AST]) -> list[str]:
    function = next((node for node in reversed(path) if isinstance(node, ast.FunctionDef)), None)
    values = (node.value for node in ast.walk(function) if isinstance(node, ast.Return)) if function else ()
    return [value.id for value in values if isinstance(value, ast.Name)]


def _name(target: ast.expr) -> str | None:
    match target:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
        case ast.Subscript(value=container):
            return _name(container)
    return None


def _names(target: ast.expr) -> tuple[str, ...]:
    return tuple(node.id for node in ast.walk(target) if isinstance(node, ast.Name))
