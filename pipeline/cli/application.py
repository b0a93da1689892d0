"""The typer application. A command is a function in `commands/`, or an entry point: a function or a `Typer`."""

import importlib
import os
import sys
from collections.abc import Callable
from importlib.metadata import entry_points, version
from itertools import chain
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

# By module of `commands/`, in the order of `--help`.
COMMANDS = {
    "specs": ["init", "check", "graph", "schema"],
    "training": ["run", "tune", "crossvalidate"],
    "scoring": ["evaluate", "compare", "backtest"],
    "inference": ["predict", "forecast", "vectors"],
    "deployment": ["export", "serve"],
}
CLOSED_PIPE = 141  # what a shell reports for a process that SIGPIPE ended


class _CommandGroup(TyperGroup):
    """The rules that hold for every command. Contexts are `Any` because typer does not export their class."""

    def resolve_command(self, context: Any, arguments: list[str]) -> Any:
        """Refuse an option that is given twice, of which the parser would keep only the last."""
        name, command, rest = super().resolve_command(context, arguments)
        if command:
            inner = command.context_class(command, context, name, **command.context_settings)
            _, _, given = command.make_parser(inner).parse_args(list(rest))
            for option in given:
                is_switch = getattr(option, "is_flag", False) and not option.secondary_opts
                if given.count(option) > 1 and not (option.multiple or is_switch):
                    lists = f", as one list: {option.opts[0]} A,B" if "," in (option.metavar or "") else ""
                    inner.fail(f"{option.opts[0]} is given more than once. Give it once{lists}.")
        return name, command, rest

    def invoke(self, context: Any) -> None:
        """End quietly if the reader of the output has left, as `head` does."""
        try:
            super().invoke(context)
            sys.stdout.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at exit
            raise typer.Exit(CLOSED_PIPE) from None


def _commands(wanted: str | None) -> dict[str, Callable[..., Any]]:
    """The command that is called, so that only its module is imported; or else all commands."""
    for module, names in COMMANDS.items():
        if wanted in names:
            return {wanted: getattr(importlib.import_module(f"pipeline.cli.commands.{module}"), wanted)}
    plugins = entry_points(group="pipeline.commands")
    if wanted in plugins.names:
        return {wanted: plugins[wanted].load()}
    return {name: _commands(name)[name] for name in chain(*COMMANDS.values(), sorted(plugins.names))}


def _print_version(wanted: bool) -> None:
    if wanted:
        print(version("pipeline-nn"))
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    """Neural networks as type-checked YAML: train them on torch, and serve them as ONNX."""


def application(wanted: str | None = None) -> typer.Typer:
    app = typer.Typer(cls=_CommandGroup, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_root)
    for name, command in _commands(wanted).items():
        if isinstance(command, typer.Typer):
            app.add_typer(command)
        else:
            app.command(name)(command)
    return app
