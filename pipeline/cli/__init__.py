"""The `pipeline` command."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from pipeline.syntax.diagnostics import PipelineError


def _dispatch(arguments: list[str]) -> None:
    match arguments:
        case ["check", spec] if not spec.startswith("-"):  # importing typer would take a fifth of its time
            os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # or it searches all installed packages
            from pipeline.cli.summary import print_summary

            print_summary(Path(spec))
        case _:
            from pipeline.cli.application import application

            application(arguments[0] if arguments else None)(arguments, prog_name="pipeline")


def main(arguments: Sequence[str] | None = None) -> int:
    """Gives 0, 1 if the user's files are wrong, 2 for wrong usage, or 130 if interrupted."""
    gc.set_threshold(50_000)  # importing makes many objects and no garbage, so frequent collections only slow it
    atexit.unregister(gc.freeze)
    atexit.register(gc.freeze)  # nor is there any use in collecting at the end
    try:
        _dispatch(list(sys.argv[1:] if arguments is None else arguments))
        return 0
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except KeyboardInterrupt:
        return 130
    except PipelineError as error:
        print(error, file=sys.stderr)
    except OSError as error:
        place = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes | os.PathLike) else ""
        print(f"{place}error: {error.strerror or error}", file=sys.stderr)
    except MemoryError:
        print("error: out of memory", file=sys.stderr)
    return 1
