"""Choosing the device."""

import torch

from pipeline.syntax.diagnostics import Diagnostic, PipelineError


def choose_device(name: str) -> torch.device:
    """`auto`, `cpu` or `cuda`. Asking for a GPU that is not there is an error, never a run on the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name.startswith("cuda") and not torch.cuda.is_available():
        cause = "torch finds no GPU" if torch.version.cuda else f"this build of torch ({torch.__version__}) has no CUDA"
        raise PipelineError(Diagnostic(f"cannot use `--device cuda`: {cause}", fix="Use `--device cpu` or `auto`."))
    try:
        return torch.device(name)
    except RuntimeError:
        raise PipelineError(f"the device must be auto, cpu or cuda, not `{name}`") from None
