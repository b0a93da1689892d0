"""Running out of memory, as an error about the spec."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from pipeline.syntax.diagnostics import Diagnostic, PipelineError


class OutOfMemory(PipelineError):
    """A tensor could not be made."""


@contextmanager
def reporting_out_of_memory() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # On the CPU, torch has no error type for it.
        if not isinstance(error, torch.OutOfMemoryError) and "can't allocate memory" not in str(error):
            raise
        wanted = re.search(r"ried to allocate ([\d.]+ \w+)", str(error))
        message = "out of memory" + (f": one tensor needs {wanted[1]}" if wanted else "")
        fix = "Lower `train.batch_size`, or the sizes of the layers; `pipeline check` counts each one's parameters."
        raise OutOfMemory(Diagnostic(message, fix=fix)) from None
