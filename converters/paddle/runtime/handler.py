"""Find the data that a v2 event handler tests on.

The handler itself is not called: it would save untrained parameters, draw plots and append to logs. Only its call of
`trainer.test` is evaluated, with the conditions around it and the assignments that it needs.
"""

import ast
import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from converters.core.notes import Origin
from converters.paddle import notes
from converters.paddle.network.sites import syntax_tree
from converters.paddle.runtime import failures
from converters.paddle.runtime.capture import ReaderUse, captured
from converters.paddle.runtime.v2 import SGD

Condition = tuple[ast.expr, bool]  # and what it must come to


def evaluate_test(handler: Any, evaluate: Callable[[str, dict[str, Any]], Any]) -> None:
    """Put the handler's test reader, if it has one, into `captured.data`."""
    if not (inspect.isfunction(handler) or inspect.ismethod(handler)):
        handler = getattr(handler, "__call__", None)  # noqa: B004
    code = getattr(handler, "__code__", None)
    if code is None or code.co_filename not in notes.user_files:
        return
    body = _HandlerSource(handler, evaluate)
    for call, conditions in _calls_of_test(body.tree, []):
        if "test" in captured.data:
            return
        with notes.at(Origin(code.co_filename, call.lineno)):
            try:
                body.evaluate_if_on_trainer(call, conditions)
            except failures.FAILURES as error:
                failures.report(failures.explain(error, notes.here()), "the test data is not converted: ", True)


def note_unreached_test() -> None:
    """Say so if the script calls its trainer's `test` somewhere that was not evaluated."""
    train = captured.data.get("train")
    if "test" in captured.data or not isinstance(train, ReaderUse) or train.origin is None:
        return
    for call, _ in _calls_of_test(syntax_tree(train.origin.file), []):
        if "trainer" in ast.unparse(call.func).lower():
            notes.inform(
                "this call is not reached before training, so there is no test data",
                "To convert it, make the same call once before trainer.train.",
                origin=Origin(train.origin.file, call.lineno),
            )
            return


def _calls_of_test(node: ast.AST, conditions: list[Condition]) -> Iterator[tuple[ast.Call, list[Condition]]]:
    match node:
        case ast.Call(func=ast.Attribute(attr="test", value=ast.Name() | ast.Attribute())):
            yield node, conditions
        case ast.If():
            for branch, wanted in ((node.body, True), (node.orelse, False)):
                for statement in branch:
                    yield from _calls_of_test(statement, [*conditions, (node.test, wanted)])
        case _:
            for inner in ast.iter_child_nodes(node):
                yield from _calls_of_test(inner, conditions)


class _HandlerSource:
    """A function's source, and the names that it can see before it is called."""

    def __init__(self, function: Any, evaluate: Callable[[str, dict[str, Any]], Any]) -> None:
        code = function.__code__
        source = syntax_tree(code.co_filename)
        functions = [node for node in ast.walk(source) if isinstance(node, ast.FunctionDef | ast.Lambda)]
        self.tree = min(functions, key=lambda node: (node.lineno < code.co_firstlineno, node.lineno))
        self.evaluate = evaluate
        self.names = dict(function.__globals__)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # not assigned yet
                self.names[name] = cell.cell_contents
        if inspect.ismethod(function):
            self.names[code.co_varnames[0]] = function.__self__
        self.local = {*code.co_varnames[inspect.ismethod(function) :], *code.co_cellvars}

    def locals_in(self, node: ast.AST) -> set[str]:
        return {name.id for name in ast.walk(node) if isinstance(name, ast.Name)} & self.local

    def value(self, node: ast.expr) -> Any:
        for statement in ast.walk(self.tree):
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)]) if name in self.locals_in(node):
                    self.local.remove(name)
                    self.names[name] = self.value(statement.value)
        return self.evaluate(ast.unparse(node), self.names)

    def evaluate_if_on_trainer(self, call: ast.Call, conditions: list[Condition]) -> None:
        owner: Any = call.func
        if self.locals_in(owner) or not isinstance(self.value(owner.value), SGD):
            return
        # A condition on the event holds sooner or later.
        if all(self.locals_in(test) or bool(self.value(test)) == wanted for test, wanted in conditions):
            self.value(call)
