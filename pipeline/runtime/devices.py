"""Whether there is a GPU for onnxruntime, and whether a file may run on it."""

import ctypes
import sys
from pathlib import Path
from typing import Literal

import onnxruntime

from pipeline.syntax.diagnostics import Diagnostic, PipelineError

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
CUDNN_ACTIVATIONS = {"LSTM": [b"Sigmoid", b"Tanh", b"Tanh"], "GRU": [b"Sigmoid", b"Tanh"], "RNN": [b"Tanh"]}
PEEPHOLES = 7  # the position of that input of an LSTM node


def has_gpu() -> bool:
    """onnxruntime lists its CUDA provider on any machine, so the driver is asked for a device."""
    if CUDA not in onnxruntime.get_available_providers():
        return False
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0


def require_gpu() -> None:
    if not has_gpu():
        built = CUDA in onnxruntime.get_available_providers()
        cause = "onnxruntime finds no GPU" if built else "this build of onnxruntime has no CUDA"
        raise PipelineError(Diagnostic(f"cannot use `--device cuda`: {cause}", fix="Use `--device cpu` or `auto`."))


def choose_device(name: str, path: Path | None = None) -> Literal["cpu", "cuda"]:
    """`auto` takes the GPU if there is one, and if it can run the given file as it is."""
    if name not in ("auto", "cpu", "cuda"):
        raise PipelineError(f"the device must be auto, cpu or cuda, not `{name}`")
    if name == "cuda":
        require_gpu()
        return "cuda"
    return "cuda" if name == "auto" and has_gpu() and not (path and fused_cells(path)) else "cpu"


def fused_cells(path: Path) -> list[str]:
    """The file's recurrent nodes that cuDNN has no form for. The CUDA provider runs them on the CPU, or wrongly."""
    import onnx
    from google.protobuf.message import DecodeError

    from pipeline.backends.onnx.model import all_nodes

    try:
        nodes = onnx.load(path, "protobuf", load_external_data=False).graph.node
    except DecodeError:
        raise PipelineError(f"{path} is not an ONNX file") from None
    found = []
    for node in all_nodes(nodes):
        if usual := CUDNN_ACTIVATIONS.get(node.op_type):
            options = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
            if any(node.input[PEEPHOLES:]):
                found.append("an LSTM with peepholes")
            elif node.op_type == "GRU" and not options.get("linear_before_reset"):
                found.append("a GRU that resets before its matrix")
            elif "clip" in options or options.get("activations", usual) not in (usual, usual * 2):  # for 2 directions
                found.append("a recurrent cell with other activations than cuDNN's")
    return found


def refuse_fused_cells(path: Path) -> None:
    if found := fused_cells(path):
        message = f"{path} has {found[0]}, which onnxruntime cannot run on a GPU"
        raise PipelineError(Diagnostic(message, fix="Export it with `--target cuda`, or use `--device cpu`."))
