"""The command NAME is the function NAME in `commands/NAME.py`, or an entry point: a function or a `Typer`."""

import importlib
import os
import pkgutil
import sys
from collections.abc import Callable
from importlib.metadata import entry_points, version
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from pipeline.cli import commands

ORDER = [
    "init", "check", "graph", "run", "tune", "crossvalidate", "evaluate", "compare", "predict", "forecast",
    "backtest", "export", "vectors", "serve", "convert", "schema",
]  # fmt: skip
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
    """Only the command that is called is imported."""
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    if wanted in names:
        return {wanted: getattr(importlib.import_module(f"{commands.__name__}.{wanted}"), wanted)}
    plugins = entry_points(group="pipeline.commands")
    if wanted in plugins.names:
        return {wanted: plugins[wanted].load()}
    found = {name: _commands(name)[name] for name in [*names, *sorted(plugins.names)]}
    return {name: found[name] for name in [*ORDER, *found] if name in found}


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
