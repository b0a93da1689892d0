"""Run a config or script until its network is known."""

import ast
import contextlib
import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from converters.paddle import notes
from converters.paddle.network.layer import Layer, current
from converters.paddle.network.sites import syntax_tree
from converters.paddle.network.traversal import within
from converters.paddle.notes import ConfigError
from converters.paddle.python2.interpreter import Interpreter
from converters.paddle.python2.missing import Missing
from converters.paddle.records import model_file
from converters.paddle.request import ConvertRequest
from converters.paddle.runtime import fragments, handler, modules, v2
from converters.paddle.runtime.capture import NetworkComplete, captured

_FIXES = {
    "paddle": "The converter supplies only Paddle's networks and readers. Write this step without it.",
    "py_paddle": v2.ENGINE.fix,
}


class Script:
    def __init__(self, request: ConvertRequest, scratch: Path) -> None:
        self.request = request
        self.path = str(request.config.absolute())
        supplied = modules.build(self.parse_config, lambda name: self.python.placeholder(name, name, True))
        names = modules.config_functions() | {"Import": self.include}
        self.python = Interpreter([Path(self.path).parent, Path.cwd()], supplied, names)
        self.python.fixes = _FIXES
        self.python.install(scratch)
        Missing.is_network = _check_argument

    def run(self) -> None:
        """Run the file. Then `captured.outputs` holds the layers to keep, or None for all those of a v1 config."""
        captured.config_arguments.update(self.request.config_arguments)
        arguments = sys.argv = _TrackedArgv([str(self.request.config), *self.request.script_arguments])
        with contextlib.suppress(NetworkComplete):
            try:
                self.run_to_end()
            except SystemExit as stop:
                if stop.code:
                    raise
        handler.evaluate_test(captured.event_handler, self.python.evaluate)
        handler.note_unreached_test()
        for name in sorted(self.request.config_arguments.keys() - captured.arguments_read):
            notes.warn(f"the config never reads the argument `{name}` of --config-args")
        if self.request.script_arguments and not arguments.was_read:
            notes.warn(f"the config never reads its own arguments: {' '.join(self.request.script_arguments)}")

    def run_to_end(self) -> None:
        if model_file.is_stored_model(Path(self.path)):
            if self.request.entry:
                notes.warn(f"--entry has no effect: {self.request.config} is a stored model, and has no functions")
            with Path(self.path).open("rb") as file:
                v2.load_model(file)
            return
        self.python.compile(self.path)  # which leaves the text, as Python 3, for `syntax_tree`
        tree, entry = syntax_tree(self.path), self.request.entry
        imports = fragments.missing_imports(tree, self.python.builtins)
        if imports:
            notes.inform(f"{self.request.config} lacks these imports, so they are supplied", *imports)
        module = self.python.run(self.path, self.request.config.stem if entry else "__main__", "\n".join(imports))
        if not entry and not current().layers and (entry := fragments.network_function(tree)):
            notes.inform(f"the network is that of `{entry}`, the only function that builds one")
        if entry:
            self.call_entry(entry, module)
        elif not current().layers:
            raise ConfigError(
                f"{self.request.config} ran to its end without naming a network",
                "A v1 config calls outputs(...), and a v2 script trains or infers.",
                _entry_hint(module),
            )
        elif captured.outputs is None and current().v2 and not current().output_names:
            notes.inform("the script neither trains nor infers, so every layer is kept", _entry_hint(module))

    def call_entry(self, entry: str, module: ModuleType) -> None:
        try:
            expression = ast.parse(entry.strip(), mode="eval").body
        except SyntaxError as error:
            raise ConfigError(f"--entry {entry!r} is not a name or a call: {error.msg}", _entry_hint(module)) from None
        for node in ast.walk(expression):
            is_called = node is expression or isinstance(node, ast.Call)
            name = node.func if isinstance(node, ast.Call) else node
            if is_called and isinstance(name, ast.Name) and name.id not in {*vars(module), *self.python.builtins}:
                raise ConfigError(f"{self.request.config} defines no `{name.id}`", _entry_hint(module))
        result = self.python.evaluate(entry, vars(module))
        if callable(result) and not isinstance(result, Layer):
            if _required_arguments(result):
                raise ConfigError(f"`{entry}` needs arguments", f"Give them: --entry '{_spelled_call(entry, result)}'")
            result = result()
        layers = list(within(result, Layer))
        if layers:
            v2.Topology(layers).choose()
        elif captured.outputs is None and not (current().output_names or (result is None and current().layers)):
            held = [name for name, value in getattr(result, "__dict__", {}).items() if any(within(value, Layer))]
            hints = [f"Name one of its layers ({', '.join(held)}): --entry '{entry}.{held[-1]}'"] if held else []
            kind = "None" if result is None else f"a {type(result).__name__}"
            raise ConfigError(f"--entry {entry!r} gave {kind}, not a layer or several", *hints)

    def include(self, config_file: str, local_args: dict[str, Any] | None = None) -> None:
        """`Import`."""
        self.python.run_in_caller(str(Path(self.path).parent / config_file), dict(local_args or {}))

    def parse_config(self, trainer_config: Any, config_arg_str: str = "") -> Any:
        """Legacy's `parse_config`. A script that calls it is converted as the config that it names."""
        given = dict(pair.split("=", 1) for pair in (config_arg_str or "").split(",") if pair)
        captured.config_arguments = given | self.request.config_arguments
        if callable(trainer_config):
            trainer_config()
        else:
            self.python.run(str(Path(trainer_config).absolute()), "__config__")
        raise NetworkComplete

    def report_missing_modules(self, failed: bool) -> None:
        """Warn of the modules that were missing, which are harmless if the network was built without them."""
        for absence in self.python.missing_modules.values():
            if failed and absence.module.endswith(".fluid"):
                notes.unsupported("Fluid programs are not converted, only the v1 and v2 APIs", origin=absence.origin)
            elif failed and absence.touched and not absence.module.startswith(tuple(_FIXES)):
                notes.warn(f"{absence.cause}, which may be the cause", absence.fix, origin=absence.origin)
            elif not failed:
                notes.warn(f"{absence.cause}; the network is built without it", origin=absence.origin)


class _TrackedArgv(list[str]):
    """`sys.argv`, which notices whether it is read."""

    was_read = False

    def __getitem__(self, index: Any) -> Any:
        self.was_read = True
        return super().__getitem__(index)

    def __iter__(self) -> Iterator[str]:
        return iter(self[:])


def _check_argument(value: Any) -> bool:
    """Whether a call of a missing module with this argument would have been part of the network."""
    if isinstance(value, v2.Topology):  # handed to the engine, as in GradientMachine.createFromConfigProto
        value.choose()
        raise NetworkComplete
    return isinstance(value, Layer)


def _required_arguments(function: Any) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD]


def _spelled_call(name: str, function: Any) -> str:
    required = _required_arguments(function)
    return f"{name}({', '.join(f'{argument}=...' for argument in required)})" if required else name


def _entry_hint(module: ModuleType) -> str:
    functions = [
        _spelled_call(name, value)
        for name, value in vars(module).items()
        if (inspect.isfunction(value) or inspect.isclass(value)) and value.__module__ == module.__name__
    ]
    listed = f" The file defines {', '.join(functions)}." if functions else ""
    return f"Name the function that returns the network with --entry.{listed}"
