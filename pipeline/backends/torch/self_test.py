"""Tries a GPU kernel on a small batch before its first use, against plain operations on the CPU."""

import os
import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pipeline.backends.torch.placement import is_gpu

TOLERANCE = 0.02  # of a result's norm. It leaves room for TF32, and for a ReLU that this tips the other way.

_reported: set[str] = set()


def gpu_kernels_are_on(device: torch.device) -> bool:
    return is_gpu(device) and os.environ.get("PIPELINE_GPU_KERNELS") != "0"


def random_operands(shapes: Sequence[tuple[int, ...] | None]) -> list[Tensor | None]:
    """Random tensors that leave torch's own generator alone. A matrix is scaled so that its products stay near 1."""
    generator = torch.Generator().manual_seed(0)
    return [None if shape is None else torch.randn(shape, generator=generator) / shape[-1] ** 0.5 for shape in shapes]


def passes_self_test(
    name: str,
    device: torch.device,
    operands: Sequence[Tensor | None],
    kernel: Callable[..., Tensor],
    reference: Callable[..., Tensor],
) -> bool:
    """Whether the kernel gives the reference's result and gradients. If not, it warns, once for each name."""
    if device.type == "meta":  # it has no values to compare
        return True
    wanted = _result_and_gradients(reference, operands, torch.device("cpu"))
    try:
        found = _result_and_gradients(kernel, operands, device)
    except Exception as error:  # a missing Triton, its compiler and the driver each raise their own types
        cause = f"failed ({type(error).__name__}: {str(error).strip()[:200]})"
    else:
        if all((a - b).norm() <= TOLERANCE * b.norm() for a, b in zip(found, wanted, strict=True)):
            return True
        cause = "differs from plain operations"
    if name not in _reported:
        _reported.add(name)
        warnings.warn(f"{name} {cause} on this GPU, so a slower way is used.", RuntimeWarning, stacklevel=2)
    return False


def _result_and_gradients(
    function: Callable[..., Tensor], operands: Sequence[Tensor | None], device: torch.device
) -> list[Tensor]:
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast(device.type, enabled=False):
        given = [None if each is None else each.to(device, copy=True).requires_grad_() for each in operands]
        result = function(*given)
        pattern = torch.arange(result.numel(), device=device).cos().view(result.shape)
        gradients = torch.autograd.grad(result, [each for each in given if each is not None], pattern)
    return [each.detach().cpu() for each in (result, *gradients)]
