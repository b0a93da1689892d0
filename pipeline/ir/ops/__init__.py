"""The operations that a layer's `forward` can use. The torch and ONNX backends each implement them."""

from typing import Protocol

from pipeline.ir.ops.control import ControlOps
from pipeline.ir.ops.images import ImageOps
from pipeline.ir.ops.network import NetworkOps
from pipeline.ir.ops.sequences import SequenceOps
from pipeline.ir.ops.tensors import TensorOps


class Ops(TensorOps, NetworkOps, ControlOps, ImageOps, SequenceOps, Protocol):
    """All operations."""
