"""The command NAME is the function NAME in `commands/NAME.py`, or an entry point: a function or a `Typer`."""

import importlib
import pkgutil
from collections.abc import Callable
from typing import Annotated, Any

import typer

from pipeline.cli import commands

ORDER = ["init", "check", "graph", "run", "tune", "evaluate", "predict", "export", "serve", "convert", "schema"]


def _commands(wanted: str | None) -> dict[str, Callable[..., Any]]:
    """Only the command that is called is imported."""
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    if wanted in names:
        return {wanted: getattr(importlib.import_module(f"{commands.__name__}.{wanted}"), wanted)}
    from importlib.metadata import entry_points

    plugins = entry_points(group="pipeline.commands")
    if wanted in plugins.names:
        return {wanted: plugins[wanted].load()}
    found = {name: _commands(name)[name] for name in [*names, *sorted(plugins.names)]}
    return {name: found[name] for name in [*ORDER, *found] if name in found}


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("pipeline-nn"))
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    """Neural networks as type-checked YAML: train them on torch, and serve them as ONNX."""


def application(wanted: str | None = None) -> typer.Typer:
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_root)
    for name, command in _commands(wanted).items():
        if isinstance(command, typer.Typer):
            app.add_typer(command)
        else:
            app.command(name)(command)
    return app
