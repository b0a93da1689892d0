"""Compile the user's files as Python 2, and give them Python 2's imports."""

import __future__

import ast
import builtins
import importlib
import io
import linecache
import os
import sys
import tokenize
import warnings
from collections.abc import Mapping, Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from converters.paddle import notes
from converters.paddle.python2 import builtin_names, files, library, semantics, strings, syntax
from converters.paddle.python2.missing import Missing, MissingModule

_SHADOWING = "__user__"  # the package of user's modules whose names Python 3 or this program has taken


def _decode(path: str) -> tuple[str, str]:
    """A file's text, and the encoding that its coding line names."""
    raw = Path(path).read_bytes()
    encoding, _ = tokenize.detect_encoding(io.BytesIO(raw.decode("utf-8", "replace").encode()).readline)
    try:
        return io.TextIOWrapper(io.BytesIO(raw), encoding).read(), encoding.removesuffix("-sig")
    except UnicodeDecodeError as error:
        message = f"this is not {encoding} text; name the file's encoding in its first line, as in `# coding: gbk`"
        raise SyntaxError(message, (path, raw.count(b"\n", 0, error.start) + 1, 1, None)) from None


def _guarded_lines(tree: ast.Module) -> set[int]:
    """The lines of imports that the user's code expects may fail."""
    handled = [node for node in ast.walk(tree) if isinstance(node, ast.Try) and node.handlers]
    attempts = [statement for node in handled for statement in node.body]
    return {statement.lineno for statement in attempts if isinstance(statement, ast.Import | ast.ImportFrom)}


class Interpreter(Loader):
    """Python 2 for the files under `folders`, with `supplied` modules and further builtin `names`."""

    def __init__(self, folders: Sequence[Path], supplied: Mapping[str, Any], names: Mapping[str, Any]) -> None:
        self.folders = [str(folder) for folder in folders]
        self.supplied = supplied
        self.missing_modules: dict[str, MissingModule] = {}
        self.fixes: dict[str, str] = {}  # for missing modules that cannot be installed, by package
        self.guarded: dict[str, set[int]] = {}
        self.absolute: set[str] = set()  # files that asked for absolute imports
        self.libraries = {os.path.realpath(entry) for entry in sys.path if _holds_libraries(entry)}
        self.libraries |= {str(Path(__file__).resolve().parents[3] / package) for package in ("pipeline", "converters")}
        self.builtins = vars(builtins) | builtin_names.NAMES | semantics.helpers() | dict(names)
        self.builtins |= {"__import__": self.import_module, "execfile": self.run_in_caller, "eval": self.evaluate}

    def install(self, scratch: Path) -> None:
        library.install()
        files.PathRedirection(Path(self.folders[0]), scratch).install()
        sys.dont_write_bytecode = True
        sys.path[:0] = self.folders
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        sys.modules.update(self.supplied)
        sys.modules[_SHADOWING] = library.module_of(_SHADOWING, {"__path__": self.folders})

    def compile(self, path: str) -> CodeType:
        notes.user_files.add(path)
        try:
            source, encoding = _decode(path)
            text, tree = syntax.translate(source, path)
        except SyntaxError as error:
            error.filename = path
            raise
        linecache.cache[path] = (len(text), None, io.StringIO(text).readlines(), path)
        self.guarded[path] = _guarded_lines(tree)
        if "absolute_import" in syntax.future_features(tree):
            self.absolute.add(path)
        with warnings.catch_warnings(action="ignore"):  # `x is 1` and the like were fine
            return compile(semantics.rewrite(tree, text, encoding), path, "exec", dont_inherit=True)

    def run(self, path: str, name: str, prelude: str = "") -> ModuleType:
        """Run a file as the module `name`, after the statements of `prelude`."""
        module = library.module_of(name, {"__file__": path, "__builtins__": self.builtins})
        if name == "__main__" or name not in sys.modules:
            sys.modules[name] = module
        exec(prelude, vars(module))
        exec(self.compile(path), vars(module))
        return module

    def evaluate(self, expression: Any, outer: Any = None, inner: Any = None) -> Any:
        """`eval`."""
        if outer is None:
            outer, inner = sys._getframe(1).f_globals, sys._getframe(1).f_locals
        if isinstance(expression, str):
            text, tree = syntax.translate(strings.to_text(expression).strip(), "<expression>")
            if len(tree.body) != 1 or not isinstance(statement := tree.body[0], ast.Expr):
                raise SyntaxError("this is not one expression")
            if "__builtins__" not in outer:
                outer["__builtins__"] = self.builtins
            if outer.get("division") is __future__.division:
                tree.body.insert(0, *syntax.statements_at("from __future__ import division", statement))
            semantics.rewrite(tree, text, "utf-8")
            expression = compile(ast.Expression(statement.value), "<expression>", "eval")
        return eval(expression, outer, inner)

    def run_in_caller(self, path: str, outer: Any = None, inner: Any = None) -> None:
        """`execfile`."""
        if outer is None:
            outer, inner = sys._getframe(1).f_globals, sys._getframe(1).f_locals
        outer["__builtins__"] = self.builtins
        exec(self.compile(path), outer, inner)

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader) and self.is_user_code(spec.origin):
            spec.loader = self
        return spec

    def is_user_code(self, path: str) -> bool:
        return self.libraries.isdisjoint(map(str, Path(path).resolve().parents))

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self.builtins
        exec(self.compile(str(module.__file__)), vars(module))

    def import_module(
        self, name: str, scope: Any = None, _: Any = None, fromlist: Sequence[str] | None = (), level: int = 0
    ) -> Any:
        """`__import__`."""
        caller = sys._getframe(1)
        if level > 0:
            return importlib.__import__(name, scope, None, fromlist or (), level)
        first = name.partition(".")[0]
        if package := self.implicit_package(first, scope or {}, caller.f_code.co_filename):
            found = importlib.__import__(f"{package}.{name}", fromlist=fromlist or ())
            return found if fromlist else sys.modules[f"{package}.{first}"]
        if name in library.replaced():
            return library.replaced()[name]
        if name in library.RENAMED:
            return importlib.import_module(library.RENAMED[name])
        try:
            return importlib.__import__(name, fromlist=fromlist or ())
        except ModuleNotFoundError as error:
            ours = error.name is not None and f"{name}.".startswith(f"{error.name}.")
            if not ours or caller.f_lineno in self.guarded.get(caller.f_code.co_filename, ()):
                raise
            return self.placeholder(name, str(error.name), bool(fromlist))

    def implicit_package(self, name: str, scope: Mapping[str, Any], importer: str) -> str | None:
        """The package from which Python 2 would have imported `name`, if not the top level. It looked nearby first."""
        package = scope.get("__package__")
        if package and importer not in self.absolute:
            spec = PathFinder.find_spec(name, sys.modules[package].__path__)
            if spec and spec.origin and package != _SHADOWING:
                return package
        loaded = sys.modules.get(name)
        taken = (loaded or name in library.RENAMED) and name not in (*self.supplied, *sys.builtin_module_names)
        if taken and getattr(loaded, "__builtins__", None) is not self.builtins:
            spec = PathFinder.find_spec(name, self.folders)
            if spec and spec.origin:
                return _SHADOWING
        return None

    def placeholder(self, name: str, absent: str, wants_innermost: bool) -> Any:
        install = f"Put `{absent}` beside the config, or install it where `pipeline` is installed."
        fix = self.fixes.get(absent.partition(".")[0], install)
        absence = MissingModule(absent, f"there is no module `{absent}`", fix, notes.here())
        absence = self.missing_modules.setdefault(absent, absence)
        if wants_innermost:
            return Missing(name, absence)
        parent, _, child = absent.rpartition(".")
        if not parent:
            return Missing(absent, absence)
        setattr(sys.modules[parent], child, Missing(absent, absence))
        return sys.modules[name.partition(".")[0]]


def _holds_libraries(entry: str) -> bool:
    """Whether an entry of `sys.path` holds Python 3 code. A legacy user's PYTHONPATH often names their own folders."""
    folder = Path(entry)
    return folder.name in ("site-packages", "dist-packages") or (folder / "os.py").is_file()
