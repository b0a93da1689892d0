"""The `pipeline` command."""

import os
import sys
from collections.abc import Sequence

from pipeline.cli.application import application
from pipeline.syntax.diagnostics import PipelineError


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0, 1 if the user's files are wrong, 2 for wrong usage, 130 if interrupted, or 141 on a closed pipe."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        application(arguments[0] if arguments else None)(arguments, prog_name="pipeline")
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
