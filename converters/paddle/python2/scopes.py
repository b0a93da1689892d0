"""Python 2's scopes: a list comprehension had none of its own, and `except ... as error` left `error` bound."""

import ast
from collections.abc import Iterator
from typing import Any

from converters.paddle.python2.syntax import statements_at

_OWN_SCOPE = (ast.FunctionDef, ast.ClassDef, ast.Lambda, ast.GeneratorExp, ast.SetComp, ast.DictComp)


def descendants(node: ast.AST, boundaries: tuple[type, ...]) -> Iterator[ast.AST]:
    """The nodes below this one, without those of the kinds in `boundaries` and what is inside them."""
    for inner in ast.iter_child_nodes(node):
        if not isinstance(inner, boundaries):
            yield inner
            yield from descendants(inner, boundaries)


def _names(nodes: Iterator[ast.AST], use: type[ast.expr_context]) -> set[str]:
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, use)}


def _outside_comprehensions(node: ast.AST, use: type[ast.expr_context]) -> set[str]:
    return _names(descendants(node, (*_OWN_SCOPE, ast.ListComp)), use)


class Scopes(ast.NodeTransformer):
    def __init__(self) -> None:
        self.read: set[str] = set()  # by the module or function being visited
        self.members: set[str] = set()  # of the class being visited, so far

    def visit_Module(self, node: ast.AST) -> ast.AST:
        outer = self.read, self.members
        self.read, self.members = _outside_comprehensions(node, ast.Load), set()
        self.generic_visit(node)
        self.read, self.members = outer
        return node

    visit_FunctionDef = visit_Lambda = visit_Module

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        outer = self.read, self.members
        self.read, self.members = set(), set()
        for index, statement in enumerate(node.body):
            node.body[index] = self.visit(statement)
            if isinstance(statement, ast.Assign):
                self.members |= _outside_comprehensions(statement, ast.Store)
        self.read, self.members = outer
        return node

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        """In a class body, pass a comprehension the class members that it reads."""
        members = ", ".join(sorted(self.members & _names(ast.walk(node), ast.Load)))
        if not members:
            return node
        (call,) = statements_at(f"(lambda {members}: None)({members})", node)
        call.value.func.body = node
        return call.value

    def visit_Assign(self, node: ast.stmt) -> Any:
        """Make the variables of a statement's comprehensions keep their last values after it."""
        wanted = self.read - _outside_comprehensions(node, ast.Store)
        leaked: set[str] = set()
        for comprehension in [each for each in descendants(node, _OWN_SCOPE) if isinstance(each, ast.ListComp)]:
            for loop in comprehension.generators:
                if names := wanted & _names(ast.walk(loop.target), ast.Store):
                    values = ", ".join(f"{name}={name}" for name in sorted(names))
                    loop.ifs.insert(0, statements_at(f"not __last__.update({values})", loop.target)[0].value)
                    leaked |= names
        if not leaked:
            return self.generic_visit(node)
        after = "".join(f"if {name!r} in __last__: {name} = __last__[{name!r}]\n" for name in sorted(leaked))
        return [*statements_at("__last__ = {}", node), node, *statements_at(after, node)]

    visit_AugAssign = visit_Expr = visit_Assign

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        self.generic_visit(node)
        if node.name:
            node.body[:0] = statements_at(f"{node.name} = __error__", node)
            node.name = "__error__"
        return node
