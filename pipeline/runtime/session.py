"""An exported file, loaded into onnxruntime on the CPU or on a GPU."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as native
from pydantic import ValidationError

from pipeline.data import Encoders
from pipeline.data.encoders.ops import NUMPY
from pipeline.ir.values import to_ports
from pipeline.runtime.cost import Cost
from pipeline.runtime.devices import CPU, CUDA, cuda_provider
from pipeline.runtime.packed import Arrays
from pipeline.runtime.signature import CHECK_MARK, FORMAT, READER_KEY, SIGNATURE_KEY, SPEC_KEY, Signature
from pipeline.syntax.diagnostics import Diagnostic, PipelineError

# onnxruntime's errors have no common base.
FAILURES: tuple[type[Exception], ...] = (
    RuntimeError,
    *(each for each in vars(native).values() if isinstance(each, type) and issubclass(each, Exception)),
)
COMPUTE_OPS = {"MatMul", "FusedMatMul", "Gemm", "FusedGemm", "Conv", "FusedConv", "ConvTranspose", "LSTM", "GRU", "RNN"}
COMPUTE_OPS |= {"Loop", "BatchNormalization", "LayerNormalization", "MaxPool", "AveragePool", "Softmax", "LogSoftmax"}


class RunError(PipelineError):
    """onnxruntime could not compute a batch."""

    def __init__(self, message: str) -> None:
        if CHECK_MARK in message:
            cause = message.split(CHECK_MARK)[1]
        else:  # the message begins with codes, and with places in onnxruntime's source
            cause = re.sub(r"\S+\.(cc|h):\d+ .*?\) ", "", message.rpartition("Status Message: ")[2])
        self.reason = f"the model cannot compute these rows: {' '.join(cause.split())}"
        super().__init__(self.reason)


class Session:
    """An onnxruntime session and the file's signature. Call it with arrays by tensor name to get the outputs."""

    def __init__(self, path: Path, device: str = "cpu", threads: int = 0, tf32: bool | None = None) -> None:
        """`device` is from `choose_device`. By default every core is used, and TF32 is as the file's spec has it."""
        path.open("rb").close()  # a missing file is then reported as the system words it
        self.path, self.device = path, device
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # errors are raised, and need not be printed too
        options.add_session_config_entry("session.force_spinning_stop", "1")  # between runs, others need the cores
        providers: list[str | tuple[str, dict[str, str]]] = [CPU]
        if device == "cuda":
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
            providers.insert(0, cuda_provider(path, tf32))
        try:
            self.runtime = onnxruntime.InferenceSession(path, options, providers=providers, enable_fallback=False)
        except FAILURES as error:
            raise PipelineError(Diagnostic(f"onnxruntime cannot load {path}", notes=(str(error),))) from None
        if device == "cuda" and CUDA not in self.runtime.get_providers():
            raise PipelineError(Diagnostic("onnxruntime's CUDA provider did not load", fix="Use `--device cpu`."))
        self.metadata: dict[str, str] = self.runtime.get_modelmeta().custom_metadata_map
        self.signature = _signature(path, self.metadata)
        self.output_names = list(self.signature.output_tensors)

    @cached_property
    def cost(self) -> Cost:
        return self.signature.cost or Cost.of_spec(json.loads(self.metadata[SPEC_KEY]))

    @cached_property
    def encoders(self) -> Encoders:
        return Encoders.from_json(json.loads(self.metadata[READER_KEY])["encoders"], plugins=False)

    def __call__(self, feed: Mapping[str, np.ndarray]) -> Arrays:
        names = self.output_names
        if self.signature.tokenized:
            feed = self._with_token_ids(feed)
        try:
            # A binding cannot take strings, which stay on the host in any case.
            if self.device == "cuda" and all(array.dtype != object for array in feed.values()):
                return dict(zip(names, self.run_bound(feed, names), strict=True))
            return dict(zip(names, self.runtime.run(names, feed), strict=True))
        except FAILURES as error:
            raise RunError(str(error)) from None

    def _with_token_ids(self, feed: Mapping[str, np.ndarray]) -> Arrays:
        arrays = dict(feed)
        for each in self.signature.tokenized:
            arrays |= to_ports(each.ids.stem, self.signature.encode(NUMPY, self.encoders[each.input], feed))
        return {name: arrays[name] for name in self.signature.graph_tensors}

    def run_bound(self, feed: Mapping[str, np.ndarray], names: Sequence[str]) -> list[np.ndarray]:
        """Run through an IO binding, which copies each input once, to the device whose nodes read it."""
        binding = self.runtime.io_binding()
        held = {name: np.ascontiguousarray(array) for name, array in feed.items()}
        for name, array in held.items():
            binding.bind_cpu_input(name, array)
        for name in names:
            binding.bind_output(name, "cpu")
        self.runtime.run_with_iobinding(binding)
        return [value.numpy() for value in binding.get_outputs()]

    def compute_on_cpu(self) -> Counter[str]:
        """How many heavy nodes of each kind a CUDA session has left on the CPU."""
        if self.device != "cuda":
            return Counter()
        parts = [part for part in self.runtime.get_provider_graph_assignment_info() if part.ep_name == CPU]
        return Counter(node.op_type for part in parts for node in part.get_nodes() if node.op_type in COMPUTE_OPS)

    def warnings(self) -> list[Diagnostic]:
        left = ", ".join(f"{count} {op}" for op, count in self.compute_on_cpu().most_common())
        return [Diagnostic(f"onnxruntime left these nodes on the CPU: {left}", severity="warning")] if left else []


def _signature(path: Path, metadata: Mapping[str, str]) -> Signature:
    if SIGNATURE_KEY not in metadata:
        raise PipelineError(f"{path} was not written by `pipeline export`: its metadata has no signature")
    try:
        written = json.loads(metadata[SIGNATURE_KEY])
        if written["format"] > FORMAT:
            raise PipelineError(Diagnostic(f"{path} was written by a later release", fix="Upgrade pipeline-nn."))
        return Signature.from_json(written)
    except (json.JSONDecodeError, ValidationError, KeyError, TypeError):
        raise PipelineError(Diagnostic(f"the signature in {path} is damaged", fix="Export the model again.")) from None
