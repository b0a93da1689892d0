"""A program's step under `torch.compile`, with CUDA graphs for batches whose shapes repeat."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from pipeline.backends.torch.memory import as_tensor
from pipeline.backends.torch.placement import map_nested
from pipeline.backends.torch.program import Program
from pipeline.ir.values import LENGTH_SUFFIXES
from pipeline.syntax.diagnostics import Diagnostic, PipelineError


class CompiledStep:
    def __init__(self, program: Program) -> None:
        self._cuda_graphs = program.request.device.type == "cuda"
        self._counts = [port.name for port in program.plan.ports if port.name.endswith((*LENGTH_SUFFIXES, ".counts"))]
        self._ragged = torch.compile(program.step, dynamic=True)
        self._regular = torch.compile(program.step, mode="reduce-overhead" if self._cuda_graphs else None)

    def shapes_repeat(self, batch: Mapping[str, Any]) -> bool:
        """Whether all samples have the same lengths. Ragged batches would need a CUDA graph for each shape."""
        counts = (as_tensor(batch[port]) for port in self._counts)
        return all(bool((each == each[:1]).all()) for each in counts)

    def __call__(self, batch: Mapping[str, Any], *arguments: Any) -> Any:
        from torch._dynamo import config, exc

        try:
            # The size of what cuDNN keeps for the backward pass is known only once it has run.
            with config.patch(capture_dynamic_output_shape_ops=True):
                return self._run_regular(arguments) if self.shapes_repeat(batch) else self._ragged(*arguments)
        except exc.BackendCompilerFailed as error:
            cause = str(error.inner_exception).strip().split("\n")[0]
            fix = "It needs a C++ compiler, and Triton on a GPU. Install them, or leave out `train.compile`."
            raise PipelineError(Diagnostic(f"torch.compile failed: {cause}", fix=fix)) from error

    def _run_regular(self, arguments: tuple[Any, ...]) -> Any:
        if not self._cuda_graphs:
            return self._regular(*arguments)
        torch.compiler.cudagraph_mark_step_begin()
        results = self._regular(*arguments)
        # The next replay overwrites a CUDA graph's outputs.
        return map_nested(lambda each: each.clone() if isinstance(each, Tensor) else each, results)
