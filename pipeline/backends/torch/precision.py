"""Whether a GPU may multiply float32 values in TF32."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def uses_tf32() -> bool:
    """Whether torch's matrix products use TF32 now. The Triton kernels follow it."""
    return torch.backends.cuda.matmul.fp32_precision == "tf32"


@contextmanager
def matmul_precision(precision: str) -> Iterator[None]:
    """Within it, cuBLAS, cuDNN and Triton use TF32 if `precision` is `tf32`, and otherwise none of them does."""
    cublas, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = uses_tf32(), cudnn.conv.fp32_precision == "tf32"  # type: ignore[attr-defined]
    cublas.allow_tf32 = cudnn.allow_tf32 = precision == "tf32"
    try:
        yield
    finally:
        cublas.allow_tf32, cudnn.allow_tf32 = before
