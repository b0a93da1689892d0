"""Whether onnxruntime can use a GPU, and whether a file may run on it."""

import contextlib
import ctypes
import io
import json
import re
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import onnxruntime

from pipeline.runtime.signature import SPEC_KEY
from pipeline.syntax.diagnostics import Diagnostic, PipelineError

if TYPE_CHECKING:
    import onnx_ir

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
CUDNN_ACTIVATIONS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}
PEEPHOLES = 7  # the position of that input of an LSTM node
PROBE_SECONDS = 300  # on a new card, the driver may first have to compile the wheel's kernels

# What a failed run prints, what that means, and the fix. The first that matches counts.
CAUSES = [
    (
        r"no kernel image|NoKernelImage|ARCH_MISMATCH|unsupported toolchain",
        "this build of onnxruntime has no code for the GPU",
        "Install a build of onnxruntime-gpu that supports the card, or use `--device cpu`.",
    ),
    (
        r"driver version is insufficient|InsufficientDriver",
        "the NVIDIA driver is older than onnxruntime's CUDA",
        "Upgrade the driver, or use `--device cpu`.",
    ),
    (
        r"(lib)?(cublas|cudart|cudnn|curand)\w*\.(so|dll)|cuDNN is (unavailable|not available)",
        "CUDA's or cuDNN's libraries are missing",
        "pip install 'pipeline-nn[cuda]'",
    ),
    (r".", "onnxruntime failed a trial run on the GPU", "Use `--device cpu`."),
]


def has_gpu() -> bool:
    """Whether the driver has a device. onnxruntime lists its CUDA provider on any machine."""
    if CUDA not in onnxruntime.get_available_providers():
        return False
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0


@cache
def probe_failure() -> Diagnostic | None:
    """Why a small model does not run on the GPU, or None if it does."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("probe.py")), CUDA]
    try:
        ended = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=PROBE_SECONDS)
    except subprocess.TimeoutExpired:
        return explain_failure(f"it gave no answer in {PROBE_SECONDS} s")
    if ended.returncode == 0:
        return None
    return explain_failure(f"{ended.stdout}\n{ended.stderr}".strip() or f"it ended with code {ended.returncode}")


def explain_failure(printed: str) -> Diagnostic:
    lines = re.sub(r"\x1b\[[\d;]*m", "", printed).splitlines()  # without colours
    return next(
        Diagnostic(message, notes=(line.strip()[-300:],), fix=fix)
        for pattern, message, fix in CAUSES
        for line in reversed(lines)
        if re.search(pattern, line)
    )


def require_gpu() -> None:
    if has_gpu():
        failure = probe_failure()
    elif CUDA in onnxruntime.get_available_providers():
        failure = Diagnostic("onnxruntime finds no GPU", fix="Use `--device cpu` or `auto`.")
    else:
        failure = Diagnostic("this build of onnxruntime has no CUDA", fix="Use `--device cpu` or `auto`.")
    if failure:
        raise PipelineError(replace(failure, message=f"cannot use `--device cuda`: {failure.message}"))


def choose_device(name: str, path: Path | None = None) -> Literal["cpu", "cuda"]:
    """`auto` takes the GPU if a trial run on it works, and if it can run the given file as it is."""
    if name not in ("auto", "cpu", "cuda"):
        raise PipelineError(f"the device must be auto, cpu or cuda, not `{name}`")
    if name == "cuda":
        require_gpu()
        return "cuda"
    if name == "cpu" or not has_gpu() or (path and fused_cells(path)):
        return "cpu"
    if failure := probe_failure():
        message = f"onnxruntime uses the CPU: {failure.message}"
        print(replace(failure, message=message, severity="warning"), file=sys.stderr)
        return "cpu"
    return "cuda"


def cuda_provider(path: Path, tf32: bool | None = None) -> tuple[str, dict[str, str]]:
    """The CUDA provider, with its libraries loaded and its options for this file."""
    if found := fused_cells(path):
        message = f"{path} has {found[0]}, which onnxruntime cannot run on a GPU"
        raise PipelineError(Diagnostic(message, fix="Export it with `--target cuda`, or use `--device cpu`."))
    require_gpu()
    with contextlib.redirect_stdout(io.StringIO()):  # it prints its remarks where our results go
        onnxruntime.preload_dlls()
    if tf32 is None:
        spec = json.loads(_load(path).metadata_props.get(SPEC_KEY, "{}"))
        tf32 = (spec.get("train") or {}).get("precision") == "tf32"
    return CUDA, {"use_tf32": str(int(tf32))}


def fused_cells(path: Path) -> list[str]:
    """The file's recurrent nodes that cuDNN has no form for. The CUDA provider runs them on the CPU, or wrongly."""
    found = []
    for node in _load(path).graph.all_nodes():
        if usual := CUDNN_ACTIVATIONS.get(node.op_type):
            options = {name: each.value for name, each in node.attributes.items()}
            activations = list(options.get("activations", usual))
            if any(each is not None for each in node.inputs[PEEPHOLES:]):
                found.append("an LSTM with peepholes")
            elif node.op_type == "GRU" and not options.get("linear_before_reset"):
                found.append("a GRU that resets before its matrix")
            elif "clip" in options or activations not in (usual, usual * 2):  # for one direction, or two
                found.append("a recurrent cell with other activations than cuDNN's")
    return found


def _load(path: Path) -> "onnx_ir.Model":
    import onnx_ir  # only a machine with a GPU spends the time on it
    from google.protobuf.message import DecodeError

    try:
        return onnx_ir.load(path, "protobuf")
    except DecodeError:
        raise PipelineError(f"{path} is not an ONNX file") from None
