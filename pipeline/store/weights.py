"""Weights files, which are safetensors."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from pipeline.ir.graph import Graph
from pipeline.store.files import staged
from pipeline.syntax.diagnostics import Diagnostic, Location, PipelineError, closest
from pipeline.syntax.urls import local_copy

Weights = dict[str, np.ndarray]
MOST_LISTED = 20


def read_weights(path: Path, at: Location | None = None) -> Weights:
    """Read a weights file as float32. `at` is where the spec names it."""
    if not path.is_file():
        raise PipelineError(Diagnostic(f"there is no weights file {path}", at))
    try:
        with local_copy(path) as file:
            return {name: array.astype(np.float32, copy=False) for name, array in load_file(file).items()}
    except (SafetensorError, TypeError) as error:  # numpy has no bfloat16
        raise PipelineError(Diagnostic(f"cannot read {path} as safetensors weights: {error}", at)) from None


def write_tensors(path: Path, tensors: Mapping[str, np.ndarray], notes: dict[str, str] | None = None) -> None:
    with staged(path) as draft:
        draft.touch()
        usual = draft.stat().st_mode  # safetensors makes a file that only its owner can read
        try:
            save_file({name: np.require(each, requirements="C") for name, each in tensors.items()}, draft, notes)
        except SafetensorError as error:
            raise OSError(None, str(error).partition("I/O error: ")[2] or str(error), path) from None
        draft.chmod(usual)


def weights_for(graph: Graph, weights: Weights, path: Path, at: Location | None = None) -> Weights:
    """All of the graph's weights. The file may hold more."""
    if faults := list(_faults(graph, weights)):
        listed = faults[:MOST_LISTED]
        if len(faults) > MOST_LISTED:
            listed.append(f"And {len(faults) - MOST_LISTED} more.")
        fix = "To train from only those that fit, use `train.start_from` in place of `weights`."
        raise PipelineError(Diagnostic(f"the weights in {path} do not fit this network", at, tuple(listed), fix))
    return {name: weights[name] for name in graph.parameters}


def _faults(graph: Graph, weights: Mapping[str, np.ndarray]) -> Iterator[str]:
    unused = sorted(weights.keys() - graph.parameters.keys())
    for name, parameter in graph.parameters.items():
        if name not in weights:
            similar = closest(name, unused[:1000])
            yield f"`{name}` is missing" + (f", though there is `{similar}`." if similar else ".")
        elif weights[name].shape != parameter.shape:
            yield f"`{name}` is {list(weights[name].shape)}, but the layer needs {list(parameter.shape)}."
