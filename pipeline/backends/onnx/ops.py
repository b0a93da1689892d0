"""All of `Ops` on ONNX."""

from pipeline.backends.onnx.control import OnnxControlOps
from pipeline.backends.onnx.images import OnnxImageOps
from pipeline.backends.onnx.network import OnnxNetworkOps
from pipeline.backends.onnx.sequences import OnnxSequenceOps


class OnnxOps(OnnxNetworkOps, OnnxControlOps, OnnxImageOps, OnnxSequenceOps):
    """Each operation emits nodes, and keeps no record of them."""
