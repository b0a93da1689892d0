"""`pipeline convert`, which hands its arguments to the converter that `--from` names."""

import argparse
from importlib.metadata import entry_points
from typing import Any

import typer
from typer.core import TyperCommand

DEFAULT = "paddle"


class _UnparsedCommand(TyperCommand):
    """A command that keeps its arguments as they are, `--` and `--help` included."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.args = args
        return args


app = typer.Typer()


@app.command(cls=_UnparsedCommand)
def convert(context: typer.Context) -> None:
    """Turn a model of another framework into a spec, with its weights and data."""
    end = [*context.args, "--"].index("--")  # what follows belongs to the user's script
    parser = argparse.ArgumentParser(context.command_path, add_help=False, allow_abbrev=False)
    parser.add_argument("--from", dest="name", default=DEFAULT)
    chosen, arguments = parser.parse_known_args(context.args[:end])
    converters = entry_points(group="pipeline.converters")
    known = ", ".join(sorted(converters.names))
    if chosen.name not in converters.names:
        raise typer.BadParameter(f"there is no converter `{chosen.name}`. Choose from: {known}.", param_hint="--from")
    converter = typer.Typer(add_completion=False)
    epilog = f"--from NAME picks the converter, each with its own flags: {known}. The default is {DEFAULT}."
    converter.command(epilog=epilog)(converters[chosen.name].load())
    command = typer.main.get_command(converter)
    with command.make_context(context.info_name, arguments + context.args[end:], context.parent) as parsed:
        command.invoke(parsed)
