"""Rewrite the constructs that are spelled alike in both languages and mean different things.

Each becomes a call of a helper, which the rewritten code finds among its builtins.
"""

import ast
import copy
from collections.abc import Callable
from typing import Any

from converters.paddle.python2 import classes, methods, operators, ordering, strings, syntax
from converters.paddle.python2.scopes import Scopes, descendants
from converters.paddle.python2.syntax import statements_at

_ORDERINGS = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
_HELPERS: tuple[Callable[..., Any], ...] = (
    operators.divide,
    operators.divide_in_place,
    operators.compare,
    classes.modernised,
    methods.attribute,
    ordering.walk,
    ordering.DictLiteral,
)


def helpers() -> dict[str, Any]:
    """What rewritten code needs among its builtins."""
    return {f"__{helper.__name__}__": helper for helper in _HELPERS}


def rewrite(tree: ast.Module, text: str, encoding: str) -> ast.Module:
    meanings = _Python2(syntax.future_features(tree), text, encoding)
    return ast.fix_missing_locations(meanings.visit(Scopes().visit(tree)))


def _helper(helper: Callable[..., Any]) -> ast.expr:
    return ast.Name(f"__{helper.__name__}__", ast.Load())


def _call(helper: Callable[..., Any], place: ast.AST, *arguments: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Call(_helper(helper), list(arguments), []), place)


class _Python2(ast.NodeTransformer):
    def __init__(self, features: set[str], text: str, encoding: str) -> None:
        self.features = features
        self.lines = text.encode().splitlines()
        self.encoding = encoding
        self.functions = 0  # how many enclose the node being visited

    def divides(self, node: ast.BinOp | ast.AugAssign) -> bool:
        return isinstance(node.op, ast.Div) and "division" not in self.features

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        return _call(operators.divide, node, node.left, node.right) if self.divides(node) else node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        self.generic_visit(node)
        if not self.divides(node):
            return node
        target, steps = node.target, []
        for part in ("value", "slice"):  # evaluated once, as in `counts[next(keys)] /= 2`
            if hasattr(target, part):
                steps.append(ast.Assign([ast.Name(f"__{part}__", ast.Store())], getattr(target, part)))
                setattr(target, part, ast.Name(f"__{part}__", ast.Load()))
        parts: dict[str, Any] = {**dict(ast.iter_fields(target)), "ctx": ast.Load()}
        steps.append(ast.Assign([target], _call(operators.divide_in_place, node, type(target)(**parts), node.value)))
        return [ast.copy_location(step, node) for step in steps]

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if len(node.ops) > 1 or type(node.ops[0]) not in _ORDERINGS:
            return node
        return _call(operators.compare, node, ast.Constant(_ORDERINGS[type(node.ops[0])]), node.left, *node.comparators)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if node.attr in methods.CHANGED and isinstance(node.ctx, ast.Load):
            return _call(methods.attribute, node, node.value, ast.Constant(node.attr))
        return node

    def visit_For(self, node: ast.For | ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        node.iter = _call(ordering.walk, node.iter, node.iter)
        return node

    visit_comprehension = visit_For

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        # These two stay the real types, for `isinstance`.
        if isinstance(node.func, ast.Name) and node.func.id in ("list", "tuple") and len(node.args) == 1:
            node.args = [arg if isinstance(arg, ast.Starred) else _call(ordering.walk, arg, arg) for arg in node.args]
        return node

    def visit_Dict(self, node: ast.Dict) -> ast.AST:
        self.generic_visit(node)
        return _call(ordering.DictLiteral, node, node) if len(node.keys) >= ordering.SMALLEST_TABLE else node

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        if isinstance(node.value, bytes):
            node.value = strings.from_bytes(node.value)
        elif isinstance(node.value, str) and not node.value.isascii() and not self.is_unicode(node):
            # "\xe4" was one byte, and a character typed as itself was its bytes in the file's encoding.
            typed = b"".join(self.lines[node.lineno - 1 : node.end_lineno]).decode()
            encodings = (self.encoding if each in typed or ord(each) > 255 else "latin-1" for each in node.value)
            node.value = strings.from_bytes(b"".join(map(str.encode, node.value, encodings)))
        return node

    def is_unicode(self, node: ast.Constant) -> bool:
        opening = self.lines[node.lineno - 1][node.col_offset : node.col_offset + 1]
        return "unicode_literals" in self.features or opening in (b"u", b"U")

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        self.functions += 1
        self.generic_visit(node)
        self.functions -= 1
        if isinstance(node.returns, ast.Constant) and str(node.returns.value).startswith(syntax.UNPACKING):
            node.body[:0] = statements_at(str(node.returns.value), node)
            node.returns = None
        if any(isinstance(inner, ast.Yield) for inner in descendants(node, (ast.FunctionDef, ast.Lambda))):
            # An exhausted `lines.next()` inside a generator ended the generator.
            (guard,) = statements_at("try: pass\nexcept StopIteration: return", node)
            guard.body, node.body = node.body, [guard]
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        self.generic_visit(node)
        node.decorator_list.append(ast.copy_location(_helper(classes.modernised), node))
        for statement in node.body:
            match statement:
                case ast.Assign(targets=[ast.Name(id="__metaclass__")]):
                    node.keywords = [ast.keyword("metaclass", copy.deepcopy(statement.value))]
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> Any:
        if self.functions and node.names[0].name == "*":
            return statements_at(f"exec({ast.unparse(node)!r}, globals())", node)
        return node
