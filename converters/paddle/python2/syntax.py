"""Python 2 text to Python 3 text, line for line, so that every line number stays the user's."""

import ast
import contextlib
import io
import re
import warnings
from collections.abc import Iterator
from typing import Any

# Fatal in a Python 3 string, and plain characters in a Python 2 byte string.
_UNICODE_ESCAPE = re.compile(r"(?<!\\)((?:\\\\)*)\\([uUN])")
_NEW_KEYWORDS = {"async", "await", "nonlocal"}
UNPACKING = "# tuple parameters\n"


def translate(source: str, path: str) -> tuple[str, ast.Module]:
    """The source as Python 3, and its tree. Raises SyntaxError if it is valid in neither language."""
    try:
        tree = _parse(source, path)
        if not _has_print_statement(tree):
            return source, tree
        complaint = None
    except SyntaxError as error:
        complaint = error
    text = _Rewriter().text(_parse_python2(source, path, complaint))
    return text, _parse(text, path)


def future_features(tree: ast.Module) -> set[str]:
    imports = [node for node in tree.body if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
    return {alias.name for node in imports for alias in node.names}


def statements_at(source: str, place: ast.AST) -> list[Any]:
    """New statements that count as the line of `place`."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        ast.copy_location(node, place)
    return tree.body


def _parse(source: str, path: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # "\d" and the like were fine
        return ast.parse(source, path)


def _has_print_statement(tree: ast.Module) -> bool:
    """Whether the code has a `print >>log, x` or `print ("%d") % x`, which parse in Python 3 with another meaning."""
    nodes = list(ast.walk(tree))
    called = {node.value.func for node in nodes if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)}
    bare = any(isinstance(node, ast.Name) and node.id == "print" and node not in called for node in nodes)
    return bare and "print_function" not in future_features(tree)


def _parse_python2(source: str, path: str, complaint: SyntaxError | None) -> Any:
    # Most configs are valid Python 3 already, and are spared loading the grammar.
    from fissix import pygram, pytree
    from fissix.pgen2 import driver, parse, tokenize

    grammars = [pygram.python_grammar, pygram.python_grammar_no_print_statement]
    if re.search(r"^from\s+__future__\s+import[^#]*?print_function", source, re.MULTILINE):
        grammars.reverse()
    lines = []
    for grammar in grammars:
        try:
            return driver.Driver(grammar, convert=pytree.convert).parse_string(source + "\n")
        except parse.ParseError as error:
            lines.append(error.context[1][0])
        except tokenize.TokenError as error:
            lines.append(error.args[1][0])
        except IndentationError as error:
            raise SyntaxError(error.msg, (path, error.lineno, 1, None)) from None
    # Python 3 words it better, unless it stopped earlier, at a line that is good Python 2.
    if complaint and (complaint.lineno == max(lines) or "unterminated" in complaint.msg):
        raise complaint
    line = min(max(lines), len(source.splitlines()))
    brackets = []
    with contextlib.suppress(tokenize.TokenError, IndentationError):
        for _, text, (start, _), *_ in tokenize.generate_tokens(io.StringIO(source).readline):
            if text in ("(", "[", "{"):
                brackets.append((text, start))
            elif text in (")", "]", "}"):
                del brackets[-1:]
    if brackets and brackets[-1][1] <= line:
        raise SyntaxError(f"'{brackets[-1][0]}' was never closed", (path, brackets[-1][1], 1, None))
    raise SyntaxError("invalid syntax", (path, line, 1, None))


class _Rewriter:
    """Spells a fissix tree as Python 3. A method named after a grammar rule rewrites that rule."""

    def __init__(self) -> None:
        from fissix import pygram
        from fissix.pgen2 import token

        self.rules = pygram.python_grammar.number2symbol
        self.tokens = token.tok_name
        self.replaced: dict[int, str] = {}  # by the id of a node

    def kind(self, node: Any) -> str:
        return self.rules.get(node.type) or self.tokens[node.type]

    def text(self, node: Any) -> str:
        if id(node) in self.replaced:
            return self.replaced[id(node)]
        if not node.children:
            return node.prefix.expandtabs(8) + self.leaf(node)
        rule = getattr(self, "_" + self.kind(node), None)
        return (rule and rule(node, *node.children)) or self.join(node.children)

    def join(self, nodes: Any) -> str:
        return "".join(self.text(node) for node in nodes)

    def leaf(self, node: Any) -> str:
        kind, value = self.kind(node), node.value
        if kind == "INDENT":
            return value.expandtabs(8)
        if kind == "NUMBER":
            return re.sub(r"^0(\d+)$", r"0o\1", value.rstrip("lL"))
        if kind == "NAME" and value in _NEW_KEYWORDS:
            return value + "_"
        if kind == "STRING" and value[:2].lower() == "ur":
            body = re.sub(r"\\(?![uU])(.)", r"\\\\\1", value[2:])
            return "u" + body
        if kind == "STRING" and value[0] in "'\"":
            return _UNICODE_ESCAPE.sub(r"\1\\\\\2", value)
        return "!=" if value == "<>" else value

    def _print_stmt(self, _: Any, keyword: Any, *rest: Any) -> str:
        options = []
        if self.kind(rest[0]) == "RIGHTSHIFT":
            options.append("file=" + self.text(rest[1]))
            rest = rest[3:]
        if rest and self.kind(rest[-1]) == "COMMA":
            options.append("end=' '")
            rest = rest[:-1]
        return f"{self.text(keyword)}({', '.join(filter(None, [self.join(rest), *options]))})"

    def _simple_stmt(self, _: Any, *statements: Any) -> None:
        for statement in statements:
            if not statement.children and statement.value == "print":
                self.replaced[id(statement)] = self.text(statement) + "()"

    def _exec_stmt(self, _: Any, keyword: Any, *rest: Any) -> str:
        arguments = ",".join(self.text(part) for part in rest[::2])
        is_call = len(rest) == 1 and arguments.lstrip().startswith("(")
        return self.text(keyword) + (arguments if is_call else f"({arguments})")

    def _except_clause(self, _: Any, *parts: Any) -> str | None:
        return f"{self.join(parts[:2])} as {self.text(parts[3])}" if len(parts) == 4 else None

    def _raise_stmt(self, _: Any, *parts: Any) -> str | None:
        if len(parts) < 4 or self.kind(parts[2]) != "COMMA":
            return None
        return f"{self.join(parts[:2])}({self.text(parts[3])})"

    def _atom(self, _: Any, opening: Any, *rest: Any) -> str | None:
        if self.kind(opening) != "BACKQUOTE":
            return None
        return f"{opening.prefix.expandtabs(8)}repr(({self.join(rest[:-1])}))"

    def _testlist_safe(self, _: Any, *items: Any) -> str:
        return f" ({self.join(items)})"  # [x for x in 1, 2]

    def tuple_parameters(self, parameters: Any) -> Iterator[tuple[str, str]]:
        """Give each `(a, b)` parameter a name; yields the pattern and that name."""
        listed = parameters.children if self.kind(parameters) in ("typedargslist", "varargslist") else [parameters]
        for index, parameter in enumerate(listed):
            if self.kind(parameter) in ("tfpdef", "vfpdef"):
                pattern, name = str(parameter), f"_tuple_{index}"
                self.replaced[id(parameter)] = " " + name + "\n" * pattern.count("\n")
                yield " ".join(pattern.split()), name

    def _lambdef(self, _: Any, *parts: Any) -> str | None:
        loops = "".join(f" for {pattern} in [{name}]" for pattern, name in self.tuple_parameters(parts[1]))
        return f"{self.join(parts[:-1])} [({self.text(parts[-1])}){loops}][0]" if loops else None

    def _funcdef(self, _: Any, *parts: Any) -> str | None:
        unpacking = "".join(f"{pattern} = {name}; " for pattern, name in self.tuple_parameters(parts[2].children[1]))
        if not unpacking:
            return None
        # There is no free line for these assignments. Python 2 had no annotations, so one carries them to `semantics`.
        return f"{self.join(parts[:-2])} -> {UNPACKING + unpacking!r}{self.join(parts[-2:])}"
