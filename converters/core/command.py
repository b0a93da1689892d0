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


@app.command(cls=_UnparsedCommand, add_help_option=False, context_settings={"ignore_unknown_options": True})
def convert(context: typer.Context) -> None:
    """Turn a model of another framework into a spec, with its weights and data."""
    end = [*context.args, "--"].index("--")  # what follows belongs to the user's script
    parser = argparse.ArgumentParser(context.command_path, add_help=False, allow_abbrev=False)
    parser.add_argument("--from", dest="names", action="append")
    given, arguments = parser.parse_known_args(context.args[:end])
    name, *others = given.names or [DEFAULT]
    converters = entry_points(group="pipeline.converters")
    known = ", ".join(sorted(converters.names))
    if others or name not in converters.names:
        raise typer.BadParameter(f"give it once, with one of: {known}.", param_hint="--from")
    root: Any = context.find_root()
    chosen = typer.Typer(cls=type(root.command), callback=lambda: None, pretty_exceptions_enable=False)
    epilog = f"--from NAME picks the converter, each with its own flags: {known}. The default is {DEFAULT}."
    chosen.command("convert", epilog=epilog)(converters[name].load())
    chosen(["convert", *arguments, *context.args[end:]], prog_name=root.info_name)
