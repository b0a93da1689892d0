"""A recorded step under `torch.compile`, with CUDA graphs for batches whose shapes repeat."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.passes.split_module import split_module

from pipeline.backends.torch.memory import as_tensor
from pipeline.backends.torch.placement import is_never_compiled, map_nested
from pipeline.backends.torch.program import Program
from pipeline.ir.values import LENGTH_SUFFIXES
from pipeline.syntax.diagnostics import Diagnostic, PipelineError


class CompiledStep:
    """A program's step, compiled once for ragged batches and once for those whose shapes repeat."""

    def __init__(self, program: Program, recorded: fx.GraphModule) -> None:
        self._counts = [port.name for port in program.plan.ports if port.name.endswith((*LENGTH_SUFFIXES, ".counts"))]
        self._cuda_graphs = program.key.device.type == "cuda"
        if any(is_never_compiled(node.target) for node in recorded.graph.nodes):
            self._ragged, self._regular = _compile_in_parts(recorded), None
        else:
            self._ragged = torch.compile(program.step, dynamic=True)
            self._regular = torch.compile(program.step, mode="reduce-overhead" if self._cuda_graphs else None)

    def __call__(self, batch: Mapping[str, Any], *arguments: Any) -> Any:
        from torch._dynamo import config, exc

        try:
            # The size of what cuDNN keeps for the backward pass is known only once it has run.
            with config.patch(capture_dynamic_output_shape_ops=True):
                return self._run(batch, arguments)
        except exc.BackendCompilerFailed as error:
            cause = str(error.inner_exception).strip().split("\n")[0]
            fix = "It needs a C++ compiler, and Triton on a GPU. Install them, or leave out `train.compile`."
            raise PipelineError(Diagnostic(f"torch.compile failed: {cause}", fix=fix)) from error

    def _run(self, batch: Mapping[str, Any], arguments: tuple[Any, ...]) -> Any:
        if self._regular is None or not self._shapes_repeat(batch):
            return self._ragged(*arguments)
        if not self._cuda_graphs:
            return self._regular(*arguments)
        torch.compiler.cudagraph_mark_step_begin()
        results = self._regular(*arguments)
        # The next replay overwrites a CUDA graph's outputs.
        return map_nested(lambda each: each.clone() if isinstance(each, Tensor) else each, results)

    def _shapes_repeat(self, batch: Mapping[str, Any]) -> bool:
        """Whether all samples have the same lengths. Ragged batches would need a CUDA graph for each shape."""
        counts = (as_tensor(batch[port]) for port in self._counts)
        return all(bool((each == each[:1]).all()) for each in counts)


def _compile_in_parts(step: fx.GraphModule) -> Any:
    """Compile the runs of calls between those that cannot be compiled, such as a step network's loop.

    torch.compile would break the graph there by itself, but would then compile again for each length of the loop.
    """
    calls = (node for node in step.graph.nodes if node.op == "call_function")
    runs = [list(nodes) for _, nodes in groupby(calls, lambda node: is_never_compiled(node.target))]
    part_of = {node: number for number, nodes in enumerate(runs) for node in nodes}
    parts = split_module(step, step, part_of.__getitem__, keep_original_order=True)
    for number, nodes in enumerate(runs):
        if not is_never_compiled(nodes[0].target):
            parts.get_submodule(f"submod_{number}").compile(dynamic=True)
    return parts
