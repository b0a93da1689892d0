"""The choices that an export has."""

from dataclasses import dataclass
from typing import Literal

Storage = Literal["fp32", "fp16", "int8"]


@dataclass(frozen=True)
class ExportOptions:
    target: Literal["cpu", "cuda"] = "cpu"
    """The onnxruntime provider that the graph is written for. Either runs on the CPU."""
    storage: Storage = "fp32"
    """How matrices and tables are stored."""
    optimize: bool = True
    """Run the compiler's passes."""
    name: str | None = None
    """What a server calls the model, in place of its spec's name."""
    try_gpu: bool = False
    """Also verify the file on onnxruntime's CUDA provider, if that is there and can run it."""
    narrow_products: bool = False
    """Compute matrix products in the type of `storage`, and not in float32."""
